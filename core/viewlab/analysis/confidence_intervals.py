"""95% confidence intervals of a run's metrics, and tests of the metrics against chance level."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from viewlab.analysis.metrics import METRICS, compute_clustering_accuracy
from viewlab.analysis.splits import TRAIN
from viewlab.analysis.uncertainty import (
    compute_calibration_error,
    compute_ranks,
    compute_reliability_table,
    select_scored_columns,
)

Z_95 = 1.96
# In cross-validation, two rows each help to predict the other, which up to doubles the variance.
CROSS_VALIDATION_INFLATION = 1.5
PERMUTATION_COUNT = 20
MIN_CLUSTERING_Z_SCORE = 3.0  # relative to the accuracies under permuted labels
ACCURACY_METRIC_BY_ARRAY = {"predicted": "accuracy", "knn_predicted": "knn_accuracy"}
DETECTION_METRICS = ("audit_auroc", "sigma_auroc", "pca_auroc", "label_auroc")


def compute_intervals(arrays: Mapping[str, Any], metrics: Mapping[str, float]) -> dict[str, Any]:
    """Compute the confidence intervals of `metrics`, and find those that are not above chance.

    The rows of one group (the array `units`) are treated as dependent.

    Parameters
    ----------
    arrays : mapping of str to ndarray
        The arrays that were passed to `compute_metrics`.
    metrics : mapping of str to float
        The result of `compute_metrics`.

    Returns
    -------
    dict
        Two entries of a run's summary. `intervals` maps a metric's name to its 95% confidence
        interval. `luck` maps the name of each metric that is not significantly above chance to
        its chance level.
    """
    intervals, chance_levels = {}, {}
    group_ids = arrays.get("units", np.arange(len(arrays["roles"])))
    if "classes" in arrays:
        classes = arrays["classes"]
        for key in ACCURACY_METRIC_BY_ARRAY.keys() & arrays.keys():
            name, test_mask = ACCURACY_METRIC_BY_ARRAY[key], arrays["tested"]
            test_classes, test_groups = classes[test_mask], group_ids[test_mask]
            is_correct = test_classes == arrays[key][test_mask]
            class_sizes = np.bincount(test_classes)
            is_cross_validated = (arrays["roles"][test_mask] == TRAIN).any()
            inflation = CROSS_VALIDATION_INFLATION if is_cross_validated else 1
            intervals[name] = compute_clustered_wilson_interval(
                is_correct, np.ones(len(is_correct)), test_groups, inflation
            )
            if key == "predicted":
                intervals["balanced_accuracy"] = compute_clustered_wilson_interval(
                    is_correct, 1 / class_sizes[test_classes], test_groups, inflation
                )
            if not is_above_chance(test_classes, is_correct, test_groups, inflation):
                chance_levels[name] = float(class_sizes.max() / class_sizes.sum())
            if "calibration_error" in metrics:
                intervals["calibration_error"] = compute_calibration_interval(
                    arrays["confidence"][test_mask], is_correct, test_groups
                )
        if "clusters" in arrays:
            null_scores = _compute_permuted_accuracies(classes, arrays["clusters"], group_ids)
            threshold = null_scores.mean() + MIN_CLUSTERING_Z_SCORE * null_scores.std()
            if metrics["kmeans_accuracy"] <= threshold:
                chance_levels["kmeans_accuracy"] = float(null_scores.mean())
    for name in filter(metrics.__contains__, DETECTION_METRICS):
        scores, is_positive, *row_mask = (arrays[key] for key in METRICS[name].required_arrays)
        rows = row_mask[0] if row_mask else slice(None)
        scores, is_positive = (x.reshape(len(x), -1)[rows] for x in (scores, is_positive))
        # The variance is the same for scores that are low where a row is positive, as p-values are.
        sample_size = estimate_auroc_sample_size(scores, is_positive, group_ids[rows])
        intervals[name] = compute_wilson_interval(metrics[name], sample_size)
    return {"intervals": intervals, "luck": chance_levels}


def is_above_chance(
    classes: np.ndarray, is_correct: np.ndarray, group_ids: np.ndarray, inflation: float = 1
) -> bool:
    """Test the balanced accuracy against guessing, one-sided at 2.5%.

    The test is exact, because Wilson's interval is too narrow for the few hits among many classes.
    """
    from scipy.special import betainc

    class_sizes = np.bincount(classes)
    accuracy, size = _estimate_accuracy(is_correct, 1 / class_sizes[classes], group_ids)
    hit_count, miss_count = np.array([accuracy, 1 - accuracy]) * size / inflation
    chance = 1 / max(2, int(np.count_nonzero(class_sizes)))
    return bool(hit_count and betainc(hit_count, miss_count + 1, chance) < 0.025)


def compute_clustered_wilson_interval(
    is_correct: np.ndarray, weights: np.ndarray, group_ids: np.ndarray, inflation: float = 1
) -> list[float]:
    """Return Wilson's interval of the weighted accuracy, whose variance has the `inflation`."""
    accuracy, size = _estimate_accuracy(is_correct, weights, group_ids)
    return compute_wilson_interval(accuracy, size / inflation)


def estimate_auroc_sample_size(
    scores: np.ndarray, is_positive: np.ndarray, group_ids: np.ndarray
) -> float:
    """Return the number of trials whose proportion has the variance of the mean AUROC.

    The variance is DeLong's, summed over the columns of `scores`, `(n, V)`, and within groups.
    """
    scores, is_positive, is_negative = select_scored_columns(scores, is_positive)
    ranks, residuals, aurocs = compute_ranks(scores), np.zeros(len(scores)), []
    for sign, mask, other_mask in ((1, is_positive, is_negative), (-1, is_negative, is_positive)):
        own_ranks = compute_ranks(np.where(mask, scores, np.nan))
        placements = (ranks - own_ranks) / other_mask.sum(axis=0)  # the fraction of others below
        aurocs.append(np.nanmean(placements, axis=0))
        residuals += sign * np.nan_to_num((placements - aurocs[-1]) / mask.sum(axis=0)).mean(axis=1)
    counts = np.array([is_positive.sum(axis=0), is_negative.sum(axis=0)])
    # The variance is largest if each row of the rarer kind is either obvious or inverted, and at
    # an AUROC of 0.5 it is that of continuous scores without signal.
    min_size = len(counts.T) / np.mean(1 / counts.min(axis=0))
    max_size = 3 * len(counts.T) / np.mean((1 / counts).sum(axis=0))
    group_residuals = np.bincount(group_ids, residuals)
    min_size *= len(np.unique(group_ids)) / len(group_ids)
    return _compute_effective_size(aurocs[0].mean(), group_residuals, min_size, max_size)


def compute_calibration_interval(
    confidence: np.ndarray, is_correct: np.ndarray, group_ids: np.ndarray
) -> list[float]:
    """Return the interval of the calibration error, which sampling errors inflate.

    The measured error exceeds the true one by at most the sum of the bins' absolute sampling
    errors, each of which is half-normal. It falls short by at most their signed sum.
    """
    bins = compute_reliability_table(confidence, is_correct)
    accuracy = (bins["accuracy"] * bins["samples"] + 1) / (bins["samples"] + 2)
    variances = np.maximum(accuracy * (1 - accuracy), bins["confidence"] * (1 - bins["confidence"]))
    errors = np.sqrt(variances * bins["samples"] / (len(is_correct) * len(np.unique(group_ids))))
    margin = Z_95 * np.linalg.norm(errors)
    excess = math.sqrt(2 / math.pi) * errors.sum() + math.sqrt(1 - 2 / math.pi) * margin
    error = compute_calibration_error(confidence, is_correct)
    return [float(max(0, error - excess)), float(min(1, error + margin))]


def compute_paired_margins(differences: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Return the 95% margin of error of the mean of each column of `differences`, from -1 to 1.

    A discordant pair of each sign counts half, as in Agresti and Min (2005), so no margin is 0.
    """
    from scipy.special import stdtrit

    residuals = pd.DataFrame(differences - differences.mean(axis=0)).groupby(group_ids).sum()
    row_count, group_count = len(differences), len(residuals)
    variances = np.square(residuals.to_numpy()).sum(axis=0) / row_count**2 + 1 / group_count**2
    return stdtrit(max(1, group_count - 1), 0.975) * np.sqrt(variances)


def compute_wilson_interval(proportion: float, n: float) -> list[float]:
    """Return Wilson's 95% score interval for a `proportion` of `n` independent trials."""
    p, z = proportion, Z_95
    center = (p + z**2 / (2 * n)) / (1 + z**2 / n)
    margin = z * math.sqrt(p * (1 - p) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    return [float(max(0, center - margin)), float(min(1, center + margin))]


def format_chance_warning(chance_levels: Mapping[str, float]) -> str:
    """Return a sentence for each metric in `chance_levels`, the `luck` entry of a summary."""
    sentences = []
    for name, level in chance_levels.items():
        metric = METRICS[name]
        is_clustering = name == "kmeans_accuracy"
        baseline = "permuted labels give" if is_clustering else "the majority class alone gives"
        sentences.append(
            f"{metric.title} is not clearly better than chance: "
            f"{baseline} {metric.format_value(level)}."
        )
    return " ".join(sentences)


def _estimate_accuracy(
    is_correct: np.ndarray, weights: np.ndarray, group_ids: np.ndarray
) -> tuple[float, float]:
    """Return the weighted mean of `is_correct`, and its effective sample size.

    That size follows from the cluster-robust variance over `group_ids`. It lies between the
    inverse of the largest group's weight and the effective number of rows.
    """
    weights = weights / weights.sum()
    accuracy = float(np.clip(weights @ is_correct, 0, 1))
    residuals = np.bincount(group_ids, weights * (is_correct - accuracy))
    min_size, max_size = 1 / np.bincount(group_ids, weights).max(), 1 / (weights @ weights)
    return accuracy, _compute_effective_size(accuracy, residuals, min_size, max_size)


def _compute_effective_size(
    proportion: float, residuals: np.ndarray, min_size: float, max_size: float
) -> float:
    """Return the number of trials at which `proportion` has the variance of summed `residuals`.

    The variance is estimated from about `min_size` values, so Student's t replaces the normal
    quantile, as in Korn and Graubard (1998).
    """
    from scipy.special import stdtrit

    variance = residuals @ residuals * (stdtrit(max(1, min_size - 1), 0.975) / Z_95) ** 2
    size = proportion * (1 - proportion) / variance if variance > 1e-12 else min_size
    return float(np.clip(size, min_size, max_size))


def _compute_permuted_accuracies(
    classes: np.ndarray, clusters: np.ndarray, group_ids: np.ndarray
) -> np.ndarray:
    """Return the clustering accuracy under random permutations of the labels among the groups."""
    is_labeled, class_count = classes >= 0, classes.max() + 1
    # A block is the rows with the same group and class. They keep a common label.
    block_indices, block_keys = pd.factorize(
        group_ids[is_labeled] * class_count + classes[is_labeled]
    )
    block_classes, rng = block_keys % class_count, np.random.default_rng(0)
    permuted_classes = (
        rng.permutation(block_classes)[block_indices] for _ in range(PERMUTATION_COUNT)
    )
    return np.array(
        [compute_clustering_accuracy(labels, clusters[is_labeled]) for labels in permuted_classes]
    )
