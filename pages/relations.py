"""The relations page: PDMF's relation matrices and MSBN scales, and the markers of each class."""

import streamlit as st

from viewlab.models.protocols import Output
from viewlab.reporting import relation_charts
from viewlab.reporting.run_text import describe_dimensions
from viewlab.runs.dimensions import order_dimensions
from viewlab.text import escape_markdown
from viewlab.ui import active_run, components, marker_panel, navigation, sample_explorer
from viewlab.ui.polling import JobPoller
from viewlab.ui.url_widgets import UrlBoundWidgets

result = active_run.render_result_header("relations", "pdmf")
widgets = UrlBoundWidgets("relations").create_subscope(result.id)
model_title = result.spec.model_spec.title
if "relations" not in result.pages:
    reason = f"{model_title} has no relation matrices or scales. PDMF learns them from labels."
    active_run.suggest_model(result, reason, "pdmf")

components.render_scores(result)
st.markdown(escape_markdown(describe_dimensions(result)))
view_strengths = result.arrays.view_strengths  # (V, D)
if result.has_output(Output.RELATIONS) and view_strengths.any():
    components.render_chart(relation_charts.plot_dimension_usage(result), "usage")
    components.render_chart(relation_charts.plot_relation_matrices(result), "matrices")
if result.has_output(Output.SCALES):
    components.render_chart(relation_charts.plot_scales(result), "scales")
else:
    st.info(escape_markdown(f"{model_title} has no MSBN scales."))

loadings_column, costs_column = st.columns(2, gap="medium")
with loadings_column:
    used_dimensions = [
        str(index + 1)
        for index in order_dimensions(result.arrays)
        if view_strengths[:, index].any()
    ]
    if result.has_output(Output.LOADINGS) and used_dimensions:
        dimension = widgets.render_select("dimension", "Latent dimension", used_dimensions)
        chart = relation_charts.plot_top_loadings(result, int(dimension) - 1)
        components.render_chart(chart, "loadings")
    elif result.has_output(Output.RELATIONS) and used_dimensions:
        st.info(
            "This run's decoder is a network that mixes the rows of W, so the rows are hidden "
            "units and do not correspond to features."
        )
with costs_column:
    if result.has_output(Output.SCALES) and (cost_chart := relation_charts.plot_view_costs(result)):
        components.render_chart(cost_chart, "costs")
if result.n_classes > 1:
    with navigation.catch_page_errors():
        data = sample_explorer.load_corrupted_dataset(result)
        marker_panel.render_marker_panel(data, result.spec.groups, widgets)
JobPoller().start_polling()
