"""Adapts a custom estimator to the interface of `MultiViewEstimator`.

The methods that the estimator has determine its outputs. Only this module calls them.
"""

import contextlib
import copy
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import get_tags

from viewlab.datasets import matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.views import Views
from viewlab.errors import SettingError, TrainingError, ViewlabError
from viewlab.models.estimator import MultiViewEstimator
from viewlab.models.protocols import Output, Representation, ViewRelations
from viewlab.nn.fit_progress import FitCallback
from viewlab.preprocessing.feature_schema import ViewsLike
from viewlab.preprocessing.label_encoding import encode_labels, validate_labels

METHOD_OUTPUTS = {
    "transform": {Output.EMBEDDING},
    "predict": {Output.PREDICTIONS},
    "predict_proba": {Output.PROBABILITIES},
    "view_uncertainty": {Output.UNCERTAINTY},
    "view_relations": {Output.RELATIONS, Output.LOADINGS},
}
NAN_HINT = "A missing view is a row of NaN; set scaling=adaptive to impute it."


def infer_outputs(estimator: Any) -> frozenset[Output]:
    """Return the outputs that the methods of `estimator` provide."""
    if isinstance(estimator, MultiViewEstimator):  # a subclass of a built-in estimator
        return estimator.outputs - {Output.MODEL_FILE}
    outputs: set[Output] = set()
    for method, method_outputs in METHOD_OUTPUTS.items():
        if hasattr(estimator, method):
            outputs |= method_outputs
    if not outputs & {Output.EMBEDDING, Output.PREDICTIONS}:
        raise SettingError(f"{type(estimator).__name__} needs a method `predict` or `transform`.")
    if _is_clusterer(estimator):  # its predictions are not classes, so they become an embedding
        outputs = outputs - {Output.PREDICTIONS} | {Output.EMBEDDING}
    if Output.PREDICTIONS not in outputs:
        outputs.discard(Output.PROBABILITIES)
    return frozenset(outputs)


def is_supervised(estimator: Any) -> bool:
    """Return whether `estimator` predicts classes, or its tags or its `fit` require `y`."""
    if Output.PREDICTIONS in infer_outputs(estimator):
        return True
    with contextlib.suppress(AttributeError):  # tags are optional
        if get_tags(estimator).target_tags.required:
            return True
    try:
        inspect.signature(estimator.fit).bind("views")
    except TypeError:
        return True
    return False


def get_parameters(estimator: Any) -> dict[str, Any]:
    """Return the parameters of `estimator`, including nested ones as `outer__inner`."""
    if hasattr(estimator, "get_params"):
        return estimator.get_params()
    names = inspect.signature(type(estimator)).parameters
    if not all(hasattr(estimator, name) for name in names):  # it cannot be reconstructed
        return {}
    return {name: getattr(estimator, name) for name in names}


def clone_with_parameters(estimator: Any, parameters: Mapping[str, Any]) -> Any:
    """Return a copy of `estimator` in which `parameters` are set."""
    if hasattr(estimator, "get_params"):
        cloned = clone(estimator)
        cloned.set_params(**parameters)
        return cloned
    if not parameters:
        return copy.deepcopy(estimator)
    return type(estimator)(**copy.deepcopy(get_parameters(estimator)) | dict(parameters))


def adapt_estimator(
    estimator: Any, parameters: Mapping[str, Any], scaling: str, **run_parameters: Any
) -> Any:
    """Return a `MultiViewEstimator` that fits a copy of `estimator` with `parameters`.

    Each `random_state` that is None, including nested ones, is set to the run's seed.
    """
    with wrap_estimator_errors(type(estimator).__name__):
        estimator = clone_with_parameters(estimator, parameters)
        seeds = {
            name: run_parameters["random_state"]
            for name, value in get_parameters(estimator).items()
            if value is None and name.rpartition("__")[2] == "random_state"
        }
        if isinstance(estimator, MultiViewEstimator):
            overrides = {
                name: value
                for name, value in run_parameters.items()
                if name != "random_state" and value not in (None, "auto")
            }
            return clone_with_parameters(estimator, seeds | overrides)
        estimator = clone_with_parameters(estimator, seeds)
        return EstimatorAdapter(estimator=estimator, scaling=scaling, **run_parameters)


@contextlib.contextmanager
def wrap_estimator_errors(class_name: str, nan_hint: str = "") -> Iterator[None]:
    """Convert an exception in a custom estimator to a `TrainingError` that names `class_name`.

    `nan_hint` is appended to a message that mentions NaN.
    """
    try:
        yield
    except (ViewlabError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        message = f"{class_name} raised {type(error).__name__}: {error}"
        raise TrainingError(f"{message} {nan_hint}" if "NaN" in message else message) from error


def _is_clusterer(estimator: Any) -> bool:
    with contextlib.suppress(AttributeError):  # tags are optional
        return get_tags(estimator).estimator_type == "clusterer"
    return False


@dataclass(kw_only=True, eq=False, repr=False)
class EstimatorAdapter(MultiViewEstimator):
    """Passes a dict of views to a custom estimator, and validates the values that it returns.

    Parameters
    ----------
    estimator : object
        The custom estimator, which is fitted in place.
    scaling : str, default="none"
        "none" passes the views unscaled. Any other value is a `scaling` of `Scaler`.
    """

    estimator: Any
    scaling: str = "none"

    @property
    def outputs(self) -> frozenset[Output]:
        return infer_outputs(self.estimator)

    @property
    def _class_name(self) -> str:
        return type(self.estimator).__name__

    def compute_representation(self, data: Dataset, fit_mask: np.ndarray) -> Representation:
        views = self._read_views(data)
        embedding = self._transform(views) if Output.EMBEDDING in self.outputs else None
        if Output.UNCERTAINTY not in self.outputs:
            return Representation(embedding)
        output = self._call_method("view_uncertainty", self._prepare_inputs(views))
        sample_count, view_count = data.presence_mask.shape
        uncertainty = self._validate_matrix(
            "view_uncertainty", output, sample_count, view_count, data.presence_mask
        )
        if (uncertainty < 0).any():
            raise TrainingError(
                f"{self._class_name}.view_uncertainty must return non-negative values, but "
                f"returned {np.nanmin(uncertainty):g}."
            )
        return Representation(embedding, uncertainty)

    def predict(self, views: ViewsLike) -> np.ndarray:
        """Return the (n,) predicted classes of the samples in `views`."""
        inputs = self._prepare_inputs(self._read_views(views))
        sample_count = inputs.shape[0]
        labels = np.asarray(self._call_method("predict", inputs))
        if labels.shape not in [(sample_count,), (sample_count, 1)]:
            raise TrainingError(
                f"{self._class_name}.predict must return one label for each of {sample_count} "
                f"samples, but returned shape {labels.shape}."
            )
        class_codes = pd.Index(self.classes_).get_indexer(labels.ravel())
        if unknown_labels := labels.ravel()[class_codes < 0].tolist():
            raise TrainingError(
                f"{self._class_name}.predict returned {unknown_labels[0]!r}, which is not among "
                "the labels that it was fitted on."
            )
        return self.classes_[class_codes]

    def predict_proba(self, views: ViewsLike) -> np.ndarray:
        """Return the (n, C) probabilities of `classes_`, which are sorted as in scikit-learn."""
        inputs = self._prepare_inputs(self._read_views(views))
        sample_count = inputs.shape[0]
        output = self._call_method("predict_proba", inputs)
        return self._validate_matrix("predict_proba", output, sample_count, len(self.classes_))

    def view_relations(self) -> ViewRelations:
        """Return the estimator's relation matrices, and each view's strength in each dimension."""
        widths = self.schema_.widths
        output = self._call_method("view_relations")
        with wrap_estimator_errors(self._class_name):
            matrices = list(output.values() if isinstance(output, Mapping) else output)
        if len(matrices) != len(widths):
            raise TrainingError(
                f"{self._class_name}.view_relations must return a matrix for each of "
                f"{len(widths)} views, but returned {len(matrices)}."
            )
        dimension_count = self._validate_matrix("view_relations", matrices[0], widths[0]).shape[1]
        matrices = [
            self._validate_matrix("view_relations", matrix, width, dimension_count)
            for matrix, width in zip(matrices, widths, strict=True)
        ]
        # The strength is in standard deviations, so it does not depend on a view's units.
        strength = [
            (np.abs(matrix) / std[:, None]).mean(axis=0)
            for matrix, std in zip(matrices, self.feature_stds_, strict=True)
        ]
        return ViewRelations(matrices, np.stack(strength))

    def _fit(self, views: list[np.ndarray], y: Any, progress: FitCallback) -> None:
        if self.scaling != "none":
            self._fit_scaler(views, self.scaling)
        inputs = self._prepare_inputs(views)
        if Output.RELATIONS in self.outputs:
            stds = [pd.DataFrame(view, copy=False).std().to_numpy() for view in inputs.values()]
            self.feature_stds_ = [np.where(std > 0, std, np.inf) for std in stds]
        if y is None:
            self._call_method("fit", inputs)
            return
        class_codes, self.classes_ = encode_labels(y, self.schema_.n_samples, self._class_name)
        is_labeled = class_codes >= 0
        labels = validate_labels(y, len(class_codes))[is_labeled]
        self._call_method("fit", inputs[is_labeled], np.array(labels.tolist()))

    def _transform(self, views: list[np.ndarray]) -> np.ndarray:
        inputs = self._prepare_inputs(views)
        sample_count = views[0].shape[0]
        if hasattr(self.estimator, "transform"):
            output = self._call_method("transform", inputs)
            return self._validate_matrix("transform", output, sample_count)
        one_hot_clusters = pd.get_dummies(np.ravel(self._call_method("predict", inputs)))
        return self._validate_matrix("predict", one_hot_clusters, sample_count)

    def _prepare_inputs(self, views: list[np.ndarray]) -> Views:
        """Return dense copies of `views`, because the estimator may modify its input."""
        if self.scaling == "none":
            arrays = [np.array(matrix_ops.densify(view, self._class_name)) for view in views]
        else:
            arrays = self.scaler_.transform_arrays(views)
        return Views(zip(self.schema_.names, arrays, strict=True))

    def _call_method(self, method: str, *arguments: Any) -> Any:
        with wrap_estimator_errors(self._class_name, NAN_HINT):
            return getattr(self.estimator, method)(*arguments)

    def _validate_matrix(
        self,
        method: str,
        output: Any,
        row_count: int,
        column_count: int | None = None,
        valid_mask: np.ndarray | bool = True,
    ) -> np.ndarray:
        """Return the `output` of `method` as a float32 matrix, with NaN outside `valid_mask`.

        Raise a `TrainingError` if its shape is wrong, or if it is not finite inside `valid_mask`.
        A `column_count` of None accepts any number of columns.
        """
        with wrap_estimator_errors(self._class_name), np.errstate(over="ignore"):
            x = np.asarray(output.toarray() if matrix_ops.is_sparse(output) else output, np.float32)
        x = x[:, None] if x.ndim == 1 else x
        if x.ndim != 2 or not x.size or x.shape != (row_count, column_count or x.shape[1]):
            raise TrainingError(
                f"{self._class_name}.{method} must return shape "
                f"({row_count}, {column_count or 'any'}), but returned {x.shape}."
            )
        if (valid_mask & ~np.isfinite(x)).any():
            raise TrainingError(f"{self._class_name}.{method} returned NaN or infinity.")
        return np.where(valid_mask, x, np.nan)
