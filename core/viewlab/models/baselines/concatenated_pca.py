"""The PCA baselines: of the concatenated views, and of the best single view."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils import Tags

from viewlab.models.baselines.base import Baseline
from viewlab.models.baselines.settings import PCASettings
from viewlab.nn.fit_progress import FitCallback


@dataclass(kw_only=True, eq=False, repr=False)
class ConcatenatedPCA(PCASettings, Baseline):
    """Principal components of the concatenated views.

    Parameters
    ----------
    latent_dim : int, default=32
        The number of components.
    unit_length : bool, default=True
        Whether to normalise each view of each sample, and then its embedding. Of the variants that
        were compared, this one clusters best and is the most robust to noise: rows with a large
        norm do not dominate the components, and k-means compares directions. Both denominators
        include a constant, so data with one or two features is not reduced to its signs.

    Attributes
    ----------
    pca_ : sklearn.decomposition.PCA
        The fitted PCA.
    median_mean_square_ : float
        The median, over the training rows, of the mean square of their component scores.
    """

    def _fit_scaled(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        x = self._concatenate_views(views)
        self.pca_ = self._fit_pca(x, self.latent_dim)
        self.median_mean_square_ = np.median(np.mean(self.pca_.transform(x) ** 2, axis=1))

    def _transform_scaled(self, views: list[np.ndarray]) -> np.ndarray:
        z = self.pca_.transform(self._concatenate_views(views))
        if not self.unit_length:
            return z
        return z / np.sqrt(np.sum(z**2, axis=1, keepdims=True) + self.median_mean_square_ + 1e-20)

    def _concatenate_views(self, views: list[np.ndarray]) -> np.ndarray:
        if not self.unit_length:
            return np.hstack(views)
        normalized_views = []
        for x in views:
            row_norms = np.sqrt(np.mean(x**2, axis=1, keepdims=True) + 1)
            # The exponent 0 would weight all features equally, and 0.5 all views.
            normalized_views.append(x / (row_norms * x.shape[1] ** 0.25))
        return np.hstack(normalized_views)


@dataclass(kw_only=True, eq=False, repr=False)
class BestView(ConcatenatedPCA):
    """Principal components of the view with the best cross-validated kNN accuracy.

    The parameters are those of `ConcatenatedPCA`. `fit` requires labels.

    Attributes
    ----------
    view_ : int
        The index of the view that was selected on the training rows.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _fit_scaled(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        class_codes, rows, folds = self._make_selection_split(y, "The best single view")
        knn = KNeighborsClassifier(max(1, min(3, len(rows) // 3)))
        accuracies = []
        for view in views:
            super()._fit_scaled([view], y, progress)
            z = super()._transform_scaled([view[rows]])
            accuracies.append(cross_val_score(knn, z, class_codes[rows], cv=folds).mean())
        self.view_ = int(np.argmax(accuracies))
        super()._fit_scaled([views[self.view_]], y, progress)

    def _transform_scaled(self, views: list[np.ndarray]) -> np.ndarray:
        return super()._transform_scaled([views[self.view_]])
