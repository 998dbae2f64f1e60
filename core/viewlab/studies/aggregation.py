"""Aggregation of a study's scores over its seeds, and the published scores to compare with.

In this module, `table` is the tidy table of `StoredStudy.load_scores`.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from viewlab.analysis.metrics import METRICS
from viewlab.models.registry import MODELS
from viewlab.runs.spec import DEFAULT_ARGUMENTS
from viewlab.studies.definition import PROTOCOL_FIELDS, Study, get_label
from viewlab.studies.standard_errors import summarize_groups
from viewlab.studies.sweep import get_corruption_axes

PUBLISHED_SCORES_PATH = Path(__file__).with_name("published.csv")
PUBLISHED_SCORES_NOTE = "Published figures are copied from their papers, not measured here."
NO_SCORES_MESSAGE = (
    "These runs have no scores. A score needs labels, or injected noise that a model's sigma can "
    "detect."
)


def format_model_title(label: str, preset: str) -> str:
    """Return the title of a built-in model under `preset`, or any other `label` unchanged."""
    return MODELS[label].format_title(preset) if label in MODELS else label


def format_axis_value(value: Any) -> str:
    """Return a swept value as text, with up to 12 significant digits."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def list_metrics(table: pd.DataFrame, preferred: str = "") -> list[str]:
    """Return the metrics of `table`: `preferred` first, and the rest in the order of `METRICS`.

    `select_scores` substitutes kNN accuracy for accuracy. So "accuracy" is available on request if
    the table has only kNN accuracy, and leads the rest if it has both, as it covers every model.
    """
    available = set(table["metric"])
    if preferred == "accuracy" and "knn_accuracy" in available:
        available.add("accuracy")
    leading = [preferred, "accuracy"] if {"accuracy", "knn_accuracy"} <= available else [preferred]
    return [name for name in dict.fromkeys([*leading, *METRICS]) if name in available]


def list_swept_axes(table: pd.DataFrame) -> list[str]:
    """Return the swept columns of `table`, which lie between `preset` and `seed`."""
    columns = list(table.columns)
    return columns[columns.index("preset") + 1 : columns.index("seed")]


def select_scores(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the rows of `metric`, with each model's `title` as a further column.

    For "accuracy", a model that only embeds contributes its kNN accuracy on the same split.
    """
    metrics = [metric, "knn_accuracy"] if metric == "accuracy" else [metric]
    rows = table[table["metric"].isin(metrics)]
    titles = [
        format_model_title(model, preset) + ("" if name == metric else " + kNN")
        for model, preset, name in zip(rows["model"], rows["preset"], rows["metric"], strict=True)
    ]
    return rows.assign(title=titles)


def aggregate_over_seeds(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the `mean`, `sd` and number of `seeds` of `metric`, by dataset, model and point.

    `low` and `high` bound the 95% confidence interval of the mean, within the metric's range.
    """
    from scipy.special import stdtrit

    group_keys = ["dataset", "model", *list_swept_axes(table), "title"]
    summary = summarize_groups(select_scores(table, metric), group_keys)
    margin = stdtrit(summary.pop("dof"), 0.975) * summary.pop("standard_error")
    return summary.assign(
        low=(summary["mean"] - margin).clip(lower=METRICS[metric].lower_bound),
        high=(summary["mean"] + margin).clip(upper=1),
    )


def aggregate_with_published(study: Study, table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return `aggregate_over_seeds`, followed by the published scores for the same points.

    The column `source` is "measured" or "published".
    """
    measured = aggregate_over_seeds(table, metric).assign(source="measured")
    published = _load_published_scores(study)
    published = published[published["metric"] == metric]
    published_names = {get_label(entry): entry.published for entry in study.datasets}
    points = measured[["dataset", *list_swept_axes(table)]].drop_duplicates().to_dict("records")
    rows = []
    for point in points:
        dataset_scores = published[published["dataset"] == published_names[point["dataset"]]]
        for score in dataset_scores.to_dict("records"):
            if _matches_protocol(score["at"], study, point):
                title = f"{score['method']}, published"
                statistics = {"mean": score["mean"] / 100, "sd": score["sd"] / 100}
                rows.append(point | statistics | {"model": title, "title": title})
    if not rows:
        return measured
    return pd.concat([measured, pd.DataFrame(rows).assign(source="published")], ignore_index=True)


def list_comparison_metrics(study: Study, table: pd.DataFrame, metric: str) -> list[str]:
    """Return all the metrics of the published table if `metric` is one of them, else `[metric]`."""
    published_metrics = set(_load_published_scores(study)["metric"])
    if metric not in published_metrics:
        return [metric]
    return [name for name in list_metrics(table, metric) if name in published_metrics]


def get_protocol(study: Study, point: dict[str, Any]) -> dict[str, Any]:
    """Return the protocol fields and the first corruption's settings at `point`."""
    defaults = {name: DEFAULT_ARGUMENTS[name] for name in PROTOCOL_FIELDS}
    first_corruption = study.corruptions[0] if study.corruptions else {}
    return defaults | study.protocol | first_corruption | point


def describe_seed_count(summary: pd.DataFrame) -> str:
    """Return the number of seeds in an `aggregate_over_seeds` table, as a phrase for captions."""
    min_count, max_count = int(summary["seeds"].min()), int(summary["seeds"].max())
    if max_count == 1:
        return "one seed"
    if min_count == max_count:
        return f"{max_count} paired seeds"
    return f"the {min_count} to {max_count} seeds that have finished"


def describe_splits(table: pd.DataFrame, metric: str) -> str:
    """Return a sentence on the splits behind `metric`, or "" if it is computed on all samples."""
    if not METRICS[metric].is_held_out:
        return ""
    return f"Scores are from {'; '.join(select_scores(table, metric)['split'].unique())}."


def format_score_table(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return `aggregate_over_seeds` with its values formatted for display."""
    summary, metric_spec = aggregate_over_seeds(table, metric), METRICS[metric]
    intervals = [
        metric_spec.format_interval((low, high)) if pd.notna(low) else ""
        for low, high in zip(summary["low"], summary["high"], strict=True)
    ]
    return pd.DataFrame(
        {
            "dataset": summary["dataset"],
            "model": summary["title"],
            **{axis: summary[axis].map(format_axis_value) for axis in list_swept_axes(table)},
            metric_spec.title: summary["mean"].map(metric_spec.format_value),
            "95% interval": intervals,
            "seeds": summary["seeds"],
        }
    )


def _load_published_scores(study: Study) -> pd.DataFrame:
    """Return the rows of the study's published table. Its `mean` and `sd` are percentages."""
    scores = pd.read_csv(PUBLISHED_SCORES_PATH).fillna({"at": ""})
    return scores[scores["table"] == study.published]


def _matches_protocol(condition: str, study: Study, point: dict[str, Any]) -> bool:
    """Return whether a score published under `condition`, "NAME=VALUE" or "", applies at `point`.

    It does not apply if the study sweeps any other corruption setting or protocol field.
    """
    name, _, value = condition.partition("=")
    swept_names = point.keys() & {*get_corruption_axes(), *PROTOCOL_FIELDS}
    if swept_names - {name}:
        return False
    return not condition or get_protocol(study, point).get(name) == float(value)
