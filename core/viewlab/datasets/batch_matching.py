"""Matching of the views and columns of a new batch to those that a model was trained on."""

import contextlib
from collections.abc import Mapping

import numpy as np
import pandas as pd

from viewlab.datasets import matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.views import Views
from viewlab.errors import Argument, DataError


def match_training_views(
    batch: Dataset, widths: Mapping[str, int], feature_names: Mapping[str, list[str]]
) -> Dataset:
    """Rearrange `batch` into the views and column order of the training data.

    A table of `batch` is matched to the view of the same name. The other tables are matched by
    their feature names, or else by their widths.

    Parameters
    ----------
    batch : Dataset
        The new samples.
    widths : mapping of str to int
        The number of features in each training view.
    feature_names : mapping of str to list of str
        The feature names of the training views that have them.

    Returns
    -------
    Dataset
        The training views that `batch` has. Its `notes` list the missing views and features.

    Raises
    ------
    DataError
        If `batch` has none of the views, or if a table is incompatible or ambiguous.
    """
    tables_by_name = {name.casefold(): name for name in batch.views}
    named_tables = {
        view: tables_by_name[view.casefold()]
        for view in widths
        if view.casefold() in tables_by_name
    }
    unmatched_tables = [name for name in batch.views if name not in named_tables.values()]
    views, notes = Views(), list[str]()
    for view, width in widths.items():
        is_named = view in named_tables
        tables = [named_tables[view]] if is_named else unmatched_tables
        # These views compete with `view` for the unmatched tables.
        competitors = [
            other for other in widths if not (is_named or other == view or other in named_tables)
        ]
        if view in feature_names and any(table in batch.feature_names for table in tables):
            competing_features = [feature_names.get(other, []) for other in competitors]
            values = _match_by_feature_names(
                batch, view, tables, feature_names[view], competing_features, is_named, notes
            )
        elif any(widths[other] == width for other in competitors):
            values = None
        else:
            values = _match_by_width(batch, view, tables, width, is_named)
        if values is not None and matrix_ops.compute_presence_mask(values).any():
            views[view] = values
    if not views:
        expected = ", ".join(f"{view} ({width:,} features)" for view, width in widths.items())
        raise DataError(
            f"The new data has none of the model's views: {expected}. Name its files or its "
            "columns as they were in training, and check ",
            Argument("samples_in"),
            ".",
        )
    notes += [f"{view} is absent, and counts as missing." for view in widths if view not in views]
    return Dataset(
        views,
        name=batch.name,
        sample_ids=batch.sample_ids,
        feature_names={view: feature_names[view] for view in views if view in feature_names},
        notes=tuple(notes),
        is_snapshot=batch.is_snapshot,
    )


def match_reference(reference: Dataset, data: Dataset) -> Dataset:
    """Rearrange `reference` into the views and column order of `data`, or raise a `DataError`."""
    widths = {name: view.shape[1] for name, view in data.views.items()}
    with contextlib.suppress(DataError):  # its messages are about a model's training data
        matched = match_training_views(reference, widths, data.feature_names)
        if not matched.notes:
            return matched
    expected, actual = (
        ", ".join(f"{name} ({view.shape[1]:,} features)" for name, view in dataset.views.items())
        for dataset in (data, reference)
    )
    raise DataError(
        f"The reference must have the views and the feature names of the data: {expected}. "
        f"It has {actual}."
    )


def _match_by_width(
    batch: Dataset, view: str, tables: list[str], width: int, is_named: bool
) -> np.ndarray | None:
    """Return the only one of `tables` that has `width` columns, or None."""
    matches = [batch.views[table] for table in tables if batch.views[table].shape[1] == width]
    if is_named and not matches:
        actual_width = batch.views[tables[0]].shape[1]
        raise DataError(
            f"{view} had {width:,} features in training, and has {actual_width:,} here."
        )
    return matches[0] if len(matches) == 1 else None


def _match_by_feature_names(
    batch: Dataset,
    view: str,
    tables: list[str],
    features: list[str],
    competing_features: list[list[str]],
    is_named: bool,
    notes: list[str],
) -> np.ndarray | None:
    """Collect the columns `features` of `view` from `tables`, or return None if most are absent.

    `competing_features` are the features of the other views that no table is named after, and
    `is_named` is whether a table is named after `view`. Absent features are reported in `notes`.
    """
    locations = _locate_features(batch, tables, features, competing_features)
    if not is_named and locations.keys().isdisjoint(features):
        return None
    derived_columns = {
        feature: _derive_from_annotation(batch, feature)
        for feature in features
        if feature not in locations
    }
    if absent := [feature for feature, column in derived_columns.items() if column is None]:
        message = (
            f"{view} lacks {len(absent):,} of its {len(features):,} features, such as {absent[0]}."
        )
        if 2 * len(absent) > len(features):
            if is_named:
                raise DataError(f"{message} Name them as they were in training.")
            return None
        notes.append(f"{message} They count as empty cells.")
    nan_column = np.full(len(batch), np.nan, np.float32)
    blocks = [
        (nan_column if column is None else column)[:, None] for column in derived_columns.values()
    ]
    stacked_features = list(derived_columns)
    located_features = [feature for feature in features if feature in locations]
    for table in tables:
        if selected := [feature for feature in located_features if locations[feature][0] == table]:
            blocks.append(batch.views[table][:, [locations[feature][1] for feature in selected]])
            stacked_features += selected
    column_indices = {feature: index for index, feature in enumerate(stacked_features)}
    return matrix_ops.stack_columns(blocks)[:, [column_indices[feature] for feature in features]]


def _locate_features(
    batch: Dataset, tables: list[str], features: list[str], competing_features: list[list[str]]
) -> dict[str, tuple[str, int]]:
    """Map each column name to its table and index. The table most similar to `features` wins."""
    column_names = {table: batch.feature_names.get(table, []) for table in tables}
    locations: dict[str, tuple[str, int]] = {}
    for table in sorted(tables, key=lambda name: _compute_jaccard(column_names[name], features)):
        columns = column_names[table]
        if not any(
            _is_better_match(table, columns, other, features) for other in competing_features
        ):
            locations |= {column: (table, index) for index, column in enumerate(columns)}
    return locations


def _compute_jaccard(first: list[str], second: list[str]) -> float:
    return len(set(first) & set(second)) / len({*first, *second})


def _is_better_match(
    table: str, columns: list[str], other_features: list[str], features: list[str]
) -> bool:
    """Return whether the `columns` of `table` match `other_features` better than `features`.

    Two views can have feature names in common, as RNA and protein have gene symbols.
    """
    if not set(other_features) & set(features) & set(columns):
        return False
    other_similarity = _compute_jaccard(columns, other_features)
    similarity = _compute_jaccard(columns, features)
    if other_similarity == similarity:
        raise DataError(f"{table} fits several of the model's views. Name its file after its view.")
    return other_similarity > similarity


def _derive_from_annotation(batch: Dataset, feature: str) -> np.ndarray | None:
    """Return `feature` from a numeric annotation, or as the indicator `annotation=level`."""
    if feature in batch.annotations and batch.annotations[feature].dtype.kind in "iuf":
        return batch.annotations[feature]
    name, _, level = feature.rpartition("=")
    if name not in batch.annotations:
        return None
    column = pd.Series(batch.annotations[name])
    indicator = column.astype(str).str.casefold() == level.casefold()
    return indicator.where(column.notna()).to_numpy(float)
