"""The choice of a run's train/test split, its folds, and its description."""

from typing import Any, NamedTuple

import numpy as np

from viewlab.analysis import splits
from viewlab.analysis.dependent_rows import DependentRows, find_dependent_rows
from viewlab.datasets import grouping
from viewlab.datasets.dataset import Dataset
from viewlab.errors import SettingError
from viewlab.models.protocols import Output
from viewlab.runs.spec import DEFAULT_ARGUMENTS, DISABLED_KEYWORD, RunSpec
from viewlab.text import format_count

FRACTION_FIELDS = {"test_share", "unused_share"}


class Split(NamedTuple):
    """The folds of a run.

    Attributes
    ----------
    folds : list of ndarray of shape (n_samples,)
        The split code (train, test or unused) of each sample, for each fit.
    group_ids : ndarray of shape (n_samples,)
        The group of each sample. No group is in both the training and the test set.
    title : str
        A short phrase, for tables.
    description : str
        Complete sentences, with the sizes of the sets.
    """

    folds: list[np.ndarray]
    group_ids: np.ndarray
    title: str
    description: str


def parse_column_option(value: Any) -> Any:
    """Convert a `split` or `groups` string: empty means None, and `DISABLED_KEYWORD` False."""
    if not isinstance(value, str):
        return value
    return False if value.lower() == DISABLED_KEYWORD else value or None


def find_default_split(data: Dataset, group_column: grouping.GroupColumn) -> str | bool | None:
    """Return the dataset's split column, False if it leaks groups, or None if there is none."""
    columns = splits.find_split_columns(data)
    if not columns:
        return None
    return False if _has_group_leakage(data, columns[0], group_column) else columns[0]


def resolve_split(spec: RunSpec, data: Dataset, has_fractions: bool) -> dict[str, Any]:
    """Return the normalised `split` and `groups` of `spec`.

    `has_fractions` states that the user set one of `FRACTION_FIELDS`, which selects a random split.
    """
    split = parse_column_option(spec.split)
    group_column = grouping.resolve_group_column(data, parse_column_option(spec.groups))
    if split is False or (split is None and has_fractions):
        split = False if splits.find_split_columns(data) else None
    elif split is None or split is True:
        split = find_default_split(data, group_column)
    elif _has_group_leakage(data, split, group_column):
        raise SettingError(
            f"In the column {split!r}, most training samples are of a {group_column} that is also "
            f"tested. To test on a new {group_column}, set the split to {DISABLED_KEYWORD}; to "
            f"keep this split, set the groups to {DISABLED_KEYWORD}."
        )
    if split and any(getattr(spec, name) != DEFAULT_ARGUMENTS[name] for name in FRACTION_FIELDS):
        raise SettingError(
            f"The column {split!r} sets the split, so test_share and unused_share cannot be set."
        )
    return {"split": split, "groups": group_column}


def make_split(spec: RunSpec, data: Dataset) -> Split:
    """Split the clean `data`, which has all its views, as `spec` requires."""
    dependent_rows = find_dependent_rows(data, spec.groups)
    if isinstance(spec.split, str):
        folds, title, remarks = _apply_split_column(spec.split, data, dependent_rows)
    else:
        folds, title, remarks = _sample_folds(spec, data, dependent_rows)
    if not len(data.classes):
        description = "The data has no class labels, so no score uses held-out samples."
        return Split(folds, dependent_rows.group_ids, title, description)
    if isinstance(spec.groups, str):
        title += f" by {spec.groups}"
        remarks.insert(0, f"No {spec.groups} lies on both sides.")
    elif duplicate_count := len(data) - 1 - int(dependent_rows.duplicate_ids.max()):
        remarks.insert(0, f"No duplicate row lies on both sides ({duplicate_count:,} found).")
    if not spec.groups and (subject := grouping.find_subject_column(data)):
        remarks.append(f"One {subject} can lie on both sides, so they may not hold for a new one.")
    description = " ".join([f"Scores are from {title}: {_format_sizes(folds, data)}.", *remarks])
    return Split(folds, dependent_rows.group_ids, title, description)


def _apply_split_column(
    split_column: str, data: Dataset, dependent_rows: DependentRows
) -> tuple[list[np.ndarray], str, list[str]]:
    """Return the folds, the title and the remarks of the dataset's own split."""
    given_codes, remarks = splits.parse_split_column(data, split_column), []
    split_codes = splits.remove_group_leakage(given_codes, dependent_rows.duplicate_ids)
    if not dependent_rows.time_blocks:
        split_codes = splits.remove_group_leakage(split_codes, dependent_rows.group_ids)
    if dropped_count := int((split_codes != given_codes).sum()):
        dropped = format_count(dropped_count, "training sample")
        remarks.append(f"{dropped} had to be left out for that.")
    if time_blocks := dependent_rows.time_blocks:
        is_near_training_row = time_blocks.mask_rows_near(split_codes == splits.TRAIN)
        if is_near_training_row[split_codes == splits.TEST].mean() > 0.5:
            remarks.append(
                f"{time_blocks.describe_dependence()}, and this split puts most test rows next to "
                f"a training row, so its scores are too high. Set the split to {DISABLED_KEYWORD}."
            )
    return [split_codes], "the data's own split", remarks


def _sample_folds(
    spec: RunSpec, data: Dataset, dependent_rows: DependentRows
) -> tuple[list[np.ndarray], str, list[str]]:
    """Return the folds, the title and the remarks of a random split."""
    config = splits.SplitConfig(spec.test_share, spec.unused_share, spec.seed)
    folds = splits.sample_splits(
        data.class_codes, dependent_rows.group_ids, config, Output.PREDICTIONS in spec.outputs
    )
    folds = [splits.remove_group_leakage(codes, dependent_rows.duplicate_ids) for codes in folds]
    title, remarks = _format_random_split(spec.test_share, len(folds)), []
    if time_blocks := dependent_rows.time_blocks:
        for split_codes in folds:
            is_in_gap = time_blocks.mask_rows_near(split_codes == splits.TEST)
            split_codes[is_in_gap & (split_codes == splits.TRAIN)] = splits.UNUSED
        title += " in contiguous blocks"
        remarks.append(
            f"{time_blocks.describe_dependence()}, so blocks are held out, with a gap of "
            f"{format_count(time_blocks.gap, 'row')} on each side."
        )
    if spec.split is False:
        remarks.append("The data's own split is not used.")
    return folds, title, remarks


def _format_sizes(folds: list[np.ndarray], data: Dataset) -> str:
    test_count = int(np.any([codes == splits.TEST for codes in folds], axis=0).sum())
    is_labeled = data.class_codes[folds[0] == splits.TRAIN] >= 0
    sizes = f"{format_count(test_count, 'test sample')}, and {is_labeled.sum():,} to train on"
    if len(folds) > 1:
        sizes += " each time"
    return sizes if is_labeled.all() else f"{sizes}, beside {(~is_labeled).sum():,} without a label"


def _has_group_leakage(
    data: Dataset, split_column: str, group_column: grouping.GroupColumn
) -> bool:
    """Return whether most training rows belong to a group that is also in the test set."""
    codes = splits.parse_split_column(data, split_column)
    if not isinstance(group_column, str):
        return False
    separated_codes = splits.remove_group_leakage(
        codes, grouping.compute_group_ids(data, group_column)
    )
    return bool(2 * (separated_codes == splits.TRAIN).sum() < (codes == splits.TRAIN).sum())


def _format_random_split(test_fraction: float, fold_count: int) -> str:
    percentage = f"{100 * test_fraction:g}%"
    if fold_count == 1:
        return f"a random {percentage} held out"
    if fold_count * test_fraction == 1:
        return f"{fold_count}-fold cross-validation"
    return f"{fold_count} random splits with {percentage} held out"
