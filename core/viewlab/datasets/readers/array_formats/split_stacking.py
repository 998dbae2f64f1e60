"""Concatenation of variables that are stored by split, such as `X_train` and `X_test`."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from viewlab.datasets import limits
from viewlab.datasets.matrix_ops import is_sparse
from viewlab.datasets.readers.array_formats.variables import Variable
from viewlab.datasets.readers.name_heuristics import (
    SPLIT_ALIASES,
    format_names,
    is_index_name,
    parse_split_name,
)

SPLIT_COLUMN = "split"


def stack_splits(variables: list[Variable], notes: list[str]) -> list[Variable]:
    """Replace the splits of each variable with their concatenation.

    A variable `SPLIT_COLUMN` with the split of each sample is appended, unless one exists.
    """
    splits_by_stem: dict[str, dict[str, Variable]] = {}
    for variable in variables:
        stem, split = parse_split_name(variable.name)
        if split and not is_index_name(stem):
            splits_by_stem.setdefault(stem, {})[split] = variable
    existing_names = {variable.name for variable in variables}
    size_counts = Counter(
        size
        for splits in splits_by_stem.values()
        for variable in splits.values()
        for size in set(variable.shape)
    )
    replacements: dict[Variable, Variable | None] = {}  # None removes the variable
    if _is_train_subset_of_database(splits_by_stem.values()):
        redundant = [splits.pop("train") for splits in splits_by_stem.values() if "train" in splits]
        replacements |= dict.fromkeys(redundant)
        notes.append(f"Left out {_format_variables(redundant)}: the database has those samples.")
    split_sizes: dict[str, int] = {}
    for stem, splits in splits_by_stem.items():
        ordered_splits = {split: splits[split] for split in SPLIT_ALIASES if split in splits}
        members = list(ordered_splits.values())
        if len(members) < 2 or (axis := _find_stacking_axis(members, size_counts)) is None:
            continue
        replacements |= dict.fromkeys(members)
        if stem in existing_names:
            notes.append(f"Left out {_format_variables(members)}: {stem} has all their samples.")
            continue
        limits.check_cell_count(sum(math.prod(member.shape) for member in members), stem)
        blocks = [
            member.values.toarray() if is_sparse(member.values) else member.values
            for member in members
        ]
        first_in_file = next(iter(splits.values()))
        cell_name = first_in_file.cell_name and parse_split_name(first_in_file.cell_name)[0]
        replacements[first_in_file] = Variable(stem, np.concatenate(blocks, axis), cell_name)
        split_sizes = {split: member.shape[axis] for split, member in ordered_splits.items()}
        notes.append(f"{stem} is {' then '.join(map(str, members))}, stacked.")
    stacked = [new for old in variables if (new := replacements.get(old, old))]
    if split_sizes and SPLIT_COLUMN not in existing_names:
        split_names = np.array(list(split_sizes), object)
        stacked.append(Variable(SPLIT_COLUMN, np.repeat(split_names, list(split_sizes.values()))))
    return stacked


def _format_variables(variables: list[Variable]) -> str:
    return format_names(variable.name for variable in variables)


def _is_train_subset_of_database(split_groups: Iterable[dict[str, Variable]]) -> bool:
    """Return whether the first rows of each training matrix also occur in its database split.

    Retrieval benchmarks often draw their training samples from the database.
    """
    pairs = [
        (splits["train"].values, splits["database"].values)
        for splits in split_groups
        if {"train", "database"} <= splits.keys() and splits["train"].is_matrix
    ]
    return bool(pairs) and all(
        isinstance(train, np.ndarray)
        and train.shape[1:] == database.shape[1:]
        and all((database == row).all(axis=1).any() for row in train[:3])
        for train, database in pairs
    )


def _find_stacking_axis(members: list[Variable], size_counts: Counter[int]) -> int | None:
    """Return the axis along which `members` can be concatenated, or None.

    If their shapes are equal, it is the axis whose size is the most frequent in `size_counts`.
    """
    shapes = [member.shape for member in members]
    if len(set(map(len, shapes))) > 1:
        return None
    axes = [
        axis
        for axis in range(len(shapes[0]))
        if len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) == 1
    ]
    return max(axes, key=lambda axis: size_counts[shapes[0][axis]], default=None)
