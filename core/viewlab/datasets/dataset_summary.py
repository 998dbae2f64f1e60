"""Summaries of a dataset, for `viewlab inspect` and the data page."""

import math

import numpy as np
import pandas as pd

from viewlab.datasets import matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.text import format_count

SUGGESTED_FEATURE_COUNT = 2000  # the number of most variable features to select from count data
SUBSAMPLE_CELLS = 200_000


def is_count_data(view: np.ndarray) -> bool:
    """Return whether `view` holds non-negative integers with a long tail, as sequencing yields."""
    stride = max(1, math.prod(view.shape) // SUBSAMPLE_CELLS)
    values = matrix_ops.get_dense_rows(view, slice(None, None, stride))
    values = values[~np.isnan(values)]
    if not len(values) or values.min() < 0 or (values != values.round()).any():
        return False
    return bool(values.max() >= 100 and values.max() > 20 * values.mean())


def build_view_table(data: Dataset) -> pd.DataFrame:
    """Return a row for each view, with its width, missing samples, missing values and range."""
    rows = []
    for (name, view), presence_mask in zip(data.views.items(), data.presence_mask.T, strict=True):
        width, absent_count = view.shape[1], int((~presence_mask).sum())
        values = matrix_ops.get_stored_values(view)
        has_implicit_zeros = values.size < math.prod(view.shape)
        initial = 0 if has_implicit_zeros else np.nan
        rows.append(
            {
                "view": name,
                "features": width,
                "samples without it": absent_count,
                "empty cells": int(matrix_ops.count_missing(view).sum()) - absent_count * width,
                "smallest": float(f"{np.fmin.reduce(values, None, initial=initial):.4g}"),
                "largest": float(f"{np.fmax.reduce(values, None, initial=initial):.4g}"),
            }
        )
    return pd.DataFrame(rows)


def format_headline(data: Dataset) -> str:
    """Return the numbers of samples, views and classes, as one line."""
    if class_count := len(data.classes):
        label_text = f"{class_count:,} classes"
        if unlabeled_count := int((~data.labeled_mask).sum()):
            label_text += f" ({unlabeled_count:,} unlabelled)"
    else:
        label_text = "no labels" if data.labels is None else "labels that are not classes"
    return f"{data.n_samples:,} samples, {format_count(len(data.views), 'view')}, {label_text}"
