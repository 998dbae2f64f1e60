"""The marker panel: the features that distinguish each class from the others."""

import functools
from typing import TYPE_CHECKING

import streamlit as st

from viewlab.datasets.covariates import find_batch_columns
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.grouping import GroupColumn
from viewlab.datasets.labels import convert_to_categorical
from viewlab.reporting.dataset_charts import plot_marker_effects
from viewlab.text import escape_markdown
from viewlab.ui import components
from viewlab.ui.url_widgets import UrlBoundWidgets

if TYPE_CHECKING:
    from viewlab.analysis.markers import MarkerResult


def render_marker_panel(data: Dataset, groups: GroupColumn, widgets: UrlBoundWidgets) -> None:
    """Render the markers of one class of `data`. `groups` is passed to `viewlab.markers`."""
    st.subheader("Markers", anchor=False)
    covariates = find_batch_columns(data.annotations)
    if data.annotations:
        covariates = widgets.create_subscope(data.name).render_multiselect(
            "covariates",
            "Compare only samples with the same",
            list(data.annotations),
            covariates,
            help="A difference that these annotations explain is not reported as a marker.",
            width=420,
        )
    with st.spinner("Testing each feature against permuted labels…"):
        result = _compute_markers(data, groups, tuple(covariates))
    (st.warning if result.warning else st.markdown)(escape_markdown(result.format_summary()))
    table = result.table
    selected_markers = table[table["selected"]]
    classes = convert_to_categorical(selected_markers["class"].to_numpy())
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if len(selected_markers):
            class_name = widgets.render_select(
                "class", "Class", list(classes.categories), width=260
            )
        components.render_csv_download("Markers", f"{data.name}-markers", lambda: table)
    if selected_markers.empty:
        return
    class_markers = selected_markers[classes == class_name]
    chart_column, table_column = st.columns(2, gap="medium")
    with chart_column:
        chart = plot_marker_effects(class_markers, list(data.views), class_name)
        components.render_chart(chart, "markers")
    with table_column:
        components.render_table(class_markers.drop(columns=["class", "selected"]), max_height=420)
        st.caption("Stability is the fraction of resamples in which a marker is selected again.")


@functools.lru_cache(maxsize=2)
def _compute_markers(
    data: Dataset, groups: GroupColumn, covariates: tuple[str, ...]
) -> "MarkerResult":
    from viewlab.analysis.markers import find_markers

    return find_markers(data, groups, covariates, seed=0)
