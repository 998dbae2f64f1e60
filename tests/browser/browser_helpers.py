"""Control of a viewlab server and of Chromium, for the browser tests and benchmarks."""

import contextlib
import os
import shutil
import urllib.error
import urllib.request
import weakref
from pathlib import Path

import psutil
from playwright.sync_api import expect
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

from helpers import find_free_port, has_exited, start_viewlab, wait_until

TIMEOUT_MS = 90_000
VIEWPORT = {"width": 1280, "height": 900}
BROWSER_NOT_FOUND_MESSAGE = (
    "No browser was found. Install Chromium (apt-get install chromium, or .venv/bin/playwright "
    "install chromium), or set VIEWLAB_BROWSER to a Chrome executable."
)
TABLE_ROW_HEIGHT, TABLE_FIRST_ROW_Y = 35, 52  # in pixels

_rerun_trackers = weakref.WeakKeyDictionary()  # by page


class AppServer:
    """A `viewlab` server process on the loopback interface. `with` starts and stops it.

    `arguments` are appended to the command line, `environment` to the inherited environment, and
    `options` are passed to `Popen`. A restart keeps the port.
    """

    def __init__(self, *arguments, environment=None, **options):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = None
        self._arguments = ["--port", self.port, *arguments]
        self._environment = environment or {}
        self._options = options

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def spawn(self):
        """Start the process, without waiting until it listens."""
        environment = os.environ | self._environment
        self.process = start_viewlab(*self._arguments, env=environment, **self._options)

    def start(self):
        """Start the process, and wait until it responds to HTTP requests."""
        self.spawn()
        wait_until(lambda: self.request_status("/_stcore/health"))

    def stop(self):
        """Kill the server and its descendants, so that none keeps using the CPU."""
        if not self.is_running:
            return
        processes = self.list_processes()
        _apply_to_processes(psutil.Process.kill, processes)
        self.process.communicate()  # which also closes its pipes
        wait_until(lambda: all(map(has_exited, processes)))

    def request_status(self, path, **headers):
        """Return the HTTP status of a GET request, or None if the server does not listen yet."""
        assert self.is_running, f"The server has exited with code {self.process.returncode}."
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(urllib.request.Request(self.url + path, headers=headers)) as response:
                return response.status
        except urllib.error.HTTPError as error:
            return error.code
        except OSError:
            return None

    def read_printed_urls(self):
        """Return the guest URL and the admin URL. Requires a token, and `stdout=PIPE` as text."""
        urls = (line.strip() for line in self.process.stdout if "://" in line)
        return next(urls), next(urls)

    def list_processes(self):
        """Return the server process, followed by its descendants."""
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def list_umap_workers(self):
        return [
            process
            for process in self.list_processes()
            if not has_exited(process) and "umap" in process.cmdline()
        ]

    @contextlib.contextmanager
    def suspend_workers(self):
        """Suspend the fork server and the workers, so that no job progresses during the block."""
        workers = self.list_processes()[1:]
        _apply_to_processes(psutil.Process.suspend, workers)
        try:
            yield
        finally:
            _apply_to_processes(psutil.Process.resume, workers)


def _apply_to_processes(method, processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):  # a cancellation can kill a worker
            method(process)


class RerunTracker:
    """Follows a page's WebSocket, to tell whether a requested rerun of the script is outstanding.

    The DOM reports a rerun only once the server has started it, which a busy machine can delay
    indefinitely. The automatic reruns of a polling fragment are ignored.
    """

    def __init__(self, page):
        self.is_pending = self._has_started = False
        page.on("websocket", self._attach_socket)

    def _attach_socket(self, socket):
        self.is_pending = False  # a request on an earlier connection gets no response
        socket.on("framesent", self._handle_sent_frame)
        socket.on("framereceived", self._handle_received_frame)

    def _handle_sent_frame(self, payload):
        message = BackMsg.FromString(payload)
        if message.HasField("rerun_script") and not message.rerun_script.is_auto_rerun:
            self.is_pending, self._has_started = True, False

    def _handle_received_frame(self, payload):
        if not self.is_pending:
            return
        message = ForwardMsg.FromString(payload)
        if message.HasField("new_session"):  # the first message of every rerun
            self._has_started = True
        elif message.HasField("script_finished") and self._has_started:
            self.is_pending = message.script_finished == ForwardMsg.FINISHED_EARLY_FOR_RERUN


def find_chromium(playwright, prefer_headless_shell=False):
    """Return the path of a Chromium executable, or None if there is none.

    The headless shell has the same engine and no browser interface, so it uses less CPU time.
    Benchmarks use the full browser, as users do.
    """
    names = [
        os.environ.get("VIEWLAB_BROWSER", ""),
        "chromium-headless-shell" if prefer_headless_shell else "",
        "chromium",
        "chromium-browser",
        "google-chrome",
    ]
    path = next(filter(None, map(shutil.which, names)), playwright.chromium.executable_path)
    return path if Path(path).exists() else None


def open_page(context):
    """Return a new page of the browser context `context`, on which `wait_for_idle` works."""
    expect.set_options(timeout=TIMEOUT_MS)
    page = context.new_page()
    page.set_default_timeout(TIMEOUT_MS)
    _rerun_trackers[page] = RerunTracker(page)
    return page


def open_isolated_page(browser):
    """Return a page in a new context, which shares no cookies or cache with any other page."""
    return open_page(browser.new_context(viewport=VIEWPORT))


@contextlib.contextmanager
def delay_scripts(page, pattern="*"):
    """Simulate a slow network: block the matching scripts that the connected app requests."""
    sockets, blocked_routes = [], []

    def handle_route(route):
        if sockets:
            blocked_routes.append(route)
        else:
            route.continue_()

    page.on("websocket", lambda socket: sockets.append(socket))
    page.route(f"**/static/js/{pattern}", handle_route)
    yield
    assert blocked_routes
    page.unroute_all()


def wait_for_animation_frames(page):
    """Wait for two animation frames, in which the page handles its input and renders."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def wait_for_idle(page):
    """Wait until every requested rerun has finished, and the browser has loaded its elements."""

    def has_rerun_finished():
        wait_for_animation_frames(page)  # Playwright delivers WebSocket events during a call
        return not _rerun_trackers[page].is_pending

    idle_app = page.locator("[data-test-script-state=notRunning]")
    idle_app.wait_for(state="attached")  # a page that is still loading has requested no rerun yet
    wait_until(has_rerun_finished)
    wait_for_animation_frames(page)
    idle_app.wait_for(state="attached")
    expect(page.get_by_test_id("stSkeleton")).to_have_count(0)


def get_chart(page, title):
    """Return the locator of a chart: the last match, as a rerun briefly shows its predecessor."""
    return page.locator(".js-plotly-plot").filter(has=page.locator(".gtitle", has_text=title)).last


def get_metric(page, label):
    metrics = page.get_by_test_id("stMetric").filter(has_text=label)
    return metrics.get_by_test_id("stMetricValue").last


def get_button(page, label):
    return page.locator("button:visible").filter(has=page.get_by_text(label, exact=True)).last


def get_error_alert(page):
    return page.get_by_test_id("stAlertContentError")


def click_button(page, label):
    """Click a button once the page is idle, since a rerun can replace it during the click."""
    wait_for_idle(page)
    get_button(page, label).click()


def select_option(page, label, option):
    """Select `option` in the select box `label`, and wait for the rerun."""
    wait_for_idle(page)
    page.get_by_role("combobox", name=label).first.click()
    page.get_by_role("option", name=option, exact=True).click()
    wait_for_idle(page)


def navigate_to(page, page_title):
    page.get_by_test_id("stTopNavLink").filter(has_text=page_title).first.click()


def upload_files(page, paths):
    page.locator("input[type=file]").set_input_files(paths)


def download_file(page, label):
    """Click the download button `label`, and return the contents of the file."""
    with page.expect_download() as download:
        click_button(page, label)
    return Path(download.value.path()).read_bytes()


def lasso_left_half(page, chart):
    box = chart.locator(".nsewdrag").bounding_box()
    left, middle = box["x"] + 2, box["x"] + box["width"] / 2
    top, bottom = box["y"] + 2, box["y"] + box["height"] - 2
    page.mouse.move(left, top)
    page.mouse.down()
    for corner in [(middle, top), (middle, bottom), (left, bottom)]:
        page.mouse.move(*corner, steps=8)
    page.mouse.up()


def click_row_checkbox(page, row_index):
    """Click the checkbox of a row in the page's first table, which is drawn on a canvas."""
    table = page.get_by_test_id("stDataFrame").first
    expect(table.locator("canvas").first).to_be_visible()
    table.click(position={"x": 16, "y": TABLE_FIRST_ROW_Y + TABLE_ROW_HEIGHT * row_index})
