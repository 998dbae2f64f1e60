"""Read a GEO series matrix: metadata lines that start with `!`, then probes by samples."""

import csv
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from viewlab.datasets.readers.tables.parsed_table import Table, TableRole
from viewlab.errors import DataError

TABLE_BEGIN_MARKER = "!series_matrix_table_begin"
TABLE_END_MARKER = "!series_matrix_table_end"
ANNOTATION_NAMES = {"!Sample_title": "title", "!Sample_source_name_ch1": "source"}


def has_signature(head_lines: list[str]) -> bool:
    """Return whether the first line is a metadata line of a series matrix."""
    return head_lines[0].strip('"').startswith(("!Series_", "!Sample_", TABLE_BEGIN_MARKER))


def read_tables(path: Path, read_table_at: Callable[[int], Table]) -> list[Table]:
    """Return the table of samples by probes, and the table of sample metadata if there is any."""
    metadata_rows: list[list[str]] = []
    with path.open("rb") as file:
        for line in file:
            if TABLE_BEGIN_MARKER.encode() in line[:40]:
                break
            rows = csv.reader([line.decode("utf-8-sig").strip()], delimiter="\t")
            metadata_rows += filter(None, rows)
        table_offset = file.tell()
        header_line, first_data_line = file.readline(), file.readline()
    if not first_data_line or TABLE_END_MARKER.encode() in header_line + first_data_line:
        raise DataError(
            f"{path.name} describes its samples, but has no table of values. For a sequencing "
            "study, GEO stores the values in the series' supplementary files. Use one of those."
        )
    view_table = read_table_at(table_offset).transpose()
    view_table.role = TableRole.VIEW
    metadata = _parse_sample_metadata(metadata_rows)
    if metadata.columns.empty:
        return [view_table]
    name, origin = f"{path.stem} samples", f"{path.name}'s ! lines"
    return [view_table, Table.from_frame(name, origin, metadata, TableRole.METADATA)]


def _parse_sample_metadata(rows: list[list[str]]) -> pd.DataFrame:
    """Return the title, source and characteristics of each sample, indexed by accession.

    A characteristic has the form `name: value`, and the name may vary within one line.
    """
    sample_ids = next((cells for key, *cells in rows if key == "!Sample_geo_accession"), [])
    columns: dict[str, dict[str, str]] = {}
    for key, *cells in rows:
        for sample_id, cell in zip(sample_ids, cells, strict=False):
            if key in ANNOTATION_NAMES:
                columns.setdefault(ANNOTATION_NAMES[key], {})[sample_id] = cell
            elif key.startswith("!Sample_characteristics") and cell:
                name, value = cell.split(":", 1) if ":" in cell else ("characteristic", cell)
                columns.setdefault(name.strip(), {})[sample_id] = value
    return pd.DataFrame(columns, sample_ids)
