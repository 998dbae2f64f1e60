"""Infer whether the samples of each table are in its rows or, as in omics files, its columns."""

import re
from collections.abc import Mapping

import numpy as np

from viewlab.datasets.readers.label_detection import is_class_column
from viewlab.datasets.readers.name_heuristics import (
    format_names,
    is_feature_id_name,
    is_id_name,
    is_label_name,
    is_outcome_name,
)
from viewlab.datasets.readers.read_options import ReadOptions, resolve_name
from viewlab.datasets.readers.sample_join import normalize_ids
from viewlab.datasets.readers.tables.footer_detection import drop_footer_rows
from viewlab.datasets.readers.tables.id_detection import get_id_keys, rank_id_candidates
from viewlab.datasets.readers.tables.parsed_table import Table
from viewlab.errors import Argument, DataError

MAX_SCORED_NAMES = 500  # per axis
MAX_GENE_SEARCH_ROWS = 30_000
MIN_COMMON_GENE_COUNT = 3
MIN_UNIQUE_FEATURE_FRACTION = 0.7

_SAMPLE_NAME = re.compile(
    r"(?i)(sample|patient|subject|donor|mouse|cell|case|control|ctrl|tumou?r|normal|wt|ko|rep"
    r"|s|gsm|[se]rr)[ _.-]?[a-z]?\d|tcga[-._ ]"
)
_FEATURE_NAME = re.compile(
    r"(?i)(gene|probe|feat(ure)?|prot(ein)?|metabolite|lipid|otu|asv|var|col|dim|pc|cg|rs"
    r"|ens[a-z]*[gtp]|[fgxv])[ _.-]?\d|(hsa|mmu)-"
)
_GENE_SYMBOL = re.compile(r"([A-Z][A-Za-z]{1,7})(\d[\w-]{0,5})?")  # a stem and a numeric suffix
# Genes that occur in nearly every gene list, and that are never sample IDs.
_COMMON_GENES = {
    "TP53",
    "EGFR",
    "MYC",
    "KRAS",
    "PTEN",
    "BRCA1",
    "ESR1",
    "ERBB2",
    "ACTB",
    "GAPDH",
    "CD4",
}
_COLUMN_DESCRIPTION_LABEL = re.compile(r"(?i)\W*(units?|type|format|description|id)\W*")


def orient_tables(
    tables: list[Table], metadata_names: list[str], options: ReadOptions
) -> list[Table]:
    """Return `tables` with their samples in rows.

    A dict in `options.samples_in` overrides the inferred orientation. A string is only the default
    for the tables whose IDs do not determine it. `metadata_names` are the tables without features.
    """
    fixed_orientations, default_orientation = {}, options.samples_in
    if isinstance(default_orientation, Mapping):
        fixed_orientations = {
            resolve_name(name, (table.name for table in tables), "table"): orientation
            for name, orientation in default_orientation.items()
        }
        default_orientation = None
    fixed_orientations |= {table.name: "rows" for table in tables if _is_already_oriented(table)}
    inferred_orientations = {}
    if not all(fixed_orientations.get(table.name) for table in tables):
        inferred_orientations = _infer_orientations(tables, metadata_names, default_orientation)
    oriented_tables = []
    for table in tables:
        orientation = fixed_orientations.get(table.name) or inferred_orientations[table]
        if not orientation:
            raise DataError(
                f"{table.origin} has the same column names as another table and none of its row "
                "names. If the samples are in columns, specify ",
                Argument("samples_in", "columns"),
                ". If they are in rows, the tables share no sample ID. Use the same IDs in each.",
            )
        oriented = drop_footer_rows(table.transpose()) if orientation == "columns" else table
        if not _is_already_oriented(table):
            oriented.notes.append(f"{table.origin}: the samples are in {orientation}.")
        oriented_tables.append(oriented)
    return oriented_tables


def _is_already_oriented(table: Table) -> bool:
    """Return whether `table` is from a known export or was stacked, so its samples are in rows."""
    return table.role is not None or table.split is not None


def _infer_orientations(
    tables: list[Table], metadata_names: list[str], default_orientation: str | None
) -> dict[Table, str | None]:
    """Map each table to "rows", "columns", or None if its orientation is ambiguous.

    The first of these rules that applies decides:

    1. The samples are on the axis that overlaps the IDs of a metadata table.
    2. The samples are on the only axis that overlaps the opposite axis of another table.
    3. `default_orientation` applies, except to metadata tables.
    4. If the score is 0 and only the header overlaps the other tables, see `_orient_by_header`.
    5. The sign of `_score_orientation` decides.
    """
    scores = {table: _score_orientation(table) for table in tables}
    if len(tables) == 1:
        [(table, score)] = scores.items()
        return {table: default_orientation or _orient_single_table(table, score)}
    header_keys = {table: _get_header_keys(table) for table in tables}
    row_keys = {
        table: set().union(*(get_id_keys(table, j) for j in rank_id_candidates(table)[:3]))
        for table in tables
    }

    def infer_orientation(table: Table) -> str | None:
        others = [other for other in tables if other is not table]
        other_rows = [row_keys[other] for other in others]
        other_headers = [header_keys[other] for other in others]
        metadata_ids = [row_keys[other] for other in others if other.name in metadata_names]
        if _has_overlap(row_keys[table], metadata_ids):
            return "rows"
        if _has_overlap(header_keys[table], metadata_ids):
            return "columns"
        header_matches_rows = _has_overlap(header_keys[table], other_rows)
        rows_match_header = _has_overlap(row_keys[table], other_headers)
        if header_matches_rows != rows_match_header:
            return "columns" if header_matches_rows else "rows"
        is_metadata = table.name in metadata_names
        if default_orientation and not is_metadata:
            return default_orientation
        if (
            not (header_matches_rows or scores[table] or is_metadata)
            and _has_overlap(header_keys[table], other_headers)
            and not _has_overlap(row_keys[table], other_rows)
        ):
            return _orient_by_header(table, has_row_ids=bool(row_keys[table]))
        return "columns" if scores[table] > 0 else "rows"

    return {table: infer_orientation(table) for table in tables}


def _get_header_keys(table: Table) -> set[str]:
    """Return the column names after the corner as a set of normalised IDs."""
    return set(normalize_ids(np.array([name for name in table.column_names[1:] if name], object)))


def _has_overlap(keys: set[str], other_sets: list[set[str]]) -> bool:
    """Return whether `keys` and any of `other_sets` intersect in at least half of the smaller set.

    A set of fewer than two keys never overlaps.
    """
    return any(2 * len(keys & other) >= min(len(keys), len(other)) > 1 for other in other_sets)


def _orient_single_table(table: Table, score: int) -> str:
    """Return the orientation that `score` implies for the only table of a source."""
    if not score and _has_conflicting_corner(table):
        raise DataError(
            f"{table.origin} has the header {table.column_names[0]!r} above names that resemble "
            f"features ({format_names(_get_row_names(table, 0, 3))}). If they are features, "
            "specify ",
            Argument("samples_in", "columns"),
            ". If they are samples, specify ",
            Argument("samples_in", "rows"),
            ".",
        )
    return "columns" if score > 0 else "rows"


def _orient_by_header(table: Table, has_row_ids: bool) -> str | None:
    """Return the orientation of a table that has only its header in common with another table.

    Without row IDs, the samples are in columns if the header resembles sample names. With row IDs,
    they are in columns if the corner is empty, the first column is text and every column name
    contains a digit; any other case is ambiguous, and gives None.
    """
    if not has_row_ids:
        return "columns" if _score_axis_names(table.column_names) > 0 else "rows"
    corner, *names = table.column_names
    are_numbered = all(any(map(str.isdigit, name)) for name in names)
    return "columns" if are_numbered and table.is_text_column[0] and not corner else None


def _score_orientation(table: Table) -> int:
    """Return a positive score if the names in `table` imply samples in columns.

    A negative score implies samples in rows, and 0 means that the names are inconclusive.
    """
    if not table.has_header or table.column_count < 3 or (j := table.feature_name_column) is None:
        return 0
    row_names = _get_row_names(table, j, MAX_SCORED_NAMES)
    are_mostly_unique = len(set(row_names)) > MIN_UNIQUE_FEATURE_FRACTION * len(row_names)
    if are_mostly_unique and _is_feature_id_column(table, j):
        return 1
    if j > 0:
        return 0
    if _has_label_row(table):
        return 1
    corner, header = table.column_names[0], table.column_names[1:MAX_SCORED_NAMES]
    header_score = _score_axis_names(header)
    score = header_score - _score_axis_names(row_names)
    if any(is_label_name(name) or is_outcome_name(name) for name in header):
        score -= 1
    # A corner such as `sample` may also describe the header, so sample names there override it.
    is_sample_corner = is_id_name(corner) and corner.lower() not in ("id", "name")
    if not table.is_text_column[0] or (is_sample_corner and header_score <= 0):
        score -= 1
    return score


def _is_feature_id_column(table: Table, j: int) -> bool:
    """Return whether column `j` is named as feature IDs or has `MIN_COMMON_GENE_COUNT` known genes.

    The name of a numeric column, such as one of Entrez IDs, must also be an ID name.
    """
    name = table.column_names[j]
    if is_feature_id_name(name) and (table.is_text_column[j] or is_id_name(name)):
        return True
    symbols = set(map(str.upper, _get_row_names(table, j, MAX_GENE_SEARCH_ROWS)))
    return len(_COMMON_GENES & symbols) >= MIN_COMMON_GENE_COUNT


def _has_conflicting_corner(table: Table) -> bool:
    """Return whether an ID corner is above feature names, and the header is inconclusive."""
    return bool(
        is_id_name(table.column_names[0])
        and table.is_text_column[0]
        and _score_axis_names(_get_row_names(table, 0, MAX_SCORED_NAMES)) < 0
        and _score_axis_names(table.column_names[1:MAX_SCORED_NAMES]) == 0
    )


def _has_label_row(table: Table) -> bool:
    """Return whether one of the first three rows contains the labels of the columns.

    Such a row has class names in over half of the numeric columns and is not a row of units, or
    its name is a label or outcome name of more than three letters.
    """
    numeric_columns = np.flatnonzero(~table.is_text_column)
    if len(numeric_columns):
        for i in np.flatnonzero(table.text_mask[:3, numeric_columns].mean(axis=1) > 0.5):
            row_name, *cells = table.get_cells(np.array([i]), np.r_[0, numeric_columns])[0]
            if (
                row_name
                and not _COLUMN_DESCRIPTION_LABEL.fullmatch(row_name)
                and is_class_column(np.array(cells, object))
            ):
                return True
    row_names = [name for name in _get_row_names(table, 0, 3) if len(name) > 3 and name.isalpha()]
    return any(is_label_name(name) or is_outcome_name(name) for name in row_names)


def _get_row_names(table: Table, j: int, max_rows: int) -> list[str]:
    """Return the observed cells in the first `max_rows` rows of column `j`."""
    rows = np.arange(min(len(table), max_rows))
    return [cell for cell in table.get_cells(rows, np.array([j]))[:, 0] if cell]


def _score_axis_names(names: list[str]) -> int:
    """Return 1 if over half of `names` resemble sample IDs, -1 for feature names, and else 0."""
    are_samples, are_features = (
        2 * sum(bool(pattern.match(name)) for name in names) > len(names)
        for pattern in (_SAMPLE_NAME, _FEATURE_NAME)
    )
    return are_samples - (are_features or _is_gene_symbol_list(names))


def _is_gene_symbol_list(names: list[str]) -> bool:
    """Return whether `names` resemble a list of gene symbols.

    Over 100 and over 80% of them must match `_GENE_SYMBOL`. The number of unique stems and the
    number of symbols with a numeric suffix must each exceed a fifth of `len(names)`.
    """
    matches = [match for name in names if (match := _GENE_SYMBOL.fullmatch(name))]
    stem_count = len({match[1] for match in matches})
    numbered_count = sum(bool(match[2]) for match in matches)
    return (
        len(matches) > max(100, 0.8 * len(names))
        and min(stem_count, numbered_count) > len(names) / 5
    )
