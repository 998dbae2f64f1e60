"""The files of imported datasets, which are named by their fingerprints.

`<fingerprint>.npz` holds the data and its name, `.json` all its names, and `.maker` its owner.
`viewlab.datasets.serialization` reads and writes the data.
"""

import contextlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from viewlab.errors import DataError
from viewlab.storage.io import get_home_directory, remove_file, translate_read_errors
from viewlab.storage.ownership import read_owner, record_owner
from viewlab.storage.records import read_bundle, read_record, verify_bundle, write_record

MAX_NAME_LENGTH = 100
DATASET_REPAIR = "To repair it, import the same files again."
DATA_SUFFIX, ALIASES_SUFFIX, OWNER_SUFFIX = ".npz", ".json", ".maker"


@dataclass(frozen=True)
class StoredDataset:
    """An imported dataset in the home directory.

    Attributes
    ----------
    fingerprint : str
        The hash of the data, as 16 hexadecimal digits.
    name : str
        The name under which it was first imported, or `fingerprint` if that cannot be read.
    error_message : str
        The reason why the file is unreadable, or an empty string.
    aliases : tuple of str
        The names under which the same data was imported later.
    """

    fingerprint: str
    name: str
    error_message: str = ""
    aliases: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        """The file that holds the data."""
        return get_dataset_path(self.fingerprint)

    @property
    def names(self) -> tuple[str, ...]:
        """The name and the aliases."""
        return (self.name, *self.aliases)

    @property
    def owner(self) -> str:
        """The user id of the owner."""
        return read_owner(self.path.with_suffix(OWNER_SUFFIX))

    def delete(self) -> None:
        """Delete the data, the aliases and the record of the owner."""
        for suffix in (DATA_SUFFIX, ALIASES_SUFFIX, OWNER_SUFFIX):
            remove_file(self.path.with_suffix(suffix))


def get_dataset_path(fingerprint: str) -> Path:
    """Return the path of the data file for `fingerprint`, which need not exist."""
    if not re.fullmatch(r"[0-9a-f]{16}", fingerprint):
        raise DataError(f"A dataset fingerprint is 16 hexadecimal digits, not {fingerprint!r}.")
    return _get_store_directory() / f"{fingerprint}{DATA_SUFFIX}"


def list_stored_datasets() -> list[StoredDataset]:
    """Return all stored datasets, including the unreadable ones, sorted by name."""
    paths = _get_store_directory().glob("[0-9a-f]" * 16 + DATA_SUFFIX)
    return sorted(map(_read_metadata, paths), key=lambda stored: stored.name.casefold())


def find_stored_dataset(key: str) -> StoredDataset | None:
    """Return the stored dataset whose name, alias or fingerprint is `key`, or None."""
    # The name of a corrupt dataset is free for another import, which then takes precedence.
    for stored in sorted(list_stored_datasets(), key=lambda stored: bool(stored.error_message)):
        if key in (stored.fingerprint, *stored.names):
            return stored
    return None


def add_stored_dataset(
    fingerprint: str,
    name: str,
    *,
    write_file: Callable[[StoredDataset], None],
    reserved_names: Iterable[str],
    add_alias: bool,
    user_id: str,
) -> StoredDataset:
    """Add a dataset to the store, under a lock that serialises all imports.

    Parameters
    ----------
    fingerprint : str
        The hash of the data.
    name : str
        The requested name. It gets a numeric suffix if it is reserved or names other data.
    write_file : callable
        Writes the data to the `path` of its argument, under the argument's `name`. It is called
        only if the file is missing or corrupt.
    reserved_names : iterable of str
        Lower-case names that a stored dataset must not have.
    add_alias : bool
        Whether `name` becomes an alias if the data is stored already under another name.
    user_id : str
        The user who imports the dataset.

    Returns
    -------
    StoredDataset
    """
    path = get_dataset_path(fingerprint)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name("imports.lock")):
        existing, used_names = None, set(reserved_names)
        for other in list_stored_datasets():
            if other.fingerprint == fingerprint:
                existing = other
            elif not other.error_message:
                used_names.update(map(str.casefold, other.names))
        unique_name = _make_unique_name(name, used_names)
        stored = existing or StoredDataset(fingerprint, unique_name)
        if stored.error_message:  # it regains the names that are still free
            names = [n for n in stored.names if n != fingerprint and n.casefold() not in used_names]
            name, *aliases = names or [unique_name]
            stored = StoredDataset(fingerprint, name, aliases=tuple(aliases))
        record_owner(path.with_suffix(OWNER_SUFFIX), user_id, is_new=not path.exists())
        if not existing or existing.error_message or not verify_bundle(path):
            write_file(stored)
        if add_alias and unique_name not in stored.names:
            stored = replace(stored, aliases=(*stored.aliases, unique_name))
        if stored != existing:
            record = {"name": stored.name, "aliases": stored.aliases}
            write_record(path.with_suffix(ALIASES_SUFFIX), record)
    return stored


def _get_store_directory() -> Path:
    return get_home_directory() / "datasets"


def _make_unique_name(name: str, used_names: set[str]) -> str:
    """Normalise `name`, and append a number if it is in `used_names`, which are case-folded."""
    base_name = " ".join(name.split())[:MAX_NAME_LENGTH] or "data"
    unique_name, number = base_name, 1
    while unique_name.casefold() in used_names:
        number += 1
        unique_name = f"{base_name}-{number}"
    return unique_name


def _read_metadata(path: Path) -> StoredDataset:
    name, aliases = path.stem, ()
    with contextlib.suppress(DataError, KeyError):
        names = read_record(path.with_suffix(ALIASES_SUFFIX), "The list of aliases", DataError)
        name, aliases = names.get("name", name), tuple(names["aliases"])
    description = describe_stored_file(path, name)
    try:
        with translate_read_errors(description, DataError, DATASET_REPAIR):
            record, _ = read_bundle(path, description, DataError, DATASET_REPAIR, record_only=True)
            return StoredDataset(path.stem, record["name"], aliases=aliases)
    except DataError as error:
        return StoredDataset(path.stem, name, str(error), aliases)


def describe_stored_file(path: Path, name: str) -> str:
    """Return the subject of an error message about the file `path` of the dataset `name`."""
    title = "" if name == path.stem else f" {name!r}"
    return f"The file {path.name} of the imported dataset{title}"
