"""The app's start-up time and the latency of its interactions, in Chromium."""

import contextlib
import functools
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright
from sklearn.manifold import TSNE

import viewlab as vl
from benchmarks.common import (
    HANDWRITTEN_WIDTHS,
    make_synthetic_dataset,
    measure_seconds,
    print_table,
    use_temporary_home,
)
from browser.browser_helpers import (
    BROWSER_NOT_FOUND_MESSAGE,
    AppServer,
    click_button,
    find_chromium,
    navigate_to,
    open_isolated_page,
    wait_for_idle,
)
from viewlab.runs.run import list_runs
from viewlab.ui.services import IDLE_DELAY_SECONDS

CHART_TITLE = ".gtitle"
INITIAL_STRENGTH = 6  # of the playground's noise
MAX_IDLE_CPU_FRACTION = 0.1
TSNE_TITLE = "scikit-learn's t-SNE of 2,000 points"
USER_COUNT = 20

# The end of the title of each playground chart, followed by the start of its subtitle.
DENSITY_CHART = "UncertaintyDUA-Nets (default)"
MODEL_CHART = "viewdefault recipe"
BASELINE_CHART = "alikedefault recipe"


@contextlib.contextmanager
def launch_browser() -> Iterator[Browser]:
    """Yield headless Chromium, with an empty home directory in effect."""
    with use_temporary_home(), sync_playwright() as playwright:
        executable = find_chromium(playwright) or sys.exit(BROWSER_NOT_FOUND_MESSAGE)
        yield playwright.chromium.launch(executable_path=executable)


def create_server() -> AppServer:
    return AppServer("--no-browser", stdout=subprocess.DEVNULL)


def wait_for_text(page: Page, selector: str, text: str) -> None:
    """Wait for an element that contains `text`. Playwright's assertions poll too slowly to time."""
    script = "([s, t]) => [...document.querySelectorAll(s)].some(e => e.textContent.includes(t))"
    page.wait_for_function(script, arg=[selector, text], polling=30, timeout=600_000)


def wait_for_warm_workers(server: AppServer) -> None:
    """Wait until the UMAP worker has started, and the server's processes use almost no CPU."""
    if not server.list_umap_workers():
        time.sleep(IDLE_DELAY_SECONDS + 1)
    while True:
        processes = server.list_processes()
        initial_cpu_seconds = sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(1)
        final_cpu_seconds = sum(sum(process.cpu_times()[:2]) for process in processes)
        if final_cpu_seconds - initial_cpu_seconds < MAX_IDLE_CPU_FRACTION:
            return


def report_startup_time() -> None:
    """Print the median seconds from starting the server to the playground's charts."""
    with launch_browser() as browser:
        measurements = [_measure_startup(browser) for _ in range(4)]
    medians = np.median(measurements[1:], axis=0)  # the first start compiles the bytecode
    stages = ["first chart", "first KDE and scores", "complete playground"]
    rows = ([stage, f"{seconds:.1f}"] for stage, seconds in zip(stages, medians, strict=True))
    print_table("From starting the server", ["", "seconds"], rows)


def _measure_startup(browser: Browser) -> list[float]:
    """Return the seconds until any chart, the density chart, and all three charts are shown."""
    page, elapsed_seconds = open_isolated_page(browser), []
    with use_temporary_home():
        start_time = time.perf_counter()
        with create_server() as server:
            page.goto(server.url)
            for title in ("", "Uncertainty", "DUA-Nets:", "R-Nets:"):
                wait_for_text(page, CHART_TITLE, title)
                elapsed_seconds.append(time.perf_counter() - start_time)
            page.context.close()
    return [*elapsed_seconds[:2], elapsed_seconds[-1]]


def report_interaction_time() -> None:
    """Print the latency of each interaction, and its ratio to scikit-learn's t-SNE."""
    with launch_browser() as browser:
        page = open_isolated_page(browser)
        with create_server() as server:
            page.goto(server.url)
            wait_for_text(page, CHART_TITLE, "R-Nets:")
            durations = _measure_slider(page, server) | _measure_navigation(page)

            training_page = open_isolated_page(browser)
            training_page.goto(f"{server.url}/train?epochs=100000")
            click_button(training_page, "Train")
            wait_for_text(training_page, CHART_TITLE, "Loss")
            training_page.context.close()
            for title, seconds in _measure_navigation(page).items():
                durations[f"{title}, while training"] = seconds
        durations |= _measure_large_run(page)
    print_table(
        "In the browser",
        ["", "seconds", "over scikit-learn's t-SNE"],
        (
            [title, f"{seconds:.2f}", f"{seconds / durations[TSNE_TITLE]:.2f}"]
            for title, seconds in durations.items()
        ),
    )


def _decrement_slider(page: Page, new_strength: int) -> None:
    """Lower the focused slider by one, and wait until all three charts are redrawn."""
    page.keyboard.press("PageDown")
    for title in (DENSITY_CHART, MODEL_CHART, BASELINE_CHART):
        wait_for_text(page, CHART_TITLE, f"{title}, noise {new_strength} on")


def _measure_slider(page: Page, server: AppServer) -> dict[str, float]:
    """Return the median seconds of a slider change, and of two reference workloads.

    The measurements are interleaved, because the speed of a shared machine drifts.
    """
    data = vl.add_noise(vl.load("handwritten", views=["pixels", "fourier"]), ["pixels"], 3)
    embedding = vl.DUANets().fit_transform(data)

    def fit_both_models() -> None:
        for uncertainty in ("residual", None):
            vl.DUANets(uncertainty=uncertainty).fit(data)

    page.get_by_role("slider", name="Noise strength").focus()
    measurements = []
    for strength in range(INITIAL_STRENGTH - 1, 0, -1):
        wait_for_warm_workers(server)
        tsne_seconds = measure_seconds(lambda: TSNE(random_state=0).fit(embedding))
        fit_seconds = measure_seconds(fit_both_models)
        wait_for_warm_workers(server)
        slider_seconds = measure_seconds(functools.partial(_decrement_slider, page, strength))
        measurements.append([tsne_seconds, fit_seconds, slider_seconds])
    titles = [TSNE_TITLE, "the two fits alone, sequentially", "slider to three new charts"]
    return dict(zip(titles, np.median(measurements, axis=0), strict=True))


def _measure_navigation(page: Page) -> dict[str, float]:
    """Return the median seconds of a change of page, and of a change of colouring."""

    def measure_page_change(page_title: str, expected_text: str) -> float:
        start_time = time.perf_counter()
        navigate_to(page, page_title)
        wait_for_text(page, ".annotation-text, .legendtext", expected_text)
        return time.perf_counter() - start_time

    def measure_color_change(option: str, expected_legend: str) -> float:
        page.get_by_role("combobox", name="Colour by").click()
        page.get_by_role("option", name=option, exact=True).hover()
        start_time = time.perf_counter()
        page.mouse.down()
        page.mouse.up()
        wait_for_text(page, "[class*=st-key-scatter] .legendtext", expected_legend)
        return time.perf_counter() - start_time

    page_durations, color_durations = [], []
    for _ in range(3):
        for page_title, expected_text in [("Uncertainty", "fourier"), ("Embeddings", "9")]:
            page_durations.append(measure_page_change(page_title, expected_text))
            wait_for_idle(page)
        for option, expected_legend in [("noise", "corrupted"), ("class", "9")]:
            color_durations.append(measure_color_change(option, expected_legend))
            wait_for_idle(page)
    return {
        "change of page": float(np.median(page_durations)),
        "change of colouring": float(np.median(color_durations)),
    }


def _measure_large_run(page: Page) -> dict[str, float]:
    """Return the seconds until the density charts of a large run appear, and then its t-SNE."""

    def open_uncertainty_page() -> None:
        navigate_to(page, "Uncertainty")
        wait_for_text(page, CHART_TITLE, "Uncertainty")

    run = vl.train(vl.add_noise(make_synthetic_dataset(20_000, HANDWRITTEN_WIDTHS), ["view-1"]))
    with create_server() as server:
        page.goto(f"{server.url}/runs")
        wait_for_text(page, "h1", "Runs")
        wait_for_warm_workers(server)
        density_seconds = measure_seconds(open_uncertainty_page)
        tsne_seconds = measure_seconds(lambda: wait_for_text(page, CHART_TITLE, "Fused"))
        assert run.id in page.url
    return {"20,000 samples: KDEs": density_seconds, "20,000 samples: then t-SNE": tsne_seconds}


def report_concurrent_users() -> None:
    """Print the latency and the server's memory when `USER_COUNT` users move their sliders."""
    with launch_browser() as browser, create_server() as server:
        pages = [open_isolated_page(browser) for _ in range(USER_COUNT)]
        for page in pages:
            page.goto(server.url)
            wait_for_text(page, CHART_TITLE, "R-Nets:")
        wait_for_warm_workers(server)
        strengths = [5 - index % 5 for index in range(USER_COUNT)]
        start_time = time.perf_counter()
        for page, strength in zip(pages, strengths, strict=True):
            for _ in range(INITIAL_STRENGTH - strength):
                page.get_by_role("slider", name="Noise strength").press("PageDown")
        for page, strength in zip(pages, strengths, strict=True):
            wait_for_text(page, CHART_TITLE, f"{BASELINE_CHART}, noise {strength} on")
        seconds = time.perf_counter() - start_time
        run_count = sum(run.is_done for run in list_runs())
        total_bytes = sum(process.memory_full_info().pss for process in server.list_processes())
    print_table(
        "Twenty browsers on the same machine move their sliders",
        ["seconds until all show their result", "runs computed", "server and workers (GB)"],
        [[f"{seconds:.0f}", run_count, f"{total_bytes / 1e9:.1f}"]],
    )
