"""The panel that applies a run's trained model to uploaded samples."""

from pathlib import Path

import streamlit as st

from viewlab.datasets.batch_matching import match_training_views
from viewlab.datasets.serialization import write_dataset
from viewlab.execution.jobs import PredictionJob
from viewlab.models.protocols import Output
from viewlab.runs.prediction_result import Prediction
from viewlab.runs.result import Result
from viewlab.runs.run import Run
from viewlab.text import escape_markdown
from viewlab.ui import active_run, components, navigation, upload_panel
from viewlab.ui.polling import JobPoller


def render_prediction_panel(result: Result, poller: JobPoller) -> None:
    """Render a file uploader and the predictions for its files, if the run stores a model."""
    if not result.has_output(Output.MODEL_FILE):
        return
    if not (run := Run(result.id)).is_model_intact:
        active_run.render_corrupt_model_error(run)
        return
    st.subheader("Predict new samples", anchor=False)
    label = "Files like those that it was trained on. A view may be absent."
    with navigation.catch_page_errors():
        if not (upload := upload_panel.render_file_uploader("batch", label)):
            return
        with st.expander("Correct the reading"):
            options = upload_panel.render_reader_options(upload)
        batch = upload.read_dataset(options | {"labels": options["labels"] or False})
        # This raises a `DataError` for an incompatible batch before a job is submitted.
        match_training_views(batch, result.view_widths, result.feature_names)
        batch_path = Path(upload.directory.name, f"{batch.fingerprint}.npz")
        if not batch_path.exists():
            write_dataset(batch, batch_path)
        job = PredictionJob(result.id, batch_path)
        if poller.request_job(job):
            _render_prediction(Prediction.read(job.output_path), batch.name)
        elif poller.is_waiting:
            components.render_placeholder("Predicting…", 120)


def _render_prediction(prediction: Prediction, batch_name: str) -> None:
    if prediction.warning:
        st.error(escape_markdown(prediction.warning), icon=":material/warning:")
    if prediction.notes:
        st.caption(escape_markdown(" ".join(prediction.notes)))
    components.render_table(prediction.samples.dropna(axis=1, how="all"), max_height=390)
    components.render_csv_download(
        "Predictions and embedding", f"{batch_name}-predictions", prediction.table
    )
