"""The sampling error of a run's metrics, in a form that a study can pair and average.

The groups of rows are divided into `PART_COUNT` parts, which are the same for every run on a
dataset, and each metric is computed without each part in turn (the delete-a-group jackknife).
The deviations of a mean or a difference of runs are the mean or the difference of theirs, and the
sum of their squares is its variance.
"""

import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from viewlab.analysis.metrics import METRICS

PART_COUNT = 20
MAX_ROWS = 4000  # a larger run's deviations are extrapolated from a subsample; a bound on time
# If no row of n is an error, the 95% bound on the error rate is 3 / n, about two standard errors.
MIN_ERROR_ROWS = 1.5


def compute_sampling_errors(
    arrays: Mapping[str, Any], metric_names: list[str]
) -> dict[str, dict[str, Any]]:
    """Return the `deviations` of each metric that averages rows, and the facts to combine them.

    `arrays` are those of `compute_metrics`. `part_count` is the number of parts that have a scored
    row, and `min_error` is the standard error if all those rows have the same outcome.
    `test_fraction` and `split_hash` tell how the test rows of several runs overlap.
    """
    row_count = len(arrays["roles"])
    group_ids = arrays.get("units", np.arange(row_count))
    group_count = int(group_ids.max()) + 1
    stride = max(1, min(math.ceil(row_count / MAX_ROWS), group_count // PART_COUNT))
    parts = (np.random.default_rng(0).permutation(group_count) % (stride * PART_COUNT))[group_ids]
    errors = {}
    for name in metric_names:
        if not (metric := METRICS[name]).is_sample_based:
            continue
        is_scored = arrays["tested"] if metric.is_held_out else np.ones(row_count, bool)
        rows = np.flatnonzero(is_scored & (parts < PART_COUNT))
        scored_parts = np.unique(parts[rows])
        if len(scored_parts) < 2:
            continue
        values = np.full(PART_COUNT, np.nan)
        for part in scored_parts:
            other_rows = rows[parts[rows] != part]
            subset = {key: arrays[key][other_rows] for key in metric.required_arrays}
            values[part] = math.nan if (value := metric.compute_value(subset)) is None else value
        if np.isnan(values).all():
            continue
        scale = math.sqrt((1 - 1 / len(scored_parts)) * len(rows) / is_scored.sum())
        errors[name] = {
            "deviations": np.nan_to_num(scale * (values - np.nanmean(values))).round(6).tolist(),
            "part_count": len(scored_parts),
            "min_error": MIN_ERROR_ROWS / len(np.unique(group_ids[is_scored])),
            "test_fraction": float(is_scored.mean() * metric.is_held_out),
            "split_hash": zlib.crc32(arrays["roles"].tobytes()),
        }
    return errors
