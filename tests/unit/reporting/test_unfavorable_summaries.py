"""Summary sentences remain accurate when the method under study performs poorly."""

import numpy as np

from viewlab.reporting import summaries


def test_comparison_reports_loss_and_tie():
    loss = summaries.format_comparison("Accuracy", ("ours", 0.5), ("theirs", 0.7))
    assert loss.endswith("20.0 points better for theirs.")
    tie = summaries.format_comparison("Accuracy", ("ours", 0.7), ("theirs", 0.695))
    assert tie.endswith("about the same.")


def test_sigma_detection_reports_failure_and_better_baseline():
    text = summaries.format_sigma_detection({"sigma_auroc": 0.4, "pca_auroc": 0.9}, {})
    assert "does not find" in text
    assert "PCA residual does better" in text


def test_sigma_detection_reports_failure_if_interval_includes_chance():
    text = summaries.format_sigma_detection(
        {"sigma_auroc": 0.75, "pca_auroc": 0.6}, {"sigma_auroc": [0.4, 0.9]}
    )
    assert "does not find the corrupted samples (AUROC 0.750)." in text
    assert "PCA residual does no better" in text


def test_support_recovery_reports_partial_match():
    true_relations = [np.array([[1, 1]]), np.array([[1, 0]])]
    text = summaries.format_support_recovery("W", np.ones((2, 2)), true_relations)
    assert "1 of the 2 true" in text
