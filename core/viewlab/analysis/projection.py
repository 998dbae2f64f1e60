"""Two-dimensional projections with t-SNE and UMAP, configured for speed."""

import warnings
from typing import NamedTuple

import numpy as np

PROJECTION_METHODS = {"tsne": "t-SNE", "umap": "UMAP"}
MAX_POINTS = 5000
MAX_WIDTH = 50  # wider input is reduced by PCA first
MIN_DISTINCT_POINTS = 12  # fewer points have no neighbourhoods to preserve, and are shown by PCA
MAX_NEIGHBORS = 15
TSNE_ITERATIONS = 60
UMAP_EPOCHS = 110


class Embedding2D(NamedTuple):
    """The two-dimensional coordinates of a subset of the samples.

    Attributes
    ----------
    rows : ndarray of shape (n_points,)
        The indices of the samples.
    xy : ndarray of shape (n_points, 2)
        Their coordinates.
    """

    rows: np.ndarray
    xy: np.ndarray


def select_projected_rows(presence_mask: np.ndarray) -> np.ndarray:
    """Return the rows in `presence_mask`, or a fixed random subset of `MAX_POINTS` of them."""
    order = np.random.default_rng(0).permutation(len(presence_mask))
    return np.sort(order[presence_mask[order]][:MAX_POINTS])


def project_to_2d(x: np.ndarray, method: str, reference: Embedding2D | None = None) -> Embedding2D:
    """Project the rows of `x` to two dimensions.

    Parameters
    ----------
    x : ndarray of shape (n_samples, n_features)
        The points. Rows that are entirely NaN are excluded.
    method : {"tsne", "umap"}
        The algorithm.
    reference : Embedding2D, optional
        Another projection of the same rows. t-SNE initialises each point at the position of its
        neighbours in `reference`. The point's own position there is not used, so only `x`
        determines which points form a cluster.

    Returns
    -------
    Embedding2D
        The coordinates of at most `MAX_POINTS` rows.
    """
    rows = select_projected_rows(~np.isnan(x).all(axis=1))
    points = reduce_with_pca(x[rows])
    if len(np.unique(points[:, :3].round(5), axis=0)) < MIN_DISTINCT_POINTS:
        return Embedding2D(rows, points[:, :2])
    if method != "tsne":
        xy = _run_umap(points, _rescale_and_jitter(points[:, :2], std=1))
    elif reference and np.array_equal(reference.rows, rows) and reference.xy.any():
        xy = _run_tsne(points, reference.xy)
    else:
        xy = _run_tsne(points, None)
    return Embedding2D(rows, np.asarray(xy, np.float32))


def reduce_with_pca(x: np.ndarray) -> np.ndarray:
    """Return from 2 to `MAX_WIDTH` principal component scores of `x`, after scaling to [-1, 1]."""
    from sklearn.utils.extmath import randomized_svd

    points = np.nan_to_num(x).astype(np.float32)
    if len(points) < 2 or not np.ptp(points, axis=0).any():
        return np.zeros((len(points), 2), np.float32)
    points -= points.mean(axis=0)
    points /= np.abs(points).max()
    u, s, _ = randomized_svd(points, min(MAX_WIDTH, *points.shape), n_iter=3, random_state=0)
    return np.pad(u * s, ((0, 0), (0, max(0, 2 - len(s)))))


def _rescale_and_jitter(xy: np.ndarray, std: float) -> np.ndarray:
    """Return `xy` centred and scaled to `std`, with jitter so that no two points coincide."""
    xy = xy - xy.mean(axis=0)
    return std * (xy / (xy.std() or 1) + np.random.default_rng(0).normal(0, 0.004, xy.shape))


def _find_neighbors(points: np.ndarray, neighbor_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and indices of each point's exact nearest neighbours, without itself."""
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=neighbor_count, algorithm="brute").fit(points).kneighbors()


def _run_tsne(points: np.ndarray, reference_xy: np.ndarray | None) -> np.ndarray:
    """Return the t-SNE coordinates of `points`, initialised from `reference_xy` or from PCA."""
    import openTSNE
    from openTSNE.nearest_neighbors import PrecomputedNeighbors

    distances, indices = _find_neighbors(points, min(MAX_NEIGHBORS, len(points) // 4))
    # Uniform affinities on few neighbours resemble perplexity 30, at a fraction of the cost.
    affinities = openTSNE.affinity.Uniform(
        knn_index=PrecomputedNeighbors(indices, distances.astype(float)), symmetrize="mean"
    )
    if reference_xy is None:
        initial_xy, smoothing_steps = points[:, :2], 30
    else:
        initial_xy, smoothing_steps = np.median(reference_xy[indices], 1), 10
    # Averaging over neighbours contracts clusters as early exaggeration does, at almost no cost.
    degrees = np.asarray(affinities.P.sum(axis=1))
    for _ in range(smoothing_steps):
        initial_xy = affinities.P @ initial_xy / degrees
    embedding = openTSNE.TSNEEmbedding(
        _rescale_and_jitter(initial_xy, std=4), affinities, negative_gradient_method="bh", theta=1
    )
    return embedding.optimize(TSNE_ITERATIONS, momentum=0.8)


def _run_umap(points: np.ndarray, initial_xy: np.ndarray) -> np.ndarray:
    """Return the UMAP coordinates of `points`, initialised at `initial_xy`."""
    import umap

    neighbor_count = min(MAX_NEIGHBORS, len(points) // 2)
    distances, indices = _find_neighbors(points, neighbor_count - 1)
    # UMAP counts each point as its own first neighbour.
    indices = np.hstack([np.arange(len(points))[:, None], indices])
    distances = np.pad(distances, ((0, 0), (1, 0))).astype(np.float32)
    # UMAP warns about features that are not used here, and about a future change of its layout.
    with warnings.catch_warnings(action="ignore", category=Warning):
        return umap.UMAP(
            n_neighbors=neighbor_count,
            n_epochs=UMAP_EPOCHS,
            init=initial_xy,
            precomputed_knn=(indices, distances),
            random_state=0,
        ).fit_transform(points)
