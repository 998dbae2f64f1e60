"""Extraction of the labels and the sample IDs from the per-sample columns of a file."""

import re

import numpy as np
import pandas as pd

from viewlab.datasets.grouping import is_subject_column_name
from viewlab.datasets.readers.array_formats.variable_roles import VariableRoles
from viewlab.datasets.readers.array_formats.variables import Variable
from viewlab.datasets.readers.label_detection import (
    is_class_column,
    is_discrete,
    is_same_partition,
    normalize_dtype,
    resolve_label_candidates,
)
from viewlab.datasets.readers.name_heuristics import (
    deduplicate_names,
    is_demographic_name,
    is_id_name,
    is_index_name,
    is_technical_metadata_name,
)
from viewlab.datasets.readers.read_options import ReadOptions

CLASS_LIST_PATTERN = re.compile("class|label|categor", re.IGNORECASE)


def pop_labels(
    roles: VariableRoles,
    label_names: list[str],
    variables: list[Variable],
    options: ReadOptions,
    notes: list[str],
) -> np.ndarray | None:
    """Return the labels, or None, and remove them and their copies from `roles.columns`.

    The candidates are `label_names` or, if there are none, all columns that hold classes.
    `variables` is searched for the names of the classes.
    """
    if options.labels is False:
        return None

    def is_candidate(name: str, column: np.ndarray) -> bool:
        if label_names:
            return name in label_names and (bool(options.labels) or is_discrete(column))
        return is_class_column(column) and not _is_annotation_name(name, options)

    candidates = {
        name: column for name, column in roles.columns.items() if is_candidate(name, column)
    }
    if (label_name := resolve_label_candidates(candidates)) is None:
        return None
    labels = normalize_dtype(roles.columns[label_name])
    roles.columns = {
        name: column
        for name, column in roles.columns.items()
        if not is_same_partition(column, labels)
    }
    notes.append(f"The labels are {label_name}.")
    return _apply_class_names(labels, variables, notes)


def pop_sample_ids(roles: VariableRoles, notes: list[str]) -> np.ndarray | None:
    """Remove and return the first column of unique strings or ID numbers, or return None."""
    for name, column in roles.columns.items():
        is_id_like = column.dtype.kind == "O" or (is_id_name(name) and is_discrete(column))
        if is_id_like and pd.Series(column).nunique() == len(column):
            notes.append(f"The sample IDs are {name}.")
            return normalize_dtype(roles.columns.pop(name)).astype(str).astype(object)
    return None


def _is_annotation_name(name: str, options: ReadOptions) -> bool:
    return (
        name in options.annotations
        or is_index_name(name)
        or is_technical_metadata_name(name)
        or is_demographic_name(name)
        or is_subject_column_name(name)
    )


def _apply_class_names(
    labels: np.ndarray, variables: list[Variable], notes: list[str]
) -> np.ndarray:
    """Replace consecutive integer `labels` from 0 or 1 with the class names that the file lists."""
    if labels.dtype.kind != "i" or labels.min() not in (0, 1):
        return labels
    class_count = len(np.unique(labels))
    if class_count != np.ptp(labels) + 1:
        return labels
    for variable in variables:
        is_name_list = variable.is_text and variable.shape == (class_count,)
        if is_name_list and CLASS_LIST_PATTERN.search(variable.field_name) and all(variable.values):
            notes.append(f"The classes are named by {variable.name}.")
            return np.array(deduplicate_names(variable.values), object)[labels - labels.min()]
    return labels
