"""The uncertainty page: the audit's flagged samples, and the sigma and weight of each view."""

import streamlit as st

from viewlab.models.protocols import Output
from viewlab.reporting import training_charts, uncertainty_charts
from viewlab.runs.projection_cache import get_main_projection
from viewlab.runs.result import Result
from viewlab.ui import active_run, audit_panel, components, sample_explorer, sample_selection
from viewlab.ui.polling import JobPoller
from viewlab.ui.url_widgets import UrlBoundWidgets


def get_default_view(result: Result) -> str:
    """Return the first corrupted view, or else the view in which the most samples are flagged."""
    view_index = result.first_corrupted_view_index
    if view_index is None:
        view_index = int(result.audit.flagged.sum(axis=0).argmax()) if result.audit else 0
    return result.views[view_index]


def render_densities(result: Result, widgets: UrlBoundWidgets) -> None:
    """Render the sigma densities of every view, above the selector of their grouping."""
    chart_container = st.container()
    titles = {"noise": "state: clean or corrupted"}
    titles |= {option: option for option in uncertainty_charts.get_group_options(result)}
    default = "cluster" if "cluster" in titles and not result.spec.corruptions else "noise"
    group_by = widgets.render_select("group", "A curve for each", titles, default, width=280)
    with chart_container:
        selected_rows = sample_selection.get_selected_rows(result)
        chart = uncertainty_charts.plot_densities(result, None, selected_rows, group_by=group_by)
        components.render_chart(chart, "densities")


def render_view_summary(result: Result) -> None:
    """Render the table of views, and a caption that states the units of sigma."""
    st.subheader("The views", anchor=False)
    table = result.summarize_views()
    auroc_format = st.column_config.NumberColumn(format="%.3f")
    column_config = {name: auroc_format for name in table.columns if "AUROC" in name}
    components.render_table(table, column_config=column_config)
    if result.has_output(Output.RECONSTRUCTIONS):
        st.caption(
            "Sigma is in standard deviations of the view's features. A median near 1 means that "
            "the model explains almost none of that view's variance. A low-variance view can have "
            "a small sigma, so the audit does not use sigma."
        )
    elif result.has_output(Output.UNCERTAINTY):
        st.caption("Sigma is the model's uncertainty, in the model's units.")


result = active_run.render_result_header("uncertainty", "dua-nets")
if "uncertainty" not in result.pages:
    reason = (
        f"This run of {result.spec.model_spec.title} has no sigma and no audit. DUA-Nets gives "
        "both, for each view of each sample."
    )
    active_run.suggest_model(result, reason, "dua-nets")
sample_selection.restore_selection(result)
widgets, poller = UrlBoundWidgets("uncertainty").create_subscope(result.id), JobPoller()
has_sigma = result.has_output(Output.UNCERTAINTY)
if result.audit:
    result = audit_panel.select_reference(result, widgets, poller)
audit_panel.render_audit_summary(result)

density_column, scatter_column = st.columns([3, 2], gap="medium")
with scatter_column:
    selector_column, slider_column = st.columns([2, 3], vertical_alignment="bottom")
    with selector_column:
        view = widgets.render_select("view", "View", result.views, get_default_view(result))
    if has_sigma:
        with slider_column:
            sample_selection.render_sigma_slider(result, result.views.index(view), "uncertainty")
    color_by = f"{'sigma' if has_sigma else 'trust'} of {view}"
    projection = get_main_projection(result)
    sample_explorer.render_projection(result, projection, color_by, poller, height=440)
with density_column:  # after the slider, which may clear the selection
    if has_sigma:
        render_densities(result, widgets)
    elif reliability_chart := training_charts.plot_reliability_diagram(result):
        components.render_chart(reliability_chart, "reliability")
if result.has_output(Output.TRUST):
    components.render_chart(uncertainty_charts.plot_trust(result, 260), "trust")

table_title = "The most suspect samples" if result.audit else "Samples"
sample_explorer.render_sample_table(result, table_title)
audit_panel.render_duplicates(result)
render_view_summary(result)
poller.start_polling()
