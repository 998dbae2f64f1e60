"""The scaler that every model uses. Its statistics come only from the rows it is fitted on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from viewlab.datasets import matrix_ops
from viewlab.datasets.views import Views
from viewlab.preprocessing.chunking import iter_row_chunks
from viewlab.preprocessing.feature_schema import FeatureSchema, ViewsLike
from viewlab.preprocessing.settings import ScalerSettings
from viewlab.preprocessing.view_scaler import ViewScaler, compute_robust_row_weights
from viewlab.settings import SEED, validate_settings

MAX_FIT_ROWS = 20_000  # a view with more rows is fitted on a random subsample of this size


class ViewsTransformer(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer whose `X` is a collection of views, with NaN where missing."""

    def __init_subclass__(cls, **options: Any) -> None:
        # scikit-learn's wrapper of `transform` would rename the parameter `views` to `X`.
        super().__init_subclass__(**options | {"auto_wrap_output_keys": None})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.dict = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class Scaler(ScalerSettings, ViewsTransformer):
    """Standardise each view, and impute each missing value with the mean of its feature.

    Parameters
    ----------
    scaling : {"adaptive", "standard", "robust"}, default="adaptive"
        "standard" computes z-scores. "robust" downweights rows of high energy in the mean and the
        standard deviation. "adaptive" is "robust" after tf-idf for sparse counts, size factors for
        other counts, and square roots for skewed non-negative values.
    log1p : sequence of str, optional
        The names of the views to transform with ln(1 + x) first.
    most_variable : dict of str to int, optional
        The number of highest-variance features to keep, by view name.
    random_state : int, RandomState or Generator, optional
        The seed for subsampling the rows of large views.
    device : str, default="cpu"
        The torch device to compute on.

    Attributes
    ----------
    schema_ : FeatureSchema
        The names and widths of the views, and the selected features.
    view_scalers_ : ModuleList of ViewScaler
        The statistics of each view.
    fit_rows_ : list of ndarray
        For each view, the indices of the at most `MAX_FIT_ROWS` training rows that are used.
    row_weights_ : list of Tensor
        For each view, the weights of `fit_rows_`, which sum to 1.
    subsample_rows_ : list of ndarray
        For each view, the rows that its statistics are computed from: all of `fit_rows_`, or as
        many as fit in memory.
    """

    device: str = "cpu"

    def fit(self, views: ViewsLike, y: object = None) -> Self:
        """Fit the schema and the statistics of each view.

        Parameters
        ----------
        views : Dataset, dict or list of array-like of shape (n_samples, n_features)
            The training views, with NaN for missing values.
        y : object, optional
            Ignored.

        Returns
        -------
        Scaler
            This scaler.
        """
        schema, arrays = FeatureSchema.fit_transform(
            views, self.log1p, self.most_variable, self.scaling == "adaptive"
        )
        return self.fit_arrays(schema, arrays)

    def transform(self, views: ViewsLike) -> Views:
        """Standardise `views` with the fitted statistics.

        Parameters
        ----------
        views : Dataset, dict or list of array-like of shape (n_samples, n_features)
            Views with the features of the training views.

        Returns
        -------
        dict of str to ndarray of shape (n_samples, n_selected_features)
            The z-scores of each view, in float32, with 0 for missing values.
        """
        check_is_fitted(self, "view_scalers_")
        z_scores = self.transform_arrays(self.schema_.transform(views))
        return Views(zip(self.schema_.names, z_scores, strict=True))

    def set_output(self, *, transform: Any = None) -> Self:
        """Accept `Pipeline.set_output` without effect, because several views are not one table."""
        return self

    def fit_arrays(
        self,
        schema: FeatureSchema,
        views: Sequence[np.ndarray],
        inlier_mask: np.ndarray | None = None,
    ) -> Self:
        """Fit the statistics of `views`, which `schema` has already transformed.

        If `inlier_mask`, of shape (n_views, n_samples), is given, only its rows are used.
        """
        validate_settings(self)
        rng = np.random.default_rng(resolve_seed(self.random_state))
        is_adaptive, is_robust = self.scaling == "adaptive", self.scaling != "standard"
        self.allocate_statistics(schema)
        self.fit_rows_, self.subsample_rows_, self.row_weights_ = [], [], []
        for view_index, (scaler, view) in enumerate(zip(self.view_scalers_, views, strict=True)):
            if inlier_mask is None:
                row_mask = matrix_ops.compute_presence_mask(view)
            else:
                row_mask = inlier_mask[view_index]
            fit_rows = _subsample_rows(np.flatnonzero(row_mask), MAX_FIT_ROWS, rng)
            max_dense_rows = matrix_ops.get_max_dense_rows(view.shape[1])
            self.fit_rows_.append(fit_rows)
            self.subsample_rows_.append(_subsample_rows(fit_rows, max_dense_rows, rng))
            weights = scaler.fit(self.get_subsample(view_index, view), is_adaptive, is_robust)
            if self.is_subsampled(view_index):  # the rows outside the subsample need weights too
                energy = weights.new_ones(len(fit_rows))
                if is_robust:
                    for chunk, z_scores in self.iter_fit_chunks(view_index, view):
                        energy[chunk] = z_scores.square_().mean(1)
                weights = compute_robust_row_weights(energy)
            self.row_weights_.append(weights)
        return self

    def allocate_statistics(self, schema: FeatureSchema) -> Self:
        """Create an unfitted `ViewScaler` for each view of `schema`, to be fitted or loaded."""
        self.schema_ = schema
        self.view_scalers_: Any = nn.ModuleList(map(ViewScaler, schema.widths)).to(self.device)
        return self

    def transform_arrays(self, views: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the dense z-scores of `views`, which the schema has already transformed."""
        for view in views:
            matrix_ops.check_densifiable(view, "This model")
        scaled_views = [np.empty(view.shape, np.float32) for view in views]
        for view_index, view in enumerate(views):
            for rows, _, z_scores in self.iter_scaled_chunks(view_index, view):
                scaled_views[view_index][rows] = z_scores.cpu().numpy()
        return scaled_views

    def iter_scaled_chunks(
        self, view_index: int, view: np.ndarray
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield the rows, the values and the z-scores of each chunk of `view`, on the device."""
        for rows in iter_row_chunks(view.shape[0], view.shape[1], torch.device(self.device)):
            values = torch.tensor(matrix_ops.get_dense_rows(view, rows), device=self.device)
            yield rows, values, self.view_scalers_[view_index].standardize(values)

    def iter_fit_chunks(self, view_index: int, view: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
        """Yield each slice of `fit_rows_` with its z-scores in the training `view`."""
        fit_rows = self.fit_rows_[view_index]
        for chunk in iter_row_chunks(len(fit_rows), view.shape[1], torch.device(self.device)):
            values = self._load_rows(view, fit_rows[chunk])
            yield chunk, self.view_scalers_[view_index].standardize(values)

    def get_subsample(self, view_index: int, view: np.ndarray) -> Tensor:
        """Return the values of `subsample_rows_` in the training `view`, on the device."""
        return self._load_rows(view, self.subsample_rows_[view_index])

    def get_subsample_weights(self, view_index: int) -> Tensor:
        """Return the weights of a view's `subsample_rows_`, normalised to sum to 1."""
        if not self.is_subsampled(view_index):
            return self.row_weights_[view_index]
        indices = np.searchsorted(self.fit_rows_[view_index], self.subsample_rows_[view_index])
        weights = self.row_weights_[view_index][indices]
        return weights / weights.sum()

    def is_subsampled(self, view_index: int) -> bool:
        """Return whether a view's statistics come from only some of its `fit_rows_`."""
        return len(self.subsample_rows_[view_index]) < len(self.fit_rows_[view_index])

    def describe_steps(self, view_index: int) -> list[str]:
        """Return a phrase for each transformation of a view that follows those of the schema."""
        last_step = "z-scores" if self.scaling == "standard" else "robust z-scores"
        return [*self.view_scalers_[view_index].describe_steps(), last_step]

    def inverse_transform_view(self, view_index: int, z_scores: Tensor) -> np.ndarray:
        """Convert the `z_scores` of one view back to the units of the data."""
        values = self.view_scalers_[view_index].unstandardize(z_scores).cpu().numpy()
        return self.schema_.inverse_transform_view(view_index, values)

    def _load_rows(self, view: np.ndarray, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(matrix_ops.get_dense_rows(view, rows)).to(self.device)


def resolve_seed(random_state: Any) -> int:
    """Return an integer seed for any value that scikit-learn accepts as a `random_state`."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31 - 1))
    return SEED.validate("random_state", random_state)


def _subsample_rows(rows: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `rows`, or a sorted random subset of `max_count` of them if there are more."""
    return np.sort(rng.choice(rows, max_count, replace=False)) if len(rows) > max_count else rows
