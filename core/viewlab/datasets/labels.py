"""Label columns: missing values, the test for categorical labels, and their encoding."""

import functools
from typing import Any

import numpy as np
import pandas as pd

NA_STRINGS = ("nan", "<NA>", "")  # the forms of a missing value in a NumPy string array
MAX_SMALL_CLASS_COUNT = 10  # this many distinct labels are classes even if most are singletons
MAX_ARBITRARY_CODE_COUNT = 20  # this many distinct numbers are classes even if not consecutive


class LabelEncoding:
    """The classes and class codes of a private copy of `labels`, computed on first access.

    Comparing a column with the copy is far cheaper than encoding it again, so a `Dataset` can
    reuse an encoding although its labels may be modified in place.
    """

    def __init__(self, labels: np.ndarray) -> None:
        self._labels = labels.copy()

    def is_valid_for(self, labels: np.ndarray) -> bool:
        """Return whether `labels` is identical to the column that was encoded."""
        if labels.dtype != self._labels.dtype or labels.dtype.kind == "T":
            return False  # a StringDType array stores its text outside of its buffer
        # The bytes of an object array are addresses, which stay unique while the copy exists.
        return labels.tobytes() == self._labels.tobytes()

    @functools.cached_property
    def classes(self) -> np.ndarray:
        """The sorted distinct labels, or an empty array if they are not categorical."""
        if not is_categorical_target(self._labels):
            return np.array([])
        return np.sort(pd.unique(self._labels[~pd.isna(self._labels)]))

    @functools.cached_property
    def codes(self) -> np.ndarray:
        """The index of each label in `classes`, or -1."""
        codes = np.full(len(self._labels), -1)
        if len(self.classes):
            labeled_mask = ~pd.isna(self._labels)
            codes[labeled_mask] = np.searchsorted(self.classes, self._labels[labeled_mask])
        return codes


def normalize_missing(values: Any) -> np.ndarray:
    """Return the column `values` as an array in which each missing value is NaN or None."""
    column = np.asarray(values)
    if column.dtype.kind == "U" and (na_mask := np.isin(column, NA_STRINGS)).any():
        return np.where(na_mask, np.array(None), column.astype(object))
    if column.dtype == object and (na_mask := pd.isna(column)).any():
        # Only the other sentinels, such as pd.NA, are replaced.
        na_mask[na_mask] = [not isinstance(value, float | None) for value in column[na_mask]]
        return np.where(na_mask, np.array(None), column) if na_mask.any() else column
    return column


def is_categorical_target(labels: np.ndarray) -> bool:
    """Return whether `labels` are classes, rather than IDs or a measurement such as age.

    Class labels repeat. Many distinct numbers, of which some occur once, are classes only if they
    are almost consecutive integers from 0 or 1.
    """
    counts = pd.Series(labels).infer_objects().value_counts()
    if len(counts) > max(MAX_SMALL_CLASS_COUNT, counts.sum() / 2):
        return False
    values = counts.index.to_numpy()
    is_numeric = values.dtype.kind in "iuf"
    if len(counts) <= MAX_ARBITRARY_CODE_COUNT or not is_numeric or counts.min() > 1:
        return True
    is_consecutive = values.min() <= 1 and len(values) >= 0.9 * (values.max() - values.min() + 1)
    return bool(is_consecutive and (values % 1 == 0).all())


def convert_to_categorical(values: np.ndarray) -> pd.Categorical:
    """Return `values` as string categories, in the sort order of their dtype. 3.0 becomes "3"."""
    codes, classes = pd.factorize(values, sort=True)
    is_integer_valued = classes.dtype.kind == "f" and (classes % 1 == 0).all()
    names = [f"{value:.0f}" if is_integer_valued else str(value) for value in classes]
    return pd.Categorical.from_codes(codes, names)
