"""Detect columns of class labels, and normalise them independently of the file format."""

from unicodedata import normalize

import numpy as np
import pandas as pd

from viewlab.datasets.readers.name_heuristics import format_names
from viewlab.errors import Argument, DataError

MAX_UNIQUE_CLASS_FRACTION = 0.7


def is_integer_valued(values: np.ndarray) -> bool:
    """Return whether `values` is numeric and each value is an integer or NaN."""
    if values.dtype.kind != "f":
        return values.dtype.kind in "biu"
    return bool(np.all((values == np.round(values)) | np.isnan(values)))


def is_discrete(column: np.ndarray) -> bool:
    """Return whether `column` is text or integer-valued."""
    return column.dtype.kind == "O" or is_integer_valued(column)


def is_class_column(column: np.ndarray) -> bool:
    """Return whether `column` is discrete and has few enough unique values to be classes.

    It must have either exactly two unique values, or more than two and at most
    `MAX_UNIQUE_CLASS_FRACTION` times the number of observed values.
    """
    observed = column[~pd.isna(column)]
    max_class_count = max(2, MAX_UNIQUE_CLASS_FRACTION * len(observed))
    return is_discrete(column) and 1 < len(pd.unique(observed)) <= max_class_count


def is_same_partition(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two columns partition the samples identically, up to the class names."""
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


def is_binary(matrix: np.ndarray) -> bool:
    """Return whether all values of `matrix` are in {0, 1}, or all are in {-1, 1}."""
    return all(
        any(((rows == 1) | (rows == negative)).all() for negative in (0, -1))
        for rows in (matrix[:1], matrix)  # the first row rules out most matrices
    )


def decode_one_hot(matrix: np.ndarray) -> np.ndarray | None:
    """Return the index of the 1 in each row of `matrix`, or NaN for a row without one.

    Return None if `matrix` is not binary, or if a row has more than one 1.
    """
    if not is_binary(matrix):
        return None
    positive_counts = (matrix == 1).sum(axis=1)
    if (positive_counts > 1).any():
        return None
    return np.where(positive_counts == 1, matrix.argmax(axis=1), np.nan)


def normalize_dtype(column: np.ndarray) -> np.ndarray:
    """Convert a numeric `column` to int64 if that is exact, and to float64 otherwise."""
    if column.dtype.kind == "O":
        return column
    # The comparison is false for NaN, so a column with missing values stays floating-point.
    is_exact = is_integer_valued(column) and bool(np.all(np.abs(column.astype(float)) < 2**63))
    return column.astype(np.int64 if is_exact else np.float64)


def unify_spellings(column: np.ndarray) -> np.ndarray:
    """Replace variants such as `Tumour`, `tumour` and `tumour.` with the most frequent one.

    A tie goes to the variant that occurs first. Values of one or two characters are unchanged,
    because `Aa` and `AA` are different genotypes. A numeric `column` is returned as it is.
    """
    if column.dtype.kind != "O":
        return column
    codes, spellings = pd.factorize(column)
    keys = [
        normalize("NFKC", spelling).casefold().rstrip(".") if len(spelling) > 2 else spelling
        for spelling in spellings
    ]
    counts = np.bincount(codes[codes >= 0])
    ascending_priority = np.lexsort((-np.arange(len(keys)), counts))
    canonical_spellings = {keys[k]: spellings[k] for k in ascending_priority}
    return np.array([*(canonical_spellings[key] for key in keys), None], object)[codes]


def resolve_label_candidates(candidates: dict[str, np.ndarray]) -> str | None:
    """Return the name of the first of `candidates`, or None if there is none.

    Raises
    ------
    DataError
        If the candidates do not all partition the samples identically.
    """
    if not candidates:
        return None
    first, *others = candidates
    if not all(is_same_partition(candidates[first], candidates[other]) for other in others):
        raise DataError(
            f"Any of {format_names(candidates)} could be the labels. Specify one with ",
            Argument("labels"),
            ", or specify ",
            Argument("labels", False),
            " for no labels.",
        )
    return first
