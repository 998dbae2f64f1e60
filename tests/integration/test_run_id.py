"""A run's id follows the versions of what it uses. Its scores follow the scoring version."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import viewlab as vl
from helpers import ROOT, make_blobs
from viewlab.analysis import metrics
from viewlab.corruptions import KINDS
from viewlab.models.registry import MODELS
from viewlab.runs import pipeline, scoring
from viewlab.runs.spec import STAGE_VERSIONS
from viewlab.runs.spec_builder import build_run_spec

RUNS = {
    "pca": ("pca", "noise"),
    "pca, swapped": ("pca", "swap"),
    "dcca": ("dcca", "noise"),
    "dua-nets": ("dua-nets", "noise"),
    "r-nets": ("r-nets", "noise"),
    "pdmf": ("pdmf", "noise"),
}


def compute_run_ids():
    return {
        name: build_run_spec(make_blobs(), model, corruptions=[vl.Corruption(kind=kind)]).id
        for name, (model, kind) in RUNS.items()
    }


ORIGINAL_IDS = compute_run_ids()


def list_changed_runs():
    return [name for name, run_id in compute_run_ids().items() if run_id != ORIGINAL_IDS[name]]


@pytest.mark.parametrize(
    ("model", "expected"),
    [("pca", ["pca", "pca, swapped"]), ("dcca", ["dcca"]), ("pdmf", ["pdmf"]), ("svm", [])],
)
def test_model_version_changes_the_ids_of_its_runs(model, expected, monkeypatch):
    monkeypatch.setitem(MODELS, model, replace(MODELS[model], version=MODELS[model].version + 1))
    assert list_changed_runs() == expected


@pytest.mark.parametrize(("kind", "expected"), [("swap", ["pca, swapped"]), ("gain", [])])
def test_corruption_version_changes_the_ids_of_its_runs(kind, expected, monkeypatch):
    monkeypatch.setattr(KINDS[kind], "version", KINDS[kind].version + 1)
    assert list_changed_runs() == expected


@pytest.mark.parametrize("stage", STAGE_VERSIONS)
def test_stage_version_changes_the_ids_of_the_runs_that_use_it(stage, monkeypatch):
    monkeypatch.setitem(STAGE_VERSIONS, stage, STAGE_VERSIONS[stage] + 1)
    assert list_changed_runs() == (["dua-nets", "pdmf"] if stage == "audit" else list(RUNS))


def test_default_setting_changes_the_ids_of_its_model(monkeypatch):
    options = MODELS["pdmf"].options
    monkeypatch.setitem(options, "latent_dim", replace(options["latent_dim"], default=64))
    assert list_changed_runs() == ["pdmf"]


def test_scoring_version_changes_no_id(monkeypatch):
    monkeypatch.setattr(scoring, "SCORING_VERSION", scoring.SCORING_VERSION + 1)
    assert list_changed_runs() == []


def test_editing_the_source_changes_no_id(tmp_path):
    package = shutil.copytree(ROOT / "core" / "viewlab", tmp_path / "viewlab")
    for path in package.rglob("*.py"):
        source = path.read_text("utf-8").replace("fit_mask", "renamed_mask")
        path.write_text(f"{source}\nunused_variable = 1  # A comment.\n", "utf-8")
    script = (
        "import viewlab as vl; from viewlab.runs.spec_builder import build_run_spec\n"
        "print(vl.__path__[0], build_run_spec(vl.load('handwritten'), 'pdmf').id, sep='\\n')"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.splitlines() == [str(package), build_run_spec(vl.load("handwritten"), "pdmf").id]


def test_new_scoring_version_rescores_a_run_without_training(monkeypatch):
    run = vl.train(make_blobs(), "pca")
    original = run.load_summary()
    monkeypatch.setitem(
        metrics.METRICS, "nmi", replace(metrics.METRICS["nmi"], score_function=lambda *_: 0.25)
    )
    assert run.load_summary() == original
    monkeypatch.setattr(scoring, "SCORING_VERSION", scoring.SCORING_VERSION + 1)
    monkeypatch.setattr(pipeline, "execute_run", None)
    same_run = vl.train(make_blobs(), "pca")
    summary = same_run.load_summary()
    assert (same_run.id, summary["fit_seconds"]) == (run.id, original["fit_seconds"])
    assert summary["metrics"] == original["metrics"] | {"nmi": 0.25}


def test_stored_run_gains_a_new_metric_and_only_an_update_writes_it(monkeypatch):
    run = vl.train(make_blobs(), "late-fusion")
    metric = metrics.Metric(
        "Confidence", "Its mean.", ("probabilities",), lambda p: p.max(1).mean()
    )
    monkeypatch.setitem(metrics.METRICS, "confidence", metric)
    monkeypatch.setattr(pipeline, "execute_run", None)
    paths = set(run.directory.iterdir())
    result = run.result()
    assert result.metrics["confidence"] == pytest.approx(result.arrays["confidence"].mean())
    assert set(run.directory.iterdir()) == paths

    vl.train(make_blobs(), "late-fusion")  # which stores the new scores
    (run.directory / "result.npz").unlink()
    assert run.load_summary()["metrics"] == result.metrics
