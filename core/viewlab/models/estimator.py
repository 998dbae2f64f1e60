"""The base class of every estimator: scikit-learn's conventions, input validation and scaling."""

from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.utils.validation import check_is_fitted

from viewlab.datasets.alignment import align_column
from viewlab.datasets.dataset import Dataset
from viewlab.errors import DataError, SettingError
from viewlab.models.protocols import ExplainedVariance, Representation
from viewlab.models.settings import ModelSettings
from viewlab.nn.fit_progress import FitCallback, LossHistory
from viewlab.preprocessing.feature_schema import FeatureSchema, ViewsLike, get_input_index
from viewlab.preprocessing.label_encoding import validate_labels
from viewlab.preprocessing.scaler import Scaler, ViewsTransformer, resolve_seed
from viewlab.settings import validate_settings


class MultiViewEstimator(ModelSettings, ViewsTransformer):
    """A scikit-learn estimator whose `X` is a `Dataset`, or a dict or a list of views.

    A subclass implements `_fit`, `_transform`, and the method of each other `Output` that its
    settings declare.

    Attributes
    ----------
    schema_ : FeatureSchema
        The names and widths of the training views, and the features that were selected.
    scaler_ : Scaler
        The fitted scaler.
    seed_ : int
        The seed that `random_state` resolved to.
    device_ : str
        The device that holds the model.
    history_ : dict
        The value of each loss term at each step, as `history_[stage][term][step]`.
    groups_ : ndarray of shape (n_samples,) or None
        The group code of each training sample, if `fit` received `groups`.
    classes_ : ndarray of shape (n_classes,)
        The class labels. Only supervised models have it.
    """

    schema_: FeatureSchema
    scaler_: Scaler
    seed_: int
    device_: str
    history_: LossHistory
    groups_: np.ndarray | None
    classes_: np.ndarray

    def _fit(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        """Fit the model to `views`, which have passed through `schema_` but are not scaled."""
        raise NotImplementedError

    def _transform(self, views: list[np.ndarray]) -> np.ndarray:
        """Return the embedding of `views`, which are in the form that `_fit` receives."""
        raise NotImplementedError

    def fit(
        self, views: ViewsLike, y: Any = None, *, groups: Any = None, progress: FitCallback = None
    ) -> Self:
        """Fit the model. If the fit fails or is cancelled, the estimator is unchanged.

        Parameters
        ----------
        views : Dataset, or dict or list of array-like of shape (n_samples, n_features_v)
            The unscaled views. A missing view is a row of NaN.
        y : array-like of shape (n_samples,), optional
            The labels, with NaN or None for an unlabelled sample. Unsupervised models ignore them.
        groups : array-like of shape (n_samples,), optional
            The subject of each sample. Any internal validation split holds out entire subjects.
        progress : callable, optional
            Receives a `FitProgress` a few times a second, and can raise `Cancelled` to stop.

        Returns
        -------
        self
        """
        validate_settings(self)
        seed = resolve_seed(self.random_state)
        schema, arrays = FeatureSchema.fit_transform(
            views,
            self.log1p,
            self.most_variable,
            self.scaling == "adaptive",
            y is not None and is_classifier(self),
        )
        sample_index = get_input_index(views)
        y = align_column(y, sample_index, "The labels' index")
        groups = align_column(groups, sample_index, "The groups")
        if groups is not None:
            groups = validate_labels(groups, schema.n_samples)
            groups, _ = pd.factorize(groups, use_na_sentinel=False)
        previous_state = dict(vars(self))
        try:
            self.schema_ = schema
            self.groups_ = groups
            self.seed_ = seed
            self.device_ = "cpu"
            self.history_ = {}
            self._fit(arrays, y, progress)
        except BaseException:
            self.__dict__ = previous_state
            raise
        return self

    def transform(self, views: ViewsLike) -> Any:
        """Return the embedding of each sample.

        Parameters
        ----------
        views : Dataset, or dict or list of array-like of shape (n_samples, n_features_v)
            The unscaled views. Views and columns that have names are matched by name, and a
            training view that a dict omits is treated as missing.

        Returns
        -------
        ndarray of shape (n_samples, n_dimensions)
            Or a DataFrame, as `set_output` specifies.
        """
        return self._wrap_output(self._transform(self._read_views(views)), views)

    def compute_representation(self, data: Dataset, fit_mask: np.ndarray) -> Representation:
        """Return the model's outputs for all samples of a run.

        Parameters
        ----------
        data : Dataset
        fit_mask : ndarray of bool, of shape (n_samples,)
            True for the samples that the model was fitted on.

        Returns
        -------
        Representation
        """
        return Representation(self._transform(self._read_views(data)))

    def view_variance(self, data: Dataset) -> ExplainedVariance | None:
        """Return the variance of `data` that the relation matrices explain, or None by default."""
        return None

    def describe_scaling(self) -> list[list[str]]:
        """Return a description of each preprocessing step of each view."""
        scaler = getattr(self, "scaler_", None)
        return [
            self.schema_.describe_steps(index) + (scaler.describe_steps(index) if scaler else [])
            for index in range(len(self.schema_.names))
        ]

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return the names of the embedding's columns. `input_features` is ignored."""
        check_is_fitted(self, "history_")
        missing_views = [np.full((1, width), np.nan, np.float32) for width in self.schema_.widths]
        return self._build_column_names(self._transform(missing_views).shape[1])

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the container that `transform` and `fit_transform` return.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"} or None
            "default" is a NumPy array. None leaves the configuration unchanged.

        Returns
        -------
        self
        """
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}  # `clone` copies this attribute
        return self

    def _read_views(self, views: ViewsLike) -> list[np.ndarray]:
        """Validate `views` against `schema_`, and return them in the form that `_fit` received."""
        check_is_fitted(self, "history_")
        return self.schema_.transform(views)

    def _fit_scaler(
        self, views: list[np.ndarray], scaling: str, inlier_mask: np.ndarray | None = None
    ) -> None:
        """Fit `scaler_` to the rows that `inlier_mask`, `(n_views, n_samples)`, selects, or all."""
        scaler = Scaler(scaling=scaling, random_state=self.seed_, device=self.device_)
        self.scaler_ = scaler.fit_arrays(self.schema_, views, inlier_mask)

    def _build_column_names(self, width: int) -> np.ndarray:
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(width)], object)

    def _wrap_output(self, embedding: np.ndarray, views: ViewsLike) -> Any:
        """Return `embedding` in the container of `set_output` or of scikit-learn's config."""
        output_config = vars(self).get("_sklearn_output_config", {})
        container = output_config.get("transform", sklearn.get_config()["transform_output"])
        column_names = self._build_column_names(embedding.shape[1])
        if container == "default":
            return embedding
        if container == "pandas":
            return pd.DataFrame(embedding, get_input_index(views), column_names)
        if container == "polars":
            import polars

            return polars.DataFrame(embedding, column_names.tolist(), orient="row")
        raise SettingError(
            f"set_output() requires transform='default', 'pandas' or 'polars', not {container!r}."
        )


class MultiViewClassifierMixin(ClassifierMixin):
    """The `predict` and `score` methods of a `MultiViewEstimator` that classifies.

    A subclass implements `predict_proba`, or overrides `predict` if it has no probabilities.
    """

    def predict(self, views: ViewsLike) -> np.ndarray:
        """Return the most probable class of each sample.

        Parameters
        ----------
        views : Dataset, or dict or list of array-like of shape (n_samples, n_features_v)

        Returns
        -------
        ndarray of shape (n_samples,)
            Elements of `classes_`.
        """
        class_indices = self.predict_proba(views).argmax(1)
        return self.classes_[class_indices]

    def score(self, X: ViewsLike, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the labelled samples.

        Parameters
        ----------
        X : Dataset, or dict or list of array-like of shape (n_samples, n_features_v)
        y : array-like of shape (n_samples,)
            The true labels. Samples whose label is NaN or None are skipped.
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
        """
        predicted = self.predict(X)
        sample_index = get_input_index(X)
        labels = validate_labels(align_column(y, sample_index, "The labels' index"), len(predicted))
        sample_weight = align_column(sample_weight, sample_index, "The weights")
        is_labeled = ~pd.isna(labels)
        if not is_labeled.any():
            raise DataError(
                f"No sample has a label: all {len(labels):,} values of y are missing. "
                "score() requires at least one labelled sample."
            )
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_labeled]
        return float(np.average(predicted[is_labeled] == labels[is_labeled], weights=weights))
