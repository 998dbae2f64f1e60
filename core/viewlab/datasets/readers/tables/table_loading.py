"""Load text files, workbooks, Parquet files and R files as a list of tables."""

from pathlib import Path

from viewlab.datasets import limits
from viewlab.datasets.readers.exports import cbioportal, maxquant
from viewlab.datasets.readers.exports.export_detection import read_text_tables
from viewlab.datasets.readers.name_heuristics import deduplicate_names
from viewlab.datasets.readers.read_options import ReadOptions
from viewlab.datasets.readers.source_files import (
    R_SUFFIXES,
    WORKBOOK_SUFFIXES,
    translate_parse_errors,
)
from viewlab.datasets.readers.tables.decimal_marks import DecimalMarkResolver
from viewlab.datasets.readers.tables.delimited_text import read_delimited
from viewlab.datasets.readers.tables.long_format import pivot_long_table
from viewlab.datasets.readers.tables.parquet_files import read_parquet
from viewlab.datasets.readers.tables.parsed_table import Table
from viewlab.datasets.readers.tables.r_objects import read_r_file
from viewlab.datasets.readers.tables.table_construction import build_table
from viewlab.datasets.readers.tables.table_stacking import apply_feature_lists, stack_splits
from viewlab.datasets.readers.tables.workbooks import read_workbook
from viewlab.errors import DataError


def load_tables(paths: list[Path], options: ReadOptions, notes: list[str]) -> list[Table]:
    """Return the uniquely named tables in `paths`, and append a note for each skipped file.

    The files are read a second time if `options.decimal` has to be forced to take effect.
    """
    resolver = DecimalMarkResolver(options.decimal)
    tables = _load_with_resolver(paths, resolver, notes)
    if resolver.was_ignored and not resolver.was_required:
        forced_resolver = DecimalMarkResolver(
            options.decimal, is_forced=True, consistent_delimiters=resolver.consistent_delimiters
        )
        tables = _load_with_resolver(paths, forced_resolver, [])
    return tables


def _load_with_resolver(
    paths: list[Path], decimal_resolver: DecimalMarkResolver, notes: list[str]
) -> list[Table]:
    """Read each file once, pivot long tables, and merge the tables that belong together."""
    tables: list[Table] = []
    for path in paths:
        file_tables = _read_file(path, decimal_resolver, notes, has_other_files=len(paths) > 1)
        if not file_tables:
            notes.append(f"Skipped {path.name}, which contains no table of samples.")
        for file_table in file_tables:
            for table in pivot_long_table(maxquant.extract_intensities(file_table)):
                table.parent_name = table.parent_name or path.parent.name
                tables.append(table)
        limits.check_cell_count(sum(table.numbers.size for table in tables), "The tables")
    tables = apply_feature_lists(cbioportal.merge_clinical_tables(stack_splits(tables)))
    if not tables:
        raise DataError("No file or sheet contains a table of samples. Provide one for each view.")
    for table, name in zip(tables, deduplicate_names(table.name for table in tables), strict=True):
        table.name = name
    return tables


def _read_file(
    path: Path, decimal_resolver: DecimalMarkResolver, notes: list[str], has_other_files: bool
) -> list[Table]:
    """Return the tables in `path`, using the parser for its suffix."""

    def read_table_at(offset: int) -> Table:
        header, columns, decimal_mark = read_delimited(path, decimal_resolver, offset)
        return build_table(path.stem, path.name, header, columns, decimal_mark)

    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        with translate_parse_errors(path, "a workbook"):
            return list(read_workbook(path, decimal_resolver, notes, has_other_files))
    if suffix in R_SUFFIXES:
        with translate_parse_errors(path, "an R data file"):
            return read_r_file(path, notes)
    if suffix == ".parquet":
        with translate_parse_errors(path, "Parquet"):
            return [read_parquet(path, decimal_resolver)]
    with translate_parse_errors(path, "a UTF-8 text table"):
        return read_text_tables(path, read_table_at)
