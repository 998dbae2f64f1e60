"""Estimation of the number of principal components above the noise. This imports no torch."""

import numpy as np

ROW_ENERGY_QUANTILE = 0.9  # rows with a higher energy are scaled down to this quantile


def compute_row_scales(row_energy: np.ndarray) -> np.ndarray:
    """Return a factor for each row that caps `row_energy`, its squared norm, at a quantile.

    This prevents a few rows of high variance from forming a principal component.
    """
    nonzero_energy = row_energy[row_energy > 0]
    max_energy = np.quantile(nonzero_energy, ROW_ENERGY_QUANTILE) if row_energy.any() else 1
    return np.sqrt(max_energy / np.maximum(row_energy, max_energy), dtype=row_energy.dtype)


def count_factors(
    scores: np.ndarray, components: np.ndarray, row_energy: np.ndarray, column_energy: np.ndarray
) -> int:
    """Count the leading components that each exceed the noise that the earlier ones leave.

    The largest singular value of a matrix of independent noise is at most about its largest row
    norm plus its largest column norm. The bound also holds for heteroscedastic, sparse and skewed
    noise, and needs no permuted copy of the data.

    Parameters
    ----------
    scores : ndarray of shape (n_samples, n_components)
        The principal component scores, by decreasing variance.
    components : ndarray of shape (n_features, n_components)
        The principal components, in the same order.
    row_energy : ndarray of shape (n_samples,)
        The sum of squares of each row of the data.
    column_energy : ndarray of shape (n_features,)
        The sum of squares of each column of the data.

    Returns
    -------
    int
        The number of components before the first that does not exceed the bound.
    """
    n, d = np.count_nonzero(row_energy), np.count_nonzero(column_energy)
    component_count = max(0, min(scores.shape[1], n - 2, d - 1))
    squared_scores = scores[:, :component_count].astype(float) ** 2
    eigenvalues = squared_scores.sum(axis=0)
    squared_loadings = eigenvalues * components[:, :component_count] ** 2
    # Each removed component also removes one degree of freedom of the noise.
    removed_counts = np.arange(component_count)
    row_bounds = _compute_max_residual_norms(row_energy, squared_scores)
    row_bounds = row_bounds * np.sqrt(n / (n - 1 - removed_counts))
    column_bounds = _compute_max_residual_norms(column_energy, squared_loadings)
    column_bounds = column_bounds * np.sqrt(d / (d - removed_counts))
    is_above_noise = np.sqrt(eigenvalues) > row_bounds + column_bounds
    is_above_roundoff = eigenvalues > 1e-5 * eigenvalues[:1]
    return int((is_above_noise & is_above_roundoff).cumprod().sum())


def _compute_max_residual_norms(energy: np.ndarray, explained_energy: np.ndarray) -> np.ndarray:
    """Return, for each of k components, the largest norm that the earlier components leave.

    `energy`, of shape (m,), is the total of each row or column, and `explained_energy`, of shape
    (m, k), is the part of it in each component.
    """
    residual_energy = energy[:, None] - (explained_energy.cumsum(axis=1) - explained_energy)
    return np.sqrt(residual_energy.max(axis=0).clip(min=0))
