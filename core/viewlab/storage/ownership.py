"""The owner of a run, study or dataset on a server with several users.

A resource belongs to the guest who created it until another user requests it. All other
resources, including those that the command line and the library store, belong to the admin.
"""

from contextlib import suppress
from pathlib import Path

from viewlab.storage.io import atomic_write, remove_file

ADMIN_ID = ""  # any other user id identifies a guest


def read_owner(owner_path: Path) -> str:
    """Return the user id in `owner_path`, or `ADMIN_ID` if there is no such file."""
    with suppress(OSError, ValueError):
        return owner_path.read_text("ascii")
    return ADMIN_ID


def record_owner(owner_path: Path, user_id: str, is_new: bool) -> None:
    """Record that `user_id` requested a resource.

    If the resource `is_new`, `user_id` becomes its owner. If it has a different owner,
    `owner_path` is deleted, which transfers it to the admin.
    """
    if is_new and user_id != ADMIN_ID:
        with atomic_write(owner_path, durable=False) as file:
            file.write(user_id.encode("ascii"))
    elif read_owner(owner_path) != user_id:
        remove_file(owner_path)
