"""Lookup and download of the files of catalogue datasets."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from viewlab.errors import DataError
from viewlab.storage.io import get_home_directory

# Receives the number of downloaded bytes and the total, which is 0 if it is unknown.
ProgressCallback = Callable[[int, int], object]

_CAUSES_BY_EXCEPTION_NAME = {
    "ConnectionError": "the server cannot be reached",
    "ChunkedEncodingError": "the connection was interrupted",
}


def find_local_copies(file_name: str) -> Iterator[Path]:
    """Yield the copies of `file_name` in `VIEWLAB_DATA` and then in the download directory."""
    data_directory = os.environ.get("VIEWLAB_DATA")
    if data_directory and (path := Path(data_directory, file_name).expanduser()).is_file():
        yield path
    if (path := _get_download_directory() / file_name).is_file():
        yield path


def fetch_file[T](
    file_name: str,
    url: str,
    read_file: Callable[[Path], T],
    on_progress: ProgressCallback | None = None,
) -> T:
    """Read a valid local copy of a file, and download the file if there is none.

    Parameters
    ----------
    file_name : str
        The name of the local copy.
    url : str
        The address from which the file is downloaded.
    read_file : callable
        Reads a path, and raises a `DataError` if it is not the expected file. An invalid download
        is discarded. An invalid copy in `VIEWLAB_DATA` is an error, and is never replaced.
    on_progress : callable, optional
        Receives the progress of a download. By default, a progress bar is printed.

    Returns
    -------
    object
        The result of `read_file`.
    """
    directory = _get_download_directory()
    for path in find_local_copies(file_name):
        try:
            return read_file(path)
        except DataError as error:
            if path.parent != directory:
                raise DataError(
                    f"{path} is not the catalogue's {file_name}. ",
                    *error.args,
                    f" Replace it with {url}, or load it by its path.",
                ) from error

    import pooch

    progress_bar = _ProgressAdapter(on_progress) if on_progress else True
    downloader = pooch.HTTPDownloader(progressbar=progress_bar, timeout=15, chunk_size=1 << 16)
    hint = (
        f"Download {url} manually, and save it as {directory / file_name} or in the VIEWLAB_DATA "
        "directory."
    )
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=directory) as temporary_directory:
        path = Path(temporary_directory, file_name)
        try:
            downloader(url, path, None)
        except OSError as error:  # the base class of the exceptions of requests
            cause = _CAUSES_BY_EXCEPTION_NAME.get(type(error).__name__, error)
            raise DataError(f"{file_name} could not be downloaded: {cause}. {hint}") from error
        try:
            content = read_file(path)
        except DataError as error:
            raise DataError(
                f"The download of {file_name} was discarded. ", *error.args, f" {hint}"
            ) from error
        path.replace(directory / file_name)
    return content


def _get_download_directory() -> Path:
    return get_home_directory() / "downloads"


class _ProgressAdapter:
    """The part of tqdm's interface that pooch calls, forwarded to `on_progress`."""

    def __init__(self, on_progress: ProgressCallback) -> None:
        self.on_progress = on_progress
        self.total = 0  # set by pooch
        self.downloaded_bytes = 0

    def update(self, byte_count: int) -> None:
        self.downloaded_bytes += byte_count
        self.on_progress(self.downloaded_bytes, self.total)

    def reset(self) -> None:
        self.downloaded_bytes = 0

    def close(self) -> None:
        pass
