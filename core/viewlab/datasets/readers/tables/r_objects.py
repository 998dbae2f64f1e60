"""Read the matrices, data frames and vectors of an R data file as tables."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from viewlab.datasets import limits
from viewlab.datasets.readers.name_heuristics import format_names
from viewlab.datasets.readers.tables.parsed_table import Table, TableRole
from viewlab.errors import DataError


def read_r_file(path: Path, notes: list[str]) -> list[Table]:
    """Return a table for each matrix, data frame and vector in `path`, searching nested lists.

    A vector is sample metadata if it has names, or if its length matches an axis of a matrix in
    the same list.
    """
    import rdata

    with warnings.catch_warnings(action="ignore"):  # rdata warns of each class it cannot convert
        is_single_object = path.suffix.lower() == ".rds"
        objects = {path.stem: rdata.read_rds(path)} if is_single_object else rdata.read_rda(path)
    tables, skipped_names = [], []
    for list_name, items in _iter_lists("", objects):
        frames = {
            name: _convert_to_frame(item) for name, item in items.items() if _has_ndim(item, 2)
        }
        limits.check_cell_count(sum(frame.size for frame in frames.values()), path.name)
        for name, item in items.items():
            origin = f"{path.name}, {list_name}${name}" if list_name else f"{path.name}, {name}"
            if name in frames:
                table = _build_frame_table(name, origin, frames[name])
            elif (series := _convert_to_series(name, item, list(frames.values()))) is not None:
                table = _build_vector_table(name, origin, series)
            else:
                skipped_names.append(name)
                continue
            tables.append(replace(table, parent_name=list_name))
    if all(table.role is TableRole.METADATA for table in tables):
        raise DataError(
            f"{path.name} contains {format_names(skipped_names)}, but no matrix or data frame. In "
            "R, save a list of the matrices, such as list(rna = as.matrix(assay(x)))."
        )
    if skipped_names:
        notes.append(
            f"{path.name}: skipped {format_names(skipped_names)}, which cannot be a view or column."
        )
    return tables


def _iter_lists(name: str, r_list: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the non-list items of `r_list` and of each list nested in it."""
    if isinstance(r_list, dict):
        items = {str(key): item for key, item in r_list.items()}
    else:
        items = {f"{name}{number}": item for number, item in enumerate(r_list, 1)}
    yield name, {key: item for key, item in items.items() if not isinstance(item, dict | list)}
    for key, item in items.items():
        if isinstance(item, dict | list):
            yield from _iter_lists(key, item)


def _has_ndim(item: Any, ndim: int) -> bool:
    """Return whether `item` is an array or a pandas object with `ndim` dimensions."""
    return getattr(item, "ndim", 0) == ndim


def _convert_to_frame(matrix: Any) -> pd.DataFrame:
    """Convert a frame, an array, a masked array or, for a matrix with names, an xarray."""
    return matrix.to_pandas() if hasattr(matrix, "to_pandas") else pd.DataFrame(matrix)


def _convert_to_series(name: str, item: Any, frames: list[pd.DataFrame]) -> pd.Series | None:
    """Return the vector `item` indexed by its names, or else by an axis of `frames` of its length.

    Return None if `item` is not a vector of at least two values, or if no axis matches.
    """
    if not _has_ndim(item, 1) or len(item) < 2:
        return None
    if hasattr(item, "to_pandas"):  # a named vector
        return item.to_pandas().rename(name)
    axes = [frame.index for frame in frames] + [frame.columns for frame in frames]
    matching_axes = [axis for axis in axes if len(axis) == len(item)]
    orderings = {tuple(names) for axis in matching_axes if (names := _get_axis_names(axis))}
    if len(set(map(frozenset, orderings))) < len(orderings):
        raise DataError(
            f"{name} has no names, and the matrices in its list have their samples in different "
            "orders. Add names to it, or put the matrices in the same order."
        )
    index = min(matching_axes, key=lambda axis: _get_axis_names(axis) is None, default=None)
    return None if index is None else pd.Series(item, index, name=name)


def _get_axis_names(axis: pd.Index) -> list[str] | None:
    """Return the labels of `axis` as strings, or None if they are integers."""
    return None if axis.dtype.kind in "iu" else list(map(str, axis))


def _build_frame_table(name: str, origin: str, frame: pd.DataFrame) -> Table:
    """Convert `frame` to a table, with any row names in a first column below an empty corner."""
    row_names = _get_axis_names(frame.index)
    column_names = _get_axis_names(frame.columns) or [""] * frame.shape[1]
    if all(dtype.kind in "biuf" for dtype in frame.dtypes):
        values = frame.to_numpy(float, na_value=np.nan)
        values = np.where(np.isnan(values), np.nan, values)  # R's NA is a signalling NaN
        ids = row_names or [""] * len(frame)
        table = Table.from_matrix(name, origin, ids, column_names, values, role=None)
    else:
        strings = frame.astype("str").set_axis(frame.index.astype(str))
        table = Table.from_frame(name, origin, strings, role=None)
    table = replace(table, column_names=["", *column_names])
    return _drop_id_column(table) if row_names is None else table


def _build_vector_table(name: str, origin: str, series: pd.Series) -> Table:
    """Convert `series` to a metadata table, with an ID column if its index has names."""
    frame = series.astype("str").set_axis(series.index.astype(str)).to_frame()
    table = Table.from_frame(name, origin, frame, TableRole.METADATA)
    return table if _get_axis_names(series.index) else _drop_id_column(table)


def _drop_id_column(table: Table) -> Table:
    """Return `table` without its first column."""
    return table.select_columns(np.arange(table.column_count) > 0)
