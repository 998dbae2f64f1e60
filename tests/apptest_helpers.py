"""Helpers that run the app's pages with Streamlit's `AppTest`, without a browser."""

from streamlit.testing.v1 import AppTest

from helpers import ROOT, wait_until
from viewlab.ui import server, services

MAX_RERUNS = 10


def open_page(page, **query):
    """Run `page` in a new session with the query parameters `query`, and return its `AppTest`."""
    app = AppTest.from_file(server.ENTRYPOINT_PATH, default_timeout=60)
    if page != "playground":
        app.switch_page(str(ROOT / "pages" / f"{page}.py"))
    app.query_params.update(query)
    return assert_rendered(app.run())


def open_page_and_wait(page, **query):
    """Apply `open_page`, and wait for the jobs that the page submits."""
    app = open_page(page, **query)
    return rerun_until_idle(app) if is_page_waiting(app) else app


def assert_rendered(app):
    """Assert that the page's script ran without an exception, and return `app`."""
    assert not app.exception, app.exception[0].message
    assert app.title, "the page rendered no title"
    return app


def wait_for_idle_queue():
    wait_until(lambda: not services.get_local_queue().list_active_jobs())


def rerun_until_idle(app):
    """Rerun the page, as its polling fragment would, until it is waiting for no job."""
    for _ in range(MAX_RERUNS):
        wait_for_idle_queue()
        if not is_page_waiting(assert_rendered(app.run())):
            return app
    raise AssertionError(f"the page is still waiting for a job after {MAX_RERUNS} reruns")


def is_page_waiting(app):
    """Return whether the last script run waited for a job, even one that has ended since."""
    is_waiting, _ = app.session_state["query_state"].page_state.get("awaited_jobs", (False, ()))
    return is_waiting


def find_widget(widgets, label):
    """Return the first of `widgets` that has `label`."""
    return next(widget for widget in widgets if widget.label == label)


def click_button(app, label):
    find_widget(app.button, label).click()
    return assert_rendered(app.run())


def train_from_form(**query):
    """Open the train page with `query`, click Train, and wait for the run."""
    return rerun_until_idle(click_button(open_page("train", **query), "Train"))


def count_charts(app):
    return len(app.get("plotly_chart"))


def get_page_text(app):
    """Return the page's Markdown, captions and alerts other than errors, without escapes."""
    elements = [*app.markdown, *app.caption, *app.warning, *app.success, *app.info]
    return " ".join(element.value for element in elements).replace("\\", "")
