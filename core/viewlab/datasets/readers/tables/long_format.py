"""Pivot a long table, which has a row for each value, to a wide table for each view."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from viewlab.datasets import limits
from viewlab.datasets.grouping import is_subject_column_name
from viewlab.datasets.readers.label_detection import unify_spellings
from viewlab.datasets.readers.name_heuristics import (
    is_feature_id_name,
    is_id_name,
    is_value_name,
    is_variable_name,
    is_view_column_name,
)
from viewlab.datasets.readers.tables.parsed_table import Table, TableRole
from viewlab.errors import DataError

MAX_COLUMN_COUNT = 30


class PivotColumns(NamedTuple):
    """The indices of the key columns and the value column of a long table."""

    sample: int
    feature: int
    value: int
    view: int | None


def pivot_long_table(table: Table) -> list[Table]:
    """Return a table for each view and any sample metadata, or `[table]` if it is not long."""
    columns = _find_pivot_columns(table)
    if columns is None:
        return [table]
    has_keys = table.get_observed_mask(columns.sample) & table.get_observed_mask(columns.feature)
    table = table.select_rows(has_keys)
    _check_numeric_column(table, columns.value)
    sample_codes, sample_ids = pd.factorize(table.get_text(columns.sample))
    if columns.view is None:
        row_views = np.full(len(table), table.name, object)
    else:
        row_views = unify_spellings(table.get_text(columns.view))
    view_codes, view_names = pd.factorize(row_views, use_na_sentinel=False)
    wide_tables = [
        _pivot_view(table, columns, str(name), view_codes == code, sample_codes, sample_ids)
        for code, name in enumerate(view_names)
    ]
    titles = ", ".join(table.column_titles[j] for j in columns if j is not None)
    wide_tables[0].notes = [*table.notes, f"{table.origin} is in long format ({titles})."]
    metadata = _extract_sample_metadata(table, columns, sample_codes, sample_ids)
    if len(metadata.columns):
        name = f"{table.name} samples"
        wide_tables.append(Table.from_frame(name, table.origin, metadata, TableRole.METADATA))
    return wide_tables


def _find_pivot_columns(table: Table) -> PivotColumns | None:
    """Return the columns to pivot on, or None if `table` is not in long format.

    The value column is the first numeric column with a value name, or the only numeric column.
    The sample and feature columns must be named as such, and have from 2 to `len(table) / 2`
    unique values. Among several, the one with the most unique values is used.
    """
    if table.role or not 3 <= table.column_count <= MAX_COLUMN_COUNT:
        return None
    names = dict(enumerate(table.column_names))
    numeric_columns = np.flatnonzero(~table.is_text_column).tolist()
    value_columns = [j for j in numeric_columns if is_value_name(names[j])]
    if not value_columns and len(numeric_columns) == 1:
        value_columns = numeric_columns
    feature_columns = [
        j for j, name in names.items() if is_feature_id_name(name) or is_variable_name(name)
    ]
    sample_columns = [
        j
        for j, name in names.items()
        if (is_id_name(name) or is_subject_column_name(name)) and j not in feature_columns
    ]
    if not (value_columns and feature_columns and sample_columns):
        return None
    value_column = value_columns[0]

    def select_key_column(candidates: list[int]) -> int | None:
        repeating_columns = [
            j
            for j in candidates
            if j != value_column and 1 < table.count_unique(j) <= len(table) / 2
        ]
        return max(repeating_columns, key=table.count_unique, default=None)

    sample_column = select_key_column(sample_columns)
    feature_column = select_key_column(feature_columns)
    if sample_column is None or feature_column is None:
        return None
    view_column = next((j for j, name in names.items() if is_view_column_name(name)), None)
    return PivotColumns(sample_column, feature_column, value_column, view_column)


def _check_numeric_column(table: Table, j: int) -> None:
    """Raise `DataError` if column `j` has a text cell."""
    if table.has_text[j]:
        row_index = int(table.text_mask[:, j].argmax())
        raise DataError(
            f"{table.origin}: {table.get_text(j)[row_index][:40]!r} in column "
            f"{table.column_titles[j]!r}, data row {row_index + 1}, is not a valid number. "
            "Correct or clear the cell."
        )


def _pivot_view(
    table: Table,
    columns: PivotColumns,
    view_name: str,
    row_mask: np.ndarray,
    sample_codes: np.ndarray,
    sample_ids: np.ndarray,
) -> Table:
    """Pivot the rows in `row_mask` to a table of all `sample_ids` by the features of the view."""
    sample_codes = sample_codes[row_mask]
    feature_codes, feature_names = pd.factorize(table.get_text(columns.feature)[row_mask])
    limits.check_cell_count(len(sample_ids) * len(feature_names), table.origin)
    flat_indices = sample_codes * len(feature_names) + feature_codes
    if np.bincount(flat_indices).max() > 1:
        duplicate = pd.Index(flat_indices).duplicated().argmax()
        raise DataError(
            f"{table.origin} has several values of {feature_names[feature_codes[duplicate]]} for "
            f"{sample_ids[sample_codes[duplicate]]}. Keep one row for each sample and feature, or "
            "give repeated measurements distinct IDs."
        )
    values = np.full((len(sample_ids), len(feature_names)), np.nan, table.numbers.dtype)
    values[sample_codes, feature_codes] = table.numbers[row_mask, columns.value]
    return Table.from_matrix(
        view_name, table.origin, list(sample_ids), list(feature_names), values, TableRole.VIEW
    )


def _extract_sample_metadata(
    table: Table, columns: PivotColumns, sample_codes: np.ndarray, sample_ids: np.ndarray
) -> pd.DataFrame:
    """Return the other columns that are constant within each sample and vary between samples."""
    other_columns = {
        title: table.get_text(j) for j, title in enumerate(table.column_titles) if j not in columns
    }
    if not other_columns:
        return pd.DataFrame()
    groups = pd.DataFrame(other_columns, index=range(len(table))).groupby(sample_codes)
    metadata = groups.first().set_axis(sample_ids)
    return metadata.loc[:, (groups.nunique().max() == 1) & (metadata.nunique() > 1)]
