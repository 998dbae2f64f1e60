"""Detect class codes without a label name in the first or last column of a table."""

from dataclasses import replace

import numpy as np

from viewlab.datasets.readers.label_detection import is_class_column
from viewlab.datasets.readers.name_heuristics import is_demographic_name
from viewlab.datasets.readers.read_options import ReadOptions
from viewlab.datasets.readers.tables.parsed_table import Table
from viewlab.errors import Argument, DataError

MIN_ROW_COUNT = 20


def rename_class_code_columns(
    tables: list[Table], metadata_names: list[str], options: ReadOptions
) -> list[Table]:
    """Rename a column of class codes to `label` if there are several tables and all have it.

    This applies only if there is no metadata table and `options.labels` names nothing.

    Raises
    ------
    DataError
        If a table without a descriptive header has such a column and no other table confirms it.
        The column could also be a count, so the user has to decide.
    """
    if metadata_names or options.labels:
        return tables
    code_columns = {table: j for table in tables if (j := _find_code_column(table)) is not None}
    codes = [table.numbers[:, j] for table, j in code_columns.items()]
    if 1 < len(codes) == len(tables) and all(np.array_equal(codes[0], other) for other in codes):
        return [_rename_to_label(table, j) for table, j in code_columns.items()]
    for table, j in code_columns.items():
        title = table.column_titles[j]
        is_specified = options.labels is not None or title.lower() in options.non_feature_names
        if not (table.has_descriptive_header or is_specified):
            raise DataError(
                f"{table.origin} contains measurements, but {title!r} has only a few distinct "
                "integers, like class codes. Specify ",
                Argument("labels", title),
                " if it is the labels, or ",
                Argument("labels", False),
                " if it is a feature.",
            )
    return tables


def _find_code_column(table: Table) -> int | None:
    """Return the index of the last or else the first column if it contains class codes.

    It must be a numeric class column with a minimum of at most 1 and no demographic name. No
    other column may be integer-valued in the first `MIN_ROW_COUNT` rows.
    """
    if table.role or table.column_count < 3 or len(table) < MIN_ROW_COUNT:
        return None
    for j in (table.column_count - 1, 0):
        column = table.numbers[:, j]
        if table.has_text[j] or is_demographic_name(table.column_names[j]):
            continue
        if is_class_column(column) and np.nanmin(column) <= 1:
            is_integer_cell = table.numbers[:MIN_ROW_COUNT] % 1 == 0
            if not np.delete(is_integer_cell, j, axis=1).all(axis=0).any():
                return j
    return None


def _rename_to_label(table: Table, j: int) -> Table:
    """Return `table` with column `j` named `label`.

    The other columns are named by their titles, so that the first is not an empty corner of IDs.
    """
    titles = table.column_titles
    table.notes.append(f"{table.origin}: {titles[j]!r} has the same class codes in every view.")
    return replace(table, column_names=[*titles[:j], "label", *titles[j + 1 :]])
