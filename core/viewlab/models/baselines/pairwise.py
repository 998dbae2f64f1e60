"""The base classes of the baselines that relate every pair of training samples."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.neighbors import KNeighborsRegressor, kneighbors_graph
from sklearn.preprocessing import normalize

from viewlab.errors import DataError
from viewlab.models.baselines.base import Baseline
from viewlab.nn.fit_progress import FitCallback, FitProgress

MAX_INPUT_COMPONENTS = 200  # per view
NEIGHBOR_COUNT = 5


class PairwiseBaseline(Baseline):
    """A baseline whose time is quadratic in the number of samples, on each view's PCA scores."""

    MAX_SAMPLES: ClassVar[int] = 20_000

    def _fit(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        if not 2 <= self.schema_.n_samples <= self.MAX_SAMPLES:
            raise DataError(
                f"{type(self).__name__} compares every pair of samples, so it accepts from 2 to "
                f"{self.MAX_SAMPLES:,} samples; the data has {self.schema_.n_samples:,}."
            )
        super()._fit(views, y, progress)

    def _fit_view_pcas(self, views: list[np.ndarray]) -> None:
        self.pcas_ = [self._fit_pca(view, MAX_INPUT_COMPONENTS) for view in views]

    def _reduce_views(self, views: list[np.ndarray]) -> list[np.ndarray]:
        """Return each view's PCA scores, with unit-length rows if it has over two components."""
        scores = [pca.transform(view) for pca, view in zip(self.pcas_, views, strict=True)]
        return [normalize(x) if x.shape[1] > 2 else x for x in scores]


class TransductiveBaseline(PairwiseBaseline):
    """A baseline that embeds only its training samples, in `_solve_embedding`.

    The embedding of a new sample is interpolated from its nearest training samples.
    """

    def _solve_embedding(self, views: list[np.ndarray], progress: FitCallback) -> np.ndarray:
        raise NotImplementedError

    def _fit_scaled(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        self._fit_view_pcas(views)
        reduced_views = self._reduce_views(views)
        embedding = self._solve_embedding(reduced_views, progress)
        self.knn_ = KNeighborsRegressor(min(NEIGHBOR_COUNT, len(embedding)), weights="distance")
        self.knn_.fit(np.hstack(reduced_views, dtype=float), embedding)

    def _transform_scaled(self, views: list[np.ndarray]) -> np.ndarray:
        x = np.hstack(self._reduce_views(views), dtype=float)
        return self.knn_.predict(x).astype(np.float32)


def build_knn_graph(x: np.ndarray) -> sparse.csr_array:
    """Return the symmetric (n, n) adjacency matrix of the nearest neighbours of the rows of `x`."""
    graph = sparse.csr_array(kneighbors_graph(x, min(NEIGHBOR_COUNT, len(x) - 1)))
    return graph.maximum(graph.T)


def report_progress(progress: FitCallback, fraction: float) -> None:
    """Call `progress`, unless it is None, with the completed `fraction` of the fit."""
    if progress:
        progress(FitProgress("training", fraction, {}))
