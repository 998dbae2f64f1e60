"""The panel that shows the local workers and their queued and running runs."""

import time

import streamlit as st

from viewlab.runs.run import Run
from viewlab.storage.run_store import ID_PATTERN
from viewlab.text import escape_markdown, format_count
from viewlab.ui import active_run, navigation, services
from viewlab.ui.polling import JobPoller

MAX_LISTED_JOBS = 8
MIN_RERUN_SECONDS = 2  # between the reruns that changes in the queue cause


def render_queue_panel(poller: JobPoller) -> None:
    """Render the workers' devices and the active runs, and rerun the page when those change."""
    executor = services.get_local_executor()
    if devices := executor.device_info.get("devices"):
        workers = f"{format_count(executor.size, 'worker')} on {', '.join(devices)}."
        st.caption(escape_markdown(f"{workers} {executor.device_info['why_cpu']}"))
    if not (statuses := _describe_active_runs()):
        return
    earliest_rerun = time.monotonic() + MIN_RERUN_SECONDS
    poller.rerun_conditions.append(
        lambda: time.monotonic() > earliest_rerun and _describe_active_runs() != statuses
    )
    st.subheader("Queue", anchor=False)
    for run_id, status in list(statuses.items())[:MAX_LISTED_JOBS]:
        run = Run(run_id)
        with st.container(horizontal=True, vertical_alignment="center"):
            title = active_run.format_run_title(run)
            st.caption(escape_markdown(f"{status} · {title}"), width="stretch")
            navigation.render_page_link("runs", "Show", run=run_id)
            active_run.render_cancel_button(run, f"cancel:{run_id}", type="tertiary")
    if len(statuses) > MAX_LISTED_JOBS:
        st.caption(f"And {len(statuses) - MAX_LISTED_JOBS:,} more.")


def _describe_active_runs() -> dict[str, str]:
    """Return the status text of each active run by id, or "" after the first `MAX_LISTED_JOBS`."""
    queue = services.get_local_queue()
    statuses = dict.fromkeys(filter(ID_PATTERN.fullmatch, queue.list_active_jobs()), "")
    for run_id in list(statuses)[:MAX_LISTED_JOBS]:
        if position := queue.get_position(run_id):
            statuses[run_id] = f"Number {position}"
        else:
            statuses[run_id] = "Training" if queue.get_subscribers(run_id) else "Stopping"
    return statuses
