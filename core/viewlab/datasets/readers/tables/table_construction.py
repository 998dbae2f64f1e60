"""Validate a header against its columns and build a `Table`, for any file format."""

import pyarrow as pa

from viewlab.datasets.readers.tables.decimal_marks import DecimalMarkResolver
from viewlab.datasets.readers.tables.footer_detection import drop_footer_rows
from viewlab.datasets.readers.tables.header_detection import Header
from viewlab.datasets.readers.tables.parsed_table import Table
from viewlab.datasets.readers.tables.type_inference import normalize_cell, sample_cells
from viewlab.errors import DataError


def build_table(
    name: str,
    origin: str,
    header: Header,
    columns: list[pa.ChunkedArray],
    decimal_mark: str | DecimalMarkResolver,
) -> Table:
    """Parse `columns` into a table, without footer rows and without empty unnamed columns.

    `decimal_mark` is the mark if it is known, or a resolver that infers it from `columns`.
    """
    no_data_error = DataError(f"{origin} has no rows of data. Export it again, or remove it.")
    if not columns or not len(columns[0]):
        raise no_data_error
    column_names = _align_column_names(header, columns, origin)
    if isinstance(decimal_mark, DecimalMarkResolver):
        decimal_mark = decimal_mark.resolve_mark(sample_cells(columns), "", origin)
    table = Table.from_columns(
        normalize_cell(name), origin, column_names or [""] * len(columns), columns, decimal_mark
    )
    if header.preamble:
        excerpt = header.preamble[0][:40]
        table.notes.append(f"{origin}: skipped the text above the table ({excerpt}).")
    if not column_names:
        table.notes.append(f"{origin} has no header, so its first row is data.")
    if decimal_mark == ",":
        table.notes.append(f"{origin} has decimal commas.")
    if not table.nonempty_column_mask.any():
        raise no_data_error
    is_named = [bool(column_name) for column_name in table.column_names]
    return drop_footer_rows(table.select_columns(table.nonempty_column_mask | is_named))


def _align_column_names(header: Header, columns: list[pa.ChunkedArray], origin: str) -> list[str]:
    """Return one name for each of `columns`, or an empty list if there is no header."""
    names = list(header.column_names or [])
    while len(names) > len(columns) and not names[-1]:
        names.pop()
    # If only the data rows end in a delimiter, the header lacks the last cell and not the corner.
    if header.lacks_corner and columns[-1].null_count == len(columns[-1]):
        names = [*names[1:], ""]
    if header.column_names and len(names) != len(columns):
        raise DataError(
            f"{origin} has {len(names):,} column names, but rows of {len(columns):,} cells. "
            "Give each column one name, and quote the cells that contain the delimiter."
        )
    return names
