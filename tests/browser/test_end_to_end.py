"""The main workflows, from the choice of data to the exported results."""

import io
import re

import numpy as np
import pandas as pd
import psutil
from playwright.sync_api import expect

import viewlab as vl
from browser.browser_helpers import (
    click_button,
    download_file,
    get_button,
    get_chart,
    get_error_alert,
    get_metric,
    lasso_left_half,
    navigate_to,
    select_option,
    upload_files,
    wait_for_idle,
)
from helpers import make_blobs, wait_until
from viewlab.runs.run import list_runs
from viewlab.storage.run_store import RunState


def read_metric(page, label):
    return float(get_metric(page, label).inner_text().rstrip("%"))


def read_run_id(page):
    """Wait until the page's URL has a run id, and return it."""
    expect(page).to_have_url(re.compile(r"run=[0-9a-f]{12}"))
    return re.search(r"run=(\w+)", page.url)[1]


def download_csv(page, label, **options):
    return pd.read_csv(io.BytesIO(download_file(page, label)), **options)


def test_both_models_are_trained_exported_and_shown_after_a_restart(server, page, tmp_path):
    page.goto(f"{server.url}/data")
    expect(page.get_by_text("R. Duin").first).to_be_visible()
    select_option(page, "Corruption", "Gaussian noise")
    expect(get_chart(page, "pixels, before and after")).to_be_visible()
    click_button(page, "Train on this")
    page.get_by_text("Model settings").click()
    page.get_by_role("spinbutton", name=re.compile("^`?epochs")).fill("120")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("epochs=120"))
    click_button(page, "Train")
    (run,) = wait_until(list_runs)
    wait_until(lambda: run.get_progress()["history"])
    with server.suspend_workers():  # otherwise the run can finish before a slow browser shows it
        expect(get_chart(page, "Loss")).to_be_visible()
        dua_nets_id = read_run_id(page)
        page.reload()
        expect(get_button(page, "Cancel")).to_be_visible()
        assert vl.open_run(dua_nets_id).get_status().state == RunState.RUNNING
    expect(page.get_by_text("With noise 1 on 50% of pixels").first).to_be_visible()
    assert read_metric(page, "AUROC of sigma") >= 0.99
    assert read_metric(page, "k-means accuracy") >= 80
    assert [run.id for run in list_runs()] == [dua_nets_id]

    navigate_to(page, "Relations")  # which requires a PDMF run, and offers to train one
    click_button(page, "Train PDMF on the same data")
    expect(get_chart(page, "MSBN scales")).to_be_visible()
    assert read_metric(page, "Test accuracy") >= 98
    assert read_metric(page, "Scales at zero") > 0
    pdmf_id = read_run_id(page)
    click_button(page, "Export")
    scales = download_csv(page, "Scales (CSV)", index_col="view")
    np.testing.assert_allclose(scales, vl.open_run(pdmf_id).result().arrays["scales"], rtol=1e-6)
    model_path, report_path = tmp_path / "model.npz", tmp_path / "report.html"
    model_path.write_bytes(download_file(page, "Trained model"))
    digits = vl.load("handwritten")
    assert vl.load_model(model_path).score(digits, digits.labels) > 0.98
    report_path.write_bytes(download_file(page, "Report (HTML)"))

    server.stop()
    page.goto(report_path.as_uri())
    expect(page.locator(".js-plotly-plot .gtitle")).to_have_count(9)

    server.start()
    for path, title in [
        (f"uncertainty?run={dua_nets_id}", "Uncertainty"),
        (f"relations?run={pdmf_id}", "Relation matrices W"),
        (f"embeddings?run={pdmf_id}&colour=noise", "Fused representation"),
    ]:
        page.goto(f"{server.url}/{path}")
        expect(get_chart(page, title)).to_be_visible()
        expect(page.get_by_test_id("stTopNavLink")).to_have_count(9)
    legend = get_chart(page, "Fused representation").locator(".legendtext")
    expect(legend).to_have_text(["clean", "corrupted"])


def test_umap_is_computed_in_a_worker_without_torch(server, page):
    # The shared server runs umap-learn without numba's JIT, which is fast only for few samples.
    run = vl.train(make_blobs(sample_count=30), "pca", corruptions=[vl.Corruption(views=["a"])])
    page.goto(f"{server.url}/embeddings?run={run.id}&method=umap&colour=noise")
    chart = get_chart(page, "Fused representation")
    expect(chart).to_be_visible()
    expect(chart).to_contain_text("UMAP 1")
    expect(chart.locator(".legendtext")).to_have_text(["clean", "corrupted"])
    (worker,) = server.list_umap_workers()
    assert not psutil.LINUX or not any("libtorch" in m.path for m in worker.memory_maps())


def test_uploaded_tables_are_joined_by_id_and_the_ids_reach_the_plot(server, page, tmp_path):
    data, sample_ids = make_blobs(), pd.Index([f"patient-{i}" for i in range(180)], name="id")
    tables = {
        name: pd.DataFrame(view, sample_ids).add_prefix(name) for name, view in data.views.items()
    }
    diagnoses = np.array(["ash", "elm", "oak"])[data.labels]
    tables["labels"] = pd.DataFrame({"diagnosis": diagnoses}, sample_ids)
    for seed, (name, table) in enumerate(tables.items()):
        table.sample(frac=1, random_state=seed).to_csv(tmp_path / f"{name}.csv")
    (tmp_path / "empty.csv").touch()

    page.goto(f"{server.url}/data?tab=import")
    upload_files(page, tmp_path / "empty.csv")
    expect(get_error_alert(page)).to_contain_text("empty.csv")
    page.reload()
    upload_files(page, [tmp_path / f"{name}.csv" for name in tables])
    expect(page.get_by_text("180 samples, 2 views, 3 classes").first).to_be_visible()
    page.get_by_role("textbox", name="Name").fill("trial")
    page.keyboard.press("Enter")
    click_button(page, "Keep this dataset")
    click_button(page, "Train on this")
    click_button(page, "Train")
    assert read_metric(page, "k-means accuracy") > 95

    navigate_to(page, "Embeddings")
    chart = get_chart(page, "Fused representation")
    expect(chart).to_be_visible()
    wait_for_idle(page)
    chart.locator(".scatterlayer .point").last.hover(force=True)
    tooltip = chart.locator(".hovertext")
    expect(tooltip).to_contain_text(re.compile(r"sample patient-\d+class oak"))
    hovered_index = int(re.search(r"patient-(\d+)", tooltip.text_content())[1])
    assert data.labels[hovered_index] == 2

    lasso_left_half(page, chart)
    heading = page.get_by_text(re.compile(r"\d+ samples selected on the plot")).last
    selected_count = int(heading.inner_text().split()[0])
    selection = download_csv(page, "These rows (CSV)")
    assert 0 < selected_count == len(selection) < 180
    assert selection["sample"].str.startswith("patient-").all()
    # Streamlit's table download does not escape formulas, so it must be hidden.
    expect(page.locator("button[aria-label='Download as CSV']").first).to_be_attached()
    assert page.get_by_role("button", name="Download as CSV").count() == 0
    navigate_to(page, "Uncertainty")
    expect(get_chart(page, "Uncertainty").locator(".legendtext").last).to_have_text("selected")

    navigate_to(page, "Data")
    click_button(page, "Delete this dataset")
    wait_for_idle(page)
    assert vl.load("trial").n_samples == 180  # deletion requires a confirmation
    click_button(page, "Delete")
    expect(page.get_by_text("R. Duin").first).to_be_visible()


def test_import_error_names_the_control_and_options_preserve_the_name(server, page, tmp_path):
    data = make_blobs(seed=5)
    np.savetxt(tmp_path / "coded.csv", np.c_[data.views["a"], data.labels], delimiter=",")
    page.goto(f"{server.url}/data?tab=import")
    upload_files(page, tmp_path / "coded.csv")
    error, name_input = get_error_alert(page), page.get_by_role("textbox", name="Name")
    expect(error).to_contain_text("Specify “column 13” under “Labels” if it is the labels")
    select_option(page, "Labels", "There is none")
    name_input.fill("my codes")
    page.keyboard.press("Enter")
    select_option(page, "Labels", "Work it out")
    expect(error).to_be_visible()
    select_option(page, "Labels", "There is none")
    expect(name_input).to_have_value("my codes")


def test_uploaded_batch_is_predicted_and_covariate_shift_is_reported(server, page, tmp_path):
    data = make_blobs(sample_count=220, seed=7)
    frame = pd.DataFrame(50 + data.views["a"], [f"s{i}" for i in range(220)]).add_prefix("g")
    frame[:180].assign(label=data.labels[:180]).to_csv(tmp_path / "training.csv")
    frame[180:].iloc[:, ::-1].to_csv(tmp_path / "batch.csv")
    (frame[180:] - 50).to_csv(tmp_path / "shifted.csv")
    page.goto(f"{server.url}/data?tab=import")
    upload_files(page, tmp_path / "training.csv")
    click_button(page, "Keep this dataset")
    click_button(page, "Train on this")
    select_option(page, "Model", "PDMF")
    click_button(page, "Train")

    expect(page.get_by_text("Predict new samples")).to_be_visible()
    upload_files(page, tmp_path / "batch.csv")
    predictions = download_csv(page, "Predictions and embedding (CSV)")
    assert predictions["sample"].tolist() == list(frame.index[180:])
    assert (predictions["predicted"] == data.labels[180:]).mean() > 0.9
    expect(get_error_alert(page)).to_have_count(0)

    page.reload()
    expect(page.get_by_text("Predict new samples")).to_be_visible()
    upload_files(page, tmp_path / "shifted.csv")
    expect(get_error_alert(page)).to_contain_text("unlike the training data")


def test_study_survives_a_reload_and_exports_its_table(server, page, data):
    page.goto(f"{server.url}/studies?data={data.name}&values=0,3&seeds=3")
    expect(page.get_by_text("12 runs: about").first).to_be_visible()
    with server.suspend_workers():  # so that unfinished runs remain to be cancelled
        click_button(page, "Start the study")
        expect(page).to_have_url(re.compile("study=[0-9a-f]{12}"))
        click_button(page, "Cancel")
        wait_until(lambda: any(run.get_status().state == RunState.CANCELLED for run in list_runs()))
    expect(page.get_by_text("the rest did not finish").first).to_be_visible()
    with server.suspend_workers():
        click_button(page, "Resume")
        expect(page.get_by_text("to go").first).to_be_visible()
        page.reload()
        expect(page.get_by_text("to go").first).to_be_visible()
    expect(page.get_by_text("All 12 runs done").first).to_be_visible()
    expect(get_chart(page, f"{data.name}: noise strength")).to_be_visible()
    select_option(page, "Score", "NMI")
    click_button(page, "Export")
    assert b">NMI (%)<" in download_file(page, "Figure (SVG)")
    assert b"NMI in percent" in download_file(page, "Table (LaTeX)")
    scores = download_csv(page, "Every run's scores (CSV)").query("metric == 'nmi'")
    assert scores.groupby(["model", "strength"]).size().tolist() == [3] * 4
    wait_until(lambda: all(run.is_pinned for run in list_runs()))


def test_custom_estimator_from_the_command_line_is_trained_and_swept(server, page, data):
    model = "custom_estimators:Linear"  # the shared server's `--models`
    page.goto(f"{server.url}/train?data={data.name}&model={model}&model.C=0.5")
    expect(page.get_by_text("A logistic regression on all views.").first).to_be_visible()
    click_button(page, "Train")
    assert read_metric(page, "Test accuracy") > 90
    assert vl.open_run(read_run_id(page)).spec.settings == {"C": 0.5}
    page.goto(f"{server.url}/studies?data={data.name}&models={model}&axis=C&seeds=2")
    click_button(page, "Start the study")
    expect(page.get_by_text("All 6 runs done").first).to_be_visible()
    expect(get_chart(page, f"{data.name}: C")).to_contain_text(model)
