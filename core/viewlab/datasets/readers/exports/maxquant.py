"""Read MaxQuant's `proteinGroups.txt`, which has intensities and statistics for each protein."""

import re

import numpy as np

from viewlab.datasets.readers.tables.parsed_table import Table, TableRole
from viewlab.errors import DataError

# In order of preference.
INTENSITY_TYPES = (
    "Reporter intensity corrected",
    "LFQ intensity",
    "Reporter intensity",
    "Intensity",
)
DECOY_FLAGS = ("reverse", "potential contaminant", "contaminant", "only identified by site")


def extract_intensities(table: Table) -> Table:
    """Convert a MaxQuant table to a table of samples by proteins. Return any other unchanged."""
    column_indices = {name.lower(): j for j, name in enumerate(table.column_names)}
    if not {"protein ids", "majority protein ids"} <= column_indices.keys():
        return table
    for intensity_type in INTENSITY_TYPES:
        if sample_ids := _find_sample_columns(table.column_names, intensity_type):
            break
    else:
        raise DataError(
            f"{table.origin} has no per-sample intensity column, such as 'LFQ intensity <sample>'."
        )
    flag_columns = np.array([column_indices[n] for n in DECOY_FLAGS if n in column_indices], int)
    is_target = table.nonempty_row_mask & ~table.get_observed_mask(flag_columns).any(axis=1)
    values = table.numbers[np.ix_(is_target, list(sample_ids))].T
    values[values == 0] = np.nan
    proteins = list(table.get_text(column_indices["protein ids"])[is_target])
    view_table = Table.from_matrix(
        table.name, table.origin, list(sample_ids.values()), proteins, values, TableRole.VIEW
    )
    view_table.notes.append(
        f"{table.origin} is a MaxQuant export. The values are its {intensity_type} columns, and 0 "
        "is a missing value."
    )
    if decoy_count := np.count_nonzero(table.nonempty_row_mask & ~is_target):
        view_table.notes.append(
            f"{table.origin}: excluded {decoy_count:,} decoys and contaminants."
        )
    return view_table


def _find_sample_columns(column_names: list[str], intensity_type: str) -> dict[int, str]:
    """Map the index of each column of `intensity_type` to its sample ID.

    Totals are excluded: beside `Intensity L run1`, `Intensity L` is the sum of a SILAC channel.
    """
    pattern = re.compile(rf"(?i){intensity_type} (?!count |corrected )(.+)")
    sample_ids = {
        j: match[1] for j, name in enumerate(column_names) if (match := pattern.fullmatch(name))
    }
    channels = {name.partition(" ")[0] for name in sample_ids.values() if " " in name}
    return {j: name for j, name in sample_ids.items() if name not in channels}
