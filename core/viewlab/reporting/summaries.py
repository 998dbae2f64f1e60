"""Sentences that summarise results. Each is computed from the scores, and reports failures too."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from viewlab.analysis.factor_structure import compute_support

TIE_TOLERANCE = 0.01  # a smaller difference between two single runs is not meaningful
MIN_RECOVERY_COSINE = 0.98  # the mean cosine between the columns of W and the true ones
MAX_INVERTED_AUROC = 0.4
# The minimum AUROC of each grade, in descending order.
AUROC_GRADES = [(0.99, "almost perfectly"), (0.9, "well"), (0.7, "partially"), (0.55, "barely")]


def format_comparison(
    metric_title: str, first: tuple[str, float], second: tuple[str, float]
) -> str:
    """Compare two `(name, score)` pairs, whose scores are fractions for which higher is better."""
    (first_name, first_score), (second_name, second_score) = first, second
    scores = (
        f"{metric_title} is {first_score:.1%} for {first_name} and {second_score:.1%} for "
        f"{second_name}"
    )
    difference = first_score - second_score
    if abs(difference) < TIE_TOLERANCE:
        return f"{scores}: about the same."
    better_name = first_name if difference > 0 else second_name
    return f"{scores}: {100 * abs(difference):.1f} points better for {better_name}."


def format_sigma_detection(
    metrics: Mapping[str, float], intervals: Mapping[str, Sequence[float]]
) -> str:
    """Describe how well sigma detects the corrupted samples, compared with the PCA residual."""
    if "sigma_auroc" not in metrics:
        return (
            "The data does not contain both clean and corrupted samples, so there is nothing to "
            "tell apart."
        )
    sigma_auroc, pca_auroc = metrics["sigma_auroc"], metrics["pca_auroc"]
    lower, upper = intervals.get("sigma_auroc", (sigma_auroc, sigma_auroc))
    grade = None
    if lower > 0.5:
        grade = next((name for minimum, name in AUROC_GRADES if sigma_auroc >= minimum), None)

    if sigma_auroc < MAX_INVERTED_AUROC and upper < 0.5:
        finding = "is lower for the corrupted samples, so it is misleading"
    elif grade:
        finding = f"separates corrupted from clean samples {grade}"
    else:
        finding = "does not find the corrupted samples"

    if abs(sigma_auroc - pca_auroc) < TIE_TOLERANCE or lower <= pca_auroc <= upper:
        comparison = "does as well" if grade else "does no better"
    else:
        comparison = "does better" if pca_auroc > sigma_auroc else "does worse"
    return (
        f"Sigma {finding} (AUROC {sigma_auroc:.3f}). A plain PCA residual {comparison} "
        f"({pca_auroc:.3f})."
    )


def format_detection_counts(
    flagged_mask: np.ndarray, corrupted_mask: np.ndarray, plural_noun: str
) -> str:
    """State the audit's true and false positives. `plural_noun` names the corrupted items."""
    true_positive_count = (flagged_mask & corrupted_mask).sum()
    false_positive_count = (flagged_mask & ~corrupted_mask).sum()
    return (
        f"The audit flags {true_positive_count:,} of the {corrupted_mask.sum():,} {plural_noun}, "
        f"and {false_positive_count:,} of the {(~corrupted_mask).sum():,} others."
    )


def format_support_recovery(
    prefix: str, strengths: np.ndarray, true_relations: Sequence[np.ndarray]
) -> str:
    """State, after `prefix`, how many true dimensions the (V, D) `strengths` assign correctly."""
    true_count = true_relations[0].shape[1]
    sentence = (
        f"{prefix}: {_count_recovered_dimensions(strengths, true_relations)} of the {true_count} "
        "true dimensions are assigned to the correct views"
    )
    extra_count = _count_used_dimensions(strengths) - true_count
    return f"{sentence}, and {extra_count} more are in use." if extra_count > 0 else f"{sentence}."


def format_recovery(
    strengths: np.ndarray, true_relations: Sequence[np.ndarray], metrics: Mapping[str, float]
) -> str:
    """State whether a model recovered both the support and the columns of `true_relations`."""
    true_count = true_relations[0].shape[1]
    cosine = metrics.get("relation_match")
    is_recovered = (
        _count_recovered_dimensions(strengths, true_relations) == true_count
        and _count_used_dimensions(strengths) == true_count
        and (cosine is None or cosine >= MIN_RECOVERY_COSINE)
    )
    prefix = f"The truth is known, and was {'found' if is_recovered else 'missed'}"
    summary = format_support_recovery(prefix, strengths, true_relations)
    if cosine is None:
        return summary
    return f"{summary} The columns match the true ones with a mean cosine of {cosine:.3f}."


def _count_used_dimensions(strengths: np.ndarray) -> int:
    return int(compute_support(strengths).any(axis=0).sum())


def _count_recovered_dimensions(strengths: np.ndarray, true_relations: Sequence[np.ndarray]) -> int:
    """Count the true dimensions that a distinct learned one matches in its set of views."""
    true_support = np.stack([matrix.any(axis=0) for matrix in true_relations])  # (V, true D)
    true_patterns = Counter(map(tuple, true_support.T))
    learned_patterns = Counter(map(tuple, compute_support(strengths).T))
    return (learned_patterns & true_patterns).total()
