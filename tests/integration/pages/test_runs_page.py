"""The runs page lists, renames, deletes, compares and exports runs."""

import numpy as np

import viewlab as vl
from apptest_helpers import (
    assert_rendered,
    click_button,
    count_charts,
    find_widget,
    open_page,
    open_page_and_wait,
)
from helpers import make_blobs
from viewlab.reporting.run_text import format_training_script
from viewlab.reporting.uncertainty_charts import plot_aligned_densities
from viewlab.runs.run import list_runs
from viewlab.text import sanitize_file_name
from viewlab.ui.run_comparison import build_comparison_scores


def test_runs_are_filtered_renamed_and_deleted_after_confirmation():
    pca_run, svm_run = vl.train(make_blobs(), "pca"), vl.train(make_blobs(), "svm")
    assert open_page("runs", filter="blobs SVM").dataframe[0].value["run"].tolist() == [svm_run.id]
    app = open_page("runs", run=pca_run.id)
    find_widget(app.text_input, "Name").set_value("my run").run()
    assert pca_run.name == "my run"
    click_button(app, "Delete")
    assert pca_run.exists
    click_button(app, "Delete for good")
    assert [run.id for run in list_runs()] == [svm_run.id]


def test_runs_with_different_specs_have_distinct_titles_and_rows():
    variants = [
        {},
        {"seed": 1},
        {"views": ["a"]},
        {"knn": 5},
        {"test_share": 0.3},
        {"settings": {"latent_dim": 2}},
        {"corruptions": [vl.Corruption(views=["a"])]},
        {"corruptions": [vl.Corruption(views=["a"], seed=1)]},
    ]
    runs = [vl.train(make_blobs(), "pca", **fields) for fields in variants]
    assert len({str(run.spec) for run in runs}) == len(runs)
    table = open_page("runs").dataframe[0].value
    assert not table[["model", "corruption", "seed", "also"]].duplicated().any()


def test_deleted_run_is_reported_by_comparison_and_by_rename():
    runs = [vl.train(make_blobs(), "pca", seed=seed) for seed in range(3)]
    stale_app = open_page("runs", run=runs[0].id)
    runs[0].delete()
    app = open_page_and_wait("runs", run=[run.id for run in runs])
    assert any(runs[0].id in error.value for error in app.error)
    assert count_charts(app) == 2
    find_widget(stale_app.text_input, "Name").set_value("renamed")
    assert "It was deleted" in assert_rendered(stale_app.run()).error[0].value
    assert not runs[0].directory.exists()


def test_comparison_plots_corrupted_view_on_common_axis():
    noise = vl.Corruption(views=["b"], strength=4)
    runs = [vl.train(make_blobs(), corruptions=corruptions) for corruptions in ([], [noise])]
    app = open_page("runs", run=[run.id for run in runs])
    assert find_widget(app.selectbox, "Sigma of").value == "b"
    results = [run.result() for run in runs]
    clean_range, noisy_range = (
        chart.figure.layout.xaxis.range for chart in plot_aligned_densities(results, "b")
    )
    assert clean_range == noisy_range
    noisy_arrays = results[1].arrays
    assert noisy_range[1] > np.median(noisy_arrays.sigma[noisy_arrays.corrupted_mask])
    table = build_comparison_scores(results, ["clean", "noisy"])
    assert len(table) == sum(len(result.metrics) for result in results)


def test_exports_have_distinct_file_names_and_all_scores():
    result = vl.train(make_blobs()).result()
    tables, run_name = result.tables(), "n" * 100
    file_names = {sanitize_file_name(f"{run_name}-{result.id[:6]}-{name}") for name in tables}
    assert len(file_names) == len(tables)
    assert sorted(tables["scores"]()["value"]) == sorted(result.metrics.values())
    assert "This name exists only where the data was imported" in format_training_script(
        result.spec
    )
