"""viewlab's directories, and file access that is safe between processes."""

import json
import os
import shutil
import time
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from viewlab.errors import ViewlabError

STALE_PARTIAL_FILE_SECONDS = 3600
TRUNCATION_ERRORS = (EOFError, zipfile.BadZipFile, zlib.error, json.JSONDecodeError)
PARSE_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError, *TRUNCATION_ERRORS)


def get_home_directory() -> Path:
    """Return the directory that holds runs, studies, imported datasets and downloads."""
    if configured := os.environ.get("VIEWLAB_HOME"):
        return Path(configured).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("viewlab")


def get_app_directory() -> Path:
    """Return the directory of `app.py` and `pages/`: in the installed package, or the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "app" if (package / "app" / "app.py").exists() else package.parents[1]


def retry_on_permission_error[T](operation: Callable[[], T], timeout: float = 3.0) -> T:
    """Call `operation`, and retry on `PermissionError` for up to `timeout` seconds.

    Windows denies replacing or removing an open file, and opening one that is being replaced.
    """
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return operation()
        time.sleep(0.01)
    return operation()


def remove_file(path: Path) -> None:
    """Delete `path` if it exists."""
    retry_on_permission_error(lambda: path.unlink(missing_ok=True))


def open_for_reading(path: Path) -> IO[bytes]:
    """Open `path`, which another process may be replacing, in binary mode."""
    return retry_on_permission_error(lambda: path.open("rb"), timeout=0.1)


@contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """Yield a temporary file, and rename it to `path` if the block succeeds.

    Parameters
    ----------
    path : Path
        The destination. Its directory is created if necessary.
    durable : bool, default=True
        Whether to sync the file to disk before the rename. A durable write also deletes the stale
        temporary files that killed processes left in the directory.
    """
    target = Path(os.path.realpath(path))  # a symbolic link remains one
    partial = target.with_name(f".viewlab-{uuid.uuid4().hex}.partial")
    with _name_in_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        if durable:
            _remove_stale_partial_files(target.parent)
        try:
            with partial.open("wb") as file:
                with suppress(OSError):  # there is no previous file, or modes are unsupported
                    shutil.copymode(target, partial)
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            retry_on_permission_error(lambda: partial.replace(target))
        finally:
            partial.unlink(missing_ok=True)


def write_output(path: str | os.PathLike[str], content: bytes) -> None:
    """Write a file that the user named. If that fails, any previous file is unchanged."""
    path = Path(path)
    is_stream = path.exists() and not path.is_file()  # such as /dev/stdout; it cannot be replaced
    with _name_in_errors(path), path.open("wb") if is_stream else atomic_write(path) as file:
        file.write(content)


@contextmanager
def translate_read_errors(
    description: str, error_type: type[ViewlabError], repair: str = ""
) -> Iterator[None]:
    """Raise `error_type`, naming the file by `description`, for any of `PARSE_ERRORS`.

    `repair` is a sentence that tells how to replace the file if it is corrupt.
    """
    try:
        yield
    except ViewlabError:
        raise
    except PARSE_ERRORS as cause:
        if isinstance(cause, OSError) and cause.strerror:
            reason = f"{cause.strerror}."
            repair = repair if isinstance(cause, FileNotFoundError) else ""
        elif isinstance(cause, TRUNCATION_ERRORS):
            reason = "it is corrupt, as after an incomplete copy or a disk failure."
        else:
            reason = f"it is corrupt ({cause})."
        raise error_type(f"{description} cannot be read: {reason} {repair}".strip()) from cause


@contextmanager
def _name_in_errors(path: Path) -> Iterator[None]:
    """Make an `OSError` name `path`, instead of a temporary file or none."""
    try:
        yield
    except OSError as error:
        if error.strerror is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


def _remove_stale_partial_files(directory: Path) -> None:
    for path in directory.glob(".viewlab-*.partial"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - STALE_PARTIAL_FILE_SECONDS:
                path.unlink()
