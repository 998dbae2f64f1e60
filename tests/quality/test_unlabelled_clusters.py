"""A run without labels finds known clusters, and finds none where there are none."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import viewlab as vl
from helpers import make_blobs
from viewlab.reporting.embedding_charts import get_color_options
from viewlab.reporting.html_report import render_run_report
from viewlab.reporting.run_text import format_cluster_summary
from viewlab.reporting.uncertainty_charts import get_group_options


def make_clusters(sizes, seed=0):
    """Return an unlabelled dataset of Gaussian clusters of `sizes`, and each sample's cluster."""
    rng = np.random.default_rng(seed)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    views = [
        rng.normal(size=(len(sizes), width))[truth] + rng.normal(size=(len(truth), width))
        for width in (30, 20)
    ]
    return vl.Dataset(views, name="clusters"), truth


@pytest.mark.parametrize("sizes", [[100] * 5, [200, 200], [600, 120, 30], [200, 200, 1]], ids=str)
def test_estimated_clusters_match_the_true_ones(sizes):
    data, truth = make_clusters(sizes)
    result = vl.train(data).result()
    assert adjusted_rand_score(truth, result.arrays["clusters"]) > 0.9
    assert (np.diff(np.bincount(result.arrays["clusters"])) <= 0).all()
    assert "held out" not in result.split


def test_requested_clusters_include_a_small_one():
    data, truth = make_clusters([600, 120, 30])
    clusters = vl.train(data, n_clusters=3).result().arrays["clusters"]
    assert adjusted_rand_score(truth, clusters) > 0.95


@pytest.mark.parametrize("kind", ["normal", "uniform", "lognormal", "counts", "one factor"])
def test_data_without_clusters_gives_none(kind):
    rng = np.random.default_rng(0)
    x = {
        "normal": rng.normal(size=(300, 30)),
        "uniform": rng.random((300, 4)),
        "lognormal": rng.lognormal(size=(300, 30)),
        "counts": rng.poisson(0.3, (300, 30)),
        "one factor": rng.normal(size=(300, 1)) * rng.normal(size=30) + rng.normal(size=(300, 30)),
    }[kind]
    result = vl.train(vl.Dataset(np.hsplit(x, 2), name="noise")).result()
    assert not result.arrays["clusters"].any()
    assert "shows no clusters" in format_cluster_summary(result)
    assert "cluster" not in result.samples()


def test_clusters_are_described_exported_and_assigned_to_a_new_batch():
    rng, truth = np.random.default_rng(0), np.arange(360) % 3 // 2
    views = {"a": rng.normal(size=(360, 6)), "b": rng.normal(size=(360, 5))}
    views["a"][:, 4] += 5 * truth
    views["b"][:, 1] -= 7 * truth
    views["b"][::7, 3] = np.nan
    data = vl.Dataset(views, feature_names={"b": list("vwxyz")}, name="described")
    run = vl.train(data[:300], n_clusters=2)
    result = run.result()

    clusters = result.samples()["cluster"].to_numpy()
    assert np.mean(clusters == truth[:300]) > 0.98
    table = result.tables()["clusters"]().query("cluster == 1")
    assert table["feature"].tolist()[:2] == ["w", "feature 5"]
    x = views["b"][:300, 1]
    expected = (x[clusters == 1].mean() - x[clusters == 0].mean()) / x.std()
    assert table["difference"].iloc[0] == pytest.approx(expected, rel=1e-4)
    assert next(iter(get_color_options(result))) == "cluster"
    assert "cluster" in get_group_options(result)
    assert f"2 clusters of {clusters.sum()} to" in render_run_report(result, None)
    assert np.mean(vl.predict(run, data[300:]).samples["cluster"] == truth[300:]) > 0.95


def test_n_clusters_does_not_change_the_kmeans_score():
    default, changed = (vl.train(make_blobs(), "pca", n_clusters=k).result() for k in (0, 7))
    assert default.clusters is None
    assert len(changed.clusters.categories) == 7
    assert changed.metrics == default.metrics


def test_n_clusters_applies_to_an_embedding_that_is_selected_with_labels():
    assert len(vl.train(make_blobs(), "best-view", n_clusters=4).result().clusters.categories) == 4


@pytest.mark.parametrize(
    ("model", "count", "message"), [("pdmf", 3, "does not apply"), ("pca", 181, "exceeds the 180")]
)
def test_invalid_n_clusters_is_rejected(model, count, message):
    with pytest.raises(vl.SettingError, match=message):
        vl.train(make_blobs(), model, n_clusters=count)
