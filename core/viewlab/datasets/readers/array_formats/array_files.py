"""Parsing of `.mat`, `.npz` and `.npy` files. Declared sizes are checked before any allocation."""

import functools
import io
import math
import struct
import warnings
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from numpy.lib import format as npy_format

from viewlab.datasets import limits
from viewlab.datasets.readers.array_formats.variables import (
    Variable,
    flatten_variables,
    sort_variables,
)
from viewlab.datasets.readers.name_heuristics import deduplicate_names, make_natural_sort_key
from viewlab.datasets.readers.source_files import translate_parse_errors
from viewlab.errors import DataError

MAT_VERSION_5, MAT_VERSION_HDF5 = 1, 2  # the major versions that SciPy reports
MAT_HEADER_BYTES = 128
MI_MATRIX, MI_COMPRESSED = 14, 15  # the types of the top-level elements of a version 5 MAT-file


def load_variables(paths: list[Path], notes: list[str]) -> tuple[list[Variable], list[str]]:
    """Return the arrays in `paths`, and the names of the objects that cannot be loaded safely."""
    variables: list[Variable] = []
    object_names = []
    for path in paths:
        if path.suffix.lower() == ".mat":
            with translate_parse_errors(path, "a MATLAB file"):
                content = _read_matlab_file(path, notes)
        else:
            with translate_parse_errors(path, "a NumPy file"):
                content = _read_numpy_file(path)
        object_names += [name for name, value in content.items() if value is None]
        if len(paths) > 1:
            content = {path.stem: next(iter(content.values())) if len(content) == 1 else content}
        variables += flatten_variables("", content)
    names = deduplicate_names(variable.name for variable in variables)
    renamed = [
        replace(variable, name=name) for variable, name in zip(variables, names, strict=True)
    ]
    return sort_variables(renamed), object_names


def _read_matlab_file(path: Path, notes: list[str]) -> dict[str, Any]:
    from pymatreader import read_mat
    from scipy.io.matlab import matfile_version

    with path.open("rb") as file:
        version = matfile_version(file)[0]
    if version == MAT_VERSION_HDF5:
        _check_hdf5_size(path)
    variable_names = _validate_mat5_file(path, notes) if version == MAT_VERSION_5 else None
    with warnings.catch_warnings(action="ignore"):
        content = read_mat(path, variable_names=variable_names, ignore_fields=["#subsystem#"])
    content = {name: value for name, value in content.items() if not name.startswith("__")}
    return _sort_keys(content) if version == MAT_VERSION_HDF5 else content


def _sort_keys(value: Any) -> Any:
    """Sort the keys of nested dicts, because pymatreader returns HDF5 members in random order."""
    if isinstance(value, dict):
        return {key: _sort_keys(value[key]) for key in sorted(value, key=make_natural_sort_key)}
    return [_sort_keys(member) for member in value] if isinstance(value, list) else value


def _check_hdf5_size(path: Path) -> None:
    import h5py

    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        cell_count = sum(getattr(file[name], "size", 0) or 0 for name in names)
    limits.check_cell_count(cell_count, path.name)


def _validate_mat5_file(path: Path, notes: list[str]) -> list[str] | None:
    """Check the size and the integrity of a version 5 MAT-file.

    Return the names of the variables to load if trailing bytes follow them, and otherwise None.
    """
    from scipy.io import whosmat

    file_size = path.stat().st_size
    with path.open("rb") as file:
        end_offset, unpacked_bytes = _scan_mat5_tags(file, file_size, path.name)
        limits.check_unpacked_size(unpacked_bytes, path.name)
        trailing_bytes = file_size - end_offset
        if trailing_bytes > file_size // 100:
            raise DataError(
                f"{path.name} is corrupt after byte {end_offset:,}. Copy or save it again."
            )
        file.seek(0)
        headers = whosmat(io.BytesIO(file.read(end_offset)) if trailing_bytes else file)
    dense_sizes = (math.prod(shape) for _, shape, data_class in headers if data_class != "sparse")
    limits.check_cell_count(sum(dense_sizes), path.name)
    if not trailing_bytes:
        return None
    notes.append(
        f"{path.name} is corrupt after its last variable: {trailing_bytes:,} bytes were ignored."
    )
    return [name for name, _, _ in headers]


def _scan_mat5_tags(file: IO[bytes], file_size: int, file_name: str) -> tuple[int, int]:
    """Return the offset at which the last variable ends, and the variables' decompressed size."""
    is_little_endian = file.read(MAT_HEADER_BYTES).endswith(b"IM")
    tag = struct.Struct("<II" if is_little_endian else ">II")
    offset, unpacked_bytes = MAT_HEADER_BYTES, 0
    while offset + tag.size <= file_size:
        file.seek(offset)
        element_type, byte_count = tag.unpack(file.read(tag.size))
        if element_type not in (MI_MATRIX, MI_COMPRESSED):
            break
        offset += tag.size + byte_count
        if offset > file_size:
            raise DataError(f"{file_name} is truncated inside a variable. Copy or save it again.")
        if element_type == MI_COMPRESSED:
            inner_tag = zlib.decompressobj().decompress(file.read(4096), tag.size)
            _, byte_count = tag.unpack(inner_tag)
        unpacked_bytes += byte_count
    return offset, unpacked_bytes


def _read_numpy_file(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".npy":
        return _read_npy_arrays(path, {path.stem: lambda: path.open("rb")})
    with zipfile.ZipFile(path) as archive:
        unpacked_bytes = sum(member.file_size for member in archive.infolist())
        limits.check_unpacked_size(unpacked_bytes, path.name)
        openers = {
            name.removesuffix(".npy"): functools.partial(archive.open, name)
            for name in archive.namelist()
        }
        return _read_npy_arrays(path, openers)


def _read_npy_arrays(path: Path, openers: Mapping[str, Callable[[], IO[bytes]]]) -> dict[str, Any]:
    """Check all headers, then return each array by name. A pickled array is returned as None."""
    cell_counts = {}
    for name, open_member in openers.items():
        with open_member() as file:
            if npy_format.read_magic(file) == (1, 0):
                shape, _, dtype = npy_format.read_array_header_1_0(file)
            else:
                shape, _, dtype = npy_format.read_array_header_2_0(file)
        if not dtype.hasobject:
            cell_counts[name] = math.prod(shape)
    limits.check_cell_count(sum(cell_counts.values()), path.name)
    arrays: dict[str, Any] = dict.fromkeys(openers)
    for name in cell_counts:
        with openers[name]() as file:
            arrays[name] = npy_format.read_array(file, allow_pickle=False)
    return arrays
