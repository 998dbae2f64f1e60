"""Validation and integer encoding of the labels that an estimator receives."""

from typing import Any

import numpy as np
import pandas as pd

from viewlab.datasets.labels import is_categorical_target, normalize_missing
from viewlab.errors import DataError


def validate_labels(y: Any, n_samples: int) -> np.ndarray:
    """Return `y` as an array of shape (n_samples,), with NaN or None for a missing label."""
    # The object dtype prevents a list of integers with missing values from becoming floats.
    is_incomplete_list = isinstance(y, list) and np.any(pd.isna(y))
    labels = normalize_missing(np.asarray(y, object) if is_incomplete_list else y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise DataError(f"Pass one label for each sample, not an array of shape {labels.shape}.")
    if len(labels) != n_samples:
        raise DataError(f"There are {n_samples} samples but {len(labels)} labels.")
    return labels


def encode_labels(y: Any, n_samples: int, model_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Validate the class labels `y` and encode them as integers.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The labels, with NaN or None for an unlabelled sample.
    n_samples : int
        The expected number of labels.
    model_name : str
        The name of the classifier, for error messages.

    Returns
    -------
    codes : ndarray of shape (n_samples,)
        The index of each sample's class in `classes`, or -1 if it is unlabelled.
    classes : ndarray of shape (n_classes,)
        The sorted classes.
    """
    if y is None:
        raise DataError(
            f"{model_name} needs labels, but the data has none. DUA-Nets trains without labels."
        )
    labels = validate_labels(y, n_samples)
    codes, classes = pd.factorize(labels, sort=True)
    if len(classes) < 2:
        raise DataError(f"{model_name} needs labels of at least two classes, not {len(classes)}.")
    # A training split can have one sample of each of many classes, so only non-integer labels
    # must also pass the stricter `is_categorical_target`.
    has_non_integers = classes.dtype.kind == "f" and (classes % 1).any()
    is_continuous = has_non_integers and not is_categorical_target(labels)
    if len(classes) > max(100, n_samples / 2) or is_continuous:
        raise DataError(
            f"The labels take {len(classes):,} values in {n_samples:,} samples, like IDs or "
            f"measurements. {model_name} needs classes."
        )
    return codes, classes
