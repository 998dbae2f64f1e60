"""Helpers for the unit and integration tests of splits."""

from dataclasses import replace

import numpy as np

from viewlab.analysis.splits import TEST, TRAIN


def find_leaked_groups(split_codes, group_ids):
    """Return the groups that have both a training row and a test row."""
    return set(group_ids[split_codes == TRAIN]) & set(group_ids[split_codes == TEST])


def add_split_annotation(data, values=("train", "test")):
    """Return `data` with an annotation `split` that has an equal block of each of `values`."""
    column = np.array(values, object)[np.arange(len(data)) * len(values) // len(data)]
    return replace(data, annotations=data.annotations | {"split": column})
