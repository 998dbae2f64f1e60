"""Train and test splits. They are made before any scaling, and never divide a group.

A split is an array of one code for each sample: `TRAIN`, `TEST` or `UNUSED`.
"""

import math
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from viewlab.datasets.dataset import Dataset
from viewlab.errors import SettingError

MIN_HOLDOUT_GROUPS = 150  # with fewer labelled groups, a single test set has too much variance
MAX_FOLDS = 10
TRAIN, TEST, UNUSED = 0, 1, 2
VALIDATION = 3  # occurs only in a split column; it becomes the test set if there is none
_NAMES_BY_CODE = {
    TRAIN: "train training trn tr database db gallery",
    TEST: "test testing tst te ts query holdout hold-out held-out",
    VALIDATION: "validation valid val dev",
    UNUSED: "unused excluded none",
}
_CODE_BY_NAME = {name: code for code, names in _NAMES_BY_CODE.items() for name in names.split()}
_BOOLEAN_COLUMN_PATTERN = re.compile(r"(?i)is[\W_]?(train|training|test)")
_TRUE_VALUES = ("1", "1.0", "true", "yes")


@dataclass(frozen=True)
class SplitConfig:
    """The parameters of a random split.

    Attributes
    ----------
    test_fraction : float
        The fraction of the groups in the test set.
    unused_fraction : float
        The fraction of the groups in neither the training set nor the test set.
    seed : int
        The random seed.
    """

    test_fraction: float
    unused_fraction: float
    seed: int


def parse_split_column(data: Dataset, name: str) -> np.ndarray:
    """Convert an annotation of `data` that assigns samples to train and test into split codes.

    Parameters
    ----------
    data : Dataset
        The data.
    name : str
        The name of the annotation. It holds values such as "train" and "test", or is boolean and
        has a name such as `is_test`.

    Returns
    -------
    ndarray of shape (n_samples,)
        The split codes.

    Raises
    ------
    SettingError
        If the annotation does not exist or does not define a split.
    """
    if not isinstance(name, str) or name not in data.annotations:
        columns = ", ".join(data.annotations) or "none"
        raise SettingError(
            f"{data.name} has no column {name!r} to split by. Its columns are: {columns}."
        )
    value_indices, unique_values = pd.factorize(np.asarray(data.annotations[name]))
    values = [str(value).strip().lower() for value in unique_values]
    if match := _BOOLEAN_COLUMN_PATTERN.fullmatch(name):
        is_test_column = match[1].lower() == "test"
        true_name, false_name = ("test", "train") if is_test_column else ("train", "test")
        values = [true_name if value in _TRUE_VALUES else false_name for value in values]
    if invalid_values := [value for value in values if value not in _CODE_BY_NAME]:
        raise SettingError(
            f"The column {name!r} must say train or test, not {invalid_values[0]!r}."
        )
    # A missing value has the index -1, which selects UNUSED.
    split_codes = np.array([*map(_CODE_BY_NAME.get, values), UNUSED])[value_indices]
    is_labeled = data.class_codes >= 0 if len(data.classes) else np.ones(len(data), bool)
    split_codes[(split_codes != TRAIN) & ~is_labeled] = UNUSED
    split_codes[split_codes == VALIDATION] = UNUSED if (split_codes == TEST).any() else TEST
    if not {TRAIN, TEST} <= set(split_codes[is_labeled].tolist()):
        raise SettingError(f"The column {name!r} needs labelled samples in both train and test.")
    return split_codes


def find_split_columns(data: Dataset) -> list[str]:
    """Return the names of the annotations that define a split, with any named `split` first."""
    columns = []
    for name in sorted(data.annotations, key=lambda name: name.lower() != "split"):
        try:
            parse_split_column(data, name)
        except SettingError:
            continue
        columns.append(name)
    return columns


def remove_group_leakage(split_codes: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Return `split_codes` with `UNUSED` for each training row whose group has a test row."""
    has_test_row = np.isin(group_ids, group_ids[split_codes == TEST])
    return np.where((split_codes == TRAIN) & has_test_row, UNUSED, split_codes)


def sample_splits(
    class_codes: np.ndarray, group_ids: np.ndarray, config: SplitConfig, repeat: bool
) -> list[np.ndarray]:
    """Split the groups at random, stratified by class.

    Parameters
    ----------
    class_codes : ndarray of shape (n_samples,)
        The class of each sample, or -1. An unlabelled sample is in the test set only if all
        samples are unlabelled.
    group_ids : ndarray of shape (n_samples,)
        The group of each sample, numbered consecutively from 0.
    config : SplitConfig
        The fractions and the seed.
    repeat : bool
        Whether to cross-validate if there are fewer than `MIN_HOLDOUT_GROUPS` labelled groups.

    Returns
    -------
    list of ndarray of shape (n_samples,)
        The split codes of each fold.
    """
    strata = _compute_group_strata(class_codes, group_ids)
    if repeat and (strata >= 0).sum() < MIN_HOLDOUT_GROUPS:
        group_splits = sample_folds(strata, config)
    else:
        group_splits = [sample_holdout_split(strata, config)]
    folds = [group_codes[group_ids] for group_codes in group_splits]
    if class_codes.max() >= 0:
        for split_codes in folds:
            split_codes[(split_codes == TEST) & (class_codes < 0)] = UNUSED
    return folds


def sample_holdout_split(strata: np.ndarray, config: SplitConfig) -> np.ndarray:
    """Return one stratified split, which equals `train_test_split` if every stratum allows that."""
    is_labeled = strata >= 0
    candidates = np.flatnonzero(is_labeled) if is_labeled.any() else np.arange(len(strata))
    test_indices = _sample_stratified(strata, candidates, config.test_fraction, config.seed)
    return _build_split_codes(strata, candidates, test_indices, config)


def sample_folds(strata: np.ndarray, config: SplitConfig) -> list[np.ndarray]:
    """Return stratified splits that each hold out the test fraction, and together test every index.

    A fraction of 0.2 gives five-fold cross-validation. There are at most `MAX_FOLDS` splits.
    """
    candidates = np.flatnonzero(strata >= 0)
    order = _shuffle_within_strata(strata, candidates, config.seed)
    sorted_strata = strata[order]
    is_first_of_stratum = np.diff(sorted_strata, prepend=-1) > 0
    fold_count = min(MAX_FOLDS, math.ceil(round(1 / config.test_fraction, 6)))
    test_sets = []
    for fold in range(fold_count):
        # Systematic sampling: an index is tested where the cumulative quota reaches an integer.
        quotas = (np.arange(len(order) + 1) - fold - 1) * config.test_fraction
        test_mask = np.diff(np.floor(quotas.round(6))) > 0
        # Every stratum keeps at least one training index.
        test_mask &= ~is_first_of_stratum | np.isin(sorted_strata, sorted_strata[~test_mask])
        test_sets.append(order[test_mask])
    test_sets = [indices for indices in test_sets if len(indices)] or test_sets[:1]
    return [_build_split_codes(strata, candidates, indices, config) for indices in test_sets]


def _compute_group_strata(class_codes: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Return the class of each group, or -1 if it is unlabelled.

    Groups with several classes form one more stratum. If there are any, it also takes each group
    that is the only one of its class.
    """
    codes_by_group = pd.Series(class_codes).where(class_codes >= 0).groupby(group_ids)
    min_codes, max_codes = codes_by_group.min().fillna(-1), codes_by_group.max().fillna(-1)
    is_mixed = min_codes != max_codes
    if is_mixed.any():
        is_mixed |= (min_codes >= 0) & ~min_codes.where(~is_mixed).duplicated(keep=False)
    return np.where(is_mixed, class_codes.max() + 1, min_codes).astype(int)


def _build_split_codes(
    strata: np.ndarray, candidates: np.ndarray, test_indices: np.ndarray, config: SplitConfig
) -> np.ndarray:
    """Return the split codes for `test_indices`, with unused indices among the other candidates."""
    split_codes = np.full(len(strata), TRAIN)
    split_codes[test_indices] = TEST
    if config.unused_fraction:
        train_indices = candidates[split_codes[candidates] == TRAIN]
        fraction = config.unused_fraction / (1 - config.test_fraction)
        split_codes[_sample_stratified(strata, train_indices, fraction, config.seed)] = UNUSED
    return split_codes


def _sample_stratified(
    strata: np.ndarray, candidates: np.ndarray, fraction: float, seed: int
) -> np.ndarray:
    """Return a stratified `fraction` of `candidates`, never the only member of a stratum."""
    from sklearn.model_selection import train_test_split

    _, inverse, sizes = np.unique(strata[candidates], return_inverse=True, return_counts=True)
    candidates, stratum_count = candidates[sizes[inverse] > 1], (sizes > 1).sum()
    size = int(np.ceil(round(fraction * len(candidates), 6)))
    if 0 < stratum_count <= size <= len(candidates) - stratum_count:
        _, selected = train_test_split(
            candidates, test_size=size, stratify=strata[candidates], random_state=seed
        )
        return selected
    # `train_test_split` requires every stratum on both sides, so sample systematically instead.
    size = min(size, len(candidates) - 1)
    order = _shuffle_within_strata(strata, candidates, seed)
    return order[np.arange(size) * len(candidates) // max(1, size)]


def _shuffle_within_strata(strata: np.ndarray, indices: np.ndarray, seed: int) -> np.ndarray:
    """Return `indices` sorted by stratum, in random order within each."""
    shuffled = np.random.default_rng(seed).permutation(indices)
    return shuffled[np.argsort(strata[shuffled], kind="stable")]
