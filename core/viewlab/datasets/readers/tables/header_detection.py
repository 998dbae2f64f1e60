"""Detect the header, if there is one, in the first rows of a sheet or text file."""

import re
import statistics
from dataclasses import dataclass
from itertools import pairwise

from viewlab.datasets.readers.name_heuristics import (
    is_feature_id_name,
    is_id_name,
    is_label_name,
    is_outcome_name,
)
from viewlab.datasets.readers.tables.type_inference import is_number_like, is_numeric_na

Row = list[str]

HEAD_ROW_COUNT = 60
HEAD_COLUMN_COUNT = 100  # enough cells to classify a row
MAX_KEY_VALUE_ROWS = 11
MIN_IRREGULAR_SERIES_LENGTH = 10


@dataclass(frozen=True)
class Header:
    """The result of header detection.

    Attributes
    ----------
    column_names : list of str or None
        The header, or None if the table has none.
    data_start : int
        The index of the first row of data.
    preamble : list of str
        The first non-empty cell of each row above the table.
    lacks_corner : bool
        Whether the header has one cell fewer than the data rows, as R writes it. In that case,
        "" is prepended to `column_names`.
    """

    column_names: Row | None
    data_start: int
    preamble: list[str]
    lacks_corner: bool = False


class _TableHead:
    """The non-empty rows at the start of a table.

    Attributes
    ----------
    rows : dict of int to list of str
        The first `HEAD_COLUMN_COUNT` cells of each non-empty row, by row index.
    dense_indices : list of int
        The rows with more than half as many non-empty cells as the fullest row. An empty first
        cell counts as non-empty, because it may be the corner of the header.
    """

    def __init__(self, raw_rows: list[Row]) -> None:
        self.rows = {i: row[:HEAD_COLUMN_COUNT] for i, row in enumerate(raw_rows) if any(row)}
        max_cell_count = max(map(_count_nonempty, self.rows.values()))
        self.dense_indices = [
            i
            for i, row in self.rows.items()
            if _count_nonempty(row) + (not row[0]) > max_cell_count / 2
        ]

    def get_rows_below(self, row_index: int) -> list[Row]:
        """Return the dense rows after `row_index`."""
        return [self.rows[i] for i in self.dense_indices if i > row_index]


def detect_header(raw_rows: list[Row]) -> Header:
    """Split the first rows of a table, which are not all empty, into preamble, header and data."""
    head = _TableHead(raw_rows)
    column_count = statistics.mode(len(raw_rows[i]) for i in reversed(head.dense_indices))
    top = _find_top_row(head, raw_rows, column_count)
    column_names: Row | None = raw_rows[top]
    data_start = top + 1
    if len(raw_rows[top]) == column_count - 1:
        column_names = ["", *raw_rows[top]]
    elif not _is_header(head.rows[top], head.get_rows_below(top)):
        column_names, data_start = None, top
        if top and any(raw_rows[top - 1]) and len(raw_rows[top - 1]) == column_count - 1:
            top -= 1
            column_names = ["", *raw_rows[top]]
        else:
            # Without a header, data rows with missing values may precede the first dense row.
            sparse_data_rows = (
                i
                for i, row in head.rows.items()
                if i < top
                and len(raw_rows[i]) == column_count
                and _is_data_row(row, head.get_rows_below(i))
            )
            top = data_start = next(sparse_data_rows, top)
    preamble = [next(filter(None, row)) for i, row in head.rows.items() if i < top]
    lacks_corner = column_names is not None and len(raw_rows[top]) < len(column_names)
    return Header(column_names, data_start, preamble, lacks_corner)


def _find_top_row(head: _TableHead, raw_rows: list[Row], column_count: int) -> int:
    """Return the index of the first dense row after any key-value preamble and grouping row.

    In a narrow table, key-value pairs such as `Date, today` are dense rows too. They are a preamble
    if an empty row and then a header follow them.
    """
    top = head.dense_indices[0]
    for i in list(head.rows)[1 : MAX_KEY_VALUE_ROWS + 1]:
        row, rows_below = head.rows[i], head.get_rows_below(i)
        rows_above = [above for k, above in head.rows.items() if k < i]
        follows_empty_row = i - 1 not in head.rows
        are_key_value_pairs = all(_count_nonempty(above) <= 2 for above in rows_above)
        if not (follows_empty_row and rows_below and are_key_value_pairs):
            continue
        if i in head.dense_indices:
            is_certain, is_likely = _has_column_names(row, rows_below), _is_header(row, rows_below)
        else:
            is_certain, is_likely = False, _is_r_header(raw_rows[i], column_count, rows_below)
        if is_certain or (
            is_likely and not any(_is_data_row(above, rows_below) for above in rows_above)
        ):
            top = i
    rows_below = head.get_rows_below(top)
    if (
        rows_below
        and _is_grouping_row(head.rows[top])
        and _has_text_above_numbers(rows_below[0], rows_below[1:])
    ):
        return next(i for i in head.dense_indices if i > top)
    return top


def _is_header(row: Row, rows_below: list[Row]) -> bool:
    """Return whether `row` is the header of `rows_below`.

    Unless `_has_column_names` holds, a row without numbers is a header if it does not resemble the
    data. A row with numbers is a header by the first of these rules that applies:

    1. It has an empty corner above unique IDs: its cells must be unique.
    2. The first column is text of one template: its first cell must have another template.
    3. Otherwise, it must be the only row that is an increasing series.
    """
    has_numbers = any(map(is_number_like, row))
    if not rows_below:
        return not has_numbers
    if _has_column_names(row, rows_below):
        return True
    if not has_numbers:
        return not _is_data_row(row, rows_below)
    first_column = _get_column(rows_below, 0)
    if (
        not row[0]
        and len(set(first_column)) == len(rows_below)
        and not any(re.search("[.,]", cell) for cell in first_column)
    ):
        return len(set(row)) == len(row)
    has_one_template = len(set(map(_make_template, first_column))) == 1
    if len(rows_below) > 1 and has_one_template and not _is_numeric_column(first_column):
        return not _has_matching_template(row[0], first_column)
    return _is_increasing_series(row) and not any(map(_is_increasing_series, rows_below))


def _has_column_names(row: Row, rows_below: list[Row]) -> bool:
    """Return whether `row` has text above numbers, or a known column name unlike its column."""
    predicates = (is_id_name, is_label_name, is_outcome_name, is_feature_id_name)
    return _has_text_above_numbers(row, rows_below) or any(
        any(predicate(cell) for predicate in predicates)
        and not _has_matching_template(cell, _get_column(rows_below, j))
        for j, cell in enumerate(row)
    )


def _has_text_above_numbers(row: Row, rows_below: list[Row]) -> bool:
    """Return whether at least half of the observed cells above numeric columns are text."""
    cells = [
        cell
        for j, cell in enumerate(row)
        if not is_numeric_na(cell) and _is_numeric_column(_get_column(rows_below, j))
    ]
    return bool(cells) and 2 * sum(not is_number_like(cell) for cell in cells) >= len(cells)


def _is_r_header(row: Row, column_count: int, rows_below: list[Row]) -> bool:
    """Return whether `row` lacks one cell, as R's headers do, and is not a title above a header."""
    return len(row) == column_count - 1 and not _is_header(rows_below[0], rows_below[1:])


def _is_grouping_row(row: Row) -> bool:
    """Return whether `row` has no ID corner and has duplicate cells, as merged cells produce."""
    return len(set(row[1:])) < len(row[1:]) and not is_id_name(row[0])


def _is_data_row(row: Row, rows_below: list[Row]) -> bool:
    """Return whether any cell of `row` is a number or has the template of a cell below it."""
    return any(
        cell and (is_number_like(cell) or _has_matching_template(cell, _get_column(rows_below, j)))
        for j, cell in enumerate(row)
    )


def _is_increasing_series(row: Row) -> bool:
    """Return whether the numbers in `row` increase, as column indices, years or wavelengths do.

    They must be consecutive integers, or at least `MIN_IRREGULAR_SERIES_LENGTH` increasing values.
    """
    cells = [cell for cell in row if is_number_like(cell)]
    if not all(re.fullmatch(r"\d+([.,]\d+)?", cell) for cell in cells):
        return False
    values = [float(cell.replace(",", ".")) for cell in cells]
    if cells[:2] == ["0", "1"] and cells[-1] == "0":  # a column that `pd.concat` appended
        values.pop()
    steps = [right - left for left, right in pairwise(values)]
    is_consecutive = (
        set(steps) == {1} and (len(steps) > 1 or cells[0] == "0") and cells[0].isdigit()
    )
    return is_consecutive or (len(values) >= MIN_IRREGULAR_SERIES_LENGTH and min(steps) > 0)


def _is_numeric_column(column: Row) -> bool:
    """Return whether more than half of the cells of `column` are numbers."""
    return sum(map(is_number_like, column)) > len(column) / 2


def _has_matching_template(cell: str, column: Row) -> bool:
    """Return whether `cell` has the same template as any cell of `column`."""
    return _make_template(cell) in map(_make_template, column)


def _make_template(cell: str) -> str:
    """Return `cell` in lower case with each number replaced: `S1` and `S10` both give `s0`."""
    return re.sub(r"\d+", "0", cell.lower())


def _get_column(rows: list[Row], j: int) -> Row:
    """Return the observed cells of column `j`."""
    return [row[j] for row in rows if j < len(row) and not is_numeric_na(row[j])]


def _count_nonempty(row: Row) -> int:
    """Return the number of non-empty cells in `row`."""
    return sum(map(bool, row))
