"""The kernel ridge regression baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from viewlab.models.baselines.base import (
    EMBEDDING_WIDTH,
    Baseline,
    concatenate_unit_rows,
    split_into_chunks,
)
from viewlab.models.baselines.settings import ClassifierSettings
from viewlab.models.estimator import MultiViewClassifierMixin
from viewlab.nn.fit_progress import FitCallback
from viewlab.preprocessing.feature_schema import ViewsLike
from viewlab.preprocessing.label_encoding import encode_labels

MAX_ANCHORS = 5000  # bounds the kernel matrix
RIDGE_PENALTY = 0.1


@dataclass(kw_only=True, eq=False, repr=False)
class KernelRidge(ClassifierSettings, MultiViewClassifierMixin, Baseline):
    """Ridge regression on one-hot labels, with the kernel exp(cosine − 1) of all views.

    With more than `MAX_ANCHORS` labelled rows, that many random ones are the kernel's centres,
    and their coefficients are fitted to all rows (Nyström's method). The embedding is the
    principal components of the kernel's input.

    Attributes
    ----------
    anchors_ : ndarray of shape (n_anchors, n_features)
    coefficients_ : ndarray of shape (n_anchors, n_classes)
    """

    def predict(self, views: ViewsLike) -> np.ndarray:
        """Return the (n,) predicted classes of the samples in `views`."""
        arrays = self._read_views(views)
        x = concatenate_unit_rows(self.scaler_.transform_arrays(arrays))
        chunks = split_into_chunks(x)
        scores = np.vstack([self._compute_kernel(chunk) @ self.coefficients_ for chunk in chunks])
        return self.classes_[scores.argmax(axis=1)]

    def _fit_scaled(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        class_codes, self.classes_ = encode_labels(y, len(views[0]), "Kernel ridge")
        x, one_hot = concatenate_unit_rows(views), np.eye(len(self.classes_))
        rows = np.random.default_rng(self.seed_).permutation(np.flatnonzero(class_codes >= 0))
        self.anchors_ = x[rows[:MAX_ANCHORS]]
        system = self._compute_kernel(self.anchors_)
        if len(rows) <= MAX_ANCHORS:
            moments, ridge = one_hot[class_codes[rows]], RIDGE_PENALTY
        else:
            system *= RIDGE_PENALTY
            moments = np.zeros((MAX_ANCHORS, len(one_hot)))
            for chunk in split_into_chunks(rows):
                kernel = self._compute_kernel(x[chunk])
                system += kernel.T @ kernel
                moments += kernel.T @ one_hot[class_codes[chunk]]
            ridge = 1e-8 * system.diagonal().mean()  # duplicate anchors make the system singular
        system[np.diag_indices_from(system)] += ridge
        factor = scipy.linalg.cho_factor(system, overwrite_a=True)
        self.coefficients_ = scipy.linalg.cho_solve(factor, moments)
        self.pca_ = self._fit_pca(x, EMBEDDING_WIDTH)

    def _transform_scaled(self, views: list[np.ndarray]) -> np.ndarray:
        return self.pca_.transform(concatenate_unit_rows(views))

    def _compute_kernel(self, x: np.ndarray) -> np.ndarray:
        return np.exp(x @ self.anchors_.T - 1, dtype=float)
