"""Detect the column of sample IDs in each table."""

import numpy as np

from viewlab.datasets.readers.label_detection import is_integer_valued
from viewlab.datasets.readers.name_heuristics import (
    format_names,
    is_id_name,
    is_label_name,
    is_outcome_name,
    is_technical_metadata_name,
    normalize_name,
)
from viewlab.datasets.readers.read_options import ReadOptions
from viewlab.datasets.readers.sample_join import normalize_ids
from viewlab.datasets.readers.tables.column_prefixes import is_feature_like_name
from viewlab.datasets.readers.tables.parsed_table import GENERATED_ID_NAME, Table
from viewlab.errors import Argument, DataError

# The following apply to a column without an ID name.
SEARCHED_COLUMN_COUNT = 20
MIN_UNIQUE_FRACTION = 0.9
MIN_FIRST_COLUMN_UNIQUE_FRACTION = 0.7
MIN_INTEGER_ID_COUNT = 8
MIN_INTEGER_KEY_OVERLAP = 0.7

MAX_COMPARED_CANDIDATES = 5  # per table

_DEFAULT_INDEX_NAMES = ("", "unnamed 0", "index", "no", "nr", "row")


def find_id_columns(tables: list[Table], options: ReadOptions) -> list[int | None]:
    """Return the index of the ID column of each table, or None for a table without one."""
    if options.id_column is False:
        return [None] * len(tables)
    candidates = {table: rank_id_candidates(table) for table in tables}
    if options.id_column:
        candidates |= _find_requested_columns(tables, options.id_column)
    if len(tables) == 1:
        [(table, columns)] = candidates.items()
        return [_select_single_table_id(table, columns, is_requested=bool(options.id_column))]
    for table, columns in candidates.items():
        if all(is_default_index_column(table, j) for j in columns):
            shared_column = _find_shared_integer_key(table, tables)
            if shared_column is not None:
                columns.insert(0, shared_column)
    # Row numbers that a program added contain no more information than the row order.
    if all(is_default_index_column(table, j) for table in tables for j in candidates[table]):
        return [None] * len(tables)
    if all(len(columns) < 2 for columns in candidates.values()):
        return [columns[0] if columns else None for columns in candidates.values()]
    return _select_by_overlap(candidates)


def rank_id_candidates(table: Table) -> list[int]:
    """Return the indices of the columns that could contain sample IDs, the most likely first.

    A candidate is either named as an ID, or is categorical or a serial number with mostly unique
    values. In decreasing order of importance, a candidate ranks higher if over half of its values
    are unique, it is not a row number, it is named as an ID, and all its values are unique.
    """
    if table.role and table.column_names[0] == GENERATED_ID_NAME:
        return [0]
    sort_keys = {}
    for j in table.metadata_candidates:
        name = table.column_names[j]
        if is_label_name(name) or (j > 0 and is_technical_metadata_name(name)):
            continue
        is_named = is_named_id_column(table, j) and not is_technical_metadata_name(name)
        if not (is_named or _has_id_like_values(table, j)):
            continue
        observed_count = table.get_observed_mask(j).sum()
        if not observed_count:
            continue
        unique_fraction = table.count_unique(j) / observed_count
        is_likely_position = j == 0 and not is_outcome_name(name)
        threshold = MIN_FIRST_COLUMN_UNIQUE_FRACTION if is_likely_position else MIN_UNIQUE_FRACTION
        if is_named or unique_fraction > threshold:
            sort_keys[j] = (
                unique_fraction <= 0.5,
                is_row_number_column(table, j),
                not is_named,
                unique_fraction < 1,
            )
    return sorted(sort_keys, key=sort_keys.__getitem__)


def is_named_id_column(table: Table, j: int) -> bool:
    """Return whether column `j` has an ID name or is an empty corner, and has text or integers."""
    name = table.column_names[j]
    is_empty_corner = j == 0 and not name and table.has_header
    if not (is_empty_corner or is_id_name(name)) or is_label_name(name):
        return False
    return bool(table.text_mask[:, j].any()) or is_integer_valued(table.numbers[:, j])


def is_row_number_column(table: Table, j: int) -> bool:
    """Return whether column `j` counts up from 0 or 1 in steps of 1, ignoring later NaNs."""
    column = table.numbers[:, j]
    if column[0] not in (0, 1) or len(column) < 2 or column[1] != column[0] + 1:
        return False
    return bool((np.diff(column[~np.isnan(column)]) == 1).all())


def is_default_index_column(table: Table, j: int) -> bool:
    """Return whether column `j` numbers the rows and has a generated name, such as `Unnamed: 0`."""
    name = normalize_name(table.column_names[j])
    return name in _DEFAULT_INDEX_NAMES and is_row_number_column(table, j)


def get_id_keys(table: Table, j: int) -> set[str]:
    """Return the observed values of column `j` as a set of normalised IDs."""
    return set(normalize_ids(table.get_text(j)[table.get_observed_mask(j)]))


def _has_id_like_values(table: Table, j: int) -> bool:
    """Return whether `j` is one of several leading columns, and categorical or a serial number."""
    return (
        j < SEARCHED_COLUMN_COUNT
        and table.column_count > 1
        and (table.is_categorical(j) or _is_serial_number_column(table, j))
    )


def _is_serial_number_column(table: Table, j: int) -> bool:
    """Return whether `j` is a first column of integers that increase or are a permuted range.

    The table must have `MIN_INTEGER_ID_COUNT` rows, and the name must not resemble a feature's.
    """
    if j != 0 or len(table) < MIN_INTEGER_ID_COUNT or is_feature_like_name(table.column_names[j]):
        return False
    column = table.numbers[:, j]
    if not is_integer_valued(column):
        return False
    return bool((np.diff(column) > 0).all() or (np.diff(np.sort(column)) == 1).all())


def _is_unique_key(table: Table, j: int) -> bool:
    """Return whether column `j` has a different value in each non-empty row."""
    return table.count_unique(j) == table.nonempty_row_mask.sum()


def _find_requested_columns(tables: list[Table], name: str) -> dict[Table, list[int]]:
    """Map each table that has a column called `name`, in any letter case, to `[its index]`."""
    requested_columns = {}
    for table in tables:
        titles = [title.lower() for title in table.column_titles]
        if name.lower() in titles:
            requested_columns[table] = [titles.index(name.lower())]
    if not requested_columns:
        all_titles = dict.fromkeys(title for table in tables for title in table.column_titles)
        raise DataError(
            f"There is no column {name!r}. Specify one of these with ",
            Argument("id_column"),
            f": {format_names(all_titles, 20)}.",
        )
    return requested_columns


def _select_single_table_id(table: Table, candidates: list[int], is_requested: bool) -> int | None:
    """Return the first candidate that is requested, generated or unique, and no default index."""
    for j in candidates:
        is_generated = table.column_names[j] == GENERATED_ID_NAME
        is_key = is_requested or is_generated or _is_unique_key(table, j)
        if is_key and not is_default_index_column(table, j):
            return j
    return None


def _select_by_overlap(candidates: dict[Table, list[int]]) -> list[int | None]:
    """Return each table's first candidate that matches the other tables, or else its first.

    A candidate matches if its IDs and those of all other tables' candidates intersect in over half
    of the smaller set.
    """
    keys_by_table = {
        table: {j: get_id_keys(table, j) for j in columns[:MAX_COMPARED_CANDIDATES]}
        for table, columns in candidates.items()
    }
    id_columns = []
    for table, keys_by_column in keys_by_table.items():
        other_keys: set[str] = set()
        for other_table, other_keys_by_column in keys_by_table.items():
            if other_table is not table:
                other_keys.update(*other_keys_by_column.values())
        matching_columns = [
            j
            for j, keys in keys_by_column.items()
            if 2 * len(keys & other_keys) > min(len(keys), len(other_keys))
        ]
        id_columns.append(next(iter(matching_columns or keys_by_column), None))
    return id_columns


def _find_shared_integer_key(table: Table, tables: list[Table]) -> int | None:
    """Return a column of unique integers, such as `animal`, whose values another table has too.

    The overlap must exceed `MIN_INTEGER_KEY_OVERLAP` of the smaller column. With fewer than
    `MIN_INTEGER_ID_COUNT` values, both columns must also have the same alphabetic name.
    """
    for j in _list_integer_keys(table):
        keys, name = get_id_keys(table, j), table.column_names[j].lower()
        for other_table in tables:
            if other_table is table:
                continue
            for k in [*rank_id_candidates(other_table), *_list_integer_keys(other_table)]:
                other_keys = get_id_keys(other_table, k)
                has_same_name = name.isalpha() and name == other_table.column_names[k].lower()
                is_comparable = len(keys) >= MIN_INTEGER_ID_COUNT or has_same_name
                min_overlap = MIN_INTEGER_KEY_OVERLAP * min(len(keys), len(other_keys))
                if is_comparable and len(keys & other_keys) > min_overlap:
                    return j
    return None


def _list_integer_keys(table: Table) -> list[int]:
    """Return those of the first two columns that contain unique integers and are not the last."""
    return [
        j
        for j in range(min(2, table.column_count - 1))
        if is_integer_valued(table.numbers[:, j])
        and not is_default_index_column(table, j)
        and _is_unique_key(table, j)
    ]
