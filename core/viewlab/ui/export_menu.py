"""The Export popover of a run: its tables, report, model file and training script."""

import streamlit as st

from viewlab.execution.jobs import ProjectionJob
from viewlab.models.protocols import Output
from viewlab.reporting.run_text import format_training_script
from viewlab.runs.projection_cache import get_main_projection
from viewlab.runs.result import Result
from viewlab.runs.run import Run
from viewlab.storage.run_store import MODEL_FILE
from viewlab.ui import components, navigation, services

PROJECTION_TIMEOUT_SECONDS = 45  # after this time, the report is built without the t-SNE


def render_export_menu(run: Run, result: Result) -> None:
    """Render the Export popover. Its contents are built only while it is open."""
    file_stem = f"{run.name or result.spec.dataset}-{run.id[:6]}"
    popover = st.popover(
        "Export", icon=":material/download:", width="stretch", key="export", on_change="rerun"
    )
    if not popover.open:
        return
    with popover:
        for name, build_table in result.tables().items():
            components.render_csv_download(
                name.capitalize(), f"{file_stem}-{name}", build_table, width="stretch"
            )
        components.render_download(
            "Report (HTML)",
            f"{file_stem}.html",
            lambda: _build_report(run, result),
            width="stretch",
            help="The report is one page with every chart, and it opens offline.",
        )
        if result.has_output(Output.MODEL_FILE):
            _render_model_download(run, file_stem)
        components.render_download(
            "Python script",
            f"{file_stem}.py",
            lambda: format_training_script(result.spec),
            width="stretch",
            help="The script reproduces this run.",
        )
        components.render_image_format_switch()


def _render_model_download(run: Run, file_stem: str) -> None:
    if not run.is_model_intact:
        navigation.render_page_link("train", "The trained model is damaged", "error", run=run.id)
        return
    components.render_download(
        "Trained model",
        f"{file_stem}-model.npz",
        (run.directory / MODEL_FILE).read_bytes,
        width="stretch",
        help="`viewlab.load_model` loads this file, to embed or classify new samples.",
    )


def _build_report(run: Run, result: Result) -> str:
    """Wait for the run's t-SNE, and return the HTML report."""
    from viewlab.reporting.html_report import render_run_report

    job, queue = ProjectionJob(get_main_projection(result)), services.get_local_queue()
    queue.submit_job(job, "report")
    queue.wait_for_any({job.key}, PROJECTION_TIMEOUT_SECONDS)
    return render_run_report(result, job.projection.load(), run.name)
