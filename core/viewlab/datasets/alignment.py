"""Alignment of pandas tables and columns by their indexes."""

from typing import Any

import pandas as pd

from viewlab.errors import DataError


def get_sample_index(tables: dict[str, Any]) -> pd.Index | None:
    """Return the index of aligned `tables`, preferring the first that is not a default index."""
    indexes = [table.index for table in tables.values() if _has_index(table)]
    return min(indexes, key=is_default_index, default=None)


def is_default_index(index: pd.Index) -> bool:
    """Return whether `index` is 0, 1, 2 and so on, which pandas assigns by default."""
    return index.equals(pd.RangeIndex(len(index)))


def align_tables(tables: dict[str, Any]) -> dict[str, Any]:
    """Reindex the pandas objects in `tables` to the union of their samples.

    The samples of the first table come first, in their order. Other values are unchanged.
    """
    indexed_tables = {name: table for name, table in tables.items() if _has_index(table)}
    indexes = [table.index for table in indexed_tables.values()]
    if all(index.equals(indexes[0]) for index in indexes):
        return tables
    sample_index = indexes[0]
    relabeled: dict[str, Any] = {}
    for name, table in indexed_tables.items():
        index = _match_index(table.index, sample_index, f"View {name!r}")
        if index is None:  # the rows correspond by position
            if is_default_index(sample_index):  # this is the first table that names the samples
                sample_index = table.index
                relabeled = {key: other.set_axis(sample_index) for key, other in relabeled.items()}
            index = sample_index
        relabeled[name] = table.set_axis(index)
        sample_index = sample_index.append(index[~index.isin(sample_index)])
    return tables | {
        name: table if table.index.equals(sample_index) else table.reindex(sample_index)
        for name, table in relabeled.items()
    }


def align_column(column: Any, sample_index: pd.Index | None, description: str) -> Any:
    """Reindex a Series to `sample_index`, with a missing value for each sample that it lacks.

    Any other `column` is returned unchanged. `description` names it in an error message.
    """
    if sample_index is None or not _has_index(column):
        return column
    index = _match_index(column.index, sample_index, description)
    if index is None or index.equals(sample_index):
        return column
    return column.set_axis(index).reindex(sample_index)


def _has_index(table: Any) -> bool:
    return isinstance(table, pd.DataFrame | pd.Series)


def _match_index(index: pd.Index, sample_index: pd.Index, description: str) -> pd.Index | None:
    """Return `index` with the labels of `sample_index`, or None if rows correspond by position."""
    if index.equals(sample_index):
        return index
    is_numeric = pd.api.types.is_numeric_dtype
    has_default_index = is_default_index(index) or is_default_index(sample_index)
    has_mixed_types = is_numeric(index) != is_numeric(sample_index)
    if has_mixed_types and not has_default_index:  # 7 matches "7", if one table was read as text
        labels_by_text = dict(zip(map(str, sample_index), sample_index, strict=True))
        index = pd.Index([labels_by_text.get(str(label), label) for label in index])
    common_count = index.isin(sample_index).sum()
    is_unique = index.is_unique and sample_index.is_unique
    may_be_positional = (has_default_index or has_mixed_types) and len(index) == len(sample_index)
    if may_be_positional and not (is_unique and common_count == len(index)):
        return None
    if not is_unique:
        raise DataError(
            f"{description} lists the samples differently from the first view, and an index has "
            "duplicate names, so the rows cannot be matched. Give each sample a unique name."
        )
    if 2 * common_count < min(len(index), len(sample_index)):
        raise DataError(
            f"{description} has {common_count:,} of its {len(index):,} samples in common with the "
            f"first view (the indexes start with {index[0]!r} and {sample_index[0]!r}). Use the "
            "same names in each index or, if the rows are in the same order, pass .to_numpy()."
        )
    return index
