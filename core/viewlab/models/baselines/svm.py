"""The support vector machine baseline."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from viewlab.models.baselines.base import (
    EMBEDDING_WIDTH,
    Baseline,
    SelectionSplit,
    concatenate_unit_rows,
)
from viewlab.models.baselines.settings import ClassifierSettings
from viewlab.models.estimator import MultiViewClassifierMixin
from viewlab.nn.fit_progress import FitCallback
from viewlab.preprocessing.feature_schema import ViewsLike

MAX_EXACT_ROWS = 20_000  # the time of an exact SVM is superlinear in the number of rows
MIN_SEARCH_ROWS = 30
NYSTROEM_COMPONENTS = 2000
VIEW_WEIGHTINGS = ("equal features", "equal views", "unit rows")
GAMMA_FACTORS = (0.2, 1.0)  # times scikit-learn's gamma; text data needs the nearly linear kernel


class Hyperparameters(NamedTuple):
    view_weighting: str = "equal features"
    gamma_factor: float = 1.0
    C: float = 10.0


@dataclass(kw_only=True, eq=False, repr=False)
class SVM(ClassifierSettings, MultiViewClassifierMixin, Baseline):
    """An RBF support vector machine on the concatenated views.

    C, the kernel's gamma and the weighting of the views are cross-validated. With more than
    `MAX_EXACT_ROWS` labelled rows, it fits a least-squares SVM on a Nyström approximation of the
    same kernel. The embedding is the principal components of the kernel's input.

    Attributes
    ----------
    view_weighting_ : str
        The selected item of `VIEW_WEIGHTINGS`.
    svm_ : SVC or Pipeline
        The fitted classifier, which predicts indices of `classes_`.
    """

    def predict(self, views: ViewsLike) -> np.ndarray:
        """Return the (n,) predicted classes of the samples in `views`."""
        arrays = self._read_views(views)
        x = _concatenate_views(self.scaler_.transform_arrays(arrays), self.view_weighting_)
        return self.classes_[self.svm_.predict(x)]

    def _fit_scaled(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        split = self._make_selection_split(y, "The SVM")
        self.view_weighting_, gamma_factor, C = _search_hyperparameters(views, split)
        x = _concatenate_views(views, self.view_weighting_)
        gamma = gamma_factor * _compute_default_gamma(x)
        is_labeled = split.class_codes >= 0
        if is_labeled.sum() > MAX_EXACT_ROWS:
            feature_map = Nystroem(
                gamma=gamma, n_components=NYSTROEM_COMPONENTS, random_state=self.seed_
            )
            self.svm_ = make_pipeline(feature_map, RidgeClassifier(alpha=1 / C))
        else:
            self.svm_ = SVC(C=C, gamma=gamma)
        self.svm_.fit(x[is_labeled], split.class_codes[is_labeled])
        self.pca_ = self._fit_pca(x, EMBEDDING_WIDTH)

    def _transform_scaled(self, views: list[np.ndarray]) -> np.ndarray:
        return self.pca_.transform(_concatenate_views(views, self.view_weighting_))


def _search_hyperparameters(views: list[np.ndarray], split: SelectionSplit) -> Hyperparameters:
    """Return the grid point with the best cross-validated accuracy. The first one wins a tie."""
    if len(split.rows) < MIN_SEARCH_ROWS:
        return Hyperparameters()
    views = [view[split.rows] for view in views]
    y = split.class_codes[split.rows]
    accuracies = {}
    for view_weighting in VIEW_WEIGHTINGS:
        x = _concatenate_views(views, view_weighting)
        distances = euclidean_distances(x, squared=True) * _compute_default_gamma(x)
        for gamma_factor in GAMMA_FACTORS:
            kernel = np.exp(-gamma_factor * distances)
            for C in (10 / gamma_factor, 1 / gamma_factor, 100 / gamma_factor):
                scores = cross_val_score(SVC(C=C, kernel="precomputed"), kernel, y, cv=split.folds)
                accuracies[Hyperparameters(view_weighting, gamma_factor, C)] = scores.mean()
    return max(accuracies, key=accuracies.__getitem__)


def _concatenate_views(views: list[np.ndarray], view_weighting: str) -> np.ndarray:
    if view_weighting == "unit rows":
        return concatenate_unit_rows(views)
    if view_weighting == "equal views":
        return np.hstack([view / view.shape[1] ** 0.5 for view in views])
    return np.hstack(views)


def _compute_default_gamma(x: np.ndarray) -> float:
    """Return the reciprocal of the total variance of the columns of `x`."""
    return 1 / max(float(x.var(axis=0).sum()), 1e-12)
