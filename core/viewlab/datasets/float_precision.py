"""Detection of features that would lose precision in float32.

Such a feature has an offset that is large relative to its spread, as timestamps have.
"""

import numpy as np

from viewlab.datasets import matrix_ops

SUBSAMPLE_ROW_COUNT = 64
# Below this ratio of spread to magnitude, float32 retains at most three digits of the variation.
MIN_RELATIVE_SPREAD = 1e-4
# From this magnitude on, a feature that is constant in the subsample is assumed to vary elsewhere.
LARGE_CONSTANT_THRESHOLD = 1e4


def get_subsample_slice(row_count: int) -> slice:
    """Return a slice that selects about `SUBSAMPLE_ROW_COUNT` evenly spaced rows."""
    return slice(None, None, max(1, row_count // SUBSAMPLE_ROW_COUNT))


def find_large_offsets(table: np.ndarray) -> np.ndarray:
    """Return the offsets that float32 cannot represent together with a feature's variation.

    Parameters
    ----------
    table : ndarray or sparse array of shape (n_samples, n_features)
        A sparse array has no offsets.

    Returns
    -------
    ndarray of shape (n_features,)
        The median of each feature that has a large offset, and 0 for the other features.
    """
    if matrix_ops.is_sparse(table):
        return np.zeros(table.shape[1])
    subsample = table[get_subsample_slice(len(table))].astype(float)
    medians = _compute_upper_medians(subsample)
    magnitudes = np.abs(medians)
    with np.errstate(invalid="ignore", over="ignore"):
        deviations = np.abs(subsample - medians)
        spreads = _compute_upper_medians(np.where(deviations > 0, deviations, np.nan))
    has_large_offset = np.where(
        np.isnan(spreads),
        magnitudes >= LARGE_CONSTANT_THRESHOLD,
        spreads < MIN_RELATIVE_SPREAD * magnitudes,
    )
    return np.where(has_large_offset & (magnitudes < np.finfo(np.float32).max), medians, 0)


def _compute_upper_medians(table: np.ndarray) -> np.ndarray:
    """Return the upper median of each column, ignoring NaN, or NaN if it has no other value.

    `np.nanmedian` is slower, averages the two middle values, and warns about a column of NaN.
    """
    median_indices = (~np.isnan(table)).sum(axis=0) // 2
    return np.sort(table, axis=0)[median_indices, np.arange(table.shape[1])]
