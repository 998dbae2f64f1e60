"""Evaluation of uncertainty estimates: AUROC, calibration and the density of sigma."""

import numpy as np
import pandas as pd

CALIBRATION_BIN_COUNT = 15
DENSITY_GRID_SIZE = 200
GAUSSIAN_IQR = 1.349  # the interquartile range of a standard normal distribution


def compute_auroc(scores: np.ndarray, is_positive: np.ndarray) -> float | None:
    """Return the probability that a positive sample has a higher score than a negative sample.

    Samples whose score is NaN are excluded. The result is None unless both classes remain.
    """
    return compute_mean_auroc(scores[:, None], is_positive[:, None])


def compute_mean_auroc(scores: np.ndarray, is_positive: np.ndarray) -> float | None:
    """Return the mean AUROC of the columns that have both positive and negative samples.

    Both arrays have the shape (n_samples, n_columns). The result is None if no column has both.
    """
    scores, is_positive, is_negative = select_scored_columns(scores, is_positive)
    if not scores.size:
        return None
    positive_counts, negative_counts = is_positive.sum(axis=0), is_negative.sum(axis=0)
    rank_sums = compute_ranks(scores).sum(axis=0, where=is_positive)
    mann_whitney_u = rank_sums - positive_counts * (positive_counts + 1) / 2
    return float(np.mean(mann_whitney_u / (positive_counts * negative_counts)))


def select_scored_columns(scores: np.ndarray, is_positive: np.ndarray) -> list[np.ndarray]:
    """Return the columns of `scores` that have an AUROC, and their positive and negative masks."""
    masks = is_positive & ~np.isnan(scores), ~is_positive & ~np.isnan(scores)
    has_auroc = masks[0].any(axis=0) & masks[1].any(axis=0)
    return [array[:, has_auroc] for array in (scores, *masks)]


def compute_ranks(scores: np.ndarray) -> np.ndarray:
    """Return the rank of each score in its column, from 1. Ties share one, and NaN has none."""
    return pd.DataFrame(scores).rank().to_numpy()


def compute_reliability_table(confidence: np.ndarray, is_correct: np.ndarray) -> pd.DataFrame:
    """Return the mean `confidence`, the `accuracy` and the number of `samples` in each bin.

    The bins divide [0, 1] into `CALIBRATION_BIN_COUNT` equal parts. Empty bins are omitted.
    """
    table = pd.DataFrame({"confidence": confidence, "accuracy": is_correct.astype(float)})
    bin_indices = (confidence * CALIBRATION_BIN_COUNT).astype(int)
    bins = table.groupby(np.minimum(bin_indices, CALIBRATION_BIN_COUNT - 1))
    return bins.mean().assign(samples=bins.size())


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error: |confidence − accuracy|, weighted by bin size."""
    table = compute_reliability_table(confidence, is_correct)
    differences = (table["confidence"] - table["accuracy"]).abs()
    return float(np.average(differences, weights=table["samples"]))


def estimate_density(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute a Gaussian kernel density estimate of non-negative `values`, reflected at 0.

    The bandwidth follows Scott's rule with a robust scale. It has a lower bound, so that constant
    or single values give a narrow peak. The values are binned first, so the cost is linear.

    Parameters
    ----------
    values : ndarray
        The sample. Non-finite values are excluded.

    Returns
    -------
    grid, density : ndarray of shape (DENSITY_GRID_SIZE,)
        The evaluation points and the density at each. Both are empty if no value is finite.
    """
    values = values[np.isfinite(values)].astype(float)
    if not len(values):
        return np.zeros(0), np.zeros(0)
    low, first_quartile, third_quartile, high = np.quantile(values, [0, 0.25, 0.75, 0.999])
    scale = min(values.std(), (third_quartile - first_quartile) / GAUSSIAN_IQR) or values.std()
    min_bandwidth = max((high - low) / DENSITY_GRID_SIZE, 1e-3 * high, 1e-6)
    bandwidth = max(scale * len(values) ** -0.2, min_bandwidth)
    grid = np.linspace(max(0.0, low - 3 * bandwidth), high + 3 * bandwidth, DENSITY_GRID_SIZE)
    counts, edges = np.histogram(values, 4 * DENSITY_GRID_SIZE, (grid[0], grid[-1]))
    bin_centers = (edges[1:] + edges[:-1]) / 2
    kernel = sum(
        np.exp(-0.5 * ((grid[:, None] - centers) / bandwidth) ** 2)
        for centers in (bin_centers, -bin_centers)
    )
    return grid, kernel @ counts / (len(values) * bandwidth * np.sqrt(2 * np.pi))
