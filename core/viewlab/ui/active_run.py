"""The active run, which the result pages show: its selection, its progress and its error states."""

import contextlib
import itertools
from typing import Any, NoReturn

import streamlit as st

from viewlab.datasets.catalogue import CATALOGUE, DEFAULT_DATASET
from viewlab.errors import RunError
from viewlab.models.protocols import list_result_pages
from viewlab.models.registry import MODELS
from viewlab.reporting import training_charts
from viewlab.runs.dataset_lookup import load_named_dataset, load_run_dataset
from viewlab.runs.result import Result
from viewlab.runs.run import Run, list_visible_runs
from viewlab.runs.spec import RunSpec
from viewlab.runs.spec_builder import build_run_spec, rebuild_run_spec
from viewlab.storage.run_store import RunState, RunStatus
from viewlab.text import escape_markdown
from viewlab.ui import (
    export_menu,
    navigation,
    permissions,
    plotly_component,
    polling,
    query_params,
    services,
)
from viewlab.ui.navigation import StopPage

MAX_LISTED_RUNS = 100
STOPPED_MESSAGES = {
    RunState.FAILED: "This run failed.",
    RunState.CANCELLED: "This run was cancelled.",
    RunState.INTERRUPTED: "This run was interrupted: the process that was training it has exited.",
    RunState.CORRUPT: "This run is damaged.",
}


def get_active_run_id() -> str | None:
    """Return the id of the run that this session opened last, without reading the URL."""
    return st.session_state.get("active_run_id")


def set_active_run(run_id: str | None) -> None:
    """Set the run that a result page shows if its URL names none."""
    st.session_state["active_run_id"] = run_id


def get_active_run() -> Run | None:
    """Return the run that the URL names, or else the one that this session opened last.

    If the URL names a run that does not exist, show an error and raise `StopPage`.
    """
    if (url_run_ids := query_params.pop_query_param("run")) == []:
        set_active_run(None)
    elif url_run_ids:
        try:
            set_active_run(Run.open(url_run_ids[-1]).id)
        except RunError as error:
            set_active_run(None)
            query_params.set_query_param("run", url_run_ids[-1])
            st.error(escape_markdown(error), icon=":material/error:")
            navigation.render_page_link("runs", "See the runs there are")
            raise StopPage from error
    run_id = get_active_run_id()
    return Run(run_id) if run_id and Run(run_id).exists else None


def format_run_title(run: Run) -> str:
    """Return the name or spec of `run`, followed by a prefix of its id."""
    with contextlib.suppress(RunError):
        return f"{run.name or run.spec} · {run.id[:6]}"
    return f"Unreadable run · {run.id[:6]}"


def render_result_header(page: str, example_model: str) -> Result:
    """Render the title, run selector and export menu of a result page.

    Parameters
    ----------
    page : str
        The page's name. Without an active run, the latest run that has this page is shown.
    example_model : str
        The model that the page offers to train if there are no runs.

    Returns
    -------
    Result
        The result of the active run.

    Raises
    ------
    StopPage
        If there is no result to show. The reason has been rendered.
    """
    title_column, selector_column, export_column = st.columns(
        [2.2, 6.5, 1.3], vertical_alignment="center"
    )
    title_column.title(page.capitalize(), anchor=False)
    recent_runs = list_visible_runs()[:MAX_LISTED_RUNS]
    run = get_active_run() or _find_default_run(recent_runs, page)
    if run is None:
        _render_empty_state(example_model)
    set_active_run(run.id)
    query_params.set_query_param("run", run.id)
    titles = {listed_run.id: format_run_title(listed_run) for listed_run in [run, *recent_runs]}
    st.session_state["run_selector"] = run.id
    selector_column.selectbox(
        "Run",
        list(titles),
        format_func=titles.__getitem__,
        key="run_selector",
        on_change=lambda: set_active_run(st.session_state["run_selector"]),
        label_visibility="collapsed",
    )
    result = require_result(run, polling.JobPoller())
    with export_column:
        export_menu.render_export_menu(run, result)
    return result


def render_result_links(result: Result) -> None:
    """Render a link to each result page that applies to `result`."""
    with st.container(horizontal=True):
        for page in result.pages:
            navigation.render_page_link(page, f"See its {page}", run=result.id)


def require_result(run: Run, poller: polling.JobPoller) -> Result:
    """Return the result of `run`, or render its progress or its error and raise `StopPage`."""
    status = run.get_status()
    if status.state == RunState.DONE:
        try:
            return polling.load_cached_result(run)
        except RunError as error:
            _render_stopped_run(run, RunStatus(RunState.CORRUPT, str(error)))
    if status.state == RunState.PRUNED:
        restart_run(run)
    if not status.is_active:
        _render_stopped_run(run, status)
    poller.watch_run(run)
    has_subscribers = bool(services.get_local_queue().get_subscribers(run.id))
    if has_subscribers and not render_cancel_button(run, "cancel"):
        st.info("A study or somebody else is waiting for this run, so it continues.")

    def render_progress() -> None:
        polling.render_progress_bar(run)
        if history := run.get_progress()["history"]:
            chart = training_charts.plot_losses(history, run.spec.model_title)
            plotly_component.render_updating_chart(chart, f"loss:{run.id}")

    poller.start_polling(render_progress, interval=0.3)
    raise StopPage


def render_cancel_button(run: Run, key: str, **button_options: Any) -> bool:
    """Return whether the user may remove a subscriber of `run`, and if so render Cancel."""
    queue = services.get_local_queue()
    subscriber_ids = list(filter(permissions.can_unsubscribe, queue.get_subscribers(run.id)))

    # A callback runs before the script, so a refresh just after the click cannot discard it.
    def cancel_run() -> None:
        for subscriber_id in subscriber_ids:
            queue.unsubscribe(subscriber_id, {run.id})

    if subscriber_ids:
        st.button(
            "Cancel", key, icon=":material/stop_circle:", on_click=cancel_run, **button_options
        )
    return bool(subscriber_ids)


def start_run(spec: RunSpec, pin: bool = True) -> NoReturn:
    """Submit `spec`, make it the active run, and rerun the page."""
    Run(spec.id).discard_corrupt_results()
    run = services.get_local_queue().submit_run(
        spec, permissions.get_persistent_subscriber_id(), pin=pin, user_id=permissions.get_user_id()
    )
    set_active_run(run.id)
    st.rerun()


def restart_run(run: Run) -> NoReturn:
    """Submit the spec of `run` again. If a version in the spec has changed, this is a new run."""
    start_run(rebuild_run_spec(run.spec, load_run_dataset(run.spec)), run.is_pinned)


def render_corrupt_model_error(run: Run) -> None:
    """Report that the model file of `run` is corrupt, and offer to train it again."""
    st.error("This run's trained model is damaged. Its results are intact.")
    if st.button("Train it again", icon=":material/replay:", key="retrain_corrupt_model"):
        restart_run(run)


def suggest_model(result: Result, reason: str, model: str) -> NoReturn:
    """Show the `reason` why the page does not apply to `result`, and offer `model` instead."""
    st.info(escape_markdown(reason))
    model_spec = MODELS[model]
    if model_spec.uses_labels and result.n_classes < 2:
        st.caption(escape_markdown(f"{result.spec.dataset} has no classes to learn from."))
        raise StopPage
    data = load_run_dataset(result.spec)
    settings = model_spec.get_ground_truth_settings(data.true_relations)
    spec = rebuild_run_spec(result.spec, data, model=model, settings=settings)
    verb = "Show" if Run(spec.id).is_done else "Train"
    if st.button(f"{verb} {model_spec.title} on the same data", type="primary"):
        start_run(spec)
    raise StopPage


def _render_empty_state(model: str) -> NoReturn:
    """Offer to train `model` on the default dataset, and stop the page."""
    st.info("There is no run to show yet.")
    label = f"Train {MODELS[model].title} on the {CATALOGUE[DEFAULT_DATASET].title.lower()}"
    if st.button(label, type="primary"):
        start_run(build_run_spec(load_named_dataset(DEFAULT_DATASET), model=model))
    navigation.render_page_link("train", "Or set up a run of your own")
    raise StopPage


def _render_stopped_run(run: Run, status: RunStatus) -> NoReturn:
    """Show why `run` has no result, offer a restart if its spec is readable, and stop the page."""
    render_alert = st.error if status.state in (RunState.FAILED, RunState.CORRUPT) else st.warning
    render_alert(escape_markdown(f"{STOPPED_MESSAGES.get(status.state, '')} {status.message}"))
    try:
        can_restart = status.state != RunState.NEWER_FORMAT and bool(run.spec)
    except RunError:
        can_restart = False
    if can_restart and st.button("Train it again", type="primary", icon=":material/replay:"):
        restart_run(run)
    raise StopPage


def _find_default_run(runs: list[Run], page: str) -> Run | None:
    """Return the first finished or pending run that has `page`, or else the first of any model."""
    usable_states = (RunState.DONE, RunState.RUNNING, RunState.QUEUED)
    usable_runs = [run for run in runs if run.get_status().state in usable_states]
    matching_runs = (run for run in usable_runs if page in list_result_pages(run.spec.outputs))
    return next(itertools.chain(matching_runs, usable_runs), None)
