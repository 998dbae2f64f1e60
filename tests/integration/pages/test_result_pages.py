"""The result pages render every type of run, including corrupt, pruned and format 1 runs."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import synthetic_data
import viewlab as vl
from apptest_helpers import (
    click_button,
    count_charts,
    find_widget,
    get_page_text,
    open_page,
    open_page_and_wait,
    rerun_until_idle,
)
from custom_estimators import Centroids, Linear, Residuals
from helpers import ROOT, make_blobs
from viewlab.datasets.dataset_import import save_dataset
from viewlab.models.custom import discovery
from viewlab.reporting import embedding_charts
from viewlab.reporting.html_report import render_run_report
from viewlab.runs.projection_cache import get_main_projection
from viewlab.runs.run import list_runs
from viewlab.storage.run_store import MODEL_FILE, RESULT_FILE, SPEC_FILE, RunState
from viewlab.ui.navigation import PAGES

SINGLE_RUN_PAGES = ["train", "uncertainty", "relations", "embeddings"]
RESULT_PAGES = [*SINGLE_RUN_PAGES, "runs"]


@pytest.mark.parametrize("page", PAGES)
def test_page_has_no_error_with_empty_home(page):
    assert not open_page(page).error


@pytest.mark.parametrize("page", RESULT_PAGES)
@pytest.mark.parametrize("run_id", ["0123456789ab", "../../etc/passwd"])
def test_unknown_run_id_shows_error(page, run_id):
    assert "There is no run" in open_page(page, run=run_id).error[0].value


def assert_pages_render_run(run):
    """Assert that each page has charts if it applies to `run`, and else suggests another model."""
    result = run.result()
    for page in SINGLE_RUN_PAGES:
        app = open_page_and_wait(page, run=run.id)
        is_applicable = page in result.pages or (page == "train" and result.history)
        assert not app.error, (run.spec, page, app.error[0].value)
        assert count_charts(app) or not is_applicable, (run.spec, page)
        if page != "train" and not is_applicable and run.spec.dataset != "unlabelled":
            assert "on the same data" in app.button[0].label


def test_result_pages_render_runs_of_every_model_type():
    data = make_blobs(sample_count=160)
    corruptions = [
        vl.Corruption(kind="missing", views=["a"], fraction=0.2),
        vl.Corruption(kind="noise-view", width=3),
    ]
    runs = [
        vl.train(data, model, corruptions=corruptions)
        for model in ("dua-nets", "r-nets", "pdmf", "pdmf-f", "pdmf-p", "svm", "pca")
    ]
    runs.append(vl.train(replace(data, labels=None, name="unlabelled"), views=["a"]))
    runs.append(vl.train(data, "pdmf", preset="paper", settings={"hidden": 8, "epochs": 2}))
    custom_runs = [vl.train(data, estimator) for estimator in (Linear(), Centroids(), Residuals())]
    runs += custom_runs
    discovery.registered_models.clear()  # the app must rely on what these runs stored
    runs += [
        vl.train("toy", "pdmf", settings={"latent_dim": latent_dim, "decoder": "linear"})
        for latent_dim in (3, 9)
    ]
    for run in runs:
        assert_pages_render_run(run)
    assert count_charts(open_page_and_wait("runs", run=[run.id for run in runs])) >= 4
    assert count_charts(open_page_and_wait("runs", run=[run.id for run in custom_runs])) == 5
    for run in custom_runs:
        result = run.result()
        report = render_run_report(result, get_main_projection(result).load_or_compute())
        assert run.spec.model_spec.title in report


def test_pages_show_the_clusters_of_a_run_without_labels():
    run = vl.train(replace(make_blobs(), labels=None, name="clustered"), n_clusters=3)
    app = open_page_and_wait("embeddings", run=run.id)
    assert "The embedding has 3 clusters" in get_page_text(app)
    assert find_widget(app.selectbox, "Colour by").value == "cluster"
    app = open_page_and_wait("uncertainty", run=run.id)
    assert find_widget(app.selectbox, "A curve for each").value == "cluster"


def test_corrupt_or_pruned_run_is_retrained():
    run = vl.train(make_blobs())
    (run.directory / RESULT_FILE).write_bytes(b"oops")
    app = open_page("uncertainty", run=run.id)
    assert "damaged" in app.error[0].value
    assert count_charts(rerun_until_idle(click_button(app, "Train it again"))) == 4
    run.discard_results()
    run.set_status(RunState.PRUNED)
    assert count_charts(open_page_and_wait("uncertainty", run=run.id)) == 4
    (run.directory / SPEC_FILE).write_bytes(b"oops")
    assert open_page("runs").dataframe[0].value["state"].tolist() == ["damaged"]
    assert "damaged" in open_page("runs", run=run.id).error[0].value


def test_corrupt_model_file_is_replaced_by_library_and_by_page():
    data = make_blobs()
    run = vl.train(data, "pdmf")
    path = run.directory / MODEL_FILE
    for retrain_run in (
        lambda: vl.train(data, "pdmf"),
        lambda: rerun_until_idle(click_button(open_page("train", run=run.id), "Train it again")),
    ):
        content = path.read_bytes()
        offset = len(content) // 2
        path.write_bytes(content[:offset] + b"oops" + content[offset + 4 :])
        assert not run.is_model_intact
        retrain_run()
        assert run.model().score(data, data.labels) > 0.9


@pytest.mark.parametrize("model", ["dua-nets", "pdmf"])
def test_uncertainty_page_summarizes_audit(model):
    clean_run = vl.train(make_blobs(), model)
    app = open_page_and_wait("uncertainty", run=clean_run.id)
    assert "Nothing suspect in 180 samples" in app.success[0].value

    zeros = vl.Corruption(kind="zeros", views=["b"], fraction=0.1)
    corrupted_run = vl.train(make_blobs(), model, corruptions=[zeros])
    app = open_page_and_wait("uncertainty", run=corrupted_run.id)
    assert "b is too flat in 18" in app.warning[0].value
    assert app.dataframe[0].value["corrupted b"].tolist() == [True] * 18 + [False] * 162


def test_uncertainty_page_audits_against_a_trusted_reference_and_lists_duplicates():
    data = make_blobs(360)
    save_dataset(data[180:], "trusted")
    save_dataset(make_blobs(widths=(3, 4)), "unrelated")
    gain = vl.Corruption(kind="gain", views=["b"], fraction=1, gain=0.1)
    run = vl.train(data[np.r_[:179, 0]], corruptions=[gain], settings={"epochs": 5})
    app = open_page_and_wait("uncertainty", run=run.id)
    assert not app.warning
    assert app.dataframe[-2].value.to_numpy().tolist() == [["0", "179", "(all)", 1]]

    app = open_page_and_wait("uncertainty", run=run.id, reference="trusted")
    assert "The audit flags 180 of 180 samples" in app.warning[0].value
    assert "flags 180 of the 180 corrupted views" in get_page_text(app)
    assert not run.result().audit.flagged.any()
    app = open_page_and_wait("uncertainty", run=run.id, reference="unrelated")
    assert "reference must have the views" in app.error[0].value


def test_uncertainty_page_plots_uncertainty_of_baseline():
    run = vl.train(make_blobs(), "ecml", settings={"epochs": 20})
    app = open_page("uncertainty", run=run.id)
    assert "Uncertainty" in app.get("plotly_chart")[0].proto.spec


def test_format_1_run_opens_and_offers_audit(home):
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", home)
    old_run = next(run for run in list_runs() if run.spec.model == "dua-nets")
    app = open_page_and_wait("uncertainty", run=old_run.id)
    assert "earlier release" in app.info[0].value
    expected_count = count_charts(app) + 2  # the audit adds the view weight and evidence charts
    app = rerun_until_idle(click_button(app, "Train and audit it anew"))
    assert count_charts(app) == expected_count
    assert old_run.is_done


def test_annotation_groups_densities_and_colors_points():
    batch = np.array(["north", "south"], object)[np.arange(180) % 2]
    run = vl.train(make_blobs(annotations={"batch": batch}))
    for page, parameter in {"uncertainty": "group", "embeddings": "colour"}.items():
        app = open_page_and_wait(page, run=run.id, **{parameter: "column: batch"})
        traces = json.loads(app.get("plotly_chart")[0].proto.spec)["data"]
        assert {trace["name"] for trace in traces} == {"north", "south"}


def test_result_pages_report_no_signal_on_pure_noise():
    run = vl.train(synthetic_data.make_factor_dataset([], seed=1), "pdmf")
    expected_phrases = {
        "train": ["not clearly better than chance", "a random 20% held out"],
        "relations": ["none is shared", "None of the 600 features", "than chance"],
        "uncertainty": ["Mismatches cannot be detected", "Judge by the 30 held-out samples"],
        "embeddings": ["than chance", "Judge by the 30 held-out samples"],
    }
    for page, phrases in expected_phrases.items():
        text = get_page_text(open_page_and_wait(page, run=run.id))
        assert [phrase for phrase in phrases if phrase not in text] == [], (page, text)
    app = open_page_and_wait("embeddings", run=run.id, training="True")
    assert "Judge by" not in get_page_text(app)
    report = render_run_report(run.result(), None)
    assert all(phrase in report for phrase in ("than chance", "none is shared", "robust z-scores"))


def test_pages_accept_continuous_labels():
    run = vl.train(make_blobs(labels=np.random.default_rng(0).normal(size=180)))
    for page in ("data", "playground"):
        assert not open_page_and_wait(page, data="blobs").error
    apps = {page: open_page_and_wait(page, run=run.id) for page in RESULT_PAGES}
    for app in apps.values():
        assert not app.error
        assert not any(metric.label.startswith("k-means") for metric in app.metric)
    assert "coloured by label" in get_page_text(apps["embeddings"])


def test_sample_table_has_every_sample_with_corrupted_views_second():
    noise = vl.Corruption(views=["a"], fraction=1)
    run = vl.train(make_blobs(sample_count=1200), "pca", corruptions=[noise])
    table = open_page_and_wait("embeddings", run=run.id).dataframe[0].value
    assert (len(table), table.columns[1], set(table["corrupted"])) == (1200, "corrupted", {"a"})
    result = run.result()
    embedding = get_main_projection(result).load_or_compute()
    chart = embedding_charts.plot_projection(result, embedding, "noise")
    assert [trace.name for trace in chart.figure.data] == ["corrupted"]
