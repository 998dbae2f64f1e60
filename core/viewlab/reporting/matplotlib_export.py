"""Renders charts as one PDF, SVG or PNG with the width of a journal column.

Plotly requires a browser to write these formats, so its scatter, bar and heatmap traces are redrawn
with Matplotlib. The figure has no title, because in a paper the caption holds it.
"""

import html
import io
import math
import textwrap
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from viewlab.reporting.charts import Chart

WIDTH_INCHES = 3.4  # a column of an AAAI, ICML or IEEE paper
WIDTH_CHARACTERS = 56
DPI = 400
RC_PARAMS: Any = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.titlelocation": "left",
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a user's `$` must not start mathtext
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "svg.fonttype": "none",
}
MARKERS_BY_SYMBOL = {
    "circle": "o",
    "diamond": "D",
    "square": "s",
    "triangle-up": "^",
    "cross": "P",
    "triangle-down": "v",
    "x": "X",
    "star": "*",
    "line-ew": "_",
}

_rc_params_lock = threading.Lock()  # Matplotlib's rcParams are global to the process


def render_charts(charts: Sequence[Chart], file_format: str) -> bytes:
    """Render `charts` as one figure.

    Parameters
    ----------
    charts : sequence of Chart
        Each panel of each chart becomes a subplot. They share one legend.
    file_format : {"pdf", "svg", "png"}
        The format of the output.

    Returns
    -------
    bytes
    """
    panels = [(chart, axis_id) for chart in charts for axis_id in _list_axis_ids(chart)]
    traces = [trace for chart in charts for trace in chart.figure.data]
    annotated_heatmaps = [
        trace for trace in traces if trace["type"] == "heatmap" and trace.texttemplate
    ]
    column_count = 1 if len(panels) < 3 or annotated_heatmaps else 2
    row_count = math.ceil(len(panels) / column_count)
    min_row_height = 1.9 if column_count == 1 else 1.35
    row_height = max([min_row_height, *(0.9 + 0.15 * len(trace.y) for trace in annotated_heatmaps)])
    legend_height = 0.07 * len({trace.name for trace in traces if _has_legend_entry(trace)})
    figure_size = (WIDTH_INCHES, row_count * row_height + legend_height)
    max_title_width = WIDTH_CHARACTERS // column_count - 2

    # A glyph that the font lacks is drawn as a box, so its warning adds no information.
    with (
        _rc_params_lock,
        matplotlib.rc_context(RC_PARAMS),
        warnings.catch_warnings(action="ignore"),
    ):
        figure = Figure(figure_size, layout="constrained")
        legend_artists: dict[str, Any] = {}
        for index, (chart, axis_id) in enumerate(panels):
            axes = figure.add_subplot(row_count, column_count, index + 1)
            legend_artists |= _draw_traces(axes, chart, axis_id)
            axes.set_title(_format_panel_title(chart, axis_id, len(charts) > 1, max_title_width))
            _configure_axes(axes, chart, axis_id)
            is_lowest, is_leftmost = index + column_count >= len(panels), index % column_count == 0
            axes.set_xlabel(_get_axis_title(chart, "xaxis") if is_lowest else "")
            axes.set_ylabel(_get_axis_title(chart, "yaxis") if is_leftmost else "")
        if legend_artists:
            _draw_legend(figure, legend_artists)
        buffer = io.BytesIO()
        figure.savefig(buffer, format=file_format, dpi=DPI)
    return buffer.getvalue()


def _list_axis_ids(chart: Chart) -> list[str]:
    """Return the id of the x-axis of each panel: "x", "x2" and so on."""
    return list(dict.fromkeys(trace.xaxis or "x" for trace in chart.figure.data)) or ["x"]


def _has_legend_entry(trace: Any) -> bool:
    return bool(trace.name) and trace.showlegend is not False


def _unescape_label(label: str | None) -> str:
    return html.unescape(label or "")


def _get_axis_title(chart: Chart, prefix: str) -> str:
    """Return the first non-empty title among the axes whose name starts with `prefix`."""
    layout = chart.figure.layout
    titles = [layout[name].title.text for name in layout if name.startswith(prefix)]
    return _unescape_label(next(filter(None, titles), ""))


def _format_panel_title(chart: Chart, axis_id: str, identify_chart: bool, max_width: int) -> str:
    """Return a panel's wrapped title, preceded by its model's name if `identify_chart` is true."""
    layout = chart.figure.layout
    panel_index = int(axis_id.removeprefix("x") or 1) - 1
    lines = [layout.meta["subtitle"].partition(" (")[0]] if identify_chart else []
    if panel_index < len(layout.annotations):
        lines.append(_unescape_label(layout.annotations[panel_index].text))
    elif identify_chart:
        lines.append(chart.title)
    return "\n".join(textwrap.fill(line, max_width, max_lines=2) for line in lines)


def _configure_axes(axes: Axes, chart: Chart, axis_id: str) -> None:
    """Copy the scale, ticks and range of a panel's Plotly axes to `axes`."""
    suffix = axis_id.removeprefix("x")
    x_axis, y_axis = chart.figure.layout[f"xaxis{suffix}"], chart.figure.layout[f"yaxis{suffix}"]
    if x_axis.type == "log":
        axes.set_xscale("log")
        axes.minorticks_off()
    if x_axis.tickvals is not None:
        _set_x_tick_labels(axes, x_axis.tickvals, x_axis.ticktext)
    if x_axis.range:
        axes.set_xlim(x_axis.range)
    if x_axis.showticklabels is False:
        axes.xaxis.set_ticks([])
    if y_axis.showticklabels is False:
        axes.yaxis.set_ticks([])


def _set_x_tick_labels(axes: Axes, positions: Any, labels: Any) -> None:
    """Label at most 16 ticks, and rotate the labels if they are long."""
    stride = len(labels) // 16 + 1
    texts = [_unescape_label(label) for label in labels[::stride]]
    text_options: dict[str, Any] = {}
    if sum(map(len, texts)) > 24:
        text_options = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(list(positions)[::stride], texts, **text_options)


def _convert_color(css_color: str) -> Any:
    if not css_color.startswith("rgba"):
        return css_color
    *rgb, opacity = map(float, css_color.removeprefix("rgba(").removesuffix(")").split(","))
    return (*(channel / 255 for channel in rgb), opacity)


def _resolve_x_positions(axes: Axes, x: Any) -> np.ndarray:
    """Return numeric `x` unchanged. For categories, label the ticks and return their indices."""
    if not isinstance(next(iter(x), 0), str):
        return np.asarray(x, float)
    _set_x_tick_labels(axes, range(len(x)), x)
    return np.arange(len(x))


def _draw_traces(axes: Axes, chart: Chart, axis_id: str) -> dict[str, Any]:
    """Draw the traces of one panel, and return the artists of its legend entries by label."""
    draw_functions = {"scatter": _draw_scatter, "bar": _draw_bars, "heatmap": _draw_heatmap}
    legend_artists = {}
    for trace in chart.figure.data:
        if (trace.xaxis or "x") == axis_id:
            artist = draw_functions[trace["type"]](axes, trace)
            if _has_legend_entry(trace):
                legend_artists[_unescape_label(trace.name)] = artist
    return legend_artists


def _draw_legend(figure: Figure, artists: dict[str, Any]) -> None:
    entry_width = 8 + max(map(len, artists))
    figure.legend(
        artists.values(),
        artists.keys(),
        loc="outside lower center",
        ncols=max(1, WIDTH_CHARACTERS // entry_width),
        frameon=False,
    )


def _draw_scatter(axes: Axes, trace: Any) -> Any:
    x, y = _resolve_x_positions(axes, trace.x), np.asarray(trace.y, float)
    marker, mode = trace.marker, trace.mode or "lines"
    color = trace.line.color or marker.color
    if trace.fill == "toself":
        return axes.fill(x, y, color=_convert_color(trace.fillcolor), linewidth=0)
    if trace.fill:
        axes.fill_between(x, y, color=_convert_color(trace.fillcolor), linewidth=0)
    if not isinstance(color, str):  # each point has a colour
        return axes.scatter(x, y, 1, list(color), linewidths=0)
    if trace.error_y.array is not None:
        errors = np.nan_to_num([trace.error_y.arrayminus, trace.error_y.array]).clip(min=0)
        axes.errorbar(x, y, errors, fmt="none", color=color, linewidth=0.6)
    symbol = marker.symbol if isinstance(marker.symbol, str) else "circle"
    line_style = "--" if trace.line.dash == "dash" else "-"
    marker_style = MARKERS_BY_SYMBOL.get(symbol.removesuffix("-open"), "o")
    is_projection = trace.customdata is not None  # which has many points, so they are small
    (line,) = axes.plot(
        x,
        y,
        color=color,
        linestyle=line_style if "lines" in mode else "",
        linewidth=0.9,
        marker=marker_style if "markers" in mode else "",
        markersize=1.2 if is_projection else 3,
        markeredgewidth=0 if is_projection else 0.6,
        fillstyle="none" if symbol.endswith("-open") else "full",
        alpha=1 if marker.opacity is None else float(np.mean(marker.opacity)),
    )
    return line


def _draw_bars(axes: Axes, trace: Any) -> Any:
    return axes.bar(_resolve_x_positions(axes, trace.x), trace.y, color=trace.marker.color)


def _draw_heatmap(axes: Axes, trace: Any) -> Any:
    stops = [(position, _convert_color(color)) for position, color in trace.colorscale]
    colormap = LinearSegmentedColormap.from_list("", stops)
    if trace.reversescale:
        colormap = colormap.reversed()
    z = np.asarray(trace.z, float)
    image = axes.imshow(
        z, colormap, vmin=trace.zmin, vmax=trace.zmax, aspect="auto", interpolation="none"
    )
    _resolve_x_positions(axes, trace.x)
    stride = len(z) // 24 + 1
    row_labels = [_unescape_label(label) for label in trace.y[::stride]]
    axes.set_yticks(range(0, len(z), stride), row_labels)
    if trace.texttemplate:
        for (row, column), text in np.ndenumerate(trace.text):
            axes.text(column, row, str(text), ha="center", va="center", fontsize=6)
    return image
