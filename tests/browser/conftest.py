"""Fixtures of the browser tests, which share one server, home directory and browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from browser.browser_helpers import (
    BROWSER_NOT_FOUND_MESSAGE,
    VIEWPORT,
    AppServer,
    find_chromium,
    open_page,
)
from helpers import ROOT, make_blobs, use_home_directory
from viewlab.runs.dataset_registration import ensure_registered
from viewlab.runs.run import list_runs

CHROMIUM_FLAGS = [
    "--disable-gpu",
    # The first page that a renderer process loads takes twice the CPU time of a later one.
    "--renderer-process-limit=1",
    "--disable-site-isolation-trials",
    "--js-flags=--min-semi-space-size=64",  # in MB, for fewer garbage collections
]
LOCAL_URL_PREFIXES = ("http://127.0.0.1:", "blob:", "data:", "file:")
PROCESS_LOCK_DIRECTORY = "owners"
UNEXPECTED_ERROR_PREFIX = "viewlab raised an unexpected error"  # from `errors.format_error`


@pytest.fixture(scope="package")
def shared_home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(autouse=True)
def home(shared_home):
    """The shared server's home directory, which is emptied except for the process locks."""
    with use_home_directory(shared_home) as directory:
        for path in directory.glob("*/"):
            if path.name != PROCESS_LOCK_DIRECTORY:
                shutil.rmtree(path)
        yield directory


@pytest.fixture
def data(home):
    """A stored dataset that is small enough to train and to plot quickly."""
    return ensure_registered(make_blobs(sample_count=60))


@pytest.fixture(scope="package")
def shared_server():
    app_server = AppServer(
        "--no-browser",
        "--models",
        "custom_estimators:Linear",
        # An idle server warms up UMAP, whose compilation takes a minute unless numba has cached it.
        environment={"NUMBA_DISABLE_JIT": "1"},
        cwd=ROOT / "tests",
    )
    yield app_server
    app_server.stop()


@pytest.fixture
def server(shared_server, home, request):
    """The shared server, with an empty queue. A test may stop or restart it."""
    failure_count = request.session.testsfailed
    if not shared_server.is_running:
        shared_server.start()
    yield shared_server
    has_active_runs = any(run.get_status().is_active for run in list_runs())
    if has_active_runs or request.session.testsfailed > failure_count:
        shared_server.stop()  # its jobs must not reach the next test


@pytest.fixture(scope="package")
def context():
    """A browser context whose pages all use one renderer process, and show no animations."""
    with sync_playwright() as playwright:
        executable = find_chromium(playwright, prefer_headless_shell=True)
        if executable is None:
            pytest.skip(BROWSER_NOT_FOUND_MESSAGE)
        with playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS) as browser:
            shared_context = browser.new_context(viewport=VIEWPORT, reduced_motion="reduce")
            shared_context.new_page()  # which keeps the renderer process alive between tests
            yield shared_context


@pytest.fixture
def page(context, tmp_path, request):
    """A page that fails its test if it sends a request to another host, or shows an exception."""
    failure_count, requested_urls = request.session.testsfailed, []
    new_page = open_page(context)
    new_page.on("request", lambda page_request: requested_urls.append(page_request.url))
    yield new_page
    if request.session.testsfailed > failure_count:
        new_page.screenshot(path=tmp_path / "failure.png")
    unexpected_errors = new_page.get_by_text(UNEXPECTED_ERROR_PREFIX)
    exception_count = new_page.get_by_test_id("stException").or_(unexpected_errors).count()
    for tab in context.pages[1:]:
        tab.close()
    context.clear_cookies()
    assert exception_count == 0
    assert [url for url in requested_urls if not url.startswith(LOCAL_URL_PREFIXES)] == []
