"""Expand the files, directories and archives of a source to a list of readable files."""

import gzip
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, mkdtemp

from viewlab.datasets import limits
from viewlab.datasets.readers.name_heuristics import (
    format_names,
    make_natural_sort_key,
    normalize_name,
)
from viewlab.errors import DataError

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
R_SUFFIXES = (".rda", ".rdata", ".rds")
SUFFIXES_BY_KIND = {
    "arrays": (".mat", ".npz", ".npy"),
    "annotated": (".h5ad", ".h5mu"),
    "tenx": (".mtx",),
    "tables": (".csv", ".tsv", ".tab", ".txt", *WORKBOOK_SUFFIXES, ".parquet", *R_SUFFIXES),
    "images": (".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
}
_KIND_BY_SUFFIX = {
    suffix: kind for kind, suffixes in SUFFIXES_BY_KIND.items() for suffix in suffixes
}
SUPPORTED_SUFFIXES = (*_KIND_BY_SUFFIX, ".zip", ".gz")
MAX_FIGURES_PER_DATA_FILE = 3  # a source with more images than this is an image dataset

_UCI_DSA_PATH = re.compile(r"a\d\d/p\d/s\d\d\.txt")  # see uci_dsa_reader.py
_DOCUMENTATION_NAMES = ("readme", "read me", "license", "licence", "notes", "about", "legend")
_HIDDEN_PREFIXES = (".", "~$", "__MACOSX")
_ZIP_ENCRYPTED_FLAG = 1


@dataclass
class SourceFiles:
    """The data files of one source, which are all of one kind.

    Attributes
    ----------
    name : str
        The name of the dataset.
    display_name : str
        The name of the source in messages.
    kind : str
        A key of `SUFFIXES_BY_KIND`, or "activities".
    paths : list of Path
        The uncompressed files.
    notes : list of str
        The notes on files that were skipped.
    """

    name: str
    display_name: str
    kind: str = ""
    paths: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@contextmanager
def translate_parse_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert any exception that a library raises while it parses `path` to a `DataError`."""
    try:
        yield
    except DataError:
        raise
    except ModuleNotFoundError as error:
        raise DataError(
            f"Reading {path.name} requires the package {error.name}. Install it."
        ) from error
    except Exception as error:
        first_line = str(error).replace(str(path), path.name).partition("\n")[0]
        cause = first_line[:200].rstrip(".") or type(error).__name__
        raise DataError(
            f"{path.name} cannot be read as {format_name} ({cause}). It is corrupt, truncated or "
            "in another format. Check its suffix, or save it again."
        ) from error


def is_documentation_name(name: str) -> bool:
    """Return whether a file or sheet called `name` is documentation, such as a README."""
    return normalize_name(name) in _DOCUMENTATION_NAMES


@contextmanager
def collect_files(source: Source) -> Iterator[SourceFiles]:
    """Yield the data files of `source`. Extracted files are deleted when the block exits."""
    entries = [source] if isinstance(source, str | os.PathLike) else source
    roots = [Path(entry).expanduser().absolute() for entry in entries]
    if not roots:
        raise DataError("The source is an empty list. Specify a file, directory or zip archive.")
    first = roots[0]
    name = first.resolve().name if first.is_dir() else Path(first.name.removesuffix(".gz")).stem
    display_name = format_names((root.name for root in roots), 4)
    with TemporaryDirectory(prefix="viewlab-") as temp_directory:
        paths = [path for root in roots for path in _expand_path(root, Path(temp_directory))]
        kind, data_paths = _select_data_files(paths, display_name)
        files = SourceFiles(name, display_name, kind, data_paths)
        selected = set(data_paths)
        if skipped_names := [path.name for path in paths if path not in selected]:
            files.notes.append(f"Skipped files that are not data: {format_names(skipped_names)}.")
        yield files


def _expand_path(path: Path, temp_directory: Path) -> list[Path]:
    """Return the uncompressed files of `path`, which is a file, directory or zip archive."""
    if not path.exists():
        raise DataError(f"{path.name} does not exist. Check the path.")
    if path.suffix.lower() == ".zip" and path.is_file():
        return _list_files(_extract_zip(path, temp_directory), temp_directory)
    if path.is_dir():
        return _list_files(path, temp_directory)
    return [_decompress_gzip(path, temp_directory)]


def _list_files(directory: Path, temp_directory: Path) -> list[Path]:
    """Return the uncompressed files below `directory` that are not hidden, in natural order."""
    entries = list(islice(directory.rglob("*"), limits.MAX_FILES + 1))
    limits.check_file_count(len(entries), directory.name)
    visible_files = [
        path
        for path in entries
        if not any(part.startswith(_HIDDEN_PREFIXES) for part in path.relative_to(directory).parts)
        and path.is_file()
    ]
    visible_files.sort(key=lambda path: make_natural_sort_key(str(path.with_suffix(""))))
    return [_decompress_gzip(path, temp_directory) for path in visible_files]


def _extract_zip(path: Path, temp_directory: Path) -> Path:
    """Extract the archive `path` below `temp_directory`, and return the output directory."""
    output_directory = Path(mkdtemp(dir=temp_directory)) / path.stem
    with translate_parse_errors(path, "a zip archive"), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        limits.check_file_count(len(members), path.name)
        # zipfile stops reading a member at its declared size, so the sum is an upper bound.
        limits.check_unpacked_size(sum(member.file_size for member in members), path.name)
        for member in members:
            member.filename = member.filename.replace("\\", "/")
            member_path = PurePosixPath(member.filename)
            if member_path.is_absolute() or ".." in member_path.parts:
                raise DataError(
                    f"{path.name} contains {member_path.name} at a path outside the archive's "
                    "root. Create the archive again from the directory that contains the files."
                )
            if member.flag_bits & _ZIP_ENCRYPTED_FLAG:
                raise DataError(f"{path.name} is encrypted. Create it again without a password.")
        archive.extractall(output_directory, members)
    return output_directory


def _decompress_gzip(path: Path, temp_directory: Path) -> Path:
    """Return a decompressed copy of `path` if it is a gzipped data file, and otherwise `path`."""
    if path.suffix.lower() != ".gz" or Path(path.stem).suffix.lower() not in _KIND_BY_SUFFIX:
        return path
    total_size = sum(previous.stat().st_size for previous in temp_directory.glob("gz*/*"))
    output_path = Path(mkdtemp(prefix="gz", dir=temp_directory)) / path.stem
    with (
        translate_parse_errors(path, "gzip"),
        gzip.open(path) as input_file,
        output_path.open("wb") as output_file,
    ):
        while block := input_file.read(2**20):
            total_size += len(block)
            limits.check_unpacked_size(total_size, path.name)
            output_file.write(block)
    return output_path


def _select_data_files(paths: list[Path], display_name: str) -> tuple[str, list[Path]]:
    """Return the kind of the source and its data files, without documentation and figures."""
    paths_by_kind: dict[str, list[Path]] = {}
    for path in paths:
        kind = _KIND_BY_SUFFIX.get(path.suffix.lower())
        if kind and not is_documentation_name(path.stem):
            paths_by_kind.setdefault(kind, []).append(path)
    if not paths_by_kind:
        raise DataError(
            f"{display_name} contains no data in a supported format. The supported suffixes are "
            f"{' '.join(SUPPORTED_SUFFIXES)}."
        )
    images = paths_by_kind.pop("images", [])
    if len(images) > MAX_FIGURES_PER_DATA_FILE * sum(map(len, paths_by_kind.values())):
        paths_by_kind = {"images": images}
    if "tenx" in paths_by_kind:  # its barcodes and features are in TSV files
        paths_by_kind["tenx"] += paths_by_kind.pop("tables", [])
    if len(paths_by_kind) > 1:
        examples = format_names(kind_paths[0].name for kind_paths in paths_by_kind.values())
        raise DataError(f"{display_name} mixes formats ({examples}). Specify the files of one.")
    [(kind, data_paths)] = paths_by_kind.items()
    if all(_UCI_DSA_PATH.fullmatch("/".join(path.parts[-3:])) for path in data_paths):
        kind = "activities"
    for path in data_paths:
        if not path.stat().st_size:
            raise DataError(f"{path.name} is empty. Export it again, or remove it.")
    return kind, data_paths
