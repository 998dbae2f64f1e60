"""Read a cBioPortal study: clinical tables below `#` lines, and matrices of genes by samples."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path

from viewlab.datasets.readers.tables.parsed_table import Table, TableRole

SAMPLE_ID, PATIENT_ID = "SAMPLE_ID", "PATIENT_ID"
FEATURE_ID_COLUMNS = ("Hugo_Symbol", "Entrez_Gene_Id", "Composite.Element.REF", "ENTITY_STABLE_ID")
# Columns of the files that have a row for each mutation, fusion, segment or event.
_EVENT_LIST_COLUMNS = {
    "Tumor_Sample_Barcode",
    "Site1_Hugo_Symbol",
    "EVENT_TYPE",
    "RESOURCE_ID",
    "seg.mean",
    "peak_start",
    "genes_in_region",
}
_META_FILE_KEY = re.compile(r"(cancer_study_identifier|type_of_cancer|stable_id|genetic_\w+): ")


def has_signature(head_lines: list[str]) -> bool:
    """Return whether the file is a clinical table, gene matrix or auxiliary file of a study."""
    names = _parse_header(head_lines)
    is_clinical = head_lines[0].startswith("#") and (SAMPLE_ID in names or PATIENT_ID in names)
    return is_clinical or names[0] in FEATURE_ID_COLUMNS or _is_auxiliary_file(head_lines)


def read_tables(path: Path, read_table_at: Callable[[int], Table]) -> list[Table]:
    """Return the file's table with its samples in rows, or no table for an auxiliary file."""
    with path.open("rb") as file:
        header_offset, lines = 0, [file.readline()]
        while lines[-1].removeprefix(BOM_UTF8).startswith(b"#"):
            header_offset += len(lines[-1])
            lines.append(file.readline())
    if _is_auxiliary_file([line.decode("utf-8-sig").rstrip("\r\n") for line in lines]):
        return []
    table = read_table_at(header_offset)
    if table.column_names[0] in FEATURE_ID_COLUMNS:
        table = table.transpose()
        table.role = TableRole.VIEW
    else:
        table.role = TableRole.METADATA
    return [table]


def merge_clinical_tables(tables: list[Table]) -> list[Table]:
    """Return `tables` with each patient table joined to the sample table, if there is one."""
    clinical_tables = [
        table
        for table in tables
        if table.role is TableRole.METADATA and PATIENT_ID in table.column_names
    ]
    sample_table = next(
        (table for table in clinical_tables if SAMPLE_ID in table.column_names), None
    )
    if sample_table is None:
        return tables
    patient_tables = [table for table in clinical_tables if SAMPLE_ID not in table.column_names]
    frame = sample_table.to_frame()
    for table in patient_tables:
        patients = table.to_frame().drop_duplicates(PATIENT_ID).set_index(PATIENT_ID)
        frame = frame.join(patients.drop(columns=frame.columns, errors="ignore"), on=PATIENT_ID)
    merged_table = Table.from_frame(
        sample_table.name, sample_table.origin, frame.set_index(SAMPLE_ID), TableRole.METADATA
    )
    return [
        merged_table if table is sample_table else table
        for table in tables
        if table not in patient_tables
    ]


def _parse_header(head_lines: list[str]) -> list[str]:
    """Return the cells of the first line that is not a comment."""
    return next((line for line in head_lines if not line.startswith("#")), "").split("\t")


def _is_auxiliary_file(head_lines: list[str]) -> bool:
    """Return whether the file is a `meta_` file or an event list, which have no row per sample."""
    is_meta_file = _META_FILE_KEY.match(head_lines[0])
    return bool(is_meta_file or _EVENT_LIST_COLUMNS & set(_parse_header(head_lines)))
