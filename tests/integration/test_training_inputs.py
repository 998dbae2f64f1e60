"""Training on inputs that could silently give wrong results: offsets, indexes and mutated data."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score

import viewlab as vl
from helpers import make_blobs
from viewlab.models.baselines import SVM
from viewlab.reporting.embedding_charts import get_color_options
from viewlab.runs.dataset_lookup import load_named_dataset, load_run_dataset
from viewlab.runs.spec_builder import build_run_spec

DATA = make_blobs()
SAMPLE_IDS = [f"s{row}" for row in range(180)]
TIMESTAMPS = DATA.views["a"].astype(float) + 1.7e9
FAST_PDMF_SETTINGS = {"epochs": 10, "pretrain_epochs": 5, "hidden": 32}


@pytest.fixture
def fingerprint_spy(monkeypatch):
    """A mock that counts the computations of `Dataset.fingerprint`."""
    descriptor = vars(vl.Dataset)["fingerprint"]
    spy = mock.Mock(wraps=descriptor.compute, __name__="fingerprint")
    monkeypatch.setattr(descriptor, "compute", spy)
    return spy


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
def test_timestamps_retain_precision_from_file_to_saved_model(tmp_path, suffix):
    path = tmp_path / f"times.{suffix}"
    if suffix == "npz":
        np.savez(path, times=TIMESTAMPS, y=DATA.labels)
    else:
        table = pd.DataFrame(TIMESTAMPS).add_prefix("t").assign(label=DATA.labels)
        getattr(table, f"to_{suffix}")(path, index=False)
    noise = vl.Corruption(strength=0.1)
    run = vl.train(path, "pdmf", settings=FAST_PDMF_SETTINGS, corruptions=[noise])
    assert run.result().metrics["accuracy"] > 0.95
    assert_allclose(load_run_dataset(run.spec).views["times"], TIMESTAMPS, rtol=1e-15)
    assert run.model().score({"times": TIMESTAMPS}, DATA.labels) > 0.95


def test_reconstruction_restores_a_large_offset():
    model = vl.DUANets(epochs=10, random_state=0).fit([TIMESTAMPS])
    [reconstruction] = model.inverse_transform(model.embedding_)
    assert np.abs(reconstruction - TIMESTAMPS).mean() < 0.5 * TIMESTAMPS.std()


def test_continuous_labels_color_plots_and_give_no_classification_metrics():
    data = replace(DATA, labels=np.random.default_rng(0).normal(50, 10, 180).round(1))
    result = vl.train(data, settings={"epochs": 2}).result()
    assert result.metrics == {}
    assert_array_equal(get_color_options(result)["label"], data.labels)
    assert_array_equal(result.samples()["label"], data.labels)
    with pytest.raises(vl.DataError, match="like IDs or measurements"):
        vl.train(data, "pdmf")
    with pytest.raises(vl.DataError, match="like IDs or measurements"):
        vl.PDMF().fit(data[:60], data.labels[:60])


@pytest.mark.parametrize(
    "make_column",
    [list, np.array, pd.Series, lambda values: pd.Series(values, dtype="string")],
    ids=["list", "array", "series", "string series"],
)
def test_missing_value_among_string_labels_is_not_a_class(make_column):
    labels = make_column(["x", "y", np.nan] * 60)
    data = replace(DATA, labels=labels)
    assert data.classes.tolist() == SVM().fit(DATA, labels).classes_.tolist() == ["x", "y"]
    run = vl.train(data, "pca", views=["a"])
    assert load_run_dataset(run.spec).labeled_mask.sum() == 120
    assert "mislabelled" not in run.result().arrays


@pytest.mark.parametrize("index", [None, SAMPLE_IDS])
def test_estimator_aligns_views_and_labels_by_index(index):
    tables = {name: pd.DataFrame(view, index).add_prefix(name) for name, view in DATA.views.items()}
    tables["b"] = tables["b"][::-1]
    labels = pd.Series(DATA.labels, index).sort_values()
    model = vl.PDMF(random_state=0, **FAST_PDMF_SETTINGS).fit(tables, labels)
    reference = vl.PDMF(random_state=0, **FAST_PDMF_SETTINGS).fit(DATA.views, DATA.labels)
    assert_array_equal(model.predict_proba(tables), reference.predict_proba(DATA.views))
    assert model.score(tables, labels) == reference.score(DATA.views, DATA.labels) > 0.95


def test_labels_with_default_index_are_not_aligned_to_numeric_sample_ids():
    data = replace(DATA, sample_ids=np.arange(1, 181).astype(str))
    assert cross_val_score(SVM(), data, pd.Series(DATA.labels), cv=2).min() > 0.95


def test_write_to_a_dataset_gives_a_new_run_and_leaves_the_stored_data_unchanged():
    data = make_blobs()
    original_run = vl.train(data, "svm")
    assert data.presence_mask.all()
    assert data.class_codes[1] == 1
    np.random.default_rng(0).shuffle(data.labels)
    shuffled_run = vl.train(data, "svm")
    assert original_run.result().metrics["accuracy"] > 0.95
    assert shuffled_run.result().metrics["accuracy"] < 0.6
    assert_array_equal(data.class_codes, data.labels)
    data.views["a"][0] = np.nan
    assert not vl.train(data, "svm").result().arrays["present"][0, 0]
    assert_array_equal(load_run_dataset(original_run.spec).labels, make_blobs().labels)


def test_train_computes_the_fingerprint_once(fingerprint_spy):
    vl.train(make_blobs(), "pca", views=["a"], corruptions=[vl.Corruption()])
    assert fingerprint_spy.call_count == 1


def test_specs_of_a_stored_dataset_reuse_its_fingerprint(data, fingerprint_spy):
    build_run_spec(load_named_dataset(data.name), "pca")
    fingerprint_spy.reset_mock()
    for seed in range(3):
        build_run_spec(load_named_dataset(data.name), "pca", seed=seed)
    assert fingerprint_spy.call_count == 0
