"""Convert a list of tables to a dataset: assign each table a role, then orient and join them."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from viewlab.datasets.dataset import Dataset
from viewlab.datasets.readers.label_detection import is_binary, is_integer_valued
from viewlab.datasets.readers.name_heuristics import (
    format_names,
    is_label_name,
    is_outcome_name,
    is_sample_sheet_name,
)
from viewlab.datasets.readers.read_options import OptionChoices, ReadOptions, resolve_name
from viewlab.datasets.readers.sample_join import join_blocks
from viewlab.datasets.readers.source_files import SourceFiles
from viewlab.datasets.readers.tables.class_code_detection import rename_class_code_columns
from viewlab.datasets.readers.tables.column_classification import classify_columns
from viewlab.datasets.readers.tables.column_prefixes import infer_prefix_groups
from viewlab.datasets.readers.tables.id_detection import find_id_columns, rank_id_candidates
from viewlab.datasets.readers.tables.parsed_table import Table, TableRole
from viewlab.datasets.readers.tables.table_loading import load_tables
from viewlab.datasets.readers.tables.table_orientation import orient_tables
from viewlab.datasets.readers.tables.table_views import build_metadata_block, build_view_block
from viewlab.errors import Argument, DataError


def list_choices(files: SourceFiles) -> OptionChoices:
    """Return the table, column and prefix names that the read options accept for `files`."""
    options = ReadOptions(decimal=".")
    tables = load_tables(files.paths, options, [])
    metadata_names = _find_metadata_tables(tables, options)
    with suppress(DataError):
        tables = orient_tables(tables, metadata_names, options)
    view_tables = [table for table in tables if table.name not in metadata_names]
    prefix_groups, wide_columns = {}, []
    if len(view_tables) == 1 and len(wide_table := view_tables[0]):
        features, _ = classify_columns(wide_table, set(rank_id_candidates(wide_table)[:1]))
        prefix_groups = infer_prefix_groups({j: wide_table.column_names[j] for j in features})
        wide_columns = wide_table.column_titles
    id_columns = [
        table.column_titles[j] for table in tables for j in (*rank_id_candidates(table), 0)
    ]
    columns = [table.column_titles[j] for table in tables for j in table.metadata_candidates]
    return OptionChoices(
        "tables",
        views=list(prefix_groups) or [table.name for table in view_tables],
        labels=list(dict.fromkeys([*metadata_names, *columns])),
        columns=wide_columns,
        tables=[table.name for table in tables],
        id_columns=list(dict.fromkeys(id_columns)),
        annotations=list(dict.fromkeys(columns)),
    )


def read_files(files: SourceFiles, options: ReadOptions) -> Dataset:
    """Read the tables in `files` and join them into a dataset."""
    notes: list[str] = []
    tables = load_tables(files.paths, options, notes)
    metadata_names = _find_metadata_tables(tables, options)
    tables, metadata_names, is_wide = _select_tables(tables, metadata_names, options, notes)
    tables = orient_tables(tables, metadata_names, options)
    id_columns = find_id_columns(tables, options)
    has_ids = any(id_column is not None for id_column in id_columns)
    if not has_ids:
        tables = _drop_single_column_headers(tables)
    tables = _drop_empty_rows(tables, has_ids, notes)
    for annotation in options.annotations:
        names = (name for table in tables for name in (table.name, *table.column_titles))
        resolve_name(annotation, names, "column")
    tables = rename_class_code_columns(tables, metadata_names, options)

    blocks = []
    for table, id_column in zip(tables, id_columns, strict=True):
        if table.name in metadata_names:
            block = build_metadata_block(table, id_column, options)
        else:
            block = build_view_block(table, id_column, options, is_wide, len(tables) == 1)
        if table.split is not None:
            block.columns["split"] = table.split
        blocks.append(block)
    if not any(block.views for block in blocks):
        raise DataError("There are labels or annotations, but no features. Add a table of numbers.")
    if options.labels and options.labels.lower() not in (table.name.lower() for table in tables):
        names = (name for table in tables for name in (*table.column_titles, *metadata_names))
        resolve_name(options.labels, names, "table or column")
    table_notes = [note for table in tables for note in table.notes]
    return join_blocks(blocks, options, table_notes + notes)


def _find_metadata_tables(tables: list[Table], options: ReadOptions) -> list[str]:
    """Return the names of the tables of labels or annotations. A single table is never one."""
    if len(tables) == 1:
        return []
    return [table.name for table in tables if _is_metadata_table(table, options)]


def _is_metadata_table(table: Table, options: ReadOptions) -> bool:
    """Return whether `table` contains labels or annotations instead of features.

    Its known role decides first, then `options`, then its name, and finally its columns.
    """
    name = table.name.lower()
    if table.role:
        return table.role is TableRole.METADATA
    if name in map(str.lower, options.views or ()):
        return False
    if name in options.non_feature_names or is_sample_sheet_name(table.name):
        return True
    if is_label_name(table.name):
        # `Y.csv` beside `X.csv` may contain measurements, and `labs.csv` laboratory results.
        numbers = table.numbers[:, ~table.is_text_column]
        is_vector = numbers.shape[1] < 2 and (name == "y" or is_integer_valued(numbers))
        return "label" in name or is_vector or _is_label_matrix(numbers)
    return _has_single_label_column(table, options)


def _is_label_matrix(numbers: np.ndarray) -> bool:
    """Return whether `numbers` are integers with, after the first column, one column or flags."""
    return is_integer_valued(numbers) and (numbers.shape[1] == 2 or is_binary(numbers[:, 1:]))


def _has_single_label_column(table: Table, options: ReadOptions) -> bool:
    """Return whether `table` has one column apart from any IDs, and that column is not a feature.

    The column must be named in `options`, be text or have a label name, or the table must have an
    outcome name.
    """
    if table.column_count > 2:
        return False
    id_columns = rank_id_candidates(table)[:1]
    value_columns = [j for j in range(table.column_count) if j not in id_columns]
    if len(value_columns) != 1:
        return False
    [j] = value_columns
    return (
        table.column_titles[j].lower() in options.non_feature_names
        or bool(table.is_text_column[j])
        or is_label_name(table.column_names[j])
        or is_outcome_name(table.name.lower())
    )


def _select_tables(
    tables: list[Table], metadata_names: list[str], options: ReadOptions, notes: list[str]
) -> tuple[list[Table], list[str], bool]:
    """Apply `options.views` to `tables`.

    Returns
    -------
    tables : list of Table
        The selected view tables, followed by the metadata tables.
    metadata_names : list of str
        The names of the metadata tables. An unselected table becomes one if it has a column that
        `options` names as labels or annotations.
    is_wide : bool
        Whether there is one view table, whose columns may be grouped into several views.
    """
    view_tables = {table.name: table for table in tables if table.name not in metadata_names}
    metadata_tables = [table for table in tables if table.name in metadata_names]
    has_column_groups = isinstance(options.views, Mapping)
    if has_column_groups and len(view_tables) > 1:
        raise DataError(
            f"Columns can be grouped in a single table only, but there are {len(view_tables)}. "
            "Specify a list of tables with ",
            Argument("views"),
            ".",
        )
    requested_names = [name.lower() for name in options.views or ()]
    is_requested_by_name = requested_names == [name.lower() for name in view_tables]
    has_known_role = any(table.role for table in view_tables.values())
    if len(view_tables) == 1 and (
        has_column_groups or not (is_requested_by_name or has_known_role)
    ):
        return [*view_tables.values(), *metadata_tables], metadata_names, True
    selected = [
        view_tables[resolve_name(name, view_tables, "table")]
        for name in options.views or view_tables
    ]
    for table in view_tables.values():
        if table in selected:
            continue
        if options.non_feature_names & {title.lower() for title in table.column_titles}:
            metadata_tables.append(table)
        else:
            notes.append(f"Skipped {table.origin}, which is not among the selected views.")
    metadata_names = [table.name for table in metadata_tables]
    return [*dict.fromkeys(selected), *metadata_tables], metadata_names, False


def _drop_single_column_headers(tables: list[Table]) -> list[Table]:
    """Drop pandas' default header `0` where it was parsed as a value of a one-column table.

    A leading 0 is a header if the table has one more row, per split, than all multi-column tables.
    """
    row_counts = {len(table) for table in tables if table.column_count > 1}
    trimmed_tables = []
    for table in tables:
        first_rows = [0] if table.split is None else np.unique(table.split, return_index=True)[1]
        has_extra_rows = table.column_names == [""] and row_counts == {len(table) - len(first_rows)}
        header_mask = np.isin(np.arange(len(table)), first_rows) & has_extra_rows
        is_header = (table.numbers[header_mask, 0] == 0).all()
        trimmed_tables.append(table.select_rows(~header_mask) if is_header else table)
    return trimmed_tables


def _drop_empty_rows(tables: list[Table], has_ids: bool, notes: list[str]) -> list[Table]:
    """Drop the empty rows of each table, except those that keep tables without IDs aligned."""
    row_masks = [table.nonempty_row_mask for table in tables]
    for table, row_mask in zip(tables, row_masks, strict=True):
        if not row_mask.any():
            raise DataError(
                f"{table.origin} has no samples. Check ", Argument("samples_in"), ", or remove it."
            )
    if len(tables) > 1 and not has_ids:
        notes.append("The tables have no sample IDs, so rows were matched by position.")
        row_masks = _align_row_masks(tables, row_masks)
    return [table.select_rows(mask) for table, mask in zip(tables, row_masks, strict=True)]


def _align_row_masks(tables: list[Table], row_masks: list[np.ndarray]) -> list[np.ndarray]:
    """Return row masks that select the same number of rows from each table.

    If every table extends to the last non-empty row of any table, an empty row is a missing
    sample, unless it is empty in all tables. Otherwise the counts of non-empty rows must be equal.
    """
    row_count = max(np.flatnonzero(mask)[-1] + 1 for mask in row_masks)
    if all(len(mask) >= row_count for mask in row_masks):
        union_mask = np.any([mask[:row_count] for mask in row_masks], axis=0)
        return [np.pad(union_mask, (0, len(mask) - row_count)) for mask in row_masks]
    if len({mask.sum() for mask in row_masks}) > 1:
        counts = format_names(
            f"{table.origin} has {mask.sum():,}"
            for table, mask in zip(tables, row_masks, strict=True)
        )
        raise DataError(
            f"The tables have no sample IDs and different numbers of rows: {counts}. Add an ID "
            "column to each table, or specify ",
            Argument("samples_in", "columns"),
            " for those that are transposed.",
        )
    return row_masks
