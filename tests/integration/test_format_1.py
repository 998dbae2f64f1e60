"""Files that release 0.1.0 stored. That release wrote every fixture and expected value."""

import hashlib
import json
import shutil

import numpy as np
import pytest

import viewlab as vl
from helpers import ROOT, make_blobs, score_kmeans
from stored_outputs import check_model_file, read_files
from viewlab.analysis import metrics
from viewlab.datasets.dataset_import import save_dataset
from viewlab.datasets.serialization import read_dataset
from viewlab.models.protocols import Output
from viewlab.reporting.run_text import describe_dimensions
from viewlab.runs.run import list_runs
from viewlab.studies.planning import plan_study
from viewlab.studies.study_store import list_studies

FIXTURES = ROOT / "tests" / "fixtures"
NEWER_METRICS = {"calibration_error", "ari", "macro_f1", "auc", "error_auroc"}
EVERY_MODEL = FIXTURES / "format-1-every-model"


def select_original_metrics(result):
    """Return the metrics that the release had. A stored run also gains the newer ones."""
    return {name: v for name, v in result.metrics.items() if name not in NEWER_METRICS}


def test_runs_study_and_import_open_intact(home):
    shutil.copytree(FIXTURES / "format-1", home)
    expected = json.loads((home / "expected.json").read_text())
    data = vl.load("fixture")
    assert data.fingerprint == expected["fingerprint"]
    assert {run.id: select_original_metrics(run.result()) for run in list_runs()} == expected[
        "metrics"
    ]
    for run in list_runs():
        result = run.result()
        assert all(len(build()) for build in result.tables().values())
        assert result.ids.tolist() == data.sample_ids.tolist()
        clean = ~result.arrays["corrupted"].any(axis=1)
        actual, stored = run.model("cpu").transform(data)[clean], result.arrays["embedding"][clean]
        assert np.corrcoef(actual.ravel(), stored.ravel())[0, 1] > 0.9
    assert len(list_studies()[0].table()) == sum(len(run.result().metrics) for run in list_runs())


def test_runs_of_baselines_and_of_every_corruption_open_intact(home):
    shutil.copytree(EVERY_MODEL, home)
    files = read_files(home)
    results = {run.id: run.result() for run in list_runs()}
    expected = json.loads((home / "expected.json").read_text())
    assert {
        run_id: select_original_metrics(result) for run_id, result in results.items()
    } == expected
    assert all(("ari" in r.metrics) == ("nmi" in r.metrics) for r in results.values())
    for result in results.values():
        assert all(len(build()) for build in result.tables().values())
        assert not result.has_output(Output.UNCERTAINTY)
        assert result.has_output(Output.PREDICTIONS) == (result.spec.model == "svm")
    assert read_files(home) == files


@pytest.mark.parametrize("name", sorted(path.stem for path in (EVERY_MODEL / "models").iterdir()))
def test_model_file_gives_the_same_outputs(name, tmp_path):
    check_model_file(EVERY_MODEL, name, tmp_path / "saved.npz")


def test_corruptions_reproduce_the_data_of_stored_runs(home):
    shutil.copytree(EVERY_MODEL, home)
    digests = {
        "noise": "10af7e23ed72",
        "missing": "9be16d33644b",
        "swap": "94750cfbca30",
        "shuffle": "ad69a290db2b",
        "noise-view": "e485f79ebe23",
    }
    for kind, digest in digests.items():
        data = vl.load("trees")
        settings = {"views": list(data.views)[:1]} if kind == "missing" else {}
        views = vl.corrupt(data, [vl.Corruption(kind=kind, seed=3, **settings)]).views
        assert hashlib.sha256(np.hstack(list(views.values()))).hexdigest()[:12] == digest


def test_run_without_stored_clusters_gains_a_new_clustering_metric(home, monkeypatch):
    shutil.copytree(EVERY_MODEL, home)
    monkeypatch.setitem(metrics.METRICS, "new_metric", metrics.METRICS["kmeans_accuracy"])
    result = next(run for run in list_runs() if run.spec.model == "noisy-view").result()
    expected = score_kmeans(result.arrays["embedding"], vl.load("trees"))
    assert result.metrics["new_metric"] == result.metrics["kmeans_accuracy"] == expected < 1


def test_study_is_outdated_and_its_extension_reuses_no_run(home):
    shutil.copytree(FIXTURES / "format-1", home)
    (stored,) = list_studies()
    table = stored.table()
    assert stored.outdated
    extension = plan_study(stored.study.replace(seeds=2), download=False)
    assert len(extension.list_remaining_specs()) == 4
    assert not extension.specs.keys() & set(table["run"])
    assert vl.open_study(stored.id).table().equals(table)


def test_run_gains_intervals_and_reports_its_untested_factors(home):
    shutil.copytree(FIXTURES / "format-1", home)
    result = next(run for run in list_runs() if run.spec.model == "pdmf").result()
    low, high = result.intervals["accuracy"]
    assert low < result.metrics["accuracy"] <= high
    assert result.split.startswith("Scores are from")
    assert "no finding about the data" in describe_dimensions(result)
    assert len(result.compute_view_costs()) == len(result.views)


def test_dataset_with_the_label_nan_keeps_its_fingerprint():
    data = make_blobs(labels=np.array(["x", "y", "z"] * 60, "U3"))
    data.labels[::3] = "nan"  # as 0.1.0 stored a missing string
    stored = save_dataset(data)
    assert read_dataset(stored.path).fingerprint == stored.fingerprint
