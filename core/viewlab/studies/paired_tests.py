"""Paired t-tests between the models of a study, corrected for multiple comparisons."""

import numpy as np
import pandas as pd

from viewlab.analysis.metrics import METRICS
from viewlab.errors import SettingError
from viewlab.studies.aggregation import (
    format_axis_value,
    list_swept_axes,
    select_scores,
)
from viewlab.studies.standard_errors import (
    SAMPLING_ERROR_COLUMN,
    subtract_sampling_errors,
    summarize_groups,
)

SIGNIFICANCE_LEVEL = 0.05


def compute_paired_differences(table: pd.DataFrame, metric: str, against: str = "") -> pd.DataFrame:
    """Test each model's score against that of a reference model, paired by seed and by row.

    Intervals and p-values have Bonferroni's correction for the number of rows.

    Parameters
    ----------
    table : pandas.DataFrame
        The tidy table of `StoredStudy.load_scores`.
    metric : str
        The metric to compare.
    against : str, optional
        The label of the reference model. The default is the first model.

    Returns
    -------
    pandas.DataFrame
        The columns `dataset`, each swept axis, `model`, `against`, `mean`, `seeds`, `low`, `high`
        and `p`. A comparison with fewer than two seeds has no row.
    """
    from scipy.special import stdtr, stdtrit

    point_columns = ["dataset", *list_swept_axes(table)]
    differences = _aggregate_differences(select_scores(table, metric), point_columns, against)
    mean, dof = differences["mean"].to_numpy(float), differences.pop("dof").to_numpy(float)
    standard_error = differences.pop("standard_error").to_numpy(float)
    comparison_count = max(1, len(differences))
    quantile = 1 - SIGNIFICANCE_LEVEL / 2 / comparison_count
    margin = stdtrit(dof, quantile) * standard_error
    p_values = 2 * stdtr(dof, -np.abs(mean) / standard_error)
    max_difference = 1 - METRICS[metric].lower_bound
    return (
        differences.drop(columns="sd")
        .rename(columns={"title": "model"})
        .assign(
            low=(mean - margin).clip(min=-max_difference),
            high=(mean + margin).clip(max=max_difference),
            p=np.fmin(comparison_count * p_values, 1),
        )
    )


def format_difference_table(differences: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the result of `compute_paired_differences` with its values formatted for display."""
    template, scale = ("{:+.1f}", 100) if METRICS[metric].is_percentage else ("{:+.3f}", 1)
    mean, low, high = (
        (scale * differences[column]).map(template.format) for column in ("mean", "low", "high")
    )
    direction = differences["mean"].map(lambda value: "higher" if value > 0 else "lower")
    columns = {
        "difference": mean,
        "95% interval": (low + " to " + high).where(differences["low"].notna(), ""),
        "verdict": direction.where(differences["p"] < SIGNIFICANCE_LEVEL, "no clear difference"),
    }
    return differences.loc[:, :"model"].map(format_axis_value).assign(**columns)


def format_difference_caption(differences: pd.DataFrame, metric: str) -> str:
    """Return the caption of `format_difference_table`."""
    metric_spec = METRICS[metric]
    unit = ", in points" if metric_spec.is_percentage else ""
    correction = f", corrected for {len(differences)} comparisons" if len(differences) > 1 else ""
    return (
        f"{metric_spec.title} of each model less that of {differences['against'].iloc[0]}{unit}, "
        f"paired by seed and by sample{correction}."
    )


def _aggregate_differences(
    scores: pd.DataFrame, point_columns: list[str], against: str
) -> pd.DataFrame:
    """Return the result of `summarize_groups` for each model's difference from `against`."""
    models = list(scores["model"].unique())
    if against and against not in models:
        raise SettingError(
            f"No model {against!r} has this score. Choose from: {', '.join(models)}."
        )
    is_reference = scores["model"].isin([against] if against else models[:1])
    pairs = scores[~is_reference].merge(
        scores[is_reference], on=[*point_columns, "seed"], suffixes=("", " of reference")
    )
    pairs["value"] -= pairs["value of reference"]
    errors = pairs[SAMPLING_ERROR_COLUMN], pairs[f"{SAMPLING_ERROR_COLUMN} of reference"]
    pairs[SAMPLING_ERROR_COLUMN] = list(map(subtract_sampling_errors, *errors))
    pairs["against"] = pairs["title of reference"]
    differences = summarize_groups(pairs, [*point_columns, "title", "against"])
    return differences[differences["seeds"] > 1].reset_index(drop=True)
