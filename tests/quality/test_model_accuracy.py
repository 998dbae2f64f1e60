"""Lower bounds on the figures that `benchmarks/` measures for DUA-Nets and PDMF."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import viewlab as vl
from helpers import make_blobs, require_shared_path, score_kmeans, select_rows
from synthetic_data import make_paired_dataset
from viewlab.analysis.uncertainty import compute_auroc
from viewlab.models.baselines import ConcatenatedPCA, KernelRidge


@pytest.fixture(scope="module")
def digits():
    return vl.load("handwritten")


@pytest.fixture(scope="module")
def digit_split(digits):
    """The training rows and the test rows of `digits`."""
    return train_test_split(np.arange(2000), test_size=0.2, stratify=digits.labels, random_state=0)


@pytest.fixture(scope="module")
def digit_classifier(digits, digit_split):
    train_rows, _ = digit_split
    return vl.PDMF(random_state=0).fit(select_rows(digits, train_rows), digits.labels[train_rows])


def score_dua_nets(data, seed=0, **settings):
    """Return the k-means accuracy of the embedding that DUA-Nets fits to `data`."""
    model = vl.DUANets(random_state=seed, **settings).fit(data.views)
    return score_kmeans(model.embedding_, data, seed)


def test_dua_nets_clusters_digits(digits):
    assert score_dua_nets(digits) >= 0.975


def test_dua_nets_clusters_sparse_text(monkeypatch):
    monkeypatch.setenv("VIEWLAB_DATA", str(require_shared_path("datasets")))
    data = vl.load("bbcsport")
    assert min(score_dua_nets(data, seed) for seed in range(5)) >= 0.92


def test_dua_nets_clusters_caltech7_as_well_as_pca(monkeypatch):
    monkeypatch.setenv("VIEWLAB_DATA", str(require_shared_path("datasets")))
    data = vl.load("caltech7")
    assert (len(data), len(data.classes)) == (1474, 7)
    pca_embedding = ConcatenatedPCA(random_state=0).fit_transform(data)
    mean_accuracy = np.mean([score_dua_nets(data, seed) for seed in range(3)])
    assert mean_accuracy >= score_kmeans(pca_embedding, data) - 0.03


def test_kernel_branch_corrects_an_encoder_that_memorises_a_weak_view():
    data = vl.load(require_shared_path("corpus/Wikipedia.mat"))
    train, test = data[1::2], data[::2]
    pdmf, ablation, ridge = (
        model.set_params(random_state=0).fit(train, train.labels).score(test, test.labels)
        for model in (vl.PDMF(), vl.PDMF(kernel=False), KernelRidge())
    )
    assert pdmf >= max(ablation + 0.02, ridge - 0.015)


@pytest.mark.parametrize("seed", range(3))
def test_pdmf_finds_a_rare_class_as_logistic_regression_does(seed):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(2000) % 2, np.full(70, 2)]
    x = 0.7 * rng.normal(size=(3, 30))[y] + rng.normal(size=(len(y), 30))
    model = vl.PDMF(random_state=seed).fit(np.hsplit(x[:2020], [20]), y[:2020])
    expected_recall = LogisticRegression().fit(x[:2020], y[:2020]).score(x[2020:], y[2020:])
    assert model.score(np.hsplit(x[2020:], [20]), y[2020:]) >= expected_recall - 0.1


def test_uncertainty_preserves_clusters_under_strong_noise(digits):
    noisy = vl.add_noise(digits.with_views(["pixels", "fourier"]), ["pixels"], strength=10)
    assert score_dua_nets(noisy) >= max(0.83, score_dua_nets(noisy, uncertainty=None) + 0.04)


def test_sigma_grows_with_noise_strength_and_detects_noisy_samples(digits):
    data = digits.with_views(["pixels", "fourier"])
    medians = []
    for strength in (0.5, 1, 3):
        noisy = vl.add_noise(data, ["pixels"], strength)
        sigma = vl.DUANets(random_state=0).fit(noisy).uncertainty_[:, 0]
        corrupted_mask = noisy.corrupted[:, 0]
        assert compute_auroc(sigma, corrupted_mask) >= (0.99 if strength >= 1 else 0.94)
        medians.append(np.median(sigma[corrupted_mask]))
    assert medians == sorted(medians)
    assert medians[-1] == pytest.approx(3, rel=0.15)


def test_sigma_detects_mismatched_views_in_training_and_new_samples(digits, digit_split):
    train_rows, test_rows = digit_split
    shuffled = vl.corrupt(digits, [vl.Corruption(kind="shuffle", views=["pixels"], fraction=0.1)])
    corrupted_mask = shuffled.corrupted[:, 4]
    model = vl.DUANets(random_state=0).fit(select_rows(shuffled, train_rows))
    assert compute_auroc(model.uncertainty_[:, 4], corrupted_mask[train_rows]) >= 0.97
    _, test_sigma = model.transform(select_rows(shuffled, test_rows), return_uncertainty=True)
    assert compute_auroc(test_sigma[:, 4], corrupted_mask[test_rows]) >= 0.95


def test_pdmf_is_both_accurate_and_sparse(digits, digit_split, digit_classifier):
    _, test_rows = digit_split
    assert digit_classifier.score(select_rows(digits, test_rows), digits.labels[test_rows]) >= 0.985
    assert (digit_classifier.scales_ == 0).mean() >= 0.5
    expected_shapes = [(x.shape[1], digit_classifier.latent_dim) for x in digits.views.values()]
    assert [w.shape for w in digit_classifier.relations_] == expected_shapes


@pytest.mark.parametrize(
    "corruption",
    [
        vl.Corruption(views=["profile", "pixels", "zernike"], strength=5),
        vl.Corruption(kind="missing", views=["profile", "pixels"], fraction=1),
    ],
    ids=["noise", "missing"],
)
def test_pdmf_is_robust_to_corrupted_test_samples(
    digits, digit_split, digit_classifier, corruption
):
    _, test_rows = digit_split
    test_views = select_rows(vl.corrupt(digits, [corruption]), test_rows)
    assert digit_classifier.score(test_views, digits.labels[test_rows]) >= 0.97


def test_pdmf_screens_out_a_view_of_pure_noise():
    data = vl.corrupt(make_blobs(sample_count=400), [vl.Corruption(kind="noise-view")])
    model = vl.PDMF(epochs=10, random_state=0).fit(data, data.labels)
    assert np.abs(model.scales_[2]).mean() < 0.2 * np.abs(model.scales_[:2]).mean()


@pytest.mark.parametrize("signal", ["concentric spheres", "one feature of many"])
def test_pdmf_keeps_a_view_whose_signal_is_not_in_class_means_or_leading_components(signal):
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    if signal == "concentric spheres":
        x = rng.standard_normal((600, 3))
        x *= (1 + y[:, None]) / np.linalg.norm(x, axis=1, keepdims=True)
    else:
        x = rng.standard_normal((600, 1000))
        x[:, 17] += 5 * y
    weak_view = rng.standard_normal((600, 4)) + 0.5 * y[:, None]
    model = vl.PDMF(random_state=0).fit([x[:450], weak_view[:450]], y[:450])
    assert model.score([x[450:], weak_view[450:]], y[450:]) > 0.9


def test_pdmf_accepts_string_labels_and_unlabeled_samples():
    data = make_blobs()
    names = np.array(["ash", "elm", "oak"], object)[data.labels]
    partial_labels = np.where(np.arange(180) % 4, None, names)
    model = vl.PDMF(epochs=25, random_state=0).fit(data.views, partial_labels)
    assert model.classes_.tolist() == ["ash", "elm", "oak"]
    assert np.mean(model.predict(data.views) == names) > 0.95
    np.testing.assert_allclose(model.predict_proba(data.views).sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("width", [2, 20, 60])
def test_pdmf_learns_a_class_that_only_the_difference_of_two_views_predicts(width, tmp_path):
    data = make_paired_dataset(width=width)
    data.views["after"][:, :2] += data.labels[:, None]
    model = vl.PDMF(random_state=0).fit(data[:300], data.labels[:300])
    assert model.score(data[300:], data.labels[300:]) >= 0.95
    assert model.predict_proba({"before": data.views["before"][300:]}).max(axis=1).mean() < 0.7
    vl.save_model(model, tmp_path / "model.npz")
    loaded = vl.load_model(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.transform(data), model.transform(data))


def test_pdmf_finds_no_contrast_for_random_labels():
    data = make_paired_dataset()
    labels = np.random.default_rng(1).permutation(data.labels)
    model = vl.PDMF(epochs=1, random_state=0).fit(data, labels)
    assert not model.network_.contrasts.membership.any()
