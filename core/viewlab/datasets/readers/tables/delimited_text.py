"""Parse a CSV or TSV file: detect its delimiter and header, and read its columns with Arrow."""

import csv
import re
from codecs import BOM_UTF8
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa
from pyarrow import csv as arrow_csv

from viewlab.datasets import limits
from viewlab.datasets.readers.name_heuristics import is_id_name
from viewlab.datasets.readers.tables.decimal_marks import DecimalMarkResolver
from viewlab.datasets.readers.tables.header_detection import (
    HEAD_ROW_COUNT,
    Header,
    Row,
    detect_header,
)
from viewlab.datasets.readers.tables.parsed_table import EDGE_COLUMN_COUNT
from viewlab.datasets.readers.tables.type_inference import (
    NA_VALUES,
    is_number_like,
    normalize_cell,
    sample_cells,
)
from viewlab.errors import DataError

DELIMITERS = "\t;|,"
LONG_LINE_LENGTH = 20_000  # fewer lines are inspected if they have this many characters

# Markdown fences, Excel's `sep=` line, comments and GEO's end marker.
_IGNORED_LINE = re.compile(r"```|sep=.\s*$|#\s|!\w+_end")
_COMMENT_PREFIXES = ("#", "!")
_DECIMAL_COMMA_NUMBER = re.compile(r"[-+]?\d+,\d+")


def read_delimited(
    path: Path, decimal_resolver: DecimalMarkResolver, start_offset: int
) -> tuple[Header, list[pa.ChunkedArray], str]:
    """Parse the table that starts at byte `start_offset` of `path`.

    Returns
    -------
    header : Header
        The column names and the preamble.
    columns : list of pyarrow.ChunkedArray
        The columns, as float64 or strings. The list is empty if there are no data rows.
    decimal_mark : {".", ","}
        The decimal mark of the numbers in the string columns.
    """
    head_offset, raw_lines = _read_head_lines(path, start_offset)
    lines = _blank_comment_lines(raw_lines)
    delimiter = _detect_delimiter(lines)
    if delimiter == " ":
        lines = [line.strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, row_start_lines = [], [0]
    for row in reader:
        rows.append([normalize_cell(cell) for cell in row])
        row_start_lines.append(reader.line_num)
    if not any(map(any, rows)):
        raise DataError(f"{path.name} is empty. Export it again, or remove it.")
    header = detect_header(rows)
    data_rows = [row for row in rows[header.data_start :] if any(row)]
    if not data_rows:
        return header, [], "."
    column_count = Counter(map(len, data_rows)).most_common(1)[0][0]
    if path.stat().st_size > limits.MAX_CELLS:
        limits.check_cell_count(_count_lines(path) * column_count, path.name)
    lines_before_data = raw_lines[: row_start_lines[header.data_start]]
    data_offset = head_offset + len("".join(lines_before_data).encode())
    is_padded = delimiter == " " or any(f'{delimiter} "' in line for line in lines)
    # Arrow allocates an array per column and block, so a wide table requires large blocks.
    block_size = min(2**20 + 300 * max(map(len, raw_lines)), 2**30)

    def read_columns(types: list[pa.DataType], mark: str, tolerant: bool) -> list[pa.ChunkedArray]:
        with pa.memory_map(str(path)) as file:
            file.seek(data_offset)
            content = _strip_geo_end_marker(file.read_buffer())
            if is_padded:
                content = _strip_padding(content.to_pybytes(), delimiter)
            stream = pa.BufferReader(content)
            return _parse_csv(stream, path.name, delimiter, block_size, types, mark, tolerant)

    # Fast path: columns that start with float literals are parsed as floats in one pass. If a
    # later cell is not one, or implies another decimal mark, the file is parsed again as strings.
    head_cells = [cell for row in data_rows for cell in row[:: column_count // 20 + 1]]
    with suppress(pa.ArrowInvalid, DataError):
        mark = decimal_resolver.resolve_mark(head_cells, delimiter, path.name)
        types = _infer_column_types(header, data_rows, column_count, mark)
        columns = read_columns(types, mark, tolerant=False)
        later_cells = [cell for cell in sample_cells(columns) if "." in cell or "," in cell]
        if not later_cells or mark == decimal_resolver.resolve_mark(
            head_cells + later_cells, delimiter, path.name
        ):
            return header, columns, mark
    columns = read_columns([pa.string()] * column_count, ".", tolerant=True)
    mark = decimal_resolver.resolve_mark(sample_cells(columns), delimiter, path.name)
    return header, columns, mark


def _read_head_lines(path: Path, start_offset: int) -> tuple[int, list[str]]:
    """Return the byte offset and the first lines of the table, from its last leading comment."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            offset = start_offset or (len(BOM_UTF8) if file.read(1) == "\ufeff" else 0)
            file.seek(offset)
            lines = [file.readline(), file.readline()]
            while all(line.startswith(_COMMENT_PREFIXES) for line in lines):
                offset += len(lines.pop(0).encode())
                lines.append(file.readline())
            lines += islice(file, HEAD_ROW_COUNT - 2 if len(lines[1]) < LONG_LINE_LENGTH else 10)
    except UnicodeDecodeError as error:
        raise DataError(
            f"{path.name} is not UTF-8 text. Check its suffix, or save it as 'CSV UTF-8'."
        ) from error
    if any("\0\0" in line for line in lines):
        raise DataError(f"{path.name} is not a text file. Check its suffix.")
    return offset, [line for line in lines if line] or ["\n"]


def _blank_comment_lines(raw_lines: list[str]) -> list[str]:
    """Replace the lines that are not part of the table with empty lines.

    NumPy writes its header as a comment, so a first comment with as many cells as the last line
    is uncommented instead.
    """
    lines = ["\n" if _IGNORED_LINE.match(line) else line for line in raw_lines]
    first_line, last_line = raw_lines[0], raw_lines[-1]
    has_same_cell_count = any(
        first_line.count(delimiter) == last_line.count(delimiter) > 0 for delimiter in DELIMITERS
    )
    if has_same_cell_count and first_line.startswith("#"):
        lines[0] = first_line.removeprefix("# ")
    elif first_line.startswith(_COMMENT_PREFIXES):
        lines[0] = "\n"
    return lines


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that splits the most `lines` into the same number of cells."""
    masked_lines = [  # with the content of quoted cells removed
        re.sub(r'"[^"]*"', '""', line) for line in lines if line.strip(f'{DELIMITERS}" \r\n')
    ]
    last_line = masked_lines[-1].strip() if masked_lines else ""

    def score_delimiter(delimiter: str) -> tuple[bool, bool, int]:
        histogram = Counter(line.count(delimiter) for line in masked_lines)
        line_count, delimiters_per_line = max(
            ((frequency, count) for count, frequency in histogram.items()), default=(0, 0)
        )
        # Decimal commas also split lines evenly, but they occur within the true cells.
        has_decimal_commas = delimiter in last_line and any(
            map(_DECIMAL_COMMA_NUMBER.fullmatch, last_line.split(delimiter))
        )
        return delimiters_per_line > 0, has_decimal_commas, line_count

    best_delimiter = max(DELIMITERS, key=score_delimiter)
    splits_lines, *_ = score_delimiter(best_delimiter)
    if splits_lines:
        return best_delimiter
    # Spaces delimit numbers and quoted cells, but not the words in a one-column table. Of three or
    # more tokens, the first may be an unquoted ID.
    tokens = last_line.split()
    value_tokens = tokens[1:] if len(tokens) > 2 else tokens
    are_values = all(token == '""' or is_number_like(token) for token in value_tokens)
    return " " if len(tokens) > 1 and are_values else "\t"


def _infer_column_types(
    header: Header, data_rows: list[Row], column_count: int, decimal_mark: str
) -> list[pa.DataType]:
    """Return float64 for each column that starts with float literals, and string for the others.

    A column that may contain IDs is a string column, so that `007` is preserved.
    """
    na_pattern = "|".join(map(re.escape, NA_VALUES))
    float_or_na = re.compile(
        rf"[-+]?(0|[1-9]\d{{0,5}}|\d*[{decimal_mark}]\d+)([eE][-+]?\d+)?|{na_pattern}"
    )
    rows = [row for row in data_rows if len(row) == column_count][: 3 + 4000 // column_count]
    types = [
        pa.float64() if all(map(float_or_na.fullmatch, column)) else pa.string()
        for column in zip(*rows, strict=True)
    ]
    for j, name in enumerate((header.column_names or [""])[: min(column_count, EDGE_COLUMN_COUNT)]):
        if is_id_name(name) or (j == 0 and not name):
            types[j] = pa.string()
    return types


def _count_lines(path: Path) -> int:
    """Return the number of line terminators in `path`."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(2**20), b"")
        return sum(block.count(b"\n") or block.count(b"\r") for block in blocks)


def _strip_geo_end_marker(content: pa.Buffer) -> pa.Buffer:
    """Remove the last line of a GEO series matrix, which would make the fast path fail."""
    tail = content[-100:].to_pybytes()
    marker_index = tail.rfind(b"\n!series_matrix_table_end")
    return content if marker_index < 0 else content[: len(content) - len(tail) + marker_index]


def _strip_padding(content: bytes, delimiter: str) -> bytes:
    """Remove the spaces that pad cells, because Arrow has no `skipinitialspace` option."""
    if delimiter == " ":
        return b"\n".join(b" ".join(line.split()) for line in content.splitlines())
    return content.replace(f'{delimiter} "'.encode(), f'{delimiter}"'.encode())


def _parse_csv(
    stream: pa.NativeFile,
    file_name: str,
    delimiter: str,
    block_size: int,
    types: list[pa.DataType],
    decimal_mark: str,
    tolerant: bool,
) -> list[pa.ChunkedArray]:
    """Parse the data rows in `stream` into columns of `types`.

    If `tolerant`, parsing uses one thread, accepts quoted line breaks and skips comment lines.
    """
    ragged_rows = []

    def handle_ragged_row(row: arrow_csv.InvalidRow) -> str:
        if not row.text.strip(f"{delimiter} \t\x1a") or _IGNORED_LINE.match(row.text):
            return "skip"
        ragged_rows.append(row)
        return "error"

    column_names = [str(j) for j in range(len(types))]
    try:
        return arrow_csv.read_csv(
            stream,
            arrow_csv.ReadOptions(
                column_names=column_names, block_size=block_size, use_threads=not tolerant
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=tolerant,
                ignore_empty_lines=len(types) > 1,
                invalid_row_handler=handle_ragged_row if tolerant else None,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict(zip(column_names, types, strict=True)),
                null_values=NA_VALUES,
                strings_can_be_null=True,
                decimal_point=decimal_mark,
            ),
        ).columns
    except pa.ArrowInvalid as error:
        if not ragged_rows:
            raise
        raise DataError(
            f"{file_name}: the line that starts with {ragged_rows[0].text[:40]!r} has "
            f"{ragged_rows[0].actual_columns:,} cells, and the others have {len(types):,}. The "
            "file is truncated, or the line is not part of the table. Correct or remove the line."
        ) from error
