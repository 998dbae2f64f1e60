"""Read the sheets of an Excel or OpenDocument workbook as tables."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from warnings import catch_warnings

import pyarrow as pa

from viewlab.datasets import limits
from viewlab.datasets.readers.name_heuristics import format_names
from viewlab.datasets.readers.source_files import is_documentation_name
from viewlab.datasets.readers.tables.decimal_marks import DecimalMarkResolver
from viewlab.datasets.readers.tables.header_detection import HEAD_ROW_COUNT, detect_header
from viewlab.datasets.readers.tables.parsed_table import Table
from viewlab.datasets.readers.tables.table_construction import build_table
from viewlab.datasets.readers.tables.type_inference import normalize_cell, replace_na_with_null

if TYPE_CHECKING:
    from python_calamine import CalamineSheet


def read_workbook(
    path: Path, decimal_resolver: DecimalMarkResolver, notes: list[str], has_other_files: bool
) -> Iterator[Table]:
    """Yield a table for each sheet of data, which is named after the sheet.

    A single sheet is named after the file if it has a default name, or if `has_other_files`.
    """
    if zipfile.is_zipfile(path):
        _check_archive_limits(path)
    sheets = _load_data_sheets(path, notes)
    for sheet_name, sheet in sheets.items():
        rows = [[_format_cell(cell) for cell in row] for row in sheet.iter_rows()]
        head_rows = [[normalize_cell(cell) for cell in row] for row in rows[:HEAD_ROW_COUNT]]
        header = detect_header(head_rows)
        columns = [
            replace_na_with_null(pa.chunked_array([column]))
            for column in zip(*rows[header.data_start :], strict=True)
        ]
        name, origin = sheet_name, f"{path.name}, sheet {sheet_name}"
        if len(sheets) == 1:
            origin = path.name
            if has_other_files or sheet_name[-1].isdigit() or sheet_name == "Sheet":
                name = path.stem
        yield build_table(name, origin, header, columns, decimal_resolver)


def _load_data_sheets(path: Path, notes: list[str]) -> dict[str, "CalamineSheet"]:
    """Return the worksheets that are visible, not empty and not documentation, by name."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    sheets = {}
    # python-calamine warns that its releases differ on merged cells, which are not used here.
    with CalamineWorkbook.from_path(path) as workbook, catch_warnings(action="ignore"):
        for metadata in workbook.sheets_metadata:
            if (
                metadata.typ == SheetTypeEnum.WorkSheet
                and metadata.visible == SheetVisibleEnum.Visible
                and not is_documentation_name(metadata.name)
            ):
                sheet = workbook.get_sheet_by_name(metadata.name)
                limits.check_cell_count(sheet.height * sheet.width, path.name)
                if sheet.height:
                    sheets[metadata.name] = sheet
        if skipped_names := [name for name in workbook.sheet_names if name not in sheets]:
            notes.append(
                f"{path.name}: skipped the sheets that are empty, hidden or documentation "
                f"({format_names(skipped_names)})."
            )
    return sheets


def _check_archive_limits(path: Path) -> None:
    """Check the uncompressed size of a zipped workbook and the declared size of each sheet.

    A sheet is loaded as a dense block, so one distant cell can require gigabytes of memory.
    """
    with zipfile.ZipFile(path) as archive:
        limits.check_unpacked_size(sum(info.file_size for info in archive.infolist()), path.name)
        for member in archive.namelist():
            if not member.startswith("xl/worksheets/"):
                continue
            with archive.open(member) as file:
                match = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', file.read(4096))
            if match:
                column_letters, row_count = match[1], int(match[2])
                column_count = sum(
                    (letter - ord("A") + 1) * 26**power
                    for power, letter in enumerate(reversed(column_letters))
                )
                limits.check_cell_count(column_count * row_count, path.name)


def _format_cell(cell: object) -> str:
    """Return `cell` as a string. Workbooks store integers as floats, so `7.0` becomes `7`."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
