"""The deep matrix factorisation baseline."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from viewlab.models.baselines.pairwise import TransductiveBaseline, build_knn_graph, report_progress
from viewlab.models.baselines.settings import ComponentSettings
from viewlab.nn.fit_progress import FitCallback

ITERATION_COUNT = 100
PRETRAIN_ITERATION_COUNT = 20  # per layer
GRAPH_WEIGHT = 0.1  # the paper's β
VIEW_WEIGHT_EXPONENT = 0.5  # the paper's γ


@dataclass(kw_only=True, eq=False, repr=False)
class DMFMVC(ComponentSettings, TransductiveBaseline):
    """Multi-view clustering by deep matrix factorisation (Zhao, Ding and Fu, AAAI 2017).

    Each view is factorised as H Z₂ Z₁, with one non-negative H that is smooth on every view's
    graph. Least squares determines only the product Z₂ Z₁, so the first layer affects only the
    initialisation.

    Parameters
    ----------
    latent_dim : int, default=32
        The number of columns of H.
    """

    def _solve_embedding(self, views: list[np.ndarray], progress: FitCallback) -> np.ndarray:
        h = np.hstack(views, dtype=float)
        for width in (2 * self.latent_dim, self.latent_dim):
            h = self._pretrain_layer(h, width)
        graphs = [build_knn_graph(x) for x in views]
        view_weights = np.ones(len(views))
        for iteration in range(ITERATION_COUNT):
            weighted_graphs = (w * graph for w, graph in zip(view_weights, graphs, strict=True))
            h, costs = _update_semi_nmf(h, views, view_weights, GRAPH_WEIGHT * sum(weighted_graphs))
            costs += [GRAPH_WEIGHT * _compute_laplacian_penalty(h, graph) for graph in graphs]
            view_weights = (costs + 1e-9) ** (1 / (1 - VIEW_WEIGHT_EXPONENT))
            view_weights = (view_weights / view_weights.sum()) ** VIEW_WEIGHT_EXPONENT
            report_progress(progress, (iteration + 1) / ITERATION_COUNT)
        return normalize(h)

    def _pretrain_layer(self, x: np.ndarray, max_width: int) -> np.ndarray:
        """Return the non-negative factor of a semi-NMF of `x`, initialised by k-means."""
        width = min(max_width, len(np.unique(x, axis=0)))
        h = np.eye(width)[KMeans(width, n_init=1, random_state=self.seed_).fit_predict(x)] + 0.2
        empty_graph = sparse.csr_array((len(x), len(x)))
        for _ in range(PRETRAIN_ITERATION_COUNT):
            h = _update_semi_nmf(h, [x], np.ones(1), empty_graph)[0]
        return h


def _compute_laplacian_penalty(h: np.ndarray, graph: sparse.csr_array) -> float:
    """Return tr(HᵀLH), where L is the Laplacian of `graph`."""
    return np.sum(h * (graph.sum(axis=1)[:, None] * h - graph @ h))


def _update_semi_nmf(
    h: np.ndarray, views: list[np.ndarray], view_weights: np.ndarray, graph: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Return `h` after one multiplicative update, and each view's squared error before it."""
    pseudoinverse = np.linalg.pinv(h.T @ h, hermitian=True) @ h.T  # (D, n)
    bases = [pseudoinverse @ x for x in views]  # each (D, d_v)
    projections = [x @ z.T for x, z in zip(views, bases, strict=True)]  # each (n, D)
    errors = [
        np.square(x).sum() - np.sum(h * projection)
        for x, projection in zip(views, projections, strict=True)
    ]
    projection = np.tensordot(view_weights, projections, 1)
    gram = np.tensordot(view_weights, [z @ z.T for z in bases], 1)
    numerator = projection.clip(min=0) - h @ gram.clip(max=0) + graph @ h
    denominator = h @ gram.clip(min=0) - projection.clip(max=0) + graph.sum(axis=1)[:, None] * h
    return h * np.sqrt((numerator + 1e-12) / (denominator + 1e-12)), np.clip(errors, 0, None)
