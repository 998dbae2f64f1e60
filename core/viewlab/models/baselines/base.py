"""The base class of the baselines that are fitted with NumPy and scikit-learn."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.model_selection import GroupKFold, KFold
from sklearn.preprocessing import normalize

from viewlab.models.estimator import MultiViewEstimator
from viewlab.nn.fit_progress import FitCallback
from viewlab.preprocessing.label_encoding import encode_labels

EMBEDDING_WIDTH = 32  # of the principal components by which a classifier embeds
CHUNK_ROWS = 1000  # bounds the size of a block of a kernel matrix
MAX_SELECTION_ROWS = 2000
SELECTION_FOLD_COUNT = 3
MIN_GROUP_COUNT = 20  # for grouped folds; with fewer groups, a fold may contain only one class


class SelectionSplit(NamedTuple):
    """The data on which a baseline cross-validates its hyperparameters."""

    class_codes: np.ndarray  # (n,): -1 for an unlabelled row
    rows: np.ndarray  # the indices of at most MAX_SELECTION_ROWS labelled rows
    folds: Any  # a `cv` argument for scikit-learn, which indexes `rows`


def concatenate_unit_rows(views: list[np.ndarray]) -> np.ndarray:
    """Concatenate `views` so that each contributes equally to a row of unit length."""
    return np.hstack([normalize(view) for view in views]) / np.float32(len(views) ** 0.5)


def split_into_chunks(rows: np.ndarray) -> list[np.ndarray]:
    """Return `rows` in consecutive chunks of at most `CHUNK_ROWS`."""
    return np.split(rows, range(CHUNK_ROWS, len(rows), CHUNK_ROWS))


class Baseline(MultiViewEstimator):
    """A baseline that uses the same scaler as DUA-Nets and PDMF.

    A subclass implements `_fit_scaled` and `_transform_scaled`. Both receive scaled views whose
    missing values are imputed with the mean.
    """

    def _fit_scaled(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        raise NotImplementedError

    def _transform_scaled(self, views: list[np.ndarray]) -> np.ndarray:
        raise NotImplementedError

    def _fit(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        self._fit_scaler(views, self.scaling)
        with np.errstate(invalid="ignore", divide="ignore"):  # PCA of a constant view divides by 0
            self._fit_scaled(self.scaler_.transform_arrays(views), y, progress)

    def _transform(self, views: list[np.ndarray]) -> np.ndarray:
        return self._transform_scaled(self.scaler_.transform_arrays(views))

    def _fit_pca(self, x: np.ndarray, max_components: int) -> PCA:
        pca = PCA(min(max_components, *x.shape), random_state=self.seed_)
        return pca.set_output(transform="default").fit(x)

    def _make_selection_split(self, y: Any, model_title: str) -> SelectionSplit:
        """Encode the labels `y`, set `classes_`, and draw the folds for model selection."""
        class_codes, self.classes_ = encode_labels(y, self.schema_.n_samples, model_title)
        rng = np.random.default_rng(self.seed_)
        rows = rng.permutation(np.flatnonzero(class_codes >= 0))[:MAX_SELECTION_ROWS]
        groups = None if self.groups_ is None else self.groups_[rows]
        if groups is not None and len(np.unique(groups)) >= MIN_GROUP_COUNT:
            folds = list(GroupKFold(SELECTION_FOLD_COUNT).split(rows, groups=groups))
            return SelectionSplit(class_codes, rows, folds)
        return SelectionSplit(class_codes, rows, KFold(min(SELECTION_FOLD_COUNT, len(rows))))
