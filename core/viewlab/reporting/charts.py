"""`Chart`, and the colours and layout helpers that all charts share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import plotly.graph_objects as go

from viewlab.text import escape_label

# Paul Tol's colour-blind-safe hues, chosen to be legible on both white and near black.
PALETTE = [
    "#0077BB",
    "#EE7733",
    "#009988",
    "#CC3311",
    "#AA4499",
    "#33BBEE",
    "#DDAA33",
    "#EE99AA",
    "#117733",
    "#8877DD",
]
SYMBOLS = [
    "circle",
    "diamond",
    "square",
    "triangle-up",
    "cross",
    "triangle-down",
    "x",
    "star",
    "pentagon",
    "hourglass",
]
CLEAN_COLOR = "#0077BB"
CORRUPTED_COLOR = "#EE7733"
NEUTRAL_COLOR = "#8A8F98"
TRANSPARENT = "rgba(138,143,152,0)"

# The properties of a Plotly axis, or a function that returns them for a panel index.
type AxisOptions = dict[str, Any] | Callable[[int], dict[str, Any]] | None


@dataclass(frozen=True)
class Chart:
    """A Plotly figure, and a caption that explains how to read it.

    Attributes
    ----------
    figure : plotly.graph_objects.Figure
        The figure. Its `layout.meta` holds the unescaped title and subtitle.
    caption : str
        Unescaped text.
    """

    figure: go.Figure
    caption: str

    @property
    def title(self) -> str:
        return self.figure.layout.meta["title"]


def get_color(index: int) -> str:
    """Return the colour of the class or view with this index. The palette repeats."""
    return PALETTE[index % len(PALETTE)]


def get_symbol(index: int) -> str:
    """Return the marker symbol for `index`, which changes each time the palette repeats."""
    return SYMBOLS[index // len(PALETTE) % len(SYMBOLS)]


def apply_opacity(hex_color: str, opacity: float) -> str:
    """Convert `#RRGGBB` to a CSS `rgba()` colour."""
    red, green, blue = bytes.fromhex(hex_color[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def build_chart(
    traces: Sequence[Any], title: str, subtitle: str, caption: str, height: int = 380, **layout: Any
) -> Chart:
    """Build a chart with the shared layout.

    Parameters
    ----------
    traces : sequence
        The Plotly traces.
    title, subtitle, caption : str
        Unescaped text. `subtitle` may be empty.
    height : int
        The height in pixels.
    **layout
        Layout properties that override the defaults. The caller must escape any text in them.

    Returns
    -------
    Chart
    """
    title_html = escape_label(title, 80)
    if subtitle:
        style = f"font-size:12px;font-weight:normal;color:{NEUTRAL_COLOR}"
        title_html += f'<br><span style="{style}">{escape_label(subtitle, 90)}</span>'
    default_layout = {
        "title": {
            "text": title_html,
            "x": 0,
            "y": 1 - 20 / height,
            "pad": {"l": 4},
            "font": {"size": 16},
        },
        "height": height,
        "margin": {"l": 10, "r": 10, "t": 56, "b": 10},
        "legend": {
            "orientation": "h",
            "yref": "container",
            "y": 0,
            "yanchor": "bottom",
            "x": 0,
            "itemsizing": "constant",
        },
        "meta": {"title": title, "subtitle": subtitle},
    }
    return Chart(go.Figure(traces, default_layout | layout), caption)


def build_axis(title: str, **options: Any) -> dict[str, Any]:
    """Return the layout of an axis with an escaped `title` and further Plotly `options`."""
    return {"title": {"text": escape_label(title), "standoff": 6}, "automargin": True, **options}


def build_bar_chart(
    labels: Sequence[str],
    values: Any,
    colors: Sequence[str],
    *,
    title: str,
    subtitle: str = "",
    caption: str,
    x_title: str,
    y_title: str,
    margins: Any = None,
) -> Chart:
    """Build a chart of horizontal bars. Each shows its value, or an error bar of ±`margins`."""
    positions = list(range(len(labels)))
    error_bars = None if margins is None else {"array": np.asarray(margins), "color": NEUTRAL_COLOR}
    trace = go.Bar(
        x=np.asarray(values),
        y=positions,
        orientation="h",
        marker_color=list(colors),
        texttemplate="%{x:.3~g}" if margins is None else None,
        error_x=error_bars,
        hovertemplate="%{x:.4~g}<extra></extra>",
        cliponaxis=False,
    )
    tick_labels = [escape_label(label, 40) for label in labels]
    return build_chart(
        [trace],
        title,
        subtitle,
        caption,
        150 + 26 * max(4, len(labels)),
        xaxis=build_axis(x_title),
        yaxis=build_axis(y_title, autorange="reversed", tickvals=positions, ticktext=tick_labels),
    )


class PanelGrid:
    """A grid of subplots in one figure. It is ten times faster than Plotly's `make_subplots`.

    Parameters
    ----------
    titles : sequence of str
        The unescaped title of each panel, in row-major order.
    max_columns : int
        The maximum number of panels in a row.
    row_height, row_spacing : int
        The height of a row, and the space between two rows, in pixels.

    Attributes
    ----------
    height : int
        The height of the figure in pixels.
    """

    COLUMN_SPACING = 0.06  # as a fraction of the figure's width

    def __init__(
        self, titles: Sequence[str], max_columns: int, row_height: int = 220, row_spacing: int = 70
    ) -> None:
        self.titles = titles
        self.column_count = min(max_columns, len(titles))
        self.row_count = math.ceil(len(titles) / self.column_count)
        self.height = 130 + self.row_count * row_height
        self._row_spacing_fraction = row_spacing / (self.row_count * row_height)

    @staticmethod
    def get_axis_refs(panel_index: int) -> dict[str, str]:
        """Return the keyword arguments that assign a trace to a panel."""
        suffix = _format_axis_suffix(panel_index)
        return {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}

    def build_layout(
        self,
        x_title: str,
        y_title: str,
        x_options: AxisOptions = None,
        y_options: AxisOptions = None,
    ) -> dict[str, Any]:
        """Return the axes and the panel titles. Only the outermost panels have axis titles."""
        layout: dict[str, Any] = {"annotations": [], "margin": {"l": 10, "r": 10, "t": 76, "b": 10}}
        column_stride = (1 + self.COLUMN_SPACING) / self.column_count
        row_stride = (1 + self._row_spacing_fraction) / self.row_count
        for panel_index, title in enumerate(self.titles):
            row, column = divmod(panel_index, self.column_count)
            left, top = column * column_stride, 1 - row * row_stride
            right = min(1, left + column_stride - self.COLUMN_SPACING)
            bottom = max(0, top - row_stride + self._row_spacing_fraction)
            is_lowest = panel_index + self.column_count >= len(self.titles)
            suffix = _format_axis_suffix(panel_index)
            layout[f"xaxis{suffix}"] = build_axis(
                x_title if is_lowest else "",
                domain=[left, right],
                anchor=f"y{suffix}",
                **_resolve_axis_options(x_options, panel_index),
            )
            layout[f"yaxis{suffix}"] = build_axis(
                y_title if column == 0 else "",
                domain=[bottom, top],
                anchor=f"x{suffix}",
                **_resolve_axis_options(y_options, panel_index),
            )
            layout["annotations"].append(
                {
                    "text": escape_label(title, 150 // self.column_count),
                    "x": left,
                    "y": top,
                    "showarrow": False,
                    "xref": "paper",
                    "yref": "paper",
                    "xanchor": "left",
                    "yanchor": "bottom",
                    "yshift": 6,
                }
            )
        return layout


def _resolve_axis_options(options: AxisOptions, panel_index: int) -> dict[str, Any]:
    return options(panel_index) if callable(options) else options or {}


def _format_axis_suffix(panel_index: int) -> str:
    """Return the suffix of a panel's axes, which Plotly names x, x2, x3 and so on."""
    return str(panel_index + 1) if panel_index else ""
