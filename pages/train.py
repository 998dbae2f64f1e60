"""The train page: configure a run, train it in the background, and show its progress."""

import contextlib

import pandas as pd
import streamlit as st

from viewlab.errors import ViewlabError
from viewlab.reporting import training_charts
from viewlab.runs.result import Result
from viewlab.runs.run import Run
from viewlab.runs.spec import RunSpec
from viewlab.runs.spec_builder import build_run_spec
from viewlab.storage.run_store import RunState
from viewlab.text import escape_markdown
from viewlab.ui import (
    active_run,
    components,
    navigation,
    prediction_panel,
    query_params,
    queue_panel,
    run_forms,
)
from viewlab.ui.polling import JobPoller


def fill_form(run: Run) -> None:
    """Set every widget of the form from the spec of `run`."""
    query_params.load_query_params(run_forms.build_train_query(run.spec) | {"run": run.id})


def render_form() -> RunSpec:
    """Render the form, and return the spec that it describes."""
    widgets = run_forms.SETUP_WIDGETS
    data = run_forms.select_dataset(widgets)
    corruption_container = st.container()
    model_fields = run_forms.render_model_form(widgets, data)
    with st.expander("Corruption"):
        corruptions = run_forms.render_corruption_form(widgets, data)
    corruption_text = "; ".join(map(str, corruptions)) or "no added noise"
    corruption_container.caption(escape_markdown(f"With {corruption_text}."))
    feature_fields = run_forms.render_feature_form(widgets, data)
    return build_run_spec(data, corruptions=corruptions, **feature_fields, **model_fields)


def render_fill_button(run: Run, form_spec: RunSpec | None) -> None:
    """Offer to fill the form from `run`, if its spec is readable and differs from `form_spec`."""
    if run.get_status().state in (RunState.CORRUPT, RunState.NEWER_FORMAT):
        return
    if form_spec and form_spec.get_arguments() == run.spec.get_arguments():
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption("This run's settings differ from the form's.", width="content")
        if st.button("Fill the form with them", type="tertiary", icon=":material/edit:"):
            fill_form(run)
            st.rerun()


def render_diagnostics(result: Result) -> None:
    """Render the loss curves, confusion matrix, reliability diagram and scaling, if present."""
    if result.history:
        loss_chart = training_charts.plot_losses(result.history, result.spec.model_title)
        components.render_chart(loss_chart, "loss")
    if confusion_chart := training_charts.plot_confusion_matrix(result):
        components.render_chart(confusion_chart, "confusion")
    if reliability_chart := training_charts.plot_reliability_diagram(result):
        components.render_chart(reliability_chart, "reliability")
    if result.scaling:
        st.subheader("How each view was scaled", anchor=False)
        components.render_table(pd.DataFrame(result.scaling.items(), columns=["view", "scaling"]))


poller = JobPoller()
with st.container(horizontal=True, vertical_alignment="center", gap="large"):
    st.title("Train", anchor=False, width="content")
    is_clicked = st.button("Train", type="primary", icon=":material/play_arrow:", width=160)
error_container = st.container()
has_run = query_params.has_query_param("run") or active_run.get_active_run_id()
# On a narrow screen, page_overrides.html places the run above the form.
with st.container(key="last-column-first" if has_run else None):
    form_column, run_column = st.columns([2, 3], gap="large")

# A URL with `data` describes the form. A URL with only `run` fills the form from that run.
if query_params.has_query_param("run") and not query_params.has_query_param("data"):
    with contextlib.suppress(ViewlabError):
        fill_form(Run.open(st.query_params["run"]))
spec = None
with form_column, navigation.catch_page_errors(error_container):
    spec = render_form()
    if is_clicked:
        active_run.start_run(spec)
with form_column:
    queue_panel.render_queue_panel(poller)

with run_column, navigation.catch_page_errors():
    run = active_run.get_active_run()
    if run is None:
        st.info("Press **Train**. It runs in the background: you can change page or close the tab.")
        raise navigation.StopPage
    query_params.set_query_param("run", run.id)
    st.subheader(escape_markdown(active_run.format_run_title(run)), anchor=False)
    render_fill_button(run, spec)
    result = active_run.require_result(run, poller)
    st.caption(components.format_training_time(result))
    components.render_scores(result)
    active_run.render_result_links(result)
    prediction_panel.render_prediction_panel(result, poller)
    render_diagnostics(result)
poller.start_polling()
