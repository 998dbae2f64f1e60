"""Studies that run on worker processes: paired seeds, failures, extension, tables and figures."""

from collections import defaultdict

import pandas as pd
import pytest

import viewlab as vl
from helpers import make_blobs, require_shared_path, wait_until
from viewlab.cli.main import main
from viewlab.datasets.catalogue import CATALOGUE
from viewlab.datasets.dataset_import import save_dataset
from viewlab.reporting.study_charts import plot_study
from viewlab.reporting.study_export import render_study
from viewlab.runs.dataset_lookup import load_named_dataset
from viewlab.runs.projection_cache import Projection
from viewlab.runs.run import Run, list_runs
from viewlab.studies import planning
from viewlab.studies.comparison_table import build_comparison_table
from viewlab.studies.definition import Study, load_presets
from viewlab.studies.planning import plan_study
from viewlab.studies.study_store import StoredStudy, list_studies
from viewlab.studies.sweep import check_corruption_settings

SHORT_SETTINGS = {"epochs": 3, "pretrain_epochs": 3}


def build_study(**keys):
    return Study(**{"datasets": ["blobs"], "models": ["pca"], "seeds": 2, **keys})


def run_study(study, queue):
    stored = StoredStudy.submit(plan_study(study, download=False), queue)
    wait_until(lambda: not queue.list_active_jobs())
    return stored


@pytest.fixture(scope="module")
def dataset_cache():
    return {}


@pytest.fixture
def cached_catalogue(dataset_cache, monkeypatch):
    """Make planning read each benchmark dataset once for the whole module."""

    def load_cached_dataset(name):
        if name not in dataset_cache:
            dataset_cache[name] = load_named_dataset(name)
        return dataset_cache[name]

    monkeypatch.setenv("VIEWLAB_DATA", str(require_shared_path("datasets")))
    monkeypatch.setattr(planning, "load_named_dataset", load_cached_dataset)


def test_models_share_the_corruption_and_split_of_each_seed(data, queue):
    study = build_study(
        models=["dua-nets", "pdmf", "noisy-view"],
        settings=SHORT_SETTINGS,
        corruptions=[{"views": [2]}],
        sweep={"strength": [0, 2]},
    )
    masks_by_point = defaultdict(set)
    for point in run_study(study, queue).points:
        result = Run(point["run"]).result()
        assert result.views == (["b"] if point["model"] == "noisy-view" else ["a", "b"])
        masks = result.arrays.corrupted_mask[:, -1].tobytes() + result.arrays.split_codes.tobytes()
        masks_by_point[point["strength"], point["seed"]].add(masks)
    assert [len(masks) for masks in masks_by_point.values()] == [1] * 4
    assert len(set.union(*masks_by_point.values())) == 4


def test_study_survives_failed_runs_and_extension_recomputes_nothing(data, queue):
    study = build_study(datasets=[{"name": "blobs", "views": ["a"]}], models=["cca", "pca"])
    stored = run_study(study, queue)
    assert stored.problems() == {"CCA relates views to each other, so it needs at least two.": 2}
    assert set(stored.table()["model"]) == {"pca"}

    summaries = {run.id: run.load_summary() for run in list_runs() if run.is_done}
    extended = study.replace(models=["pca"], seeds=3)
    assert len(plan_study(extended, download=False).list_remaining_specs()) == 1
    assert set(run_study(extended, queue).table()["seed"]) == {0, 1, 2}
    assert {run_id: Run(run_id).load_summary() for run_id in summaries} == summaries


def test_stored_study_with_a_setting_of_another_kind_can_be_extended(data, queue):
    corruption = {"kind": "missing", "views": ["a"], "fraction": 0.2, "strength": 2.0}
    study_id = run_study(build_study(corruptions=[corruption], seeds=1), queue).id
    study = vl.open_study(study_id).study
    assert study.corruptions == [corruption]
    extended = run_study(study.replace(seeds=2), queue)
    assert set(extended.table()["seed"]) == {0, 1}

    # The exported file omits the unused setting, so it is valid and describes the same runs.
    exported = Study.from_toml(extended.study.to_toml().encode(), "exported.toml")
    check_corruption_settings(exported)
    assert plan_study(exported, download=False).points == extended.points


def test_command_writes_a_tidy_table_and_a_study_file_that_repeats_it(data, tmp_path, capsys):
    table_path, repeated_path, study_path, figure_path = (
        tmp_path / name for name in ("first.csv", "repeated.csv", "study.toml", "figure.html")
    )
    command = "study blobs --models dua-nets,r-nets --noise-view b --strengths 0,2,5 --seeds 2"
    outputs = ["--out", str(table_path), "--save", str(study_path), "--figure", str(figure_path)]
    assert main([*command.split(), "--set", "epochs=3", "--workers", "1", *outputs]) == 0
    assert "12 runs, 12 to train, about" in capsys.readouterr().err
    table = pd.read_csv(table_path)
    assert not table.duplicated(["model", "strength", "seed", "metric"]).any()
    assert (table["metric"] == "kmeans_accuracy").sum() == 12
    assert "DUA-Nets (default)" in figure_path.read_text()

    for run in list_runs():
        run.delete()
    assert main(["study", str(study_path), "--out", str(repeated_path)]) == 0
    assert repeated_path.read_text() == table_path.read_text()
    assert len(list_studies()) == 1


def test_command_exits_with_code_1_if_a_run_fails(data):
    assert main(["study", "blobs", "--models", "cca", "--views", "a", "--seeds", "1"]) == 1


@pytest.mark.parametrize("name", load_presets())
@pytest.mark.parametrize("model_preset", ["default", "paper"])
def test_preset_plan_round_trips_through_toml(name, model_preset, cached_catalogue):
    study = load_presets()[name].replace(preset=model_preset, seeds=1)
    check_corruption_settings(study)
    plan = plan_study(study, download=False)
    assert all(reason.startswith(("caltech7", "ucia")) for reason in plan.skipped)
    parsed = Study.from_toml(plan.study.to_toml().encode(), name)
    assert plan_study(parsed, download=False).points == plan.points


@pytest.mark.parametrize(
    ("name", "published_score"),
    [
        ("dua-nets-table-1", "54.55 ± 0.68"),
        ("dua-nets-table-2", "93.63 ± 0.58"),
        ("pdmf-table-2", "83.36 ± 0.47"),
    ],
)
def test_imported_dataset_is_compared_with_its_published_score(
    name, published_score, queue, monkeypatch
):
    save_dataset(make_blobs(), "caltech101_7")
    with monkeypatch.context() as patch:  # an import that predates the catalogue's entry
        patch.delitem(CATALOGUE, "ucia")
        save_dataset(make_blobs(seed=1), "UCIA")
    assert vl.load("UCIA").n_samples == 180
    preset = load_presets()[name]
    study = preset.replace(
        datasets=preset.datasets[-1:], models=preset.models[:1], seeds=1, settings={"epochs": 10}
    )
    table = run_study(study, queue).load_scores()
    frame = build_comparison_table(study, table, study.metric).to_frame()
    first_section = frame.drop_duplicates("model").set_index("model")
    scores = first_section.drop(columns="where", errors="ignore").iloc[:, 0]
    method = study.published.split()[0]
    assert scores[f"{method}, published"] == published_score
    assert float(scores[f"{method} (default)"]) > 90


def test_each_chart_type_is_plotted_and_exported(queue):
    save_dataset(make_blobs(sample_count=60), "blobs")
    study = build_study(
        models=["dua-nets", "pdmf"], seeds=1, settings=SHORT_SETTINGS, sweep={"strength": [0.5, 1]}
    )
    expected_counts = {
        "curves": 1,
        "heatmap": 1,
        "densities": 1,
        "convergence": 4,
        "relations": 4,
        "embeddings": 4,
    }
    for chart_type, expected_count in expected_counts.items():
        stored = run_study(study.replace(chart=chart_type), queue)
        charts = plot_study(stored, stored.load_scores(), "", Projection.load_or_compute)
        assert len(charts) == expected_count
        assert all(chart.figure.data for chart in charts)
        assert render_study(stored, "svg").count(b'id="axes_') >= expected_count


@pytest.mark.parametrize("model", ["dua-nets", "pdmf", "tmc"])
def test_time_estimate_scales_with_epochs_before_and_after_a_run(model, data):
    def estimate_seconds(**settings):
        study = build_study(models=[model], seeds=1, settings=settings)
        return plan_study(study, download=False).estimate_seconds(worker_count=1)

    assert estimate_seconds(epochs=100_000) > 100 * estimate_seconds()
    measured_seconds = vl.train(data, model, settings={"epochs": 5}).load_summary()["seconds"]
    assert estimate_seconds(epochs=100_000) > 100 * measured_seconds


def test_knn_accuracy_uses_the_corrupted_training_labels():
    corruption = vl.Corruption(kind="wrong-labels", fraction=1, rows="train")
    run = vl.train(make_blobs(), "pca", corruptions=[corruption])
    assert run.result().metrics["knn_accuracy"] < 0.1
