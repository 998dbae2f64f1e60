"""The embeddings page: t-SNE or UMAP of the fused or pre-trained representation, or of a view."""

import pandas as pd
import streamlit as st

from viewlab.analysis.projection import PROJECTION_METHODS
from viewlab.models.protocols import Output
from viewlab.reporting import embedding_charts, uncertainty_charts
from viewlab.reporting.run_text import format_cluster_summary
from viewlab.runs.projection_cache import Projection, list_projection_sources
from viewlab.runs.result import Result
from viewlab.settings import Setting
from viewlab.ui import active_run, components, prediction_panel, sample_explorer, sample_selection
from viewlab.ui.polling import JobPoller
from viewlab.ui.url_widgets import UrlBoundWidgets

TRAINING_ROWS_SETTING = Setting(
    False,
    "The model was trained on their labels, so their clusters are not evidence of class structure.",
    choices=(True, False),
)


def get_sigma_view_index(result: Result, color_by: str) -> int:
    """Return the view whose sigma colours the plot, or else the first corrupted or first view."""
    for view_index, view in enumerate(result.views):
        if color_by == f"sigma of {view}":
            return view_index
    return result.first_corrupted_view_index or 0


def render_clusters(result: Result) -> None:
    """Render the clusters that were found without labels, and the features that describe them."""
    if not (summary := format_cluster_summary(result)):
        return
    st.subheader("Clusters", anchor=False)
    st.markdown(summary)
    if result.clusters is not None:
        column_config = {"difference": st.column_config.NumberColumn(format="%+.2f")}
        components.render_table(result.describe_clusters(), 280, column_config=column_config)
        st.caption(
            "These features differ most between a cluster and the other samples, in standard "
            "deviations. There are no p-values, because the clusters came from the same data."
        )


result = active_run.render_result_header("embeddings", "dua-nets")
sample_selection.restore_selection(result)
widgets, poller = UrlBoundWidgets("embeddings"), JobPoller()
plot_column, options_column = st.columns([2, 1], gap="medium")
with options_column:
    method = widgets.render_select(
        "method", "Method", PROJECTION_METHODS, widget=st.segmented_control
    )
    source = widgets.render_select("of", "Of", list_projection_sources(result))
    color_options = list(embedding_charts.get_color_options(result))
    color_by = widgets.render_select("colour", "Colour by", color_options)
    show_training_rows = source.startswith("view-")  # a raw view was not fitted to the labels
    if result.spec.model_spec.uses_labels and not show_training_rows:
        show_training_rows = widgets.render_setting(
            "training", "Draw training rows like the others", TRAINING_ROWS_SETTING, False
        )
    if result.has_output(Output.UNCERTAINTY):
        view_index = get_sigma_view_index(result, color_by)
        sample_selection.render_sigma_slider(result, view_index, "embeddings")
        selected_rows = sample_selection.get_selected_rows(result)
        chart = uncertainty_charts.plot_densities(result, [view_index], selected_rows, height=250)
        components.render_chart(chart, "density", show_caption=False)
    else:
        components.render_scores(result)
with plot_column:
    projection = Projection(result.id, source, method)
    embedding = sample_explorer.render_projection(
        result, projection, color_by, poller, height=540, show_training_rows=show_training_rows
    )
if embedding:
    coordinates = pd.DataFrame(
        {"sample": result.ids[embedding.rows], "x": embedding.xy[:, 0], "y": embedding.xy[:, 1]}
    )
    coordinates = result.add_split_column(coordinates, embedding.rows)
    with options_column:
        components.render_csv_download(
            "Coordinates", f"{result.spec.dataset}-{method}", lambda: coordinates
        )
render_clusters(result)
sample_explorer.render_sample_table(result, "Samples: click or lasso points to select")
prediction_panel.render_prediction_panel(result, poller)
poller.start_polling()
