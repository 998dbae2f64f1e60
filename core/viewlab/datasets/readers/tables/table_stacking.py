"""Merge related tables: stack the splits of a view, and apply separate lists of feature names."""

from dataclasses import replace

import numpy as np

from viewlab.datasets.readers.name_heuristics import (
    DEFAULT_STEM,
    SPLIT_ALIASES,
    format_names,
    is_label_name,
    parse_feature_list_name,
    parse_split_name,
)
from viewlab.datasets.readers.tables.id_detection import is_default_index_column
from viewlab.datasets.readers.tables.parsed_table import Table
from viewlab.errors import DataError


def stack_splits(tables: list[Table]) -> list[Table]:
    """Return `tables` with each group such as `rna_train` and `rna_test` stacked into one table.

    The split of a table is in its name, or else is the entire name of its parent directory.
    """
    splits_by_stem: dict[str, dict[str, Table]] = {}
    for table in tables:
        stem, split = parse_split_name(table.name)
        parent_stem, parent_split = parse_split_name(table.parent_name)
        if not split and parent_stem == DEFAULT_STEM:
            split = parent_split
        if split:
            splits_by_stem.setdefault(stem, {}).setdefault(split, table)
    replacements: dict[Table, Table | None] = {}  # None removes the table
    for stem, splits in splits_by_stem.items():
        first_table = next(iter(splits.values()))
        if len(splits) > 1:
            ordered_splits = {split: splits[split] for split in SPLIT_ALIASES if split in splits}
            replacements |= dict.fromkeys(splits.values())
            replacements[first_table] = _stack_tables(stem, ordered_splits)
        elif is_label_name(stem):
            replacements[first_table] = replace(first_table, name=stem)
    return [replacement for table in tables if (replacement := replacements.get(table, table))]


def apply_feature_lists(tables: list[Table]) -> list[Table]:
    """Use each one-column table such as `rna_features` as a header, and remove it from `tables`.

    A list applies to each table that has its stem, a matching length and no descriptive header.
    """
    applied_lists = []
    for list_table in tables:
        stem = parse_feature_list_name(list_table.name)
        if stem is None or list_table.column_count > 1:
            continue
        # Only the length of the list shows whether its first line is a header or a feature name.
        names = [str(cell) for cell in list_table.get_text(0)[list_table.nonempty_row_mask]]
        names_by_length = {len(names): names, len(names) + 1: [list_table.column_names[0], *names]}
        for table in tables:
            if (
                stem in ("", parse_split_name(table.name)[0])
                and table.column_count in names_by_length
                and table is not list_table
                and not table.has_descriptive_header
            ):
                table.rename_columns(names_by_length[table.column_count])
                table.notes.append(f"{table.origin}: the feature names are in {list_table.origin}.")
                applied_lists.append(list_table)
    return [table for table in tables if table not in applied_lists]


def _stack_tables(name: str, splits: dict[str, Table]) -> Table:
    """Concatenate the rows of `splits`, matching the columns by title.

    A column that a split lacks, such as the labels of a test set, is missing in its rows. If the
    columns do not match, the tables are transposed first.
    """
    tables = list(splits.values())
    origin = " + ".join(table.origin for table in tables)
    can_transpose = all(
        table.feature_name_column is not None or not table.has_header for table in tables
    )
    is_transposed = can_transpose and not _has_matching_columns(tables)
    if is_transposed:
        tables = [table.transpose() for table in tables]
    if not _has_matching_columns(tables):
        column_counts = format_names(
            f"{table.origin} has {table.column_count:,}" for table in splits.values()
        )
        raise DataError(
            f"{origin} are named as splits of one table, but their columns differ "
            f"({column_counts}). Give them the same columns, or rename them if they are "
            "different views."
        )
    tables = [_drop_default_index(table) for table in tables]
    names_by_title = {
        title: column_name
        for table in tables
        for title, column_name in zip(table.column_titles, table.column_names, strict=True)
    }
    column_indices = {title: j for j, title in enumerate(names_by_title)}
    row_offsets = np.cumsum([0, *map(len, tables)])
    shape = (row_offsets[-1], len(column_indices))
    numbers = np.full(shape, np.nan, np.result_type(*(table.numbers for table in tables)))
    text_mask = np.zeros(shape, bool)
    # The index in table k of each stacked column, or -1 if that table lacks the column.
    source_columns = np.full((len(tables), len(column_indices)), -1)
    for k, table in enumerate(tables):
        rows = slice(row_offsets[k], row_offsets[k + 1])
        columns = [column_indices[title] for title in table.column_titles]
        numbers[rows, columns], text_mask[rows, columns] = table.numbers, table.text_mask
        source_columns[k, columns] = np.arange(len(columns))

    def get_cells(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        block = np.full((len(rows), len(columns)), None, object)
        for k, table in enumerate(tables):
            row_mask = (rows >= row_offsets[k]) & (rows < row_offsets[k + 1])
            table_columns = source_columns[k, columns]
            column_mask = table_columns >= 0
            if column_mask.any():
                block[np.ix_(row_mask, column_mask)] = table.get_cells(
                    rows[row_mask] - row_offsets[k], table_columns[column_mask]
                )
        return block

    notes = [note for table in tables for note in table.notes]
    orientation_note = ", whose samples are in columns" if is_transposed else ""
    notes.append(f"{name} was stacked from {origin}{orientation_note}.")
    row_splits = np.repeat(np.array(list(splits), object), np.diff(row_offsets))
    column_names = list(names_by_title.values())
    return Table(
        name, origin, column_names, numbers, text_mask, get_cells, notes, tables[0].role, row_splits
    )


def _has_matching_columns(tables: list[Table]) -> bool:
    """Return whether over half of each table's column names occur in all of `tables`.

    If the first table has no descriptive header, the column counts must be equal instead.
    """
    first_table = tables[0]
    if not first_table.has_descriptive_header:
        return all(table.column_count == first_table.column_count for table in tables)
    name_sets = [set(table.column_names) for table in tables]
    return 2 * len(set.intersection(*name_sets)) > max(map(len, name_sets))


def _drop_default_index(table: Table) -> Table:
    """Drop a first column of generated row numbers, which would restart in each split."""
    if table.has_header and is_default_index_column(table, 0):
        return table.select_columns(np.arange(table.column_count) > 0)
    return table
