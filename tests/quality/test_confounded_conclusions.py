"""Conclusions on confounded data: the null case finds nothing, and a real effect is found."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import viewlab as vl
from benchmarks import confounded_data, coverage
from benchmarks.confounding import CASES, count_markers
from helpers import require_shared_path
from viewlab.analysis import probes

LEAKY_GENERATORS = [
    confounded_data.make_time_series,
    confounded_data.make_windows,
    confounded_data.make_near_duplicates,
]


@pytest.mark.parametrize(("make_dataset", "effect"), CASES.values())
def test_markers_ignore_the_confounder_and_find_a_real_effect(make_dataset, effect):
    assert count_markers(make_dataset(0)) == (0, 0)
    true_count, false_count = count_markers(make_dataset(0, effect))
    assert true_count >= 8
    assert false_count <= 2


def test_library_size_gives_no_markers_and_is_reported():
    table = vl.markers(require_shared_path("new-exports/markers-from-library-size"))
    assert not table["selected"].any()
    assert "the classes differ in total count" in table.attrs["notes"][0]


@pytest.mark.parametrize("log_mean", [-3, 0])
def test_depth_gives_no_markers_among_low_counts(log_mean):
    data = confounded_data.make_counts(0, depth_ratio=2, log_mean=log_mean, row_count=600)
    assert count_markers(data) == (0, 0)


def test_strong_markers_do_not_make_the_other_counts_markers():
    data = confounded_data.make_counts(0, effect=3, row_count=600)
    true_count, false_count = count_markers(data)
    assert true_count == 10
    assert false_count <= 2


@pytest.mark.parametrize("log1p", [None, ["rna"]])
def test_depth_does_not_hide_clusters(log1p):
    data = confounded_data.make_counts(0, effect=2, depth_ratio=1, depth_sd=0.7, row_count=200)
    model = vl.DUANets(random_state=0, log1p=log1p).fit(data)
    clusters = probes.cluster_embedding(model.embedding_, data.class_codes, 0)
    assert adjusted_rand_score(data.labels, clusters) > 0.9


def test_a_total_that_is_the_signal_is_not_lost():
    data = confounded_data.make_counts(0, depth_ratio=2, depth_sd=0.1, row_count=200)
    run = vl.train(data, "pdmf")
    assert "size factors" in run.result().scaling["rna"]
    assert run.result().metrics["accuracy"] > 0.9
    np.testing.assert_array_equal(run.model().predict(data), run.result().arrays.predicted)


def test_covariates_can_be_named_or_disabled():
    data = confounded_data.make_batches(0)
    assert vl.markers(data, covariates=False)["selected"].sum() > 40
    renamed = replace(data, annotations={"operator": data.annotations["batch"]})
    assert vl.markers(renamed)["selected"].sum() > 40
    assert not vl.markers(renamed, covariates=["operator"])["selected"].any()
    with pytest.raises(vl.SettingError, match="no column 'batch' for covariates"):
        vl.markers(renamed, covariates=["batch"])


def test_a_measured_covariate_is_regressed_out():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    age = 50 + 8 * labels + 8 * rng.normal(size=400)
    x = rng.normal(size=(400, 40)) + np.outer(age, rng.normal(size=40)) / 8
    x[:, 0] += 1.5 * labels
    table = vl.markers(vl.Dataset([x], labels, annotations={"age": age}), covariates=["age"])
    assert set(table.query("selected")["feature"]) == {"feature 1"}


def test_classes_that_equal_the_batch_are_reported_as_inseparable():
    with pytest.warns(UserWarning, match="cannot be separated from batch"):
        table = vl.markers(confounded_data.make_batches(0, effect=2, agreement=1))
    assert not table["selected"].any()


def test_the_accuracy_of_the_batch_alone_is_shown_only_above_chance():
    confounded, balanced = (
        vl.train(confounded_data.make_batches(0, 1, agreement), "kernel-ridge").result()
        for agreement in (0.95, 0.5)
    )
    is_correct = confounded.annotations["batch"] == confounded.arrays.labels
    expected = is_correct[confounded.arrays.test_mask].mean()
    assert f"batch alone classifies {expected:.1%}" in confounded.caveats
    assert not balanced.caveats


@pytest.mark.parametrize("make_dataset", LEAKY_GENERATORS)
def test_dependent_rows_score_at_chance_unless_there_is_an_effect(make_dataset):
    leaky, null, real = (
        vl.train(make_dataset(0, effect), "kernel-ridge", groups=groups).result()
        for effect, groups in ((0, False), (0, None), (1.5, None))
    )
    assert leaky.metrics["accuracy"] > 0.75
    assert null.metrics["accuracy"] < 0.62
    assert null.luck
    assert real.metrics["accuracy"] > 0.9
    assert not real.luck


@pytest.mark.parametrize("time_format", [None, "%Y-%m-%d", "%d/%m/%Y"])
def test_a_shuffled_file_is_split_in_the_order_of_its_time_column(time_format, tmp_path):
    data = confounded_data.make_time_series(0)
    table = pd.DataFrame(np.hstack(list(data.views.values()))).add_prefix("x")
    dates = pd.date_range("2020-01-01", periods=len(data))
    times = dates.strftime(time_format) if time_format else np.arange(len(data)) / 8
    table = table.assign(time=times, label=data.labels).sample(frac=1, random_state=0)
    table.to_csv(tmp_path / "series.csv", index=False)
    result = vl.train(tmp_path / "series.csv", "kernel-ridge").result()
    assert "consecutive in the order of time" in result.split
    assert result.luck


@pytest.mark.parametrize("split", ["fixed", "random"])
def test_a_study_of_noise_finds_no_difference_and_its_intervals_hold_chance(split):
    data = confounded_data.make_noise(1, has_split=split == "fixed")
    study = vl.study(datasets=[data], models=["svm", "kernel-ridge"], seeds=2, progress=False)
    summary = study.summary("accuracy")
    assert ((summary["low"] < 0.5) & (summary["high"] > 0.5)).all()
    assert study.differences("accuracy")["p"].item() > 0.05


def test_a_study_on_a_fixed_split_finds_a_real_difference():
    data = confounded_data.make_noise(0, row_count=400, has_split=True)
    data.views["a"][:, 0] += 6 * data.labels
    factors = 3 * np.random.default_rng(1).normal(size=(2, 400, 1))  # they take both components
    data.views["a"][:, 1:] += factors[0]
    data.views["b"][:] += factors[1]
    models = ["svm", {"name": "pca", "settings": {"latent_dim": 2}}]
    study = vl.study(datasets=[data], models=models, seeds=2, progress=False)
    assert study.differences("accuracy")["high"].item() < -0.1


@pytest.mark.parametrize("case", coverage.INTERVAL_TRIALS)
def test_interval_covers_the_truth(case):
    # With 200 trials, a true coverage of 95% is measured above 91% in 99 of 100 runs.
    assert coverage.measure_rate(coverage.INTERVAL_TRIALS[case], 200) >= 0.91


def test_pdmf_does_not_take_a_new_block_of_time_for_mismatched_views():
    data, blocks = confounded_data.make_time_series(101, effect=2), np.arange(1000) // 50
    train_data, new_data = data[:700], data[780:]
    model = vl.PDMF(random_state=0).fit(train_data, train_data.labels, groups=blocks[:700])
    assert model.score(new_data, new_data.labels) > 0.95
    dead_views = {"a": new_data.views["a"], "b": 0 * new_data.views["b"]}
    view_weights = model.compute_representation(vl.Dataset(dead_views), blocks[780:] < 0).trust
    assert np.median(view_weights[:, 1]) < 0.01
