"""The scoring stage of a run: metrics and their confidence intervals, from its arrays alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from viewlab.analysis import confidence_intervals, jackknife, metrics, probes
from viewlab.datasets.labels import is_categorical_target
from viewlab.models.protocols import Output
from viewlab.runs.arrays import RunArrays

# Increment this when a metric or an interval changes. It is not part of a run's id: stored runs
# are scored again from their arrays, without training.
SCORING_VERSION = 2


def get_scoring_version() -> str:
    """Return the version that is stored with scores. Adding a metric also changes it."""
    return f"{SCORING_VERSION} {len(metrics.METRICS)}"


def get_class_labels(outputs: frozenset[Output], arrays: RunArrays) -> np.ndarray | None:
    """Return a run's labels if they are classes, which they are for any classifier."""
    labels = arrays.labels
    if labels is not None and (Output.PREDICTIONS in outputs or is_categorical_target(labels)):
        return labels
    return None


def compute_scores(outputs: frozenset[Output], arrays: RunArrays) -> dict[str, Any]:
    """Return the `metrics`, `intervals`, `luck`, `sampling_errors` and `scoring` of a summary."""
    inputs: dict[str, Any] = dict(arrays)  # by the names that `Metric` entries require
    if (labels := get_class_labels(outputs, arrays)) is not None:
        inputs["classes"] = _encode_labels(labels)
    if Output.PREDICTIONS not in outputs and arrays.predicted is not None:
        inputs["knn_predicted"] = inputs.pop("predicted")
    if arrays.scored_clusters is not None:
        inputs["clusters"] = arrays.scored_clusters
    if arrays.relations:
        inputs["relations"] = arrays.relations
    if arrays.true_relations:
        inputs["true_relations"] = arrays.true_relations
    values = metrics.compute_metrics(inputs)
    return {
        "metrics": values,
        **confidence_intervals.compute_intervals(inputs, values),
        "sampling_errors": jackknife.compute_sampling_errors(inputs, list(values)),
        "scoring": get_scoring_version(),
    }


def recompute_scores(
    outputs: frozenset[Output], arrays: RunArrays, stored_metrics: Mapping[str, float], seed: int
) -> dict[str, Any]:
    """Apply `compute_scores` to a stored run.

    A value in `stored_metrics` is kept if the arrays no longer allow its metric. If the clusters
    are not stored and a new metric needs them, k-means is run again with `seed`.
    """
    clustering_metrics = {
        name for name, metric in metrics.METRICS.items() if "clusters" in metric.required_arrays
    }
    absent_metrics = clustering_metrics - stored_metrics.keys()
    if (labels := get_class_labels(outputs, arrays)) is None:
        stored_metrics = {}
    elif arrays.clusters is None and absent_metrics and absent_metrics != clustering_metrics:
        arrays = RunArrays(arrays)
        arrays.clusters = probes.cluster_embedding(arrays.embedding, _encode_labels(labels), seed)
    scores = compute_scores(outputs, arrays)
    values = {**stored_metrics, **scores["metrics"]}
    return scores | {"metrics": {name: values[name] for name in metrics.METRICS if name in values}}


def _encode_labels(labels: np.ndarray) -> np.ndarray:
    return pd.factorize(labels, sort=True)[0]
