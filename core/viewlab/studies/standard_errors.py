"""The standard error of a mean over seeds, which includes the sampling error of the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

# A run's entry of `jackknife.compute_sampling_errors`, or None if its metric has none.
type SamplingError = dict[str, Any] | None

SAMPLING_ERROR_COLUMN = "sampling_error"
MAX_ADDED_VARIANCE = 1.0  # for a linear classifier on noise, if every row is trained on and tested
MIN_STANDARD_ERROR = 1e-12  # a smaller one is rounding error


def subtract_sampling_errors(first: SamplingError, second: SamplingError) -> SamplingError:
    """Return the sampling error of the difference of two runs on the same rows."""
    if not (first and second):
        return None
    return first | {
        "deviations": np.subtract(first["deviations"], second["deviations"]),
        "part_count": min(first["part_count"], second["part_count"]),
        "min_error": max(first["min_error"], second["min_error"]),
    }


def summarize_groups(scores: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return the `keys`, and the statistics of `value` over the seeds, for each group of `scores`.

    They are `mean`, `sd`, `seeds`, `standard_error` and its degrees of freedom, `dof`.
    """
    groups = scores.groupby(keys, sort=False)
    summary = groups["value"].agg(mean="mean", sd="std", seeds="count").reset_index()
    statistics = [
        _estimate_standard_error(sd, sampling_errors.tolist())
        for sd, (_, sampling_errors) in zip(
            summary["sd"], groups[SAMPLING_ERROR_COLUMN], strict=True
        )
    ]
    summary[["standard_error", "dof"]] = np.reshape(statistics, (-1, 2))
    return summary


def _estimate_standard_error(
    sd: float, sampling_errors: Sequence[SamplingError]
) -> tuple[float, float]:
    """Add the variances from the seeds and from the rows, with Satterthwaite's degrees of freedom.

    More seeds reduce only the first. The result is NaN for one seed, and for a tie of the seeds
    whose rows have no sampling error, which is no evidence of zero variance.
    """
    seed_count, errors = len(sampling_errors), list(filter(None, sampling_errors))
    variances, dofs = [sd**2 / seed_count], [max(1, seed_count - 1)]
    if errors:
        row_variance = np.square(np.mean([e["deviations"] for e in errors], axis=0)).sum()
        # Where two rows help to predict each other, their outcomes are correlated.
        split_count = len({error["split_hash"] for error in errors})
        overlap = 1 - (1 - errors[0]["test_fraction"]) ** (split_count - 1)
        row_variance *= 1 + MAX_ADDED_VARIANCE * overlap
        variances.append(max(row_variance, errors[0]["min_error"] ** 2))
        dofs.append(max(error["part_count"] for error in errors) - 1)
    if not sum(variances) > MIN_STANDARD_ERROR**2:
        return np.nan, np.nan
    return sum(variances) ** 0.5, sum(variances) ** 2 / np.sum(np.square(variances) / dofs)
