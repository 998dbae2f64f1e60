"""Size factors: the multiplier of all counts of a row, such as a sample's sequencing depth.

Shapes: n rows, d features.
"""

from typing import NamedTuple

import numpy as np

from viewlab.datasets import matrix_ops
from viewlab.datasets.matrix_ops import Matrix

MIN_FEATURE_COUNT = 20  # with fewer, a row's size cannot be told from its composition
MIN_ROW_COUNT = 6
MAX_FIT_ROWS, MAX_FIT_CELLS = 1000, 4_000_000  # bounds on time
# Counts vary at least as much as Poisson's, which have 1. Ratings and indicators vary less.
MIN_DISPERSION = 0.8
MIN_SIZE_FACTOR = 0.01  # bounds the amplification of a nearly empty row
# A size multiplies all features. Unless this fraction of them increases with it, it is content.
MIN_INCREASING_FRACTION = 0.9
MIN_SIZE_VARIANCE = 1.5  # of the factors, relative to that of a sum of independent features
MAX_POWER = 2.0  # the mean square root of a very low count is proportional to the size
REWEIGHTING_COUNT, BISECTION_COUNT = 3, 7


class SizeModel(NamedTuple):
    """A row's size factor is `(x @ weights) / (means @ weights)`, over its observed features."""

    weights: np.ndarray  # (d,)
    means: np.ndarray  # (d,): the expected counts at a size factor of 1

    def compute_factors(self, view: Matrix) -> np.ndarray:
        """Return the size factor of each row of `view`, `(n,)`. It is 1 for a missing row."""
        factors = np.ones(view.shape[0], np.float32)
        for rows in matrix_ops.iter_row_blocks(view):
            x = matrix_ops.get_dense_rows(view, rows)
            expected = ~np.isnan(x) @ (self.weights * self.means)
            np.divide(np.nan_to_num(x) @ self.weights, expected, factors[rows], where=expected > 0)
        return factors.clip(min=MIN_SIZE_FACTOR)


def sample_count_rows(view: Matrix) -> np.ndarray | None:
    """Return a dense subsample of the rows of `view` that hold counts, or None if it has none.

    Noise makes a row fractional, so a quarter of the rows is sufficient.
    """
    row_count, width = view.shape
    if width < MIN_FEATURE_COUNT:
        return None
    subsample_size = np.clip(MAX_FIT_CELLS // width, 50, MAX_FIT_ROWS)
    x = matrix_ops.get_dense_rows(
        view, np.random.default_rng(0).permutation(row_count)[:subsample_size]
    )
    x = x[~np.isnan(x).all(axis=1)]
    is_count_row = ~((x < 0) | (x > np.floor(x))).any(axis=1) & (x > 0).any(axis=1)
    if is_count_row.sum() < max(MIN_ROW_COUNT, len(x) / 4):
        return None
    x = x[is_count_row].astype(np.float32)
    means = _compute_column_means(x)
    dispersions = _compute_column_means(np.square(x - means))[means > 0] / means[means > 0]
    return x if np.median(dispersions) >= MIN_DISPERSION else None


def fit_size_model(x: np.ndarray) -> SizeModel:
    """Fit `x[i, j] ≈ factors[i] * means[j]` to the counts `x`, `(n, d)`, by least squares.

    Each feature is weighted by the inverse of its residual variance. So a few large features do not
    set the factors, as they set a row's total, and neither do those that differ between groups.
    """
    means = _compute_column_means(x)
    model = SizeModel(1 / (1 + means), means)
    for _ in range(REWEIGHTING_COUNT):
        factors = model.compute_factors(x)[:, None]
        variances = _compute_column_means(np.square(x - factors * means) / factors)
        # The lower bound keeps a feature that dominates the factors from gaining more weight.
        relative_variances = variances[means > 0] / means[means > 0] ** 2
        min_variances = np.maximum(means, np.quantile(relative_variances, 0.25) * means**2)
        model = SizeModel(means / (np.maximum(variances, min_variances) + 1e-12), means)
    return model


def is_size_shared(x: np.ndarray, factors: np.ndarray) -> bool:
    """Return whether nearly all features of the counts `x` increase with the size `factors`.

    A feature has less weight in that if its counts are too low to show an increase.
    """
    weights, r = np.minimum(_compute_column_means(x), 1), _correlate_with_size(x, factors, 0)
    # Independent features also correlate with their own sum, with squares that add up to about 1.
    is_dependent = np.sum(r) ** 2 > MIN_SIZE_VARIANCE * np.count_nonzero(r)
    return bool(is_dependent and weights @ (r > 0) >= MIN_INCREASING_FRACTION * weights.sum())


def select_normalizing_power(
    x: np.ndarray, factors: np.ndarray, row_count: int, is_supervised: bool
) -> float:
    """Return the power of `factors` by which to divide the rows of counts `x`, or 0 for none.

    The size can itself be a signal, so it is not removed altogether. It keeps the variance of
    the largest principal component of noise in `row_count` rows, at which it hides no cluster. A
    classifier can ignore it, and gets twice that. Low counts can need a power above 1.
    """
    if not is_size_shared(x, factors):
        return 0
    noise_variance = (1 + np.sqrt(np.count_nonzero((x > 0).any(axis=0)) / row_count)) ** 2
    retained_variance = 2 * noise_variance if is_supervised else noise_variance
    low, high = 0.0, MAX_POWER
    for _ in range(BISECTION_COUNT):
        r = _correlate_with_size(x, factors, power := (low + high) / 2)
        size_variance = np.sum(r * np.abs(r) / (1 - r**2).clip(min=1e-3))
        low, high = (power, high) if size_variance > retained_variance else (low, power)
    return low


def _correlate_with_size(x: np.ndarray, factors: np.ndarray, power: float) -> np.ndarray:
    """Return the correlation of ln(factors) with each feature of √(x / factors ** power)."""
    log_factors = (np.log(factors) - np.log(factors).mean())[:, None]
    values = np.sqrt(x) * np.exp(-power / 2 * log_factors)
    values -= _compute_column_means(values)
    variances = _compute_column_means(np.square(values)) * log_factors.var()
    return _compute_column_means(values * log_factors) / np.sqrt(variances + 1e-30)


def _compute_column_means(x: np.ndarray) -> np.ndarray:
    """Return the mean of the observed values of each column, or 0 if it has none."""
    return np.nansum(x, axis=0) / (~np.isnan(x)).sum(axis=0).clip(min=1)
