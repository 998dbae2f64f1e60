"""The table of runs, with filtering, selection and deletion."""

import contextlib
import functools
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from viewlab.analysis.metrics import METRICS
from viewlab.errors import RunError
from viewlab.runs.run import Run
from viewlab.storage.run_store import SPEC_FILE, SUMMARY_FILE, RunState
from viewlab.text import escape_markdown, format_count
from viewlab.ui import active_run, components, navigation, permissions, query_params, services

MAX_DIALOG_TITLES = 20
COLUMNS = [
    "run",
    "name",
    "state",
    "score",
    "dataset",
    "model",
    "corruption",
    "seed",
    "also",
    "split",
    "when",
]


def build_run_table(runs: list[Run]) -> pd.DataFrame:
    """Return a row for each of `runs`. The row of an unreadable run has missing values."""
    rows = []
    for run in runs:
        paths = [run.directory, run.directory / SPEC_FILE, run.directory / SUMMARY_FILE]
        try:
            modification_times = tuple(path.stat().st_mtime_ns for path in paths)
            rows.append(_build_cached_row(run.directory, modification_times))
        except OSError:  # the run has no summary, so its state can change without a file changing
            rows.append(_build_row(run))
    return pd.DataFrame(rows, columns=COLUMNS).astype({"seed": "Int64"})


@functools.lru_cache(maxsize=20_000)
def _build_cached_row(run_directory: Path, modification_times: tuple[int, ...]) -> dict[str, Any]:
    """Return the row of a finished run. `modification_times` is part of the cache key."""
    return _build_row(Run(run_directory.name))


def _build_row(run: Run) -> dict[str, Any]:
    state = run.get_status().state
    row: dict[str, Any] = {"run": run.id, "name": run.name, "state": state.value}
    with contextlib.suppress(RunError):
        spec = run.spec
        row |= {"dataset": spec.dataset, "model": spec.model_title, "seed": spec.seed}
        row["corruption"] = spec.corruption_title
        row["also"] = ", ".join(
            f"{name} {value}" for name, value in spec.non_default_fields.items() if name != "seed"
        )
        row["when"] = f"{datetime.fromtimestamp(run.created):%Y-%m-%d %H:%M}"
        if state == RunState.DONE and (summary := run.load_summary())["metrics"]:
            metric_name, value = next(iter(summary["metrics"].items()))
            metric = METRICS[metric_name]
            row["split"] = summary["split"] if metric.is_held_out else "all samples"
            row["score"] = f"{metric.format_value(value)} {metric.title}"
    return row


def select_runs(table: pd.DataFrame, filter_text: str) -> list[Run]:
    """Render the filtered `table` with a checkbox in each row, and return the selected runs.

    A row is shown if it contains every word of `filter_text`, or if it is selected. The selection
    is stored by run id, and is in the URL.
    """
    state = st.session_state
    if (url_run_ids := query_params.pop_query_param("run")) is not None:
        state["selected_run_ids"] = list(dict.fromkeys(url_run_ids))
        state["run_table_version"] = state.get("run_table_version", 0) + 1
    selected_ids = []
    for run_id in state.get("selected_run_ids", []):
        with navigation.catch_page_errors():  # report a deleted run, and show the others
            selected_ids.append(Run.open(run_id).id)
    listed_ids = set(table["run"])
    if unlisted_runs := [Run(run_id) for run_id in selected_ids if run_id not in listed_ids]:
        table = pd.concat([build_run_table(unlisted_runs), table])
    table = table[table["run"].isin(selected_ids).to_numpy() | _match_filter(table, filter_text)]
    run_ids = table["run"].tolist()
    # The widget stores its selection as row positions, so it needs a new key when the rows change.
    key = f"runs:{hash((*run_ids, state.get('run_table_version')))}"

    def store_selection() -> None:
        state["selected_run_ids"] = [run_ids[row] for row in state[key].selection.rows]

    components.render_table(
        table,
        max_height=285,
        key=key,
        on_select=store_selection,
        selection_default={"selection": {"rows": list(map(run_ids.index, selected_ids))}},
    )
    if selected_ids:
        query_params.set_query_param("run", *selected_ids)
    else:
        st.caption(
            f"{format_count(len(table), 'run')}. Select one to name, rerun or export it, or "
            "several to compare them."
        )
    return [Run(run_id) for run_id in selected_ids]


def _match_filter(table: pd.DataFrame, filter_text: str) -> np.ndarray:
    """Return the mask of the rows that contain every word of `filter_text`, ignoring case."""
    terms = filter_text.casefold().split()
    row_texts = (" ".join(row).casefold() for row in table.astype("string").fillna("").to_numpy())
    return np.array([all(term in row_text for term in terms) for row_text in row_texts], bool)


def render_delete_button(runs: list[Run]) -> None:
    """Render a button that deletes `runs` after a confirmation."""
    label = "Delete" if len(runs) == 1 else f"Delete {len(runs)} runs"
    if st.button(label, icon=":material/delete:", **permissions.get_disabled_options(*runs)):
        _confirm_deletion(runs)


@st.dialog("Delete?")
def _confirm_deletion(runs: list[Run]) -> None:
    titles = [escape_markdown(active_run.format_run_title(run)) for run in runs[:MAX_DIALOG_TITLES]]
    if len(runs) > MAX_DIALOG_TITLES:
        titles.append(f"and {len(runs) - MAX_DIALOG_TITLES:,} more")
    st.markdown(f"This removes {format_count(len(runs), 'run')} with all results:")
    st.markdown("\n".join(f"- {title}" for title in titles))
    st.caption("A study that uses a deleted run has to train it again.")
    if st.button("Delete for good", type="primary"):
        with navigation.catch_page_errors():
            permissions.require_permission(*runs)
            for run in runs:
                _cancel_and_delete_run(run)
            st.session_state["selected_run_ids"] = []
            st.rerun()


def _cancel_and_delete_run(run: Run) -> None:
    for queue in services.list_queues():
        for subscriber_id in queue.get_subscribers(run.id):
            queue.unsubscribe(subscriber_id, {run.id})
    run.delete()
