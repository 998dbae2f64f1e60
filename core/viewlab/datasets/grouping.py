"""Groups of rows that are not independent: the samples of one subject, and duplicates."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from viewlab.datasets import matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.errors import SettingError

SAMPLE_ID_COLUMN = "sample ID"  # the column name that refers to `Dataset.sample_ids`
REFERENCE_ROW_COUNT = 64  # the rows from which the frequency of a value is estimated
MIN_VALUE_FREQUENCY = 1e-3  # the estimate for a value that no reference row has
MAX_COINCIDENCE_PROBABILITY = 0.01

_SUBJECT_WORDS = (
    "u?subj|subject|patient|donor|participant|individual|person|volunteer|speaker|mouse|animal"
)
# These need a suffix such as "id": `case` alone may be the opposite of a control, and `pt` a
# prothrombin time.
_AMBIGUOUS_SUBJECT_WORDS = "case|pt|pat|sub|user|rat|family"
_SUBJECT_PATTERN = re.compile(
    rf"(?i){_SUBJECT_WORDS}|pid|(.*[\W_])?({_SUBJECT_WORDS}|{_AMBIGUOUS_SUBJECT_WORDS})"
    r"[\W_]*(id|no|nr|num|number|name|code|barcode)"
)
_BOOLEAN_STRINGS = {"0", "1", "0.0", "1.0", "yes", "no", "y", "n", "true", "false"}

# The name of a column, None to detect a subject column, or False to treat rows as independent.
GroupColumn = str | bool | None


def is_subject_column_name(name: str) -> bool:
    """Return whether a column called `name` identifies subjects, as `donor` or `PatientID` do."""
    return bool(_SUBJECT_PATTERN.fullmatch(name.strip()))


def get_groupable_columns(data: Dataset) -> dict[str, np.ndarray]:
    """Return the sample IDs and annotations that have several values, of which some repeat."""
    id_column = {} if data.sample_ids is None else {SAMPLE_ID_COLUMN: data.sample_ids}
    return {
        name: np.asarray(column)
        for name, column in (id_column | data.annotations).items()
        if 1 < pd.Series(column).nunique() < pd.Series(column).count()
    }


def find_subject_column(data: Dataset) -> str | None:
    """Return the column of repeated subjects that has the fewest distinct values, or None."""
    subject_counts = {}
    for name, column in get_groupable_columns(data).items():
        frequencies = pd.Series(column).value_counts(normalize=True)
        # A column called "patient" may also be a boolean, or the count of that word in a text.
        is_boolean = set(frequencies.index.astype(str).str.lower()) <= _BOOLEAN_STRINGS
        is_indicator = is_boolean or frequencies.max() > 0.8
        if name == SAMPLE_ID_COLUMN or (is_subject_column_name(name) and not is_indicator):
            subject_counts[name] = len(frequencies)
    return min(subject_counts, key=subject_counts.__getitem__, default=None)


def resolve_group_column(data: Dataset, group_column: GroupColumn) -> GroupColumn:
    """Validate `group_column`, or detect a subject column if it is None or True.

    Returns
    -------
    str, False or None
        None means that `data` has no subject column by which it can be split.

    Raises
    ------
    SettingError
        If `data` has no such column, or cannot be split by it.
    """
    if group_column is None or group_column is True:
        name = find_subject_column(data)
        return name if name and is_splittable_by(data, name) else None
    if group_column is False:
        return False
    names = [*([] if data.sample_ids is None else [SAMPLE_ID_COLUMN]), *data.annotations]
    if not isinstance(group_column, str) or group_column not in names:
        is_string = isinstance(group_column, str)
        actual = repr(group_column) if is_string else f"of type {type(group_column).__name__}"
        raise SettingError(
            f"{data.name} has no column {actual} to group the samples by. "
            f"Its columns are: {', '.join(names) or 'none'}."
        )
    if not is_splittable_by(data, group_column):
        raise SettingError(
            f"No class has more than one {group_column}, so holding out a group would remove its "
            "class from the training set. Group the samples by another column, or by none."
        )
    return group_column


def is_splittable_by(data: Dataset, name: str) -> bool:
    """Return whether some class has several groups in the column `name`.

    If no class has, the task is to recognise the groups, and none of them can be held out.
    """
    frame = pd.DataFrame({"class": data.class_codes, "group": _get_column(data, name)})
    frame = frame[frame["class"] >= 0] if len(data.classes) else frame
    return bool((frame.groupby("class")["group"].nunique() > 1).any())


def compute_group_ids(data: Dataset, group_column: GroupColumn) -> np.ndarray:
    """Assign the same id to rows that are duplicates or have the same value in `group_column`.

    Parameters
    ----------
    data : Dataset
    group_column : str, False or None
        With None, only duplicates are grouped. With False, each row is a group.

    Returns
    -------
    ndarray of shape (n_samples,)
        Consecutive ids from 0, in order of first appearance.
    """
    rows = group_ids = np.arange(len(data))
    if group_column is False:
        return group_ids
    if isinstance(group_column, str):
        group_codes = pd.factorize(_get_column(data, group_column))[0]
        group_ids = merge_groups(group_ids, rows, _find_first_occurrences(group_codes))
    return merge_groups(group_ids, rows, _find_first_duplicates(data))


def merge_groups(group_ids: np.ndarray, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
    """Return `group_ids`, renumbered, with the groups of `rows[i]` and `other_rows[i]` merged."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = group_ids[rows], group_ids[other_rows]
    graph = coo_array((np.ones(len(rows), bool), edges), (len(group_ids), len(group_ids)))
    _, components = connected_components(graph, directed=False)
    return pd.factorize(components[group_ids])[0]


def _get_column(data: Dataset, name: str) -> np.ndarray:
    return np.asarray(data.annotations.get(name, data.sample_ids))


def _find_first_occurrences(codes: np.ndarray) -> np.ndarray:
    """Return, for each row, the first row with the same code. The code -1 matches no other row."""
    _, first_rows, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return np.where(codes < 0, np.arange(len(codes)), first_rows[inverse])


def _find_first_duplicates(data: Dataset) -> np.ndarray:
    """Return, for each row, the first row that equals it in every view, other than by chance.

    With a few binary features, distinct samples are often equal, and are not duplicates.
    """
    views, row_count = list(data.views.values()), len(data)
    row_hashes = list(map(hash, zip(*map(_iter_row_bytes, views), strict=True)))
    first_rows = _find_first_occurrences(pd.factorize(np.array(row_hashes))[0])
    rows = np.arange(row_count)
    repeated_rows = np.unique(first_rows[first_rows != rows])
    if not len(repeated_rows):
        return rows
    log_probabilities = _estimate_log_probabilities(views, repeated_rows, first_rows)
    is_improbable = log_probabilities + np.log(row_count) < np.log(MAX_COINCIDENCE_PROBABILITY)
    # A row that makes up much of the data is a pattern, such as all zeros, and not one sample.
    is_rare = np.bincount(first_rows)[repeated_rows] <= max(10, row_count / 10)
    return np.where(np.isin(first_rows, repeated_rows[is_improbable & is_rare]), first_rows, rows)


def _estimate_log_probabilities(
    views: list[matrix_ops.Matrix], repeated_rows: np.ndarray, first_rows: np.ndarray
) -> np.ndarray:
    """Estimate the log probability that a random sample equals each of `repeated_rows`.

    The features are treated as independent. The frequency of a value is estimated from random
    reference rows, and the copies of the row itself, which `first_rows` identifies, do not count.
    """
    reference_rows = np.random.default_rng(0).permutation(len(first_rows))[:REFERENCE_ROW_COUNT]
    log_probabilities = np.zeros(len(repeated_rows))
    for view in views:
        view = matrix_ops.drop_empty_columns(view, np.r_[reference_rows, repeated_rows])
        references = matrix_ops.get_dense_rows(view, reference_rows)
        block_size = matrix_ops.get_max_dense_rows(8 * view.shape[1])
        for start in range(0, len(repeated_rows), block_size):
            block = slice(start, start + block_size)
            values = matrix_ops.get_dense_rows(view, repeated_rows[block])
            match_counts = np.zeros(values.shape, np.uint8)
            for row, reference in zip(reference_rows, references, strict=True):
                is_other_sample = repeated_rows[block] != first_rows[row]
                match_counts += (values == reference) & is_other_sample[:, None]
            frequencies = match_counts / np.float32(len(reference_rows))
            log_frequencies = np.log(frequencies.clip(min=MIN_VALUE_FREQUENCY))
            log_probabilities[block] += np.where(np.isnan(values), 0, log_frequencies).sum(axis=1)
    return log_probabilities


def _iter_row_bytes(view: matrix_ops.Matrix) -> Iterator[bytes]:
    if not matrix_ops.is_sparse(view):
        return map(np.ndarray.tobytes, view)
    spans = map(slice, view.indptr[:-1], view.indptr[1:])
    return (view.indices[span].tobytes() + view.data[span].tobytes() for span in spans)
