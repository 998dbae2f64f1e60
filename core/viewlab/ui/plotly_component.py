"""Plotly charts that the browser updates in place, through `plotly_component.js`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import streamlit as st
from plotly.io.json import to_json_plotly

from viewlab.reporting.charts import Chart
from viewlab.ui import components, query_params

COMPONENT_SCRIPT = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")

# Receives the selected row indices, and whether they are added to the existing selection.
SelectionCallback = Callable[[list[int], bool], None]


def render_selectable_chart(
    chart: Chart, key: str, selected_rows: np.ndarray | None, on_select: SelectionCallback
) -> None:
    """Render a scatter plot whose points can be clicked or lassoed.

    Parameters
    ----------
    chart : Chart
        A scatter plot whose `customdata` are row indices.
    key : str
        The widget key.
    selected_rows : ndarray of shape (n_selected,) or None
        The rows to highlight, or None if there is no selection.
    on_select : callable
        Called when the user changes the selection.
    """
    selected_points = [
        None
        if selected_rows is None
        else np.flatnonzero(np.isin(trace.customdata, selected_rows)).tolist()
        for trace in chart.figure.data
    ]
    _mount_chart(chart, key, {"selectedpoints": selected_points}, {}, on_select)


def render_updating_chart(chart: Chart, key: str) -> None:
    """Render `chart`, reusing the browser's plot if only its coordinates and title have changed."""
    figure = chart.figure
    coordinates = {
        axis: [np.asarray(trace[axis]).tolist() for trace in figure.data] for axis in "xy"
    }
    layout_update = {"title.text": f"<b>{figure.layout.title.text}</b>"}  # as Streamlit sets it
    static_json = _serialize_static_properties(chart)
    page_state = query_params.get_page_state()
    mounted_json, mounted_figure = page_state.get(key, (None, None))
    if mounted_json != static_json:
        # Replace the arrays with lists, which the script can compare with `coordinates`.
        for trace, x, y in zip(figure.data, coordinates["x"], coordinates["y"], strict=True):
            trace.update(x=None, y=None).update(x=x, y=y)
        mounted_figure = figure
        page_state[key] = static_json, figure
    _mount_chart(replace(chart, figure=mounted_figure), key, coordinates, layout_update)


def _serialize_static_properties(chart: Chart) -> str:
    """Return the JSON of the chart's figure without its coordinates, title and metadata."""
    figure = chart.figure.to_dict()
    traces = [trace | {"x": None, "y": None} for trace in figure["data"]]
    return to_json_plotly([traces, figure["layout"] | {"title": None, "meta": None}])


def _mount_chart(
    chart: Chart,
    key: str,
    trace_update: dict[str, Any],
    layout_update: dict[str, Any],
    on_select: SelectionCallback | None = None,
) -> None:
    """Render `chart` with the component that passes both updates to `Plotly.update`."""
    component_key, is_selectable = f"plotly_component:{key}", on_select is not None

    def handle_selection() -> None:
        if on_select and (selection := st.session_state[component_key].get("selection")):
            on_select(selection["rows"], selection["isAdditive"])

    mount_component = st.components.v2.component(
        "plotly_component",
        html='<div class="script-only"></div>',
        js=COMPONENT_SCRIPT,
        isolate_styles=False,
    )
    # page_overrides.html matches this container's key, and the class above.
    with st.container(key=f"selectable:{key}" if is_selectable else None):
        components.render_chart(chart, key, is_selectable=is_selectable)
        mount_component(
            key=component_key,
            data={
                "traceUpdate": trace_update,
                "layoutUpdate": layout_update,
                "isSelectable": is_selectable,
            },
            on_selection_change=handle_selection,
        )
