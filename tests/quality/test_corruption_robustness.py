"""Both models downweight anomalous views, so a corrupted view costs as little as a missing one."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import viewlab as vl
from benchmarks.audit_cases import make_discrete_cases
from helpers import make_blobs, require_shared_path, score_kmeans
from viewlab.analysis.uncertainty import compute_calibration_error

DIGITS = vl.load("handwritten")
TWO_VIEWS = DIGITS.with_views(["pixels", "fourier"])
TEST_MASK = np.arange(2000) % 5 == 0
HALF_ROWS = slice(None, None, 2)  # shortens the tests that fit several models


def apply_corruption(data, kind, **settings):
    return vl.corrupt(data, [vl.Corruption.from_applicable_settings(kind=kind, **settings)])


def score_dua_nets_clustering(kind, **settings):
    """Return the k-means accuracy of DUA-Nets if `kind` corrupts 30% of the pixel view."""
    data = apply_corruption(TWO_VIEWS[HALF_ROWS], kind, views="pixels", fraction=0.3)
    return score_kmeans(vl.DUANets(random_state=0, **settings).fit(data).embedding_, data)


def get_confidence_and_correctness(classifier, data):
    """Return the confidence of each prediction for the test rows, and whether it is correct."""
    probabilities = classifier.predict_proba(data[TEST_MASK])
    return probabilities.max(axis=1), probabilities.argmax(axis=1) == data.labels[TEST_MASK]


@pytest.fixture(scope="module")
def classifier():
    return vl.PDMF(random_state=0).fit(TWO_VIEWS[~TEST_MASK], TWO_VIEWS.labels[~TEST_MASK])


@pytest.fixture(scope="module")
def missing_view_accuracy():
    return score_dua_nets_clustering("missing")


@pytest.mark.parametrize("kind", ["zeros", "mean", "gain"])
def test_dua_nets_treats_low_variance_view_as_missing(kind, missing_view_accuracy):
    threshold = missing_view_accuracy - 0.04
    assert score_dua_nets_clustering(kind) > threshold
    assert score_dua_nets_clustering(kind, evidence=False) < threshold


@pytest.mark.parametrize("kind", ["mean", "swap"])
def test_dua_nets_downweights_corrupted_views_of_training_and_new_samples(kind):
    data = apply_corruption(DIGITS[HALF_ROWS], kind, views="pixels", fraction=0.3)
    train_mask = ~TEST_MASK[HALF_ROWS]
    model = vl.DUANets(random_state=0).fit(data[train_mask])
    view_weights = model.compute_representation(data, train_mask).trust
    for row_mask in (train_mask, ~train_mask):
        assert view_weights[row_mask][data.corrupted[row_mask]].mean() < 0.05
        assert view_weights[row_mask][~data.corrupted[row_mask]].mean() > 0.8


def test_dua_nets_trusts_the_clean_minority_of_a_noisy_view():
    data = apply_corruption(TWO_VIEWS[HALF_ROWS], "noise", views="pixels", fraction=0.9, strength=6)
    view_weights = vl.DUANets(random_state=0).fit(data).trust_[:, 0]
    assert view_weights[data.corrupted[:, 0]].mean() < 0.1
    assert view_weights[~data.corrupted[:, 0]].mean() > 0.7


def test_pdmf_keeps_a_clean_view_of_rare_binary_features():
    data = make_discrete_cases(0)["30 binary features at 3%"]
    model = vl.PDMF(random_state=0, screen_views=False, calibrate=False)
    assert (model.fit(data[::2], data.labels[::2]).trust(data) > 0.5).mean() > 0.995


def test_mean_imputed_rows_do_not_determine_robust_scale():
    data = apply_corruption(TWO_VIEWS, "mean", views="pixels", fraction=0.4)
    z_scores = vl.Scaler().fit_transform(data)["pixels"][~data.corrupted[:, 0]]
    assert 1 < z_scores.std() < 1.6


def test_swaps_between_two_views_do_not_degrade_clean_samples():
    accuracies = []
    for seed in range(3):  # single seeds range from 0.93 to 0.96
        data = apply_corruption(TWO_VIEWS, "swap", views="pixels", fraction=0.3, seed=seed)
        embedding = vl.DUANets(random_state=seed).fit(data).embedding_
        is_clean = ~data.corrupted.any(axis=1)
        accuracies.append(score_kmeans(embedding[is_clean], data[is_clean], seed))
    assert np.mean(accuracies) > 0.94


def test_sigma_of_new_samples_matches_training_on_high_dimensional_data(monkeypatch):
    monkeypatch.setenv("VIEWLAB_DATA", str(require_shared_path("datasets")))
    data = vl.load("msrcv1")
    test_mask = np.arange(len(data)) % 4 == 0
    model = vl.DUANets(random_state=0).fit(data[~test_mask])
    _, sigma = model.transform(data[test_mask], return_uncertainty=True)
    assert (sigma > np.quantile(model.uncertainty_, 0.95, axis=0)).mean(axis=0).max() <= 0.15
    assert np.median(sigma / np.median(model.uncertainty_, axis=0)) == pytest.approx(1, abs=0.15)


def test_transform_reproduces_training_rows_and_approximates_near_copies(tmp_path):
    data = apply_corruption(make_blobs(), "missing", views="a", fraction=0.2)
    fitted = vl.DUANets(random_state=0).fit(data)
    vl.save_model(fitted, tmp_path / "model.npz")
    loaded, rows = vl.load_model(tmp_path / "model.npz"), np.arange(180)[::-2]
    embedding, sigma = loaded.transform(data[rows], return_uncertainty=True)
    np.testing.assert_array_equal(embedding, fitted.embedding_[rows])
    np.testing.assert_array_equal(sigma, fitted.uncertainty_[rows])
    perturbed = loaded.transform({name: view + 1e-3 for name, view in data.views[rows].items()})
    assert 0.9 < np.corrcoef(perturbed.ravel(), embedding.ravel())[0, 1] < 1


def test_new_binary_rows_do_not_collide_with_training_rows():
    bit_patterns = np.random.default_rng(0).permutation(2**14)[:3000, None] >> np.arange(14) & 1
    model = vl.DUANets(epochs=1, random_state=0).fit([bit_patterns[:1500]])
    new_embedding = model.transform([bit_patterns[1500:]])
    assert not set(map(tuple, new_embedding)) & set(map(tuple, model.embedding_))


@pytest.mark.parametrize("kind", ["zeros", "mean", "gain", "correlated-noise"])
def test_pdmf_accuracy_with_corrupted_view_is_close_to_missing_view(classifier, kind):
    def score_with_corruption(kind):
        data = apply_corruption(TWO_VIEWS, kind, one_view=True, fraction=1, strength=2)
        return classifier.score(data[TEST_MASK], data.labels[TEST_MASK])

    assert score_with_corruption(kind) > score_with_corruption("missing") - 0.025


def test_view_is_not_downweighted_when_its_predictors_are_missing():
    model = vl.PDMF(random_state=0).fit(DIGITS[~TEST_MASK], DIGITS.labels[~TEST_MASK])
    subset = DIGITS[TEST_MASK].with_views(["fourier", "karhunen-loeve", "morphology"])
    assert model.trust(subset)[:, DIGITS.get_view_index("karhunen-loeve")].mean() > 0.9


def test_pdmf_is_calibrated_with_complete_and_missing_views(classifier):
    incomplete = apply_corruption(TWO_VIEWS, "missing", views="pixels", fraction=1)
    assert compute_calibration_error(*get_confidence_and_correctness(classifier, TWO_VIEWS)) < 0.03
    assert compute_calibration_error(*get_confidence_and_correctness(classifier, incomplete)) < 0.08


def test_pdmf_has_low_confidence_when_views_conflict(classifier):
    data = apply_corruption(TWO_VIEWS, "swap", views="pixels", fraction=1)
    confidence, _ = get_confidence_and_correctness(classifier, data)
    assert confidence.mean() < 0.7


@pytest.mark.parametrize("class_count", [2, 10])
def test_pdmf_has_low_confidence_on_random_labels(class_count):
    data = replace(make_blobs(600), labels=np.random.default_rng(0).integers(class_count, size=600))
    model = vl.PDMF(random_state=0).fit(data[:450], data.labels[:450])
    assert model.predict_proba(data[450:]).max(axis=1).mean() < 1 / class_count + 0.1


def test_pdmf_does_not_downweight_high_dimensional_training_rows():
    data = make_blobs(90, (400, 300))
    assert vl.PDMF(random_state=0).fit(data, data.labels).trust(data).min() > 0.8


@pytest.mark.parametrize(("train_count", "width"), [(100, 500), (450, 1000)])
def test_new_samples_of_wide_low_signal_views_are_not_downweighted(train_count, width):
    rng, y = np.random.default_rng(0), np.arange(train_count + 200) % 3
    views = [0.15 * rng.normal(size=(3, width))[y] + rng.normal(size=(len(y), width)) for _ in "ab"]
    data, train_mask = vl.Dataset(views), np.arange(len(y)) < train_count
    model = vl.DUANets(random_state=0).fit(data[:train_count])
    view_weights = model.compute_representation(data, train_mask).trust
    assert (view_weights[train_count:] < 0.5).mean() < 0.03


def test_pdmf_filters_label_noise_and_is_scored_against_true_labels():
    corruptions = [vl.Corruption(kind="wrong-labels", fraction=0.4)]
    result = vl.train(DIGITS, "pdmf", corruptions=corruptions).result()
    assert result.metrics["accuracy"] >= 0.96
    assert result.metrics["label_auroc"] >= 0.99
    assert result.arrays["mislabelled"].sum() == 800
    ablation = vl.train(DIGITS, "pdmf", corruptions=corruptions, settings={"doubt_labels": False})
    assert ablation.result().metrics["accuracy"] < 0.93


@pytest.mark.parametrize("widths", [(40, 30, 20), (12, 10)])
def test_pdmf_learns_rare_class_with_five_times_the_std(widths):
    rng, y = np.random.default_rng(0), np.arange(4000) % 33 == 0
    scales = np.where(y, 5, 1)[:, None]
    data = vl.Dataset([rng.normal(size=(4000, width)) * scales for width in widths], y)
    model = vl.PDMF(random_state=0).fit(data[:2000], y[:2000])
    assert balanced_accuracy_score(y[2000:], model.predict(data[2000:])) >= 0.9
