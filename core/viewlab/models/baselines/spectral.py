"""The spectral embedding baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from viewlab.models.baselines.base import Baseline, concatenate_unit_rows, split_into_chunks
from viewlab.models.baselines.settings import SpectralSettings
from viewlab.nn.fit_progress import FitCallback

MAX_ANCHORS = 5000  # the training rows in the graph
POWER_ITERATION_COUNT = 60


@dataclass(kw_only=True, eq=False, repr=False)
class Spectral(SpectralSettings, Baseline):
    """The leading eigenvectors of the regularised, normalised graph of cosine neighbours.

    Similarities are corrected for hubs, by subtracting half of each anchor's mean similarity to its
    neighbours. Every sample, new or not, is the normalised mean of its nearest anchors' rows.

    Parameters
    ----------
    latent_dim : int, default=16
        The number of eigenvectors.
    neighbours : int, default=15
        The number of neighbours of each sample, including itself.
    """

    def _fit_scaled(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        rows = np.random.default_rng(self.seed_).permutation(len(views[0]))[:MAX_ANCHORS]
        self.anchors_ = normalize(concatenate_unit_rows([view[rows] for view in views]))
        self.neighbor_count_ = k = min(self.neighbours, len(rows))
        similarity = self.anchors_ @ self.anchors_.T
        self.hubness_ = np.partition(similarity, -k, axis=1)[:, -k:].mean(axis=1) / 2
        graph = self._connect_to_anchors(similarity)
        graph = graph + graph.T
        degrees = graph.sum(axis=1)
        scaling = sparse.diags_array((degrees + degrees.mean()) ** -0.5)
        # The shift makes every eigenvalue positive, so the singular vectors are in their order.
        shifted = scaling @ graph @ scaling + sparse.eye_array(len(rows)) / 2
        self.eigenvectors_, _, _ = randomized_svd(
            shifted, self.latent_dim, n_iter=POWER_ITERATION_COUNT, random_state=self.seed_
        )

    def _transform_scaled(self, views: list[np.ndarray]) -> np.ndarray:
        chunks = split_into_chunks(normalize(concatenate_unit_rows(views)))
        graph = sparse.vstack([self._connect_to_anchors(rows @ self.anchors_.T) for rows in chunks])
        return normalize(graph @ self.eigenvectors_).astype(np.float32)

    def _connect_to_anchors(self, similarity: np.ndarray) -> sparse.csr_array:
        """Return the adjacency matrix from each row of `similarity` to its nearest anchors."""
        k = self.neighbor_count_
        nearest = np.argpartition(self.hubness_ - similarity, k - 1, axis=1)[:, :k]
        row_starts = np.arange(0, nearest.size + 1, k)
        adjacency = (np.ones(nearest.size), nearest.ravel(), row_starts)
        return sparse.csr_array(adjacency, shape=similarity.shape)
