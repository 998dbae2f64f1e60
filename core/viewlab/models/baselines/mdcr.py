"""The multi-view dimensionality co-reduction baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from viewlab.models.baselines.pairwise import PairwiseBaseline, build_knn_graph, report_progress
from viewlab.models.baselines.settings import MDcRSettings
from viewlab.nn.fit_progress import FitCallback

ITERATION_COUNT = 10
DEPENDENCE_WEIGHT = 1.0


@dataclass(kw_only=True, eq=False, repr=False)
class MDcR(MDcRSettings, PairwiseBaseline):
    """Multi-view dimensionality co-reduction (Zhang et al., IEEE TIP 2017).

    Each view's orthonormal projection preserves its nearest-neighbour graph, and maximises its
    dependence on the other views' projections (HSIC, with linear kernels). The embedding is the
    concatenation of the projected views.

    Parameters
    ----------
    latent_dim : int, default=10
        The number of components of each view.
    """

    def _fit_scaled(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        self._fit_view_pcas(views)
        views = [x - x.mean(axis=0) for x in self._reduce_views(views)]
        smoothness = [_compute_graph_smoothness(x) for x in views]
        self.projections_ = [self._compute_top_eigenvectors(matrix) for matrix in smoothness]
        for iteration in range(ITERATION_COUNT):
            for v, x in enumerate(views):
                cross_covariances = [
                    x.T @ (views[u] @ self.projections_[u]) / len(x)
                    for u in range(len(views))
                    if u != v
                ]
                dependence = sum(covariance @ covariance.T for covariance in cross_covariances)
                objective = smoothness[v] + DEPENDENCE_WEIGHT * dependence
                self.projections_[v] = self._compute_top_eigenvectors(objective)
            report_progress(progress, (iteration + 1) / ITERATION_COUNT)

    def _compute_top_eigenvectors(self, matrix: np.ndarray) -> np.ndarray:
        return np.linalg.eigh(matrix).eigenvectors[:, ::-1][:, : self.latent_dim]

    def _transform_scaled(self, views: list[np.ndarray]) -> np.ndarray:
        pairs = zip(self._reduce_views(views), self.projections_, strict=True)
        return np.hstack([x @ projection for x, projection in pairs], dtype=np.float32)


def _compute_graph_smoothness(x: np.ndarray) -> np.ndarray:
    """Return XᵀAX / n, where A is the symmetrically normalised nearest-neighbour graph of `x`."""
    graph = build_knn_graph(x)
    normalized_x = x / np.sqrt(graph.sum(axis=1))[:, None]
    return normalized_x.T @ (graph @ normalized_x) / len(x)
