"""The late fusion baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from viewlab.datasets import matrix_ops
from viewlab.models.baselines.settings import LateFusionSettings
from viewlab.models.estimator import MultiViewClassifierMixin, MultiViewEstimator
from viewlab.nn.fit_progress import FitCallback
from viewlab.preprocessing.feature_schema import ViewsLike
from viewlab.preprocessing.label_encoding import encode_labels


@dataclass(kw_only=True, eq=False, repr=False)
class LateFusion(LateFusionSettings, MultiViewClassifierMixin, MultiViewEstimator):
    """A logistic regression for each view, whose probabilities are averaged.

    The average excludes a sample's missing views. The embedding is its square root.

    Parameters
    ----------
    C : float, default=1.0
        The inverse regularisation strength.

    Attributes
    ----------
    regressions_ : dict of int to LogisticRegression
        The regressions by view index. A view whose labelled rows have one class has none.
    """

    def predict_proba(self, views: ViewsLike) -> np.ndarray:
        """Return the (n, C) probabilities of `classes_` for the samples in `views`."""
        return self._compute_probabilities(self._read_views(views))

    def _fit(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        class_codes, self.classes_ = encode_labels(y, self.schema_.n_samples, "Late fusion")
        self._fit_scaler(views, self.scaling)
        self.regressions_ = {}
        for view_index, x in enumerate(self.scaler_.transform_arrays(views)):
            mask = matrix_ops.compute_presence_mask(views[view_index]) & (class_codes >= 0)
            if len(np.unique(class_codes[mask])) > 1:
                regression = LogisticRegression(C=self.C, max_iter=1000)
                self.regressions_[view_index] = regression.fit(x[mask], class_codes[mask])

    def _transform(self, views: list[np.ndarray]) -> np.ndarray:
        return np.sqrt(self._compute_probabilities(views))

    def _compute_probabilities(self, views: list[np.ndarray]) -> np.ndarray:
        scaled_views = self.scaler_.transform_arrays(views)
        totals = np.full((len(scaled_views[0]), len(self.classes_)), 1e-12, np.float32)
        for view_index, regression in self.regressions_.items():
            is_present = matrix_ops.compute_presence_mask(views[view_index])[:, None]
            probabilities = regression.predict_proba(scaled_views[view_index])
            totals[:, regression.classes_] += is_present * probabilities
        return totals / totals.sum(axis=1, keepdims=True)
