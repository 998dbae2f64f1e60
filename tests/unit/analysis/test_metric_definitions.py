"""Metrics, probes and intervals, compared with their definitions and with reference libraries."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import gaussian_kde
from sklearn import metrics
from sklearn.decomposition import PCA

from helpers import make_blobs
from viewlab.analysis import factor_structure, probes, uncertainty
from viewlab.analysis.confidence_intervals import compute_clustered_wilson_interval
from viewlab.analysis.metrics import compute_metrics

CLASSES = np.array([0, 0, 0, 1, 1, 2, 2])


def test_clustering_metrics_match_definitions_and_ignore_unlabeled_samples():
    clusters = np.array([1, 1, 2, 2, 2, 0, 0])
    pairs = list(combinations(range(7), 2))
    same_class = [CLASSES[i] == CLASSES[j] for i, j in pairs]
    same_cluster = [clusters[i] == clusters[j] for i, j in pairs]
    expected = {
        "kmeans_accuracy": 6 / 7,
        "nmi": metrics.normalized_mutual_info_score(CLASSES, clusters),
        "f_score": metrics.f1_score(same_class, same_cluster),
        "ari": metrics.adjusted_rand_score(CLASSES, clusters),
        "rand_index": np.mean(np.equal(same_class, same_cluster)),
    }
    actual = compute_metrics({"classes": np.r_[CLASSES, -1], "clusters": np.r_[clusters, 0]})
    assert actual == pytest.approx(expected)


def test_classification_metrics_use_only_test_rows():
    arrays = {
        "classes": np.r_[CLASSES, 1],
        "predicted": np.zeros(8, int),
        "tested": np.arange(8) < 7,
    }
    expected = {"accuracy": 3 / 7, "balanced_accuracy": 1 / 3, "macro_f1": 0.6 / 3}
    assert compute_metrics(arrays) == pytest.approx(expected)


def test_knn_excludes_query_label_and_test_labels():
    points, class_codes = np.array([[0.0], [1], [3], [3.1], [3.2]]), np.array([0, 1, 0, 1, 1])
    train_mask = np.array([True, True, True, False, False])
    predictions = probes.predict_knn_classes(points, class_codes, train_mask, 1, 0)
    assert predictions.tolist() == [1, 0, 1, 0, 0]


def test_pca_residual_matches_scikit_learn():
    views = make_blobs(widths=(40, 50)).views.values()
    z = np.hstack([(view - view.mean(axis=0)) / view.std(axis=0) for view in views])
    pca = PCA(32).fit(z)
    expected = z - pca.inverse_transform(pca.transform(z))
    actual = probes.compute_pca_residual(np.split(z, [40], axis=1), list, np.ones(180, bool), 0)
    assert np.mean(actual[:, 0] ** 2) == pytest.approx(np.mean(expected[:, :40] ** 2), rel=0.06)


def test_auroc_handles_ties_missing_scores_and_single_class():
    rng = np.random.default_rng(0)
    scores, is_positive = rng.integers(0, 5, 100).astype(float), rng.random(100) < 0.3
    actual = uncertainty.compute_auroc(np.r_[scores, np.nan], np.r_[is_positive, True])
    assert actual == pytest.approx(metrics.roc_auc_score(is_positive, scores))
    assert uncertainty.compute_auroc(scores, np.zeros(100, bool)) is None


def test_calibration_error_weights_bins_by_size():
    confidence, is_correct = np.array([0.9, 0.9, 0.9, 0.5]), np.array([True, True, True, False])
    actual = uncertainty.compute_calibration_error(confidence, is_correct)
    assert actual == pytest.approx(0.75 * 0.1 + 0.25 * 0.5)


def test_density_matches_scipy_on_gaussian_values():
    values = np.random.default_rng(0).normal(5, 0.5, 2000)
    grid, density = uncertainty.estimate_density(values)
    np.testing.assert_allclose(density, gaussian_kde(values)(grid), atol=0.01)


@given(st.lists(st.sampled_from([0.0, 1e-9, 0.5, 0.51, 3.0, 1e4]), min_size=1, max_size=30))
def test_density_integrates_to_one(values):
    grid, density = uncertainty.estimate_density(np.array([*values, np.nan]))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("rows_per_group", [1, 5])
def test_clustered_wilson_interval_has_nominal_coverage(rows_per_group):
    rng, group_ids = np.random.default_rng(0), np.arange(30 * rows_per_group) // rows_per_group
    weights = np.ones(len(group_ids))
    intervals = [
        compute_clustered_wilson_interval((rng.random(30) < 0.8)[group_ids], weights, group_ids)
        for _ in range(500)
    ]
    assert 0.92 < np.mean([low <= 0.8 <= high for low, high in intervals]) < 0.99


def test_factor_structure_lists_shared_private_and_unused_dimensions():
    strengths = np.array([[0, 1, 0, 1, 0.01], [1, 0, 0, 1, 1]])
    dimension_types = factor_structure.classify_dimensions(strengths).tolist()
    assert dimension_types == ["private", "private", "unused", "shared", "shared"]
    order = np.array([4, 3, 2, 1, 0])
    assert factor_structure.describe_factor_structure(strengths, ["a", "b"], order) == (
        "Of 5 latent dimensions, 2 are shared by all views (no. 5, 4); 1 is private to a (no. 2); "
        "1 is private to b (no. 1); 1 is unused."
    )
