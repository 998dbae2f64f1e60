"""The final step of every reader: remove leaked labels and IDs, and describe the dataset."""

from dataclasses import replace

import numpy as np

from viewlab.datasets import matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.readers.label_detection import is_integer_valued
from viewlab.datasets.readers.name_heuristics import format_names
from viewlab.datasets.views import Views
from viewlab.errors import Argument, DataError
from viewlab.text import format_feature_name

LABEL_COPY_ALPHA = 1e-4  # the probability, per view, that a feature follows the classes by chance
PREFILTER_ROW_COUNT = 64  # enough rows to rule out nearly every feature as a copy of the labels
MIN_ID_FEATURE_ROWS = 20
MIN_NUMERIC_HEADER_LENGTH = 5


def validate_dataset(data: Dataset) -> Dataset:
    """Return `data` without the features that duplicate its labels or number its samples.

    Raises
    ------
    DataError
        If a view starts with a numeric header or is transposed, or if no feature remains.
    """
    views, feature_names = Views(), dict(data.feature_names)
    notes: list[str] = []
    for name, view in data.views.items():
        if matrix_ops.is_sparse(view):  # count matrices have no label or ID column appended
            views[name] = view
            continue
        _check_numeric_header(view, name)
        _check_orientation(data, name)
        columns_by_reason = {
            "duplicates the labels": _find_label_copies(view, data.class_codes),
            "numbers the samples": _find_id_features(view),
        }
        titles = [format_feature_name(feature_names.get(name), j) for j in range(view.shape[1])]
        retained_mask = np.ones(view.shape[1], bool)
        for reason, columns in columns_by_reason.items():
            if columns and name not in data.image_shapes:
                retained_mask[columns] = False
                excluded_names = format_names(titles[j] for j in columns)
                notes.append(f"{name}: excluded {excluded_names}, which {reason}.")
        if retained_mask.any():
            views[name] = view if retained_mask.all() else view.compress(retained_mask, axis=1)
        if name in feature_names and not retained_mask.all():
            feature_names[name] = [titles[j] for j in np.flatnonzero(retained_mask)]
    if not views:
        raise DataError(f"No feature remains. {' '.join(notes)}")
    feature_names = {name: titles for name, titles in feature_names.items() if name in views}
    return replace(data, views=views, feature_names=feature_names, notes=(*data.notes, *notes))


def describe_dataset(data: Dataset) -> list[str]:
    """Return the notes on the missing views, missing values and labels of `data`."""
    return [*_describe_missing_values(data), _describe_labels(data)]


def _find_label_copies(view: np.ndarray, class_codes: np.ndarray) -> list[int]:
    """Return the indices of the features that encode the class, as a code or as one-hot flags.

    Such a feature is integer-valued, constant within each class and not constant overall, and
    passes `_is_significant_match`. If there are more than `class_count + 1` of them, the view
    consists of class attributes by design, and none is returned.
    """
    rows = np.flatnonzero((class_codes >= 0) & ~np.isnan(view[:, -1]))
    _, class_starts, row_classes = np.unique(
        class_codes[rows], return_index=True, return_inverse=True
    )
    class_count = len(class_starts)
    if class_count < 2:
        return []
    reference_rows = rows[class_starts]  # the first row of each class
    columns = np.flatnonzero(np.ptp(view[reference_rows], axis=0) > 0)
    prefilter = slice(None, None, len(rows) // PREFILTER_ROW_COUNT + 1)
    for subset in (prefilter, slice(None)):
        values = view[np.ix_(rows[subset], columns)]
        class_values = view[np.ix_(reference_rows[row_classes[subset]], columns)]
        columns = columns[(values == class_values).all(axis=0)]
    copies = [
        j
        for j in columns.tolist()
        if _is_significant_match(view[rows, j], class_starts, view.shape[1])
    ]
    return copies if len(copies) <= class_count + 1 else []


def _is_significant_match(column: np.ndarray, class_starts: np.ndarray, feature_count: int) -> bool:
    """Return whether `column` is integer-valued and unlikely to follow the classes by chance.

    If the values were drawn independently from their empirical distribution, the probability that
    every row equals the first row of its class must be below `LABEL_COPY_ALPHA / feature_count`.
    """
    _, value_codes, value_counts = np.unique(column, return_inverse=True, return_counts=True)
    log_frequencies = np.log(value_counts[value_codes] / len(column))
    log_probability = log_frequencies.sum() - log_frequencies[class_starts].sum()
    return is_integer_valued(column) and log_probability < np.log(LABEL_COPY_ALPHA / feature_count)


def _find_id_features(view: np.ndarray) -> list[int]:
    """Return the first or last feature if it is a permuted range and the adjacent one is not."""
    if len(view) < MIN_ID_FEATURE_ROWS or view.shape[1] < 3:
        return []
    return [
        j
        for j, adjacent in [(0, 1), (view.shape[1] - 1, -2)]
        if _is_permuted_range(view[:, j]) and not _is_permuted_range(view[:, adjacent])
    ]


def _is_permuted_range(column: np.ndarray) -> bool:
    """Return whether the sorted values of `column` increase in steps of exactly 1."""
    return bool(np.ptp(column) == len(column) - 1 and (np.diff(np.sort(column)) == 1).all())


def _check_numeric_header(view: np.ndarray, name: str) -> None:
    """Reject a view whose first row, unlike its second, counts up from 0 or 1 in steps of 1."""
    is_counter = [bool((np.diff(row) == 1).all()) for row in view[:2]]
    is_wide_enough = view.shape[1] >= MIN_NUMERIC_HEADER_LENGTH
    if is_wide_enough and view[0, 0] in (0, 1) and is_counter == [True, False]:
        raise DataError(
            f"The first sample of {name} is {view[0, 0]:g}, {view[0, 1]:g}, {view[0, 2]:g} and so "
            "on, like a header that was saved as numbers. Remove that row and save the file again."
        )


def _check_orientation(data: Dataset, name: str) -> None:
    """Reject view `name` if most of its feature names are IDs of samples that lack the view."""
    feature_names = data.feature_names.get(name, [])
    if data.sample_ids is None or not feature_names:
        return
    absent_ids = data.sample_ids[~data.presence_mask[:, data.get_view_index(name)]]
    if 2 * np.isin(feature_names, absent_ids).sum() > len(feature_names):
        raise DataError(
            f"The features of {name} ({format_names(feature_names, 3)}) are the samples of other "
            "views. Specify its orientation with ",
            Argument("samples_in", "rows"),
            " or ",
            Argument("samples_in", "columns"),
            ".",
        )


def _describe_missing_values(data: Dataset) -> list[str]:
    """Return the notes on the missing rows and missing cells of each view."""
    notes = []
    for name, view in data.views.items():
        missing_counts = matrix_ops.count_missing(view)  # (n_samples,)
        absent_count = np.count_nonzero(missing_counts == view.shape[1])
        if absent_count:
            notes.append(f"{name} is missing for {absent_count:,} of {data.n_samples:,} samples.")
        if cell_count := missing_counts.sum() - absent_count * view.shape[1]:
            notes.append(f"{name} has {cell_count:,} empty cell(s), read as missing values.")
    if notes and (empty_sample_count := np.count_nonzero(~data.presence_mask.any(axis=1))):
        notes.append(f"All views are missing for {empty_sample_count:,} sample(s).")
    return notes


def _describe_labels(data: Dataset) -> str:
    """Return the note on the number of classes and of unlabelled samples."""
    if data.labels is None:
        return "There are no labels."
    if not len(data.classes):
        return "The labels are measurements or IDs, not classes. They are used to colour plots."
    note = f"There are {len(data.classes):,} classes."
    if unlabeled_count := int((~data.labeled_mask).sum()):
        return f"{note} The dataset includes {unlabeled_count:,} unlabelled sample(s)."
    return note
