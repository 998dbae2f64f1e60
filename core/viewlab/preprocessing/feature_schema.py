"""Validation of an estimator's views, and their alignment with the training features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from viewlab.datasets import alignment, float_precision, limits, matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.views import convert_to_view, count_samples, get_column_names, name_tables
from viewlab.errors import DataError, SettingError
from viewlab.preprocessing import size_factors
from viewlab.preprocessing.settings import TOP_FEATURE_COUNT, is_sparse_count_view

ViewsLike = Mapping[str, Any] | Sequence[Any] | Dataset

MAX_EXPONENT = 80  # exp(80) is finite in float32


@dataclass
class FeatureSchema:
    """The views and features of a fit, and the transformations that precede scaling.

    The names of the fields are keys in saved models. Each list has one element for each view.

    Attributes
    ----------
    names : list of str
        The names of the views.
    named : bool
        Whether the caller named the views. Otherwise they are matched by position.
    given_widths : list of int
        The number of features before feature selection.
    columns : list of (list of str or None)
        The feature names, if the view had them.
    logged : list of bool
        Whether the view is transformed with ln(1 + x).
    kept : list of (list of int or None)
        The indices of the selected features, or None if all are used.
    n_samples : int
        The number of training samples.
    origins : dict of str to list of float
        For each view with features far from zero, the offsets that are subtracted before the
        conversion to float32.
    size_models : dict of str to dict
        For each view of counts whose rows differ in size, the `weights` and `means` of its
        `SizeModel`, and the `power` of the size factors by which its rows are divided.
    """

    names: list[str]
    named: bool
    given_widths: list[int]
    columns: list[list[str] | None]
    logged: list[bool]
    kept: list[list[int] | None]
    n_samples: int
    origins: dict[str, list[float]] = field(default_factory=dict)
    size_models: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def fit_transform(
        cls,
        views: ViewsLike,
        log1p: Sequence[str] | None,
        most_variable: Mapping[str, int] | None,
        is_adaptive: bool = True,
        is_supervised: bool = False,
    ) -> tuple["FeatureSchema", list[np.ndarray]]:
        """Validate the training views, fit a schema to them, and transform them.

        Parameters
        ----------
        views : Dataset, dict or list of array-like of shape (n_samples, n_features)
            The training views.
        log1p : sequence of str or None
            The names of the views to transform with ln(1 + x).
        most_variable : dict of str to int or None
            The number of highest-variance features to keep, by view name.
        is_adaptive : bool, default=True
            Whether to divide the rows of counts by their size factors.
        is_supervised : bool, default=False
            Whether the views are for a classifier. See `select_normalizing_power`.

        Returns
        -------
        schema : FeatureSchema
            The fitted schema.
        arrays : list of ndarray or sparse array
            The transformed views, in float32, of shapes (n_samples, schema.widths[v]).
        """
        has_names, tables, feature_names = _unpack_views(views)
        # A Dataset is validated again, because its arrays can be modified in place.
        arrays = {name: convert_to_view(table, name) for name, table in tables.items()}
        log_views = [log1p] if isinstance(log1p, str) else log1p or ()
        most_variable = most_variable or {}
        if unknown_views := {*log_views, *most_variable}.difference(arrays):
            name = min(unknown_views)
            parameter = "log1p" if name in log_views else "most_variable"
            raise SettingError(
                f"There is no view {name!r} for {parameter}. Choose from: {', '.join(arrays)}."
            )
        schema = cls(
            names=list(arrays),
            named=has_names,
            given_widths=[view.shape[1] for view in arrays.values()],
            columns=[feature_names.get(name) or get_column_names(tables[name]) for name in tables],
            logged=[name in log_views for name in arrays],
            kept=[None] * len(arrays),
            n_samples=count_samples(arrays),
        )
        _validate_training_views(arrays)
        for view_index, (name, view) in enumerate(arrays.items()):
            width = view.shape[1]
            top_count = TOP_FEATURE_COUNT.validate("most_variable", most_variable.get(name, width))
            if top_count < width:
                variances = matrix_ops.compute_variances(schema._apply_log(view_index, view))
                top_features = pd.Series(variances).nlargest(top_count).index
                schema.kept[view_index] = sorted(top_features.tolist())
        limits.check_training_size([schema.n_samples, sum(schema.widths)])
        transformed_views = []
        for view_index, (name, view) in enumerate(arrays.items()):
            view = schema._select_features(view_index, view)
            if is_adaptive:
                schema._fit_size_model(view_index, view, is_supervised)
            view = schema._apply_log(view_index, schema._normalize_rows(view_index, view))
            if (offsets := float_precision.find_large_offsets(view)).any():
                schema.origins[name] = offsets.tolist()
            transformed_views.append(schema._subtract_offsets(view_index, view))
        return schema, transformed_views

    @property
    def widths(self) -> list[int]:
        """The number of features of each view after feature selection."""
        return [
            input_width if indices is None else len(indices)
            for indices, input_width in zip(self.kept, self.given_widths, strict=True)
        ]

    def transform(self, views: ViewsLike) -> list[np.ndarray]:
        """Align the views of new samples with the training views, and transform them.

        Parameters
        ----------
        views : Dataset, dict or list of array-like of shape (n_samples, n_features)
            Views and features are matched by name if both sides have names. A view that is None,
            or is omitted from a dict, is missing from every sample.

        Returns
        -------
        list of ndarray or sparse array
            The views in training order, in float32, of shapes (n_samples, widths[v]).
        """
        has_names, tables, feature_names = _unpack_views(views)
        if has_names and self.named:
            if unknown_views := set(tables).difference(self.names):
                raise DataError(
                    f"The model has no view {min(unknown_views)!r}. It was fitted on: "
                    f"{', '.join(self.names)}."
                )
            tables = {name: tables.get(name) for name in self.names}
        if len(tables) != len(self.names):
            raise DataError(f"The model was fitted on {len(self.names)} views, not {len(tables)}.")
        arrays = {}
        for view_index, (name, table) in enumerate(tables.items()):
            if table is not None:
                columns = feature_names.get(name) or get_column_names(table)
                aligned_table = _align_columns(table, columns, self.columns[view_index], name)
                arrays[name] = convert_to_view(aligned_table, name, self._has_offsets(view_index))
        sample_count = count_samples(arrays)
        transformed_views = []
        for view_index, (name, width) in enumerate(zip(tables, self.given_widths, strict=True)):
            view = arrays.get(name, np.broadcast_to(np.float32("nan"), (sample_count, width)))
            if view.shape[1] != width:
                raise DataError(
                    f"View {name!r} had {width} features in training, not {view.shape[1]}."
                )
            view = self._normalize_rows(view_index, self._select_features(view_index, view))
            view = self._apply_log(view_index, view)
            transformed_views.append(self._subtract_offsets(view_index, view))
        return transformed_views

    def inverse_transform_view(self, view_index: int, values: np.ndarray) -> np.ndarray:
        """Invert `transform` for the `values` of one view. Unselected features become NaN.

        Counts remain divided by their size factors.
        """
        if self._has_offsets(view_index):
            values = values + np.array(self.origins[self.names[view_index]])
        if self.logged[view_index]:
            values = np.copysign(np.expm1(np.abs(values).clip(max=MAX_EXPONENT)), values)
        if self.kept[view_index] is None:
            return values
        view = np.full((len(values), self.given_widths[view_index]), np.nan, values.dtype)
        view[:, self.kept[view_index]] = values
        return view

    def describe_steps(self, view_index: int) -> list[str]:
        """Return a phrase for each transformation of one view, in order."""
        steps = []
        if self.kept[view_index]:
            steps.append(f"the {self.widths[view_index]:,} most variable features")
        if self.names[view_index] in self.size_models:
            steps.append("size factors, for the differences in total count")
        if self.logged[view_index]:
            steps.append("ln(1 + x)")
        if self._has_offsets(view_index):
            steps.append("a large offset subtracted")
        return steps

    def _has_offsets(self, view_index: int) -> bool:
        return self.names[view_index] in self.origins

    def _subtract_offsets(self, view_index: int, view: np.ndarray) -> np.ndarray:
        """Return `view` minus its offsets, if it has any, in float32."""
        if self._has_offsets(view_index):
            offsets = np.array(self.origins[self.names[view_index]])
            view = matrix_ops.densify(view, "Subtracting an offset") - offsets
        return view.astype(np.float32, copy=False)

    def _select_features(self, view_index: int, view: np.ndarray) -> np.ndarray:
        if (indices := self.kept[view_index]) is None:
            return view
        return view[:, indices] if matrix_ops.is_sparse(view) else view.take(indices, 1)

    def _fit_size_model(self, view_index: int, view: np.ndarray, is_supervised: bool) -> None:
        """Add the view to `size_models` if it holds counts whose size dominates its variance."""
        counts = size_factors.sample_count_rows(view)
        if counts is None or is_sparse_count_view(view.shape[1], np.mean(counts > 0)):
            return  # tf-idf normalises the rows of sparse counts
        model = size_factors.fit_size_model(counts)
        factors = model.compute_factors(counts)
        if power := size_factors.select_normalizing_power(
            counts, factors, self.n_samples, is_supervised
        ):
            arrays = {name: array.tolist() for name, array in model._asdict().items()}
            self.size_models[self.names[view_index]] = {**arrays, "power": power}

    def _normalize_rows(self, view_index: int, view: np.ndarray) -> np.ndarray:
        """Return `view` divided by a power of its size factors, if it has a size model."""
        if not (record := self.size_models.get(self.names[view_index])):
            return view
        model = size_factors.SizeModel(np.array(record["weights"]), np.array(record["means"]))
        return matrix_ops.scale_rows(view, model.compute_factors(view) ** -record["power"])

    def _apply_log(self, view_index: int, view: np.ndarray) -> np.ndarray:
        """Return `view` after ln(1 + x), if the schema requires that."""
        if not self.logged[view_index]:
            return view
        # Noise can make counts negative, so this computes sign(x) · ln(1 + |x|).
        log_view = abs(view)
        values = matrix_ops.get_stored_values(log_view)
        np.log1p(values, out=values)
        np.copysign(values, matrix_ops.get_stored_values(view), out=values)
        return log_view


def get_input_index(views: ViewsLike) -> pd.Index | None:
    """Return a Dataset's sample IDs or the index of the DataFrames in `views`, if there is one."""
    if isinstance(views, Dataset):
        return None if views.sample_ids is None else pd.Index(views.sample_ids)
    return alignment.get_sample_index(name_tables(views))


def _validate_training_views(arrays: dict[str, np.ndarray]) -> None:
    """Raise a `DataError` for a single sample, an entirely missing view, or constant data."""
    if count_samples(arrays) < 2:
        raise DataError("Training requires at least two samples, but the data has n_samples=1.")
    # Both checks test the first rows before the full view, because those usually decide.
    for name, view in arrays.items():
        if not any(matrix_ops.compute_presence_mask(rows).any() for rows in (view[:1], view)):
            raise DataError(f"View {name!r} is missing from every training sample. Remove it.")
    for view in arrays.values():
        if any(matrix_ops.compute_variances(rows).any() for rows in (view[:100], view)):
            return
    raise DataError("Every feature is constant, so there is nothing to learn from.")


def _unpack_views(views: ViewsLike) -> tuple[bool, dict[str, Any], dict[str, list[str]]]:
    """Return whether `views` are named, the tables by name, and a Dataset's feature names."""
    if isinstance(views, Dataset):
        return True, dict(views.views), views.feature_names
    return isinstance(views, Mapping), name_tables(views), {}


def _align_columns(
    table: Any, columns: list[str] | None, training_columns: list[str] | None, view_name: str
) -> Any:
    """Return `table` with its `columns` in the order of `training_columns`, if both are known."""
    if training_columns is None or columns is None or columns == training_columns:
        return table
    if missing_columns := set(training_columns).difference(columns):
        raise DataError(f"View {view_name!r} lacks its training feature {min(missing_columns)!r}.")
    index_by_column = {column: index for index, column in enumerate(columns)}
    order = [index_by_column[column] for column in training_columns]
    return table.iloc[:, order] if isinstance(table, pd.DataFrame) else table[:, order]
