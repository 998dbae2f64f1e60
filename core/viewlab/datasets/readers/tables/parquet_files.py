"""Read a Parquet file as a table."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewlab.datasets import limits
from viewlab.datasets.readers.tables.decimal_marks import DecimalMarkResolver
from viewlab.datasets.readers.tables.header_detection import Header
from viewlab.datasets.readers.tables.parsed_table import Table
from viewlab.datasets.readers.tables.table_construction import build_table
from viewlab.datasets.readers.tables.type_inference import normalize_cell, replace_na_with_null

NamedColumn = tuple[str, pa.ChunkedArray]


def read_parquet(path: Path, decimal_resolver: DecimalMarkResolver) -> Table:
    """Read `path`, after checking its metadata against the size limits."""
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        row_groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        cell_count = sum(
            group.column(j).num_values for group in row_groups for j in range(group.num_columns)
        )
        limits.check_cell_count(cell_count, path.name)
        limits.check_unpacked_size(sum(group.total_byte_size for group in row_groups), path.name)
        arrow_table = file.read()
    names, columns = [], []
    for stored_name, stored_column in _list_columns_index_first(arrow_table):
        for name, column in _flatten_column(stored_name, stored_column):
            names.append("" if name.startswith("__index_level_") else normalize_cell(name))
            columns.append(column)
    return build_table(path.stem, path.name, Header(names, 0, []), columns, decimal_resolver)


def _list_columns_index_first(arrow_table: pa.Table) -> list[NamedColumn]:
    """Return the columns with any pandas index first, as in a CSV file.

    pandas stores its index as the last columns, or as a range in the metadata. The default range
    is omitted.
    """
    columns = list(zip(arrow_table.column_names, arrow_table.columns, strict=True))
    index_levels = (arrow_table.schema.pandas_metadata or {}).get("index_columns", [])
    columns.sort(key=lambda named_column: named_column[0] not in index_levels)
    for level in index_levels:
        if isinstance(level, dict) and (level["name"] or (level["start"], level["step"]) != (0, 1)):
            values = np.arange(level["start"], level["stop"], level["step"])
            columns.insert(0, (level["name"] or "", pa.chunked_array([values])))
    return columns


def _flatten_column(name: str, column: pa.ChunkedArray) -> list[NamedColumn]:
    """Convert `column` to numbers or strings. A list column becomes one column per element."""
    if pa.types.is_integer(column.type) or column.type in (pa.float32(), pa.float64()):
        return [(name, column)]
    if not hasattr(column.type, "value_field"):
        return [(name, replace_na_with_null(column.cast(pa.string())))]
    element_count = pc.max(pc.list_value_length(column)).as_py() or 0
    return [
        named_column
        for k in range(element_count)
        for named_column in _flatten_column(f"{name}_{k}", pc.list_element(column, k))
    ]
