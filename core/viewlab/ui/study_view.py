"""The view of one stored study: its toolbar, progress, charts, tables and exports."""

import functools
import time

import pandas as pd
import streamlit as st

from viewlab.analysis.metrics import METRICS
from viewlab.reporting import study_charts, study_export
from viewlab.runs.projection_cache import Projection
from viewlab.runs.run import Run
from viewlab.storage.run_store import RunState, RunStatus
from viewlab.studies import aggregation, paired_tests
from viewlab.studies.comparison_table import build_comparison_table
from viewlab.studies.definition import Study
from viewlab.studies.planning import plan_study
from viewlab.studies.study_store import StoredStudy
from viewlab.text import escape_markdown, format_count, sanitize_file_name
from viewlab.ui import components, navigation, permissions, services, study_forms
from viewlab.ui.polling import JobPoller
from viewlab.ui.run_comparison import MAX_PLOTTED_RUNS
from viewlab.ui.url_widgets import UrlBoundWidgets

PAGE_WIDGETS = UrlBoundWidgets("studies")  # has the page's study selector
MAX_WATCHED_RUNS = 50


def render_study(stored: StoredStudy) -> None:
    """Render the results of `stored` so far, and rerun the page as its runs finish."""
    study, statuses, poller = stored.study, stored.get_run_statuses(), JobPoller()
    done_run_ids = [run_id for run_id, status in statuses.items() if status.state == RunState.DONE]
    is_active = any(
        queue.list_active_jobs(stored.subscriber_id) for queue in services.list_queues()
    )
    table = stored.load_scores()
    file_stem = f"{study.title}-{stored.id[:6]}"

    toolbar = st.container(horizontal=True, vertical_alignment="center")
    with toolbar:
        _render_run_button(stored, is_active, is_complete=len(done_run_ids) == len(statuses))
        _render_extension_popover(stored)
        export_container = st.container(width="content")
        if not is_active:
            _render_delete_button(stored)
    if stored.outdated:
        st.info(
            "This study comes from an earlier version of viewlab, or of one of its models, and "
            "is not modified. Training it again or extending it makes a new study, so that no "
            "curve mixes two versions.",
            icon=":material/history:",
        )
    progress_container = st.container()
    for warning in services.cluster_warnings:
        st.warning(escape_markdown(warning))
    for message, run_count in stored.problems().items():
        st.error(escape_markdown(f"{format_count(run_count, 'run')} failed: {message}"))

    with toolbar:
        metric = _select_metric(stored, table)
    charts = study_charts.plot_study(stored, table, metric, poller.request_projection)
    columns = st.columns(3) if study.chart == "embeddings" else [st.container()]
    for index, chart in enumerate(charts):
        with columns[index % len(columns)]:
            components.render_chart(chart, f"study:{index}")
    if study.note:
        st.markdown(escape_markdown(study.note))
    if metric:
        _render_score_tables(study, table, metric)
    elif done_run_ids:
        st.info(aggregation.NO_SCORES_MESSAGE)
        navigation.render_page_link(
            "runs", "Compare their embeddings", run=done_run_ids[:MAX_PLOTTED_RUNS]
        )
    with export_container:
        _render_export_menu(stored, file_stem, metric, has_charts=bool(charts))
    with st.expander("Repeat this study"):
        st.code(f"viewlab study {sanitize_file_name(file_stem)}.toml --out table.csv", "bash")
        st.code(study.to_toml(), "toml")

    _watch_active_runs(statuses, poller)
    with progress_container:
        _render_progress(statuses, len(done_run_ids))
        poller.start_polling()


def _render_run_button(stored: StoredStudy, is_active: bool, is_complete: bool) -> None:
    """Render Cancel for an active study, or the button that trains an incomplete or outdated one.

    Both use callbacks, which run before the script. A refresh interrupts the script, and would
    discard a click whose button the script had not reached.
    """
    if is_active:
        st.button(
            "Cancel",
            icon=":material/stop_circle:",
            on_click=_handle_cancel,
            args=[stored],
            **permissions.get_disabled_options(stored),
        )
    elif stored.outdated or not is_complete:
        st.button(
            "Train again with today's code" if stored.outdated else "Resume",
            type="secondary" if stored.outdated else "primary",
            icon=":material/play_arrow:",
            on_click=_handle_resume,
            args=[stored],
        )


def _handle_cancel(stored: StoredStudy) -> None:
    with navigation.catch_page_errors():
        permissions.require_permission(stored)
        study_forms.cancel_study(stored)


def _handle_resume(stored: StoredStudy) -> None:
    """Submit the unfinished runs, and select the study, which is new if `stored` is outdated."""
    with navigation.catch_page_errors():
        resumed = study_forms.start_study(plan_study(stored.study, download=False))
        PAGE_WIDGETS.set_value("study", resumed.id)


def _render_extension_popover(stored: StoredStudy) -> None:
    key = f"extend:{stored.id}"
    popover = st.popover("Extend", icon=":material/add:", key=key, on_change="rerun")
    if popover.open:
        with popover:
            study_forms.render_extension_form(stored)


def _select_metric(stored: StoredStudy, table: pd.DataFrame) -> str:
    """Render a selector of the metrics in `table`, and return its value, or "" without any."""
    names = aggregation.list_metrics(table, stored.study.metric)
    if not names:
        return ""
    titles = {name: METRICS[name].title for name in names}
    widgets = study_forms.FORM_WIDGETS.create_subscope(stored.id)
    return widgets.render_select("metric", "Score", titles, width=220, label_visibility="collapsed")


def _render_score_tables(study: Study, table: pd.DataFrame, metric: str) -> None:
    """Render the means of `metric`, with any published values, and the paired differences."""
    if study.published:
        comparison = build_comparison_table(study, table, metric)
        st.subheader("Measured here, beside the published figures", anchor=False)
        components.render_table(comparison.to_frame(), height="content")
        st.caption(escape_markdown(comparison.caption))
    else:
        components.render_table(aggregation.format_score_table(table, metric))
    differences = paired_tests.compute_paired_differences(table, metric)
    if len(differences):
        st.subheader("Which differences are real?", anchor=False)
        st.caption(escape_markdown(paired_tests.format_difference_caption(differences, metric)))
        components.render_table(paired_tests.format_difference_table(differences, metric))


def _render_export_menu(stored: StoredStudy, file_stem: str, metric: str, has_charts: bool) -> None:
    """Render the Export popover. Its LaTeX table, figures and means are those of `metric`."""
    labels = {"csv": "Every run's scores (CSV)"}
    if metric:
        labels["tex"] = "Table (LaTeX)"
    if has_charts:
        labels |= {suffix: f"Figure ({suffix.upper()})" for suffix in study_export.FIGURE_FORMATS}
    with st.popover("Export", icon=":material/download:"):
        for suffix, label in labels.items():
            build_content = functools.partial(
                study_export.render_study, stored, suffix, metric, Projection.load
            )
            components.render_download(
                label, f"{file_stem}.{suffix}", build_content, width="stretch"
            )
        if metric:
            components.render_csv_download(
                "Means and published figures",
                f"{file_stem}-means",
                functools.partial(stored.summary, metric),
                width="stretch",
            )
        components.render_download(
            "Study file",
            f"{file_stem}.toml",
            stored.study.to_toml,
            help="`viewlab study FILE.toml` repeats it.",
            width="stretch",
        )
        components.render_image_format_switch()


def _watch_active_runs(statuses: dict[str, RunStatus], poller: JobPoller) -> None:
    """Rerun the page when a run ends, after a delay that keeps the page responsive."""
    active_run_ids = [run_id for run_id, status in statuses.items() if status.is_active]
    # Runs start in this order, so one of the first is the next to end.
    watched_runs = [Run(run_id) for run_id in active_run_ids[:MAX_WATCHED_RUNS]]
    earliest_rerun = time.monotonic() + 1 + len(statuses) / 200

    def is_rerun_due() -> bool:
        if time.monotonic() <= earliest_rerun:
            return False
        return not all(run.get_status().is_active for run in watched_runs)

    if watched_runs:
        poller.rerun_conditions.append(is_rerun_due)


def _render_progress(statuses: dict[str, RunStatus], done_count: int) -> None:
    run_count = len(statuses)
    if done_count == run_count:
        st.caption(f"All {format_count(run_count, 'run')} done.")
        return
    pending_states = (RunState.QUEUED, RunState.RUNNING)
    pending_count = sum(status.state in pending_states for status in statuses.values())
    suffix = f", {pending_count:,} to go" if pending_count else "; the rest did not finish"
    st.progress(done_count / run_count, f"{done_count:,} of {run_count:,} runs done{suffix}")


def _render_delete_button(stored: StoredStudy) -> None:
    if st.button("Delete", icon=":material/delete:", **permissions.get_disabled_options(stored)):
        _confirm_deletion(stored)


@st.dialog("Delete this study?")
def _confirm_deletion(stored: StoredStudy) -> None:
    message = f"This removes “{stored.study.title}”. Its runs remain on the runs page."
    st.markdown(escape_markdown(message))
    if st.button("Delete", type="primary"):
        with navigation.catch_page_errors():
            permissions.require_permission(stored)
            stored.delete()
            st.rerun()
