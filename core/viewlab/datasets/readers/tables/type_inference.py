"""Classify the cells of a table as numbers, missing values or text."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from string import ascii_letters, digits

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from viewlab.datasets import float_precision

# Strings that are missing values in any column.
NA_VALUES = (
    "",
    "NA",
    "N/A",
    "n/a",
    "NaN",
    "nan",
    "NAN",
    "NULL",
    "null",
    "<NA>",
    "#N/A",
    "?",
    "-",
    "'--",
    "[Not Available]",
    "[Not Applicable]",
    "[Not Evaluated]",
    "[Unknown]",
    "[Pending]",
)
CARDINALITY_SAMPLE_SIZE = 10_000  # the cells drawn to test a long column for repeated values
BATCH_CELL_COUNT = 1_000_000

# Strings that are missing values in a numeric column. In a text column, "none" may be a category.
_NUMERIC_NA = re.compile(
    r"(?i)^(n\.?/?[ad]\.?|nan|null|none|missing|<na>|[-–—.?]*|#[a-zà-ü/0]+[!?]?|\[[a-z ]+\]"
    r"|unknown|not [a-z]+)$"
)
_FLOAT_LITERAL = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)$"
_NUMBER_LIKE = re.compile(r"[-+−]?[.,]?\d[\d.,\s']*([eE][-+]?\d+)?%?")


def normalize_cell(text: str) -> str:
    """Return `text` in Unicode NFC form, without surrounding whitespace or invisible characters."""
    return unicodedata.normalize("NFC", text).strip().strip("\0\ufeff\u200b")


def normalize_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Apply `normalize_cell` and then `replace_na_with_null` to a column of strings."""
    if not pc.all(pc.string_is_ascii(column), min_count=0).as_py():
        cells = [cell and normalize_cell(cell) for cell in column.to_pylist()]
        column = pa.chunked_array([cells], pa.string())
    return replace_na_with_null(pc.ascii_trim(column, " \t\r\n\0"))


def convert_to_objects(column: pa.ChunkedArray) -> np.ndarray:
    """Return `normalize_column(column)` as an object array of `str` and None.

    A long column with repeated values is dictionary-encoded, so that each string is created once.
    """
    if len(column) > 4 * CARDINALITY_SAMPLE_SIZE:
        rows = np.random.default_rng(0).choice(len(column), CARDINALITY_SAMPLE_SIZE, replace=False)
        if len(column.take(rows).unique()) < 0.99 * CARDINALITY_SAMPLE_SIZE:
            encoded = column.dictionary_encode("encode").combine_chunks()
            unique_values = normalize_column(pa.chunked_array([encoded.dictionary])).to_numpy()
            return unique_values[encoded.indices.to_numpy()]
    return normalize_column(column).to_numpy()


def replace_na_with_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` with null in place of each string in `NA_VALUES`."""
    return pc.if_else(pc.is_in(column, pa.array(NA_VALUES)), None, column)


def is_number_like(cell: str) -> bool:
    """Return whether `cell` is a boolean, a percentage, or a number with any separators."""
    return bool(_NUMBER_LIKE.fullmatch(cell)) or cell.lower() in ("true", "false")


def is_numeric_na(cell: str) -> bool:
    """Return whether `cell` would be a missing value in a numeric column."""
    return bool(_NUMERIC_NA.match(cell))


def sample_cells(columns: Sequence[pa.ChunkedArray], sample_size: int = 2000) -> list[str]:
    """Return about `sample_size` evenly spaced cells from at most 100 of the string columns."""
    string_columns = [column for column in columns if pa.types.is_string(column.type)]
    if not string_columns:
        return []
    string_columns = string_columns[:: len(string_columns) // 100 + 1]
    step = len(string_columns[0]) * len(string_columns) // sample_size + 1
    chunks = (chunk[::step].drop_null() for column in string_columns for chunk in column.chunks)
    return [cell for chunk in chunks for cell in chunk.to_pylist()]


def parse_columns(
    columns: Sequence[pa.ChunkedArray], decimal_mark: str
) -> tuple[np.ndarray, np.ndarray]:
    """Parse columns of strings or numbers.

    Returns
    -------
    numbers : ndarray of shape (row_count, column_count)
        The value of each cell, or NaN if it is text or missing. The dtype is float32, unless a
        column has an offset so large that float32 would lose its variation.
    text_mask : bool ndarray of shape (row_count, column_count)
        Whether each cell is text.
    """
    numbers, text_mask = _parse_with_dtype(columns, decimal_mark, np.float32)
    if float_precision.find_large_offsets(numbers).any():
        numbers, text_mask = _parse_with_dtype(columns, decimal_mark, np.float64)
    return numbers, text_mask


def _parse_with_dtype(
    columns: Sequence[pa.ChunkedArray], decimal_mark: str, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    """Parse `columns` in batches, so that a wide table costs no more per cell than a tall one."""
    row_count = len(columns[0])
    numbers = _stack_numeric_columns(columns, dtype)
    text_mask = np.zeros(numbers.shape, bool, order="F")
    string_column_groups: dict[bool, list[int]] = {}  # by whether the first cell is a number
    for j, column in enumerate(columns):
        if pa.types.is_string(column.type):
            string_column_groups.setdefault(is_number_like(column[0].as_py() or "0"), []).append(j)
    batch_size = BATCH_CELL_COUNT // row_count + 1
    for starts_with_number, indices in string_column_groups.items():
        for start in range(0, len(indices), batch_size):
            batch = indices[start : start + batch_size]
            chunks = [chunk for j in batch for chunk in columns[j].chunks]
            cells = pa.chunked_array(chunks, pa.string())
            values = _parse_float_literals(cells, decimal_mark) if starts_with_number else None
            if values is None:
                values, is_text = _parse_mixed_cells(cells, decimal_mark)
                text_mask[:, batch] = is_text.reshape(-1, row_count).T
            with np.errstate(over="ignore"):
                numbers[:, batch] = values.reshape(-1, row_count).T
    return numbers, text_mask


def _stack_numeric_columns(columns: Sequence[pa.ChunkedArray], dtype: type) -> np.ndarray:
    """Return `columns` as a matrix, with arbitrary values in place of the string columns."""
    numbers: np.ndarray = np.empty((len(columns[0]), len(columns)), dtype)
    placeholder = next((column for column in columns if not pa.types.is_string(column.type)), None)
    if placeholder is None:
        return numbers
    arrays = [placeholder if pa.types.is_string(column.type) else column for column in columns]
    start = 0
    for batch in pa.table(arrays, names=[""] * len(arrays)).to_batches(2**14):
        with np.errstate(over="ignore"):
            numbers[start : start + len(batch)] = batch.to_tensor(null_to_nan=True).to_numpy()
        start += len(batch)
    return numbers


def _parse_float_literals(cells: pa.ChunkedArray, decimal_mark: str) -> np.ndarray | None:
    """Return the values of `cells` if all are float literals or null, and otherwise None."""
    if decimal_mark == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    with suppress(pa.ArrowInvalid):
        return pc.cast(cells, pa.float64()).to_numpy()
    return None


def _parse_mixed_cells(cells: pa.ChunkedArray, decimal_mark: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the value of each cell and whether it is text, parsing each unique string once.

    A cell that starts with a letter and ends with a digit, such as `S12`, is text without parsing.
    """
    lengths = pc.binary_length(cells)
    starts_with_letter = pc.less(pc.binary_length(pc.ascii_ltrim(cells, ascii_letters)), lengths)
    ends_with_digit = pc.less(pc.binary_length(pc.ascii_rtrim(cells, digits)), lengths)
    is_text = pc.and_(starts_with_letter, ends_with_digit).fill_null(False).to_numpy().copy()
    values = np.full(len(cells), np.nan)
    if not is_text.all():
        unparsed = ~is_text
        encoded = cells.filter(unparsed).fill_null("").combine_chunks().dictionary_encode()
        unique_cells = pa.chunked_array([encoded.dictionary])
        unique_values, unique_is_text = _parse_localized_numbers(unique_cells, decimal_mark)
        codes = encoded.indices.to_numpy()
        values[unparsed], is_text[unparsed] = unique_values[codes], unique_is_text[codes]
    return values, is_text


def _parse_localized_numbers(
    cells: pa.ChunkedArray, decimal_mark: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the value of each cell and whether it is text.

    A number may have padding, thousands separators or a Unicode minus sign, or be a boolean.
    """
    text = normalize_column(cells).fill_null("")
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
    group_separator = "[, ']" if decimal_mark == "." else "[. ']"
    is_grouped = pc.match_substring_regex(
        text, rf"^[-+]?[1-9]\d{{0,2}}({group_separator}\d{{3}})+([{decimal_mark}]\d*)?$"
    )
    if pc.any(is_grouped).as_py():
        text = pc.if_else(is_grouped, pc.replace_substring_regex(text, group_separator, ""), text)
    if decimal_mark == ",":
        text = pc.replace_substring(text, ",", ".")
    for boolean, digit in (("true", "1"), ("false", "0")):
        spellings = pa.array([boolean, boolean.title(), boolean.upper()])
        text = pc.if_else(pc.is_in(text, spellings), digit, text)
    is_number = pc.match_substring_regex(text, _FLOAT_LITERAL)
    values = pc.cast(pc.if_else(is_number, text, None), pa.float64()).to_numpy()
    is_text = ~is_number.to_numpy()
    non_numbers = text.filter(pc.invert(is_number))
    is_text[is_text] = ~pc.match_substring_regex(non_numbers, _NUMERIC_NA.pattern).to_numpy()
    return values, is_text
