"""Detect and drop the rows of totals, means and footnotes at the end of a table."""

import re

import numpy as np

from viewlab.datasets.readers.tables.parsed_table import Table

MAX_FOOTER_ROWS = 3
MAX_COMPARED_COLUMNS = 200

_TOTAL_LABEL = re.compile(r"(?i)(grand |sub)?(totals?|sum|summe|gesamt)\W*")
_MEAN_LABEL = re.compile(r"(?i)(mean|average|avg)\W*")
_FOOTNOTE = re.compile(r": |\w \w+ \w")  # a colon, or at least three words


def drop_footer_rows(table: Table) -> Table:
    """Return `table` without the footers among its last `MAX_FOOTER_ROWS` non-empty rows."""
    retained_mask = np.ones(len(table), bool)
    for row_index in np.flatnonzero(table.nonempty_row_mask)[1:][-MAX_FOOTER_ROWS:]:
        if _is_footer(table, row_index, np.flatnonzero(retained_mask[:row_index])):
            retained_mask[row_index] = False
            table.notes.append(f"{table.origin}: excluded a final row of totals, means or notes.")
    return table.select_rows(retained_mask)


def _is_footer(table: Table, row_index: int, rows_above: np.ndarray) -> bool:
    """Return whether a row is a footnote, is labelled as a total, or aggregates `rows_above`.

    A footnote is the only cell of its row. A row labelled as a mean must equal the column means,
    and an unlabelled row must equal the column sums.
    """
    numeric_columns = np.flatnonzero(np.isfinite(table.numbers[row_index]))[:MAX_COMPARED_COLUMNS]
    observed_columns = np.flatnonzero(table.get_observed_mask(slice(None), row_index))
    row_label = ""
    if table.text_mask[row_index, observed_columns[0]]:
        row_label = table.get_cells(np.array([row_index]), observed_columns[:1])[0, 0]
    if not len(numeric_columns):
        is_only_cell = len(observed_columns) == 1 and table.column_count > 1
        return bool(is_only_cell and _FOOTNOTE.search(row_label))
    if row_label and not _MEAN_LABEL.fullmatch(row_label):
        return bool(_TOTAL_LABEL.fullmatch(row_label))
    return _is_aggregate(table.numbers, row_index, rows_above, numeric_columns, bool(row_label))


def _is_aggregate(
    numbers: np.ndarray, row_index: int, rows_above: np.ndarray, columns: np.ndarray, is_mean: bool
) -> bool:
    """Return whether a row equals the mean or sum of at least 3 rows, in at least 2 `columns`."""
    if len(rows_above) < 3 or len(columns) < 2:
        return False
    tolerance = 0.005 if is_mean else 1e-8  # a mean may be rounded to two decimals
    for j in columns:
        values = numbers[rows_above, j].astype(float)
        values = values[np.isfinite(values)]
        expected = values.sum() / (max(len(values), 1) if is_mean else 1)
        if not np.isclose(numbers[row_index, j], expected, rtol=1e-4, atol=tolerance):
            return False
    # With sparse or binary features, a row may equal the sum of the others by chance.
    nonzero_counts = (np.nan_to_num(numbers[np.ix_(rows_above, columns)]) != 0).sum(axis=0)
    return bool((nonzero_counts > 2).any())
