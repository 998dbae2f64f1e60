"""The fit stage of a run: for each fold of the split, corrupt the data and train a model."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from viewlab.analysis import splits
from viewlab.corruptions import corrupt
from viewlab.datasets.dataset import Dataset
from viewlab.models.protocols import Representation
from viewlab.nn.fit_progress import FitProgress, LossHistory
from viewlab.runs.spec import RunSpec
from viewlab.runs.split_policy import Split

MAX_CURVE_POINTS = 300

# Receives a run's `stage`, its completed `fraction` and its loss `history`. May raise `Cancelled`.
ProgressCallback = Callable[[dict[str, Any]], None]


@dataclass
class Fold:
    """One fit of a run.

    Attributes
    ----------
    split_codes, group_ids : ndarray of shape (n_samples,)
        The set (train, test or unused) and the group of each sample.
    data : Dataset
        The corrupted views with the true labels, against which the model is scored.
    observed_data : Dataset
        The corrupted views with the labels that the model received.
    fit_mask : ndarray of shape (n_samples,)
        The rows that the model was fitted on.
    model : estimator
        The fitted model.
    fit_seconds : float
        The duration of the fit.
    """

    split_codes: np.ndarray
    group_ids: np.ndarray
    data: Dataset
    observed_data: Dataset
    fit_mask: np.ndarray
    model: Any
    fit_seconds: float

    @property
    def test_mask(self) -> np.ndarray:
        return self.split_codes == splits.TEST

    @functools.cached_property
    def representation(self) -> Representation:
        """The model's outputs for every sample."""
        return self.model.compute_representation(select_features(self.data), self.fit_mask)


def fit_folds(
    spec: RunSpec, data: Dataset, split: Split, on_progress: ProgressCallback
) -> list[Fold]:
    """Fit the model of `spec` once for each fold of `split` of the clean `data`."""
    folds = []
    for index, split_codes in enumerate(split.folds):
        callback = functools.partial(_report_fold_progress, on_progress, index, len(split.folds))
        folds.append(_fit_fold(spec, data, split_codes, split.group_ids, callback))
    return folds


def apply_corruptions(spec: RunSpec, data: Dataset, split_codes: np.ndarray) -> Dataset:
    """Return the views of the clean `data` that `spec` selects, with its corruptions applied."""
    data = data.with_views(spec.views) if spec.views else data
    return corrupt(data, spec.corruptions, test_rows=split_codes == splits.TEST)


def get_fit_mask(spec: RunSpec, split_codes: np.ndarray) -> np.ndarray:
    """Return the mask of the rows that the model of `spec` is fitted on.

    An unsupervised model is fitted on all rows, as in the paper, unless the dataset's split or a
    corruption distinguishes the training rows from the test rows.
    """
    has_row_subset = any(corruption.row_subset != "all" for corruption in spec.corruptions)
    holds_out = spec.model_spec.uses_labels or spec.split or has_row_subset
    return split_codes == splits.TRAIN if holds_out else np.ones(len(split_codes), bool)


def select_features(data: Dataset, row_mask: np.ndarray | None = None) -> Dataset:
    """Return only the views and feature names, so that a model sees no other sample metadata."""
    views = data.views if row_mask is None or row_mask.all() else data.views[row_mask]
    return Dataset(views, feature_names=data.feature_names)


def has_groups(group_ids: np.ndarray) -> bool:
    """Return whether some group has more than one sample."""
    return bool(group_ids.max() < len(group_ids) - 1)


def downsample_history(history: LossHistory) -> LossHistory:
    """Reduce each loss curve to at most `MAX_CURVE_POINTS` values, and add their `step` numbers."""
    downsampled = {}
    for stage, curves in history.items():
        step_count = len(next(iter(curves.values())))
        stride = math.ceil(step_count / MAX_CURVE_POINTS)
        downsampled[stage] = {name: values[::stride] for name, values in curves.items()}
        downsampled[stage]["step"] = list(range(1, step_count + 1, stride))
    return downsampled


def _fit_fold(
    spec: RunSpec,
    clean_data: Dataset,
    split_codes: np.ndarray,
    group_ids: np.ndarray,
    on_progress: Callable[[FitProgress], None],
) -> Fold:
    observed = apply_corruptions(spec, clean_data, split_codes)
    uses_labels = spec.model_spec.uses_labels
    fit_mask = get_fit_mask(spec, split_codes)
    model = spec.model_spec.build(
        spec.preset,
        spec.settings,
        random_state=spec.seed,
        device=spec.device,
        log1p=spec.log1p or None,
        most_variable=spec.most_variable or None,
    )
    labels = observed.labels[fit_mask] if uses_labels and observed.labels is not None else None
    groups = group_ids[fit_mask] if has_groups(group_ids) else None
    start_time = time.perf_counter()
    model.fit(select_features(observed, fit_mask), labels, groups=groups, progress=on_progress)
    fit_seconds = time.perf_counter() - start_time
    data = observed
    if observed.labels is not clean_data.labels:
        data = replace(observed, labels=clean_data.labels)
    return Fold(split_codes, group_ids, data, observed, fit_mask, model, fit_seconds)


def _report_fold_progress(
    on_progress: ProgressCallback, fold_index: int, fold_count: int, progress: FitProgress
) -> None:
    """Convert the progress of one fit to the progress of the run."""
    suffix = f", fold {fold_index + 1} of {fold_count}" if fold_count > 1 else ""
    on_progress(
        {
            "stage": progress.stage + suffix,
            "fraction": (fold_index + progress.fraction) / fold_count,
            "history": downsample_history(progress.history),
        }
    )
