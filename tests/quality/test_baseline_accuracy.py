"""Lower bounds on the accuracy of the baselines, so that comparisons with them are fair."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

import viewlab as vl
from helpers import make_blobs, require_shared_path, score_kmeans, select_rows
from viewlab.models.baselines import ConcatenatedPCA
from viewlab.models.protocols import Output
from viewlab.models.registry import MODELS

BASELINES = [name for name, spec in MODELS.items() if not spec.paper_settings]


@pytest.mark.parametrize("name", BASELINES)
def test_baseline_classifies_separable_data_with_missing_views(name):
    missing_views = vl.Corruption(kind="missing", views=["a"], fraction=0.05)
    data = vl.corrupt(make_blobs(sample_count=300), [missing_views])
    train, test = select_rows(data, slice(200)), select_rows(data, slice(200, None))
    settings = {"latent_dim": 3, "epochs": 25}
    settings = {key: value for key, value in settings.items() if key in MODELS[name].options}
    model = MODELS[name].build("default", settings, random_state=0).fit(train, data.labels[:200])
    if Output.PREDICTIONS in model.outputs:
        predicted = model.predict(test)
    else:
        knn = KNeighborsClassifier(3).fit(model.transform(train), data.labels[:200])
        predicted = knn.predict(model.transform(test))
    assert np.mean(predicted == data.labels[200:]) > 0.9


def test_cca_dimension_is_not_limited_by_the_narrowest_view():
    data = make_blobs(widths=(1, 20, 30))
    z = MODELS["cca"].build("default", {"latent_dim": 8}).fit_transform(data)
    assert z.shape == (180, 8)
    knn = KNeighborsClassifier(3).fit(z[:120], data.labels[:120])
    assert knn.score(z[120:], data.labels[120:]) > 0.9


def test_best_view_selects_the_informative_view():
    data = make_blobs()
    noise = np.random.default_rng(0).standard_normal((180, 30))
    model = MODELS["best-view"].build("default", {}).fit([noise, data.views["a"]], data.labels)
    assert model.view_ == 1


@pytest.mark.parametrize("name", ["handwritten", "bbcsport"])
def test_pca_clusters_real_data(name, monkeypatch):
    if name != "handwritten":
        monkeypatch.setenv("VIEWLAB_DATA", str(require_shared_path("datasets")))
    data = vl.load(name)
    assert score_kmeans(ConcatenatedPCA(random_state=0).fit_transform(data), data) >= 0.9


def test_pca_is_monotonic_in_a_single_feature():
    x = np.linspace(-3, 3, 90)[:, None]
    differences = np.diff(ConcatenatedPCA().fit_transform([x])[:, 0])
    assert (differences * differences[0] > 0).all()


def test_svm_classifies_sparse_text(monkeypatch):
    monkeypatch.setenv("VIEWLAB_DATA", str(require_shared_path("datasets")))
    assert vl.train("bbcsport", "svm", groups=False).result().metrics["accuracy"] >= 0.94
