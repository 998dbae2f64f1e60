"""Clusters of samples without labels: whether there are any, how many, and what describes them."""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from viewlab.analysis.probes import subsample_rows
from viewlab.datasets import matrix_ops

MAX_HIERARCHY_ROWS = 2000  # bounds the distance matrix of the hierarchical clustering
MAX_CLUSTER_COUNT = 200
MIN_MEAN_CLUSTER_SIZE = 4
PERSISTENCE_FACTOR = 1.3  # a cut is compared with the one that has this many times its clusters
ISOLATION_NEIGHBOR_COUNT = 8  # a group whose rows have this many neighbours within it is a cluster
# Of the test for clusters.
MAX_TEST_ROWS, MAX_TEST_CELLS, MAX_TEST_CLUSTERS = 1000, 4_000_000, 10  # bounds on time
NULL_REPLICATE_COUNT = 8
SIGNIFICANCE = 0.005  # of each comparison
FEATURES_PER_CLUSTER = 5


def find_clusters(embedding: np.ndarray, cluster_count: int, seed: int) -> np.ndarray:
    """Return the cluster of each row of `embedding`, numbered from 0 in descending order of size.

    Ward's hierarchy of a subsample is cut into `cluster_count` clusters, or with 0 into an
    estimated number. Its centres initialise k-means. Both methods split a large cluster before they
    find a small one, so isolated groups are separated first.
    """
    from scipy.cluster import hierarchy
    from scipy.sparse.csgraph import connected_components
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neighbors import kneighbors_graph

    x = embedding[subsample_rows(np.arange(len(embedding)), seed, MAX_HIERARCHY_ROWS)]
    if len(x) < 2:
        return np.zeros(len(embedding), int)
    graph = kneighbors_graph(x, min(ISOLATION_NEIGHBOR_COUNT, len(x) - 1))
    group_count, groups = connected_components(graph, directed=False)
    tree = hierarchy.ward(x)
    estimate = len(
        np.unique(_cut_tree(tree, _estimate_cluster_count(x, tree)) * group_count + groups)
    )
    cluster_count = cluster_count or estimate
    # With fewer clusters than the estimate, small groups would use up the requested ones.
    if group_count > 1 and estimate <= cluster_count:
        tree = hierarchy.ward(np.hstack([x, tree[-1, 2] * np.eye(group_count)[groups]]))
    codes = _cut_tree(tree, cluster_count)
    centers = compute_centers(x, codes)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # duplicate rows
        codes = KMeans(len(centers), init=centers, n_init=1).fit_predict(embedding)
    return np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]


def compute_centers(x: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the mean of the rows of `x` in each cluster of `codes`."""
    return np.stack([x[codes == code].mean(axis=0) for code in range(int(codes.max()) + 1)])


def has_clusters(x: np.ndarray, cluster_count: int, seed: int) -> bool:
    """Test whether the scaled features `x` form about `cluster_count` clusters.

    An embedding cannot be tested, because a neighbour prior forms clusters on noise too. There are
    two null hypotheses, and both must be rejected. If the data is one elliptical cloud, k-means
    fits the directions of its leading principal components no better than those of a Gaussian. If
    the features are independent, permuting them does not shrink the inner products of the rows.
    """
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize, scale
    from sklearn.utils.extmath import randomized_svd

    def compute_fit(scores: np.ndarray, k: int) -> float:
        with warnings.catch_warnings(action="ignore"):  # fewer distinct rows than clusters
            return -KMeans(k, n_init=2, random_state=seed).fit(normalize(scores)).inertia_

    def is_not_elliptical(k: int) -> bool:
        scores = directions[:k].T * singular_values[:k]
        return _exceeds_null(
            compute_fit(scores, k),
            lambda: compute_fit(scale(rng.standard_normal(scores.shape)) * scores.std(axis=0), k),
        )

    def compute_dependence(features: np.ndarray) -> float:
        products = features.T @ features
        return np.square(products - np.diag(products.diagonal())).sum(dtype=float)

    rng, features = np.random.default_rng(seed), np.ascontiguousarray((x - x.mean(axis=0)).T)
    _, singular_values, directions = randomized_svd(features, MAX_TEST_CLUSTERS, random_state=seed)
    # An estimate that is too low has little power, so a large number of clusters is tried too.
    counts = np.clip([cluster_count, len(x) // MIN_MEAN_CLUSTER_SIZE], cluster_count, None)
    is_clustered = any(map(is_not_elliptical, np.unique(counts.clip(max=MAX_TEST_CLUSTERS))))
    return is_clustered and _exceeds_null(
        compute_dependence(features), lambda: compute_dependence(rng.permuted(features, axis=1))
    )


def select_test_rows(sample_count: int, feature_count: int, seed: int) -> np.ndarray:
    """Return the rows to pass to `has_clusters`."""
    max_count = np.clip(MAX_TEST_CELLS // feature_count, MAX_TEST_ROWS // 5, MAX_TEST_ROWS)
    return subsample_rows(np.arange(sample_count), seed, int(max_count))


def find_describing_features(
    views: Sequence[matrix_ops.Matrix], codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features whose mean in each cluster differs most from that of the other samples.

    Returns
    -------
    columns : ndarray of shape (n_clusters, at most FEATURES_PER_CLUSTER)
        Indices into the concatenated `views`.
    differences : ndarray of the same shape
        The differences of the means, in standard deviations of the feature over all samples.
    """
    from scipy import sparse

    if not codes.any():  # one cluster has no other samples to differ from
        return np.zeros((1, 0), int), np.zeros((1, 0), np.float32)
    differences = []
    for view in views:
        chunk_size = matrix_ops.get_max_dense_rows(view.shape[1]) // 8 + 1
        origin = np.nan_to_num(matrix_ops.get_dense_rows(view, slice(0, chunk_size))).mean(axis=0)
        counts, sums, squares = np.zeros((3, codes.max() + 1, view.shape[1]))
        for start in range(0, len(codes), chunk_size):
            rows = slice(start, start + chunk_size)
            x = matrix_ops.get_dense_rows(view, rows) - origin.astype(float)
            indices = codes[rows], np.arange(len(x))
            membership = sparse.csr_array((np.ones(len(x)), indices), (len(counts), len(x)))
            counts += membership @ ~np.isnan(x)
            sums += membership @ np.nan_to_num(x, copy=False)
            squares += membership @ np.square(x)
        with np.errstate(invalid="ignore", divide="ignore"):  # a constant or missing feature
            count, total = counts.sum(axis=0), sums.sum(axis=0)
            std = np.sqrt(squares.sum(axis=0) / count - (total / count) ** 2)
            difference = (sums / counts - (total - sums) / (count - counts)) / std
        differences.append(np.nan_to_num(difference, posinf=0, neginf=0))
    all_differences = np.hstack(differences)
    columns = np.argsort(-np.abs(all_differences), axis=1, kind="stable")[:, :FEATURES_PER_CLUSTER]
    return columns, np.take_along_axis(all_differences, columns, axis=1).astype(np.float32)


def _exceeds_null(observed: float, draw_null: Callable[[], float]) -> bool:
    """Return whether `observed` is above the prediction interval of a value of `draw_null`."""
    from scipy import stats

    m = NULL_REPLICATE_COUNT
    null = np.array([draw_null() for _ in range(m)])
    margin = stats.t.ppf(1 - SIGNIFICANCE, m - 1) * math.sqrt(1 + 1 / m) * null.std(ddof=1)
    return bool(observed > null.mean() + margin + 1e-4 * abs(observed))  # allows for rounding


def _cut_tree(tree: np.ndarray, cluster_count: int) -> np.ndarray:
    from scipy.cluster import hierarchy

    return hierarchy.fcluster(tree, cluster_count, "maxclust") - 1


def _estimate_cluster_count(x: np.ndarray, tree: np.ndarray) -> int:
    """Return the cut of `tree` with the largest product of persistence and quality.

    Persistence is the ratio of the merge heights above and below the cut. Quality is the modularity
    on the graph of nearest neighbours, with more weight on cutting few of its edges.
    """
    from sklearn.neighbors import NearestNeighbors

    n = len(x)
    neighbors = NearestNeighbors().fit(x).kneighbors(None, max(1, math.isqrt(n) // 2), False)
    heights = tree[::-1, 2] + 1e-6 * tree[-1, 2] + 1e-30  # heights[k - 2] separates k clusters

    def score_cut(k: int) -> float:
        codes = _cut_tree(tree, k)
        within_fraction = np.mean(codes[neighbors] == codes[:, None])
        chance = np.square(np.bincount(codes) / n).sum()
        # Plain modularity favours many clusters, even if they cut through a cloud.
        quality = (within_fraction - chance) * within_fraction**3 / np.sqrt(1 - chance + 1e-9)
        return quality * heights[k - 2] / heights[int(PERSISTENCE_FACTOR * k) - 1]

    counts = range(2, min(MAX_CLUSTER_COUNT, n // MIN_MEAN_CLUSTER_SIZE) + 1)
    return max(counts, key=score_cut, default=1)
