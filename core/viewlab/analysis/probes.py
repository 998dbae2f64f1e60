"""The simple methods that evaluate a run's outputs: k-means, kNN and the PCA residual."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from viewlab.datasets.matrix_ops import get_max_dense_rows

MAX_ROWS = 10_000  # each probe is fitted on a subsample of at most this size
MAX_CLASSES = 2000
MAX_CHUNK_CELLS = 4_000_000
PCA_COMPONENTS = 32


def subsample_rows(rows: np.ndarray, seed: int, max_count: int = MAX_ROWS) -> np.ndarray:
    """Return `rows`, or a sorted random subset of `max_count` of them if there are more."""
    if len(rows) <= max_count:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, max_count, replace=False))


def cluster_embedding(
    embedding: np.ndarray, class_codes: np.ndarray, seed: int
) -> np.ndarray | None:
    """Return each sample's k-means cluster, where k is the number of classes in `class_codes`.

    The result is None if there are fewer than two classes, or more than `MAX_CLASSES`.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    class_count = len(np.unique(class_codes[class_codes >= 0]))
    if not 2 <= class_count <= MAX_CLASSES:
        return None
    fit_rows = subsample_rows(np.arange(len(class_codes)), seed)
    kmeans = KMeans(class_count, n_init=10, random_state=seed)
    # scikit-learn warns if duplicate points leave fewer distinct clusters than requested.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return kmeans.fit(embedding[fit_rows]).predict(embedding)


def predict_knn_classes(
    embedding: np.ndarray,
    class_codes: np.ndarray,
    train_mask: np.ndarray,
    neighbor_count: int,
    seed: int,
) -> np.ndarray:
    """Classify each sample by its nearest labelled training samples, excluding itself.

    Parameters
    ----------
    embedding : ndarray of shape (n_samples, n_dims)
        The representation of each sample.
    class_codes : ndarray of shape (n_samples,)
        The class of each sample, or -1 if it is unlabelled.
    train_mask : ndarray of shape (n_samples,)
        The samples whose labels may be used.
    neighbor_count : int
        The number of neighbours that vote.
    seed : int
        The seed for subsampling more than `MAX_ROWS` training samples.

    Returns
    -------
    ndarray of shape (n_samples,)
        The predicted class codes.
    """
    from sklearn.neighbors import KNeighborsClassifier

    reference_rows = subsample_rows(np.flatnonzero(train_mask & (class_codes >= 0)), seed)
    query_rows = np.setdiff1d(np.arange(len(class_codes)), reference_rows)
    neighbor_count = max(1, min(neighbor_count, len(reference_rows) - 1))
    classifier = KNeighborsClassifier(neighbor_count, algorithm="brute")
    predictions = class_codes.copy()
    # scikit-learn warns if there are many small classes.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        classifier.fit(embedding[reference_rows], class_codes[reference_rows])
        predictions[query_rows] = classifier.predict(embedding[query_rows])
        if len(reference_rows) > 1:
            predictions[reference_rows] = classifier.predict(None)  # leave-one-out
    return predictions


def compute_pca_residual(
    views: Sequence[np.ndarray],
    scale_views: Callable[[list[np.ndarray]], list[np.ndarray]],
    train_mask: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Compute each view's reconstruction error under a PCA of the scaled, concatenated views.

    This is the standard detector of outliers, and the baseline for sigma.

    Parameters
    ----------
    views : sequence of ndarray of shape (n_samples, n_features)
        The unscaled views.
    scale_views : callable
        Converts a list of views to their dense z-scores.
    train_mask : ndarray of shape (n_samples,)
        The samples that the PCA is fitted on.
    seed : int
        The seed for subsampling and for the randomised SVD.

    Returns
    -------
    ndarray of shape (n_samples, n_views)
        The root mean square of the residual.
    """
    from sklearn.utils.extmath import randomized_svd

    def concatenate_scaled(rows: np.ndarray | slice) -> np.ndarray:
        return np.hstack(scale_views([view[rows] for view in views]))

    widths = np.array([view.shape[1] for view in views])
    total_width, view_starts = widths.sum(), np.cumsum(widths) - widths
    max_fit_rows = min(MAX_ROWS, get_max_dense_rows(total_width))
    fit_rows = subsample_rows(np.flatnonzero(train_mask), seed, max_fit_rows)
    # A full-rank PCA would leave no residual.
    component_count = max(1, min(PCA_COMPONENTS, len(fit_rows) // 2, total_width // 2))
    _, _, components = randomized_svd(
        concatenate_scaled(fit_rows), component_count, n_iter=3, random_state=seed
    )
    mean_squares, chunk_size = [], max(1, MAX_CHUNK_CELLS // total_width)
    for start in range(0, len(train_mask), chunk_size):
        residual = concatenate_scaled(slice(start, start + chunk_size))
        residual -= residual @ components.T @ components
        mean_squares.append(np.add.reduceat(residual * residual, view_starts, axis=1) / widths)
    return np.sqrt(np.concatenate(mean_squares), dtype=np.float32)
