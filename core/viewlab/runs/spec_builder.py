"""Validation of a run's arguments, and their normalisation, so that equal runs have one id."""

import math
from dataclasses import replace
from typing import Any

from viewlab.corruptions import Corruption
from viewlab.datasets import limits, matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.errors import DataError, SettingError
from viewlab.models.custom.custom_spec import CustomModelSpec
from viewlab.models.protocols import ModelSpec, Output
from viewlab.models.registry import find_model
from viewlab.preprocessing.settings import TOP_FEATURE_COUNT
from viewlab.runs.spec import RunSpec
from viewlab.runs.split_policy import FRACTION_FIELDS, resolve_split
from viewlab.settings import get_non_default_values, normalize_settings

MAX_HELD_OUT_FRACTION = 0.95


def build_run_spec(data: Dataset, model: str = "dua-nets", **arguments: Any) -> RunSpec:
    """Return the validated, normalised spec of a run.

    Parameters
    ----------
    data : Dataset
        The clean dataset, with all its views.
    model : str, default="dua-nets"
        The name of a built-in model or of a registered custom estimator.
    **arguments
        Fields of `RunSpec`.

    Raises
    ------
    SettingError, DataError
        If an argument is invalid, or does not apply to `data`.
    """
    model_spec = find_model(model)
    spec = RunSpec(
        dataset=data.name,
        fingerprint=data.fingerprint,
        model=model,
        custom_model=model_spec if isinstance(model_spec, CustomModelSpec) else None,
        **arguments,
    )
    normalize_settings(spec)
    if spec.test_share + spec.unused_share > MAX_HELD_OUT_FRACTION:
        raise SettingError(
            f"test_share={spec.test_share} and unused_share={spec.unused_share} leave too few "
            f"samples to train on. Their sum must be at most {MAX_HELD_OUT_FRACTION}."
        )
    _check_labels(model_spec, data)
    if spec.n_clusters > len(data):
        raise SettingError(f"n_clusters={spec.n_clusters} exceeds the {len(data):,} samples.")
    if spec.n_clusters and Output.PREDICTIONS in model_spec.get_outputs("default", {}):
        raise SettingError(
            f"{model_spec.title} predicts classes, so n_clusters does not apply. Use DUA-Nets."
        )
    preset = spec.preset if model_spec.paper_settings else "default"
    settings = {
        name: model_spec.get_option(name).validate(name, value)
        for name, value in sorted(spec.settings.items())
    }
    spec = _normalize_views(spec, data)
    widths = [spec.most_variable.get(v, data.views[v].shape[1]) for v in spec.views or data.views]
    limits.check_training_size([len(data), sum(widths)])
    split = resolve_split(spec, data, has_fractions=bool(FRACTION_FIELDS & arguments.keys()))
    return replace(
        spec,
        preset=preset,
        settings=get_non_default_values(settings, model_spec.get_defaults(preset)),
        **split,
    )


def rebuild_run_spec(spec: RunSpec, data: Dataset, **changes: Any) -> RunSpec:
    """Return `spec` with `changes`, validated again and under the model's current version."""
    return build_run_spec(data, **spec.get_arguments() | changes)


def _check_labels(model_spec: ModelSpec, data: Dataset) -> None:
    if not model_spec.uses_labels or len(data.classes) >= 2:
        return
    actual = "one" if len(data.classes) else "none"
    if data.labeled_mask.any() and not len(data.classes):
        actual = "labels like IDs or measurements, which seldom repeat"
    raise DataError(
        f"{model_spec.title} needs labels of at least two classes, and {data.name} has {actual}. "
        "DUA-Nets trains without labels."
    )


def _normalize_views(spec: RunSpec, data: Dataset) -> RunSpec:
    """Validate the fields that name views, and drop the entries that have no effect."""
    for view in (*spec.views, *spec.log1p, *spec.most_variable):
        data.get_view_index(view)  # raises for an unknown view
    views = tuple(dict.fromkeys(spec.views or data.views))
    added_views = _list_added_views(spec.corruptions, views, data)
    corruptions = list(spec.corruptions)
    if spec.model_spec.corrupted_views_only:
        corruptions = [c for c in corruptions if c.get_affected_views(views)]
        if not corruptions:
            raise SettingError(f"{spec.model_spec.title} needs a corruption of some view.")
        views = tuple(
            view for view in views if any(c.get_affected_views([view]) for c in corruptions)
        )
    for corruption in corruptions:
        if not (added_views or corruption.is_noop):
            corruption.validate_data(data.with_views(views))
            for view in corruption.get_affected_views(views):
                matrix_ops.check_densifiable(data.views[view], f"Corrupting {view}")
    # A corruption of only the training or test rows restricts an unsupervised fit to the training
    # rows, so it has an effect even at strength 0.
    is_unsupervised = not spec.model_spec.uses_labels
    feature_counts = {
        view: TOP_FEATURE_COUNT.validate("most_variable", count)
        for view, count in spec.most_variable.items()
    }
    return replace(
        spec,
        corruptions=tuple(
            c for c in corruptions if not c.is_noop or (is_unsupervised and c.row_subset != "all")
        ),
        views=() if views == tuple(data.views) else views,
        log1p=tuple(view for view in views if view in spec.log1p),
        most_variable={
            view: feature_counts[view]
            for view in views
            if feature_counts.get(view, math.inf) < data.views[view].shape[1]
        },
    )


def _list_added_views(
    corruptions: tuple[Corruption, ...], views: tuple[str, ...], data: Dataset
) -> list[str]:
    """Return the views that `corruptions` add. Raise if one targets a view that is not in use."""
    added_views: list[str] = []
    for corruption in corruptions:
        for view in corruption.named_views:
            if view not in (*views, *added_views):
                data.get_view_index(view)
                raise SettingError(f"{view!r} is corrupted, but is not among the views in use.")
        added_views += corruption.get_added_views([*views, *added_views])
    return added_views
