"""The runs page: filter, rename, rerun, delete, compare and export stored runs."""

from typing import Any

import streamlit as st

from viewlab.reporting.run_text import format_training_script
from viewlab.runs.run import Run, list_visible_runs
from viewlab.storage.run_store import ACTIVE_STATES, MAX_NAME_LENGTH, RunState
from viewlab.text import escape_markdown, format_count
from viewlab.ui import (
    active_run,
    components,
    export_menu,
    navigation,
    permissions,
    run_comparison,
    run_forms,
    run_table,
)
from viewlab.ui.polling import JobPoller, load_cached_result
from viewlab.ui.url_widgets import UrlBoundWidgets

MAX_WATCHED_RUNS = 20


def rename_run(run: Run, input_key: str) -> None:
    """Set the name of `run` to the value of the text input `input_key`."""
    with navigation.catch_page_errors():
        permissions.require_permission(Run.open(run.id))
        run.rename(st.session_state[input_key], permissions.get_user_id())


def render_run_details(run: Run, poller: JobPoller) -> None:
    """Render the toolbar, scores and training script of one run."""
    active_run.set_active_run(run.id)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        key = f"name:{run.id}"
        options: dict[str, Any] = {"help": "A run with a name is never pruned."}
        options |= permissions.get_disabled_options(run)
        st.text_input(
            "Name", run.name, MAX_NAME_LENGTH, key, on_change=rename_run, args=(run, key), **options
        )
        if st.button("Rerun with changes", icon=":material/replay:"):
            run_forms.build_train_query(run.spec)  # raises if the form cannot represent the spec
            navigation.switch_page("train", run=run.id)
        run_table.render_delete_button([run])
        export_container = st.container(width=130)
    st.subheader(escape_markdown(active_run.format_run_title(run)), anchor=False)
    result = active_run.require_result(run, poller)
    with export_container:
        export_menu.render_export_menu(run, result)
    components.render_scores(result)
    active_run.render_result_links(result)
    st.code(format_training_script(result.spec), "python")


def render_multiple_runs(runs: list[Run], poller: JobPoller) -> None:
    """Render a delete button for `runs`, and a comparison of those that have finished."""
    run_table.render_delete_button(runs)
    done_runs = [run for run in runs if run.get_status().state == RunState.DONE]
    if unfinished_count := len(runs) - len(done_runs):
        st.caption(f"{format_count(unfinished_count, 'run')} without results cannot be compared.")
    if done_runs:
        names = [f"{run.name or run.spec.model_spec.title} · {run.id[:6]}" for run in done_runs]
        run_comparison.render_comparison(list(map(load_cached_result, done_runs)), names, poller)


title_column, filter_column = st.columns([2.2, 7.8], vertical_alignment="center")
title_column.title("Runs", anchor=False)
with filter_column:
    filter_text = UrlBoundWidgets("runs").render_text_input(
        "filter",
        "Filter",
        placeholder="Filter by name, dataset, model, noise or state",
        label_visibility="collapsed",
        icon=":material/search:",
    )
poller, table = JobPoller(), run_table.build_run_table(list_visible_runs())
if table.empty and "run" not in st.query_params:
    st.info("There are no runs yet.")
    navigation.render_page_link("train", "Train one")
    raise navigation.StopPage

selected_runs = run_table.select_runs(table, filter_text)
for run_id in table["run"][table["state"].isin(ACTIVE_STATES)][-MAX_WATCHED_RUNS:]:
    poller.watch_run(Run(run_id))

if len(selected_runs) > 1:
    render_multiple_runs(selected_runs, poller)
elif selected_runs:
    render_run_details(selected_runs[0], poller)
poller.start_polling(interval=1)
