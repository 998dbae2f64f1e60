"""The time of each feature in the library, the shell and the browser, at two dataset sizes."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
from playwright.sync_api import Page

import viewlab as vl
from benchmarks.browser import (
    CHART_TITLE,
    create_server,
    launch_browser,
    wait_for_text,
    wait_for_warm_workers,
)
from benchmarks.common import (
    HANDWRITTEN_WIDTHS,
    make_synthetic_dataset,
    measure_call,
    measure_seconds,
    print_table,
    use_temporary_home,
)
from benchmarks.end_to_end import measure_command
from browser.browser_helpers import AppServer, open_isolated_page, upload_files, wait_for_idle
from viewlab.runs.run import list_runs

SAMPLE_COUNTS = (2000, 20_000)
FEATURES = ["read CSV files", "audit", "markers", "train PDMF", "predict"]


def report_feature_time() -> None:
    """Print the seconds of each of `FEATURES`, for each interface and sample count."""
    with use_temporary_home():
        vl.predict(vl.train("toy", "pdmf"), "toy")  # warm-up of the library's lazy imports
    durations = {}  # by column, in the order of `FEATURES`
    for sample_count in SAMPLE_COUNTS:
        with use_temporary_home() as directory:
            paths = _write_csv_files(sample_count, directory)
            with use_temporary_home():
                durations[f"library, {sample_count:,}"] = _measure_library(paths)
            with use_temporary_home():
                durations[f"shell, {sample_count:,}"] = _measure_shell(paths)
            with launch_browser() as browser, create_server() as server:
                page = open_isolated_page(browser)
                durations[f"browser, {sample_count:,}"] = _measure_browser(paths, page, server)
    rows = (
        [feature, *(f"{column[index]:.1f}" for column in durations.values())]
        for index, feature in enumerate(FEATURES)
    )
    print_table("Seconds, by interface and samples", ["", *durations], rows)


def _write_csv_files(sample_count: int, directory: Path) -> list[Path]:
    """Write a file for each view of a synthetic dataset and for its labels; return the paths."""
    data = make_synthetic_dataset(sample_count, HANDWRITTEN_WIDTHS)
    frames = {name: pd.DataFrame(view).add_prefix(f"{name}-") for name, view in data.views.items()}
    frames["labels"] = pd.DataFrame({"label": data.labels})
    for name, frame in frames.items():
        frame.rename(index="s{}".format).to_csv(directory / f"{name}.csv", index_label="id")
    return sorted(directory.glob("*.csv"))


def _measure_library(paths: list[Path]) -> list[float]:
    data = vl.load(paths)
    read_seconds = measure_seconds(lambda: vl.load(paths))
    audit_seconds = measure_seconds(lambda: vl.audit(data))
    marker_seconds = measure_seconds(lambda: vl.markers(data))
    train_seconds, run = measure_call(lambda: vl.train(data, "pdmf"))
    predict_seconds = measure_seconds(lambda: vl.predict(run, data))
    return [read_seconds, audit_seconds, marker_seconds, train_seconds, predict_seconds]


def _measure_shell(paths: list[Path]) -> list[float]:
    commands = [["inspect"], ["audit"], ["markers"], ["train", "--model", "pdmf"]]
    durations = [measure_command(*arguments, *paths) for arguments in commands]
    (run,) = list_runs()
    return [*durations, measure_command("predict", run.id, *paths)]


def _measure_browser(paths: list[Path], page: Page, server: AppServer) -> list[float]:
    def measure_action(action: Callable[[], object], selector: str, expected_text: str) -> float:
        """Return the seconds from `action`, on an idle server, until `expected_text` appears."""
        wait_for_idle(page)
        wait_for_warm_workers(server)
        return measure_seconds(lambda: (action(), wait_for_text(page, selector, expected_text)))

    def upload_dataset() -> None:
        upload_files(page, paths)

    def click_control(label: str) -> None:
        page.locator("button, label, a").filter(has_text=label).last.click()

    page.goto(f"{server.url}/data?tab=import")
    read_seconds = measure_action(upload_dataset, "button", "Keep this dataset")
    click_control("Keep this dataset")
    marker_seconds = measure_action(lambda: click_control("Find markers"), "p", "a class apart")
    dataset_name = page.evaluate("new URL(location).searchParams.get('data')")
    page.goto(f"{server.url}/train?data={dataset_name}&model=pdmf")
    train_button = page.get_by_test_id("stBaseButton-primary")
    train_seconds = measure_action(train_button.click, CHART_TITLE, "Confusion")
    predict_seconds = measure_action(upload_dataset, "button", "Predictions and embedding")
    audit_seconds = measure_action(
        lambda: click_control("See its uncertainty"), CHART_TITLE, "Trust"
    )
    return [read_seconds, audit_seconds, marker_seconds, train_seconds, predict_seconds]
