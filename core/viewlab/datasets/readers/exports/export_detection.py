"""Dispatch a text file to the reader of the export format whose signature it has.

These formats are text files that contain more than one table. Each module in `EXPORT_READERS`
defines `has_signature(head_lines)` and `read_tables(path, read_table_at)`. MaxQuant's signature is
in the column names, so `maxquant` instead inspects the parsed table, from any file format.
"""

from collections.abc import Callable
from pathlib import Path

from viewlab.datasets.readers.exports import cbioportal, geo
from viewlab.datasets.readers.tables.parsed_table import Table

EXPORT_READERS = (geo, cbioportal)
SIGNATURE_LINE_COUNT = 8
MAX_SIGNATURE_LINE_BYTES = 2**16


def read_text_tables(path: Path, read_table_at: Callable[[int], Table]) -> list[Table]:
    """Return the tables of a text file, which is a single table unless it is a known export.

    `read_table_at(offset)` parses the delimited table that starts at that byte offset of `path`.
    """
    with path.open("rb") as file:
        raw_lines = [file.readline(MAX_SIGNATURE_LINE_BYTES) for _ in range(SIGNATURE_LINE_COUNT)]
    # Invalid UTF-8 is reported later, by the parser of the table.
    head_lines = [line.decode("utf-8-sig", "replace").rstrip("\r\n") for line in raw_lines]
    for reader in EXPORT_READERS:
        if reader.has_signature(head_lines):
            return reader.read_tables(path, read_table_at)
    return [read_table_at(0)]
