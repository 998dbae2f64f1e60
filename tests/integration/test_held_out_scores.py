"""A run's scores come from held-out groups, and report their split and their chance level."""

import numpy as np
import pytest

import viewlab as vl
from helpers import make_blobs
from split_helpers import add_split_annotation, find_leaked_groups
from synthetic_data import make_factor_dataset, make_grouped_dataset, make_marker_dataset
from viewlab.analysis.projection import Embedding2D
from viewlab.analysis.splits import TEST, TRAIN, UNUSED
from viewlab.reporting.embedding_charts import plot_projection
from viewlab.reporting.run_text import format_training_script

SHORT_TRAINING = {"epochs": 2}


def test_random_subject_labels_score_at_chance_with_grouped_split():
    data = make_grouped_dataset()
    result = vl.train(data, "pdmf").result()
    assert not find_leaked_groups(result.arrays["roles"], data.annotations["subject"])
    low, high = result.intervals["accuracy"]
    assert low < 0.55
    assert high - low > 0.18  # the effective sample size is 60 subjects, not 300 rows
    assert "not clearly better than chance" in result.luck
    assert result.summary["split"] == "5-fold cross-validation by subject"
    assert result.arrays["confidence"].mean() < 0.8


def test_disabled_grouping_leaks_subjects_and_is_reported():
    result = vl.train(make_grouped_dataset(), "svm", groups=False).result()
    assert result.metrics["accuracy"] > 0.95
    assert "One subject can lie on both sides" in result.split
    assert "groups=False" in format_training_script(result.spec)


@pytest.mark.parametrize("model", ["pdmf", "dua-nets"])
def test_split_column_determines_training_and_test_rows(model):
    data = add_split_annotation(make_blobs(), ["Train", "train ", "val", "TEST"])
    run = vl.train(data, model, settings=SHORT_TRAINING)
    result = run.result()
    assert result.arrays["roles"].tolist() == np.repeat([TRAIN, TRAIN, UNUSED, TEST], 45).tolist()
    assert run.model().schema_.n_samples == 90
    assert result.split.startswith("Scores are from the data's own split: 45 test samples")
    assert set(result.build_score_table()["split"]) == {"the data's own split", "all samples"}
    assert vl.train(data, model, settings=SHORT_TRAINING, split="split").id == run.id


def test_sweep_of_test_share_on_small_dataset_uses_each_fraction():
    data = add_split_annotation(make_marker_dataset(sample_count=100, nuisance_scale=0, shift=1.2))
    sweep = {"test_share": [0.2, 0.9]}
    table = vl.study(datasets=[data], models=["svm"], sweep=sweep, seeds=1, workers=1).table()
    scores = table.query("metric == 'accuracy'")
    expected_splits = ["5-fold cross-validation", "2 random splits with 90% held out"]
    assert scores["split"].tolist() == expected_splits
    assert scores["value"].diff().iloc[1] < -0.05


@pytest.mark.parametrize(
    ("model", "class_count", "expected_metrics"),
    [("dua-nets", 30, {"kmeans_accuracy", "knn_accuracy"}), ("svm", 3, {"accuracy"})],
)
def test_chance_level_is_reported_for_noise_only(model, class_count, expected_metrics):
    noise = make_factor_dataset([], class_count=class_count)
    assert set(vl.train(noise, model).result().summary["luck"]) == expected_metrics
    assert not vl.train(make_blobs(), model).result().luck


def test_supervised_embedding_colors_only_test_rows():
    result = vl.train(make_factor_dataset([]), "pdmf", settings=SHORT_TRAINING).result()
    projection = Embedding2D(np.arange(150), result.arrays["embedding"][:, :2])
    test_rows = set(np.flatnonzero(result.arrays["roles"] == TEST))

    def get_colored_rows(**options):
        traces = plot_projection(result, projection, "class", **options).figure.data
        assert sum(len(trace.x) for trace in traces) == 150
        colored_traces = [trace for trace in traces if trace.name != "training rows"]
        return {row for trace in colored_traces for row in trace.customdata}

    assert get_colored_rows() == test_rows
    assert get_colored_rows(all_rows=True) == set(range(150))
    assert set(result.tables()["embedding"]().query("split == 'test'").index) == test_rows
