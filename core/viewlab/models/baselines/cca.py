"""The linear CCA baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from viewlab.errors import DataError
from viewlab.models.baselines.base import Baseline
from viewlab.models.baselines.settings import ComponentSettings
from viewlab.nn.fit_progress import FitCallback

MAX_INPUT_COMPONENTS = 100  # per view; wider views have spurious correlations


@dataclass(kw_only=True, eq=False, repr=False)
class CCA(ComponentSettings, Baseline):
    """Regularised multi-view CCA from cca-zoo, on the principal components of each view.

    The embedding is the mean of the views' canonical variates.

    Parameters
    ----------
    latent_dim : int, default=32
        The maximum number of canonical variates.
    """

    def _fit_scaled(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        from cca_zoo.linear import MCCA

        if len(views) < 2:
            raise DataError("CCA relates views to each other, so it needs at least two.")
        self.pcas_ = [self._fit_pca(view, MAX_INPUT_COMPONENTS) for view in views]
        reduced_views = self._reduce_views(views)
        self._fit_encoders(reduced_views, progress)
        encoded_views = self._encode_views(reduced_views)
        # A variate beyond the width of the second widest view has nothing to correlate with.
        second_largest_width = sorted(view.shape[1] for view in encoded_views)[-2]
        self.cca_: Any = MCCA(min(self.latent_dim, second_largest_width), shrinkage=0.1, pca=False)
        self.cca_.fit(self._pad_views(encoded_views))

    def _transform_scaled(self, views: list[np.ndarray]) -> np.ndarray:
        encoded_views = self._encode_views(self._reduce_views(views))
        return np.mean(self.cca_.transform(self._pad_views(encoded_views)), axis=0)

    def _pad_views(self, views: list[np.ndarray]) -> list[Any]:
        """Append zero columns, since cca-zoo limits the variates to the narrowest view's width."""
        return [
            np.pad(x, ((0, 0), (0, max(0, self.cca_.n_components - x.shape[1])))) for x in views
        ]

    def _reduce_views(self, views: list[np.ndarray]) -> list[np.ndarray]:
        return [pca.transform(view) for pca, view in zip(self.pcas_, views, strict=True)]

    def _fit_encoders(self, views: list[np.ndarray], progress: FitCallback) -> None:
        """Do nothing. The deep subclasses train an encoder for each view here."""

    def _encode_views(self, views: list[np.ndarray]) -> list[np.ndarray]:
        return views
