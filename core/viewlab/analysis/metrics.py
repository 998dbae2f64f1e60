"""The registry of metrics, which are computed from a run's stored arrays. None exceeds 1.

A stored run gains a new metric, or the corrected value of a metric, when it is next read.
scikit-learn and SciPy are imported only inside the functions that use them.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from viewlab.analysis.factor_structure import match_columns
from viewlab.analysis.uncertainty import (
    compute_auroc,
    compute_calibration_error,
    compute_mean_auroc,
)


@dataclass(frozen=True)
class Metric:
    """The definition of one metric.

    Attributes
    ----------
    title : str
        The name in tables and charts.
    help : str
        The description in tooltips and reports.
    required_arrays : tuple of str
        The arguments of `score_function`: keys of `Result.arrays`, or `classes` (each sample's
        class code, or -1), `knn_predicted`, `relations` or `true_relations`. A run that lacks one
        does not get the metric.
    score_function : callable
        Returns the value, or None if it is undefined.
    is_percentage : bool
        Whether the value is displayed as a percentage.
    lower_bound : float
        The smallest possible value.
    direction : int
        1 if higher is better, -1 if lower is better, and 0 if neither is.
    """

    title: str
    help: str
    required_arrays: tuple[str, ...]
    score_function: Callable[..., Any]
    is_percentage: bool = True
    lower_bound: float = 0
    direction: int = 1

    @property
    def is_held_out(self) -> bool:
        """Whether the metric is computed on the test rows of a split."""
        return "tested" in self.required_arrays

    @property
    def is_sample_based(self) -> bool:
        """Whether the metric is computed from the samples, and not from a model's parameters."""
        return self.required_arrays[0] not in ("scales", "relations")

    def compute_value(self, arrays: Mapping[str, Any]) -> float | None:
        """Return the metric of `arrays`, or None if it lacks an array or is undefined."""
        if not all(key in arrays for key in self.required_arrays):
            return None
        # scikit-learn warns about rare classes that are absent from the test rows.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            value = self.score_function(*(arrays[key] for key in self.required_arrays))
        return None if value is None else float(value)

    def format_value(self, value: float) -> str:
        """Return `value` as a percentage with one decimal, or as a number with three."""
        return f"{100 * value:.1f}%" if self.is_percentage else f"{value:.3f}"

    def format_interval(self, interval: Sequence[float] | None) -> str:
        """Return `interval` as "low to high", or "" if there is none."""
        return " to ".join(map(self.format_value, interval)) if interval else ""


def compute_clustering_accuracy(classes: np.ndarray, clusters: np.ndarray) -> float:
    """Return the accuracy under the best one-to-one assignment of `clusters` to `classes`."""
    from scipy.optimize import linear_sum_assignment

    classes, clusters = _select_labeled(classes, clusters)
    contingency = np.zeros((classes.max(initial=0) + 1, clusters.max(initial=0) + 1), int)
    np.add.at(contingency, (classes, clusters), 1)
    return contingency[linear_sum_assignment(-contingency)].sum() / max(1, len(classes))


def _compute_nmi(classes: np.ndarray, clusters: np.ndarray) -> float:
    from sklearn.metrics import normalized_mutual_info_score

    return normalized_mutual_info_score(*_select_labeled(classes, clusters))


def _compute_pairwise_f_score(classes: np.ndarray, clusters: np.ndarray) -> float:
    from sklearn.metrics import pair_confusion_matrix

    confusion = pair_confusion_matrix(*_select_labeled(classes, clusters))
    _, false_positives, false_negatives, true_positives = confusion.ravel().tolist()
    return 2 * true_positives / max(1, 2 * true_positives + false_positives + false_negatives)


def _compute_rand_index(classes: np.ndarray, clusters: np.ndarray) -> float:
    from sklearn.metrics import rand_score

    return rand_score(*_select_labeled(classes, clusters))


def _compute_adjusted_rand_index(classes: np.ndarray, clusters: np.ndarray) -> float:
    from sklearn.metrics import adjusted_rand_score

    return adjusted_rand_score(*_select_labeled(classes, clusters))


def _compute_accuracy(classes: np.ndarray, predicted: np.ndarray, test_mask: np.ndarray) -> float:
    return np.mean(classes[test_mask] == predicted[test_mask])


def _compute_balanced_accuracy(
    classes: np.ndarray, predicted: np.ndarray, test_mask: np.ndarray
) -> float:
    from sklearn.metrics import balanced_accuracy_score

    return balanced_accuracy_score(classes[test_mask], predicted[test_mask])


def _compute_macro_f1(classes: np.ndarray, predicted: np.ndarray, test_mask: np.ndarray) -> float:
    from sklearn.metrics import f1_score

    return f1_score(classes[test_mask], predicted[test_mask], average="macro")


def _compute_one_vs_rest_auroc(
    classes: np.ndarray, probabilities: np.ndarray, test_mask: np.ndarray
) -> float | None:
    one_hot = classes[test_mask, None] == np.arange(probabilities.shape[1])
    return compute_mean_auroc(probabilities[test_mask], one_hot)


def _compute_ece(
    classes: np.ndarray, predicted: np.ndarray, test_mask: np.ndarray, confidence: np.ndarray
) -> float:
    return compute_calibration_error(confidence[test_mask], (classes == predicted)[test_mask])


def _compute_misclassification_auroc(
    classes: np.ndarray, predicted: np.ndarray, test_mask: np.ndarray, confidence: np.ndarray
) -> float | None:
    return compute_auroc(-confidence[test_mask], (classes != predicted)[test_mask])


def _compute_sparsity(scales: np.ndarray) -> float:
    return np.mean(scales == 0)


def _compute_relation_match(
    relations: list[np.ndarray], true_relations: list[np.ndarray], matched_dimensions: object
) -> float:
    """Return the mean cosine between the matched columns of `relations` and `true_relations`.

    `matched_dimensions` is required but not read: a run has it only if both have the same rows.
    """
    _, cosines = match_columns(relations, true_relations)
    return cosines.mean()


def _compute_detection_auroc(
    scores: np.ndarray, corrupted: np.ndarray, evaluation_mask: np.ndarray
) -> float | None:
    return compute_mean_auroc(scores[evaluation_mask], corrupted[evaluation_mask])


def _compute_audit_auroc(
    p_values: np.ndarray, corrupted: np.ndarray, evaluation_mask: np.ndarray
) -> float | None:
    return _compute_detection_auroc(-p_values, corrupted, evaluation_mask)


def _compute_label_auroc(p_values: np.ndarray, mislabeled_mask: np.ndarray) -> float | None:
    return compute_auroc(-p_values, mislabeled_mask)


def _select_labeled(classes: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return classes[classes >= 0], clusters[classes >= 0]


_CLUSTERING_ARRAYS = ("classes", "clusters")
_CLASSIFICATION_ARRAYS = ("classes", "predicted", "tested")
METRICS = {
    "kmeans_accuracy": Metric(
        "k-means accuracy",
        "The fraction of samples whose cluster is their class, under the best assignment.",
        _CLUSTERING_ARRAYS,
        compute_clustering_accuracy,
    ),
    "nmi": Metric(
        "NMI",
        "The normalised mutual information of clusters and classes.",
        _CLUSTERING_ARRAYS,
        _compute_nmi,
    ),
    "f_score": Metric(
        "Pairwise F-score",
        "The F1 score over pairs of samples, where the same cluster predicts the same class.",
        _CLUSTERING_ARRAYS,
        _compute_pairwise_f_score,
    ),
    "rand_index": Metric(
        "Rand index",
        "The fraction of pairs on which clusters and classes agree, not adjusted for chance.",
        _CLUSTERING_ARRAYS,
        _compute_rand_index,
    ),
    "ari": Metric(
        "Adjusted Rand index",
        "The Rand index, rescaled so that a random clustering scores 0.",
        _CLUSTERING_ARRAYS,
        _compute_adjusted_rand_index,
        lower_bound=-0.5,
    ),
    "knn_accuracy": Metric(
        "kNN accuracy",
        "The fraction of held-out samples that their nearest neighbours in the embedding "
        "classify correctly.",
        ("classes", "knn_predicted", "tested"),
        _compute_accuracy,
    ),
    "accuracy": Metric(
        "Test accuracy",
        "The fraction of held-out samples that are classified correctly.",
        _CLASSIFICATION_ARRAYS,
        _compute_accuracy,
    ),
    "balanced_accuracy": Metric(
        "Balanced accuracy",
        "The mean over classes of the held-out recall.",
        _CLASSIFICATION_ARRAYS,
        _compute_balanced_accuracy,
    ),
    "macro_f1": Metric(
        "Macro F1",
        "The mean over classes of the held-out F1 score.",
        _CLASSIFICATION_ARRAYS,
        _compute_macro_f1,
    ),
    "auc": Metric(
        "AUC",
        "The mean over classes of the area under the one-versus-rest ROC curve.",
        ("classes", "probabilities", "tested"),
        _compute_one_vs_rest_auroc,
        is_percentage=False,
    ),
    "calibration_error": Metric(
        "Calibration error",
        "The mean absolute difference between confidence and accuracy, in 15 bins. "
        "Lower is better.",
        (*_CLASSIFICATION_ARRAYS, "confidence"),
        _compute_ece,
        is_percentage=False,
        direction=-1,
    ),
    "error_auroc": Metric(
        "AUROC on own errors",
        "The probability that an incorrect prediction has a lower confidence than a correct one.",
        (*_CLASSIFICATION_ARRAYS, "confidence"),
        _compute_misclassification_auroc,
        is_percentage=False,
    ),
    "zero_scales": Metric(
        "Scales at zero",
        "The fraction of MSBN scales that are exactly zero.",
        ("scales",),
        _compute_sparsity,
        direction=0,
    ),
    "relation_match": Metric(
        "Match of W",
        "The mean cosine between matched columns of W and of the true relation matrices.",
        ("relations", "true_relations", "paired"),
        _compute_relation_match,
        is_percentage=False,
    ),
    "audit_auroc": Metric(
        "AUROC of the audit",
        "The probability that a corrupted view has a smaller p-value than a clean one. "
        "Chance level is 0.5.",
        ("audit_p_values", "corrupted", "compared"),
        _compute_audit_auroc,
        is_percentage=False,
    ),
    "label_auroc": Metric(
        "AUROC on labels",
        "The probability that the audit gives a wrong label a smaller p-value than a correct one.",
        ("audit_label_p_values", "mislabelled"),
        _compute_label_auroc,
        is_percentage=False,
    ),
    "sigma_auroc": Metric(
        "AUROC of sigma",
        "The probability that a corrupted view has a larger sigma than a clean one. "
        "Chance level is 0.5.",
        ("sigma", "corrupted", "compared"),
        _compute_detection_auroc,
        is_percentage=False,
    ),
    "pca_auroc": Metric(
        "AUROC of PCA residual",
        "The probability that a corrupted view has a larger residual than a clean one, after 32 "
        "principal components.",
        ("residual", "corrupted", "compared"),
        _compute_detection_auroc,
        is_percentage=False,
    ),
}


def compute_metrics(arrays: Mapping[str, Any]) -> dict[str, float]:
    """Compute every metric whose required arrays are available.

    Parameters
    ----------
    arrays : mapping of str to ndarray
        The arrays, by the names in `Metric.required_arrays`.

    Returns
    -------
    dict of str to float
        The values that are defined, in the order of `METRICS`.
    """
    values = {name: metric.compute_value(arrays) for name, metric in METRICS.items()}
    return {name: value for name, value in values.items() if value is not None}
