"""Charts of each view's uncertainty (sigma) and weight (trust)."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from viewlab.analysis.uncertainty import compute_auroc, estimate_density
from viewlab.models.protocols import Output
from viewlab.reporting.charts import (
    CLEAN_COLOR,
    CORRUPTED_COLOR,
    NEUTRAL_COLOR,
    Chart,
    PanelGrid,
    apply_opacity,
    build_axis,
    build_chart,
    get_color,
)
from viewlab.reporting.embedding_charts import MAX_LEGEND_ENTRIES, get_color_options
from viewlab.runs.result import Result
from viewlab.text import escape_label, escape_labels

MAX_RUG_MARKS = 300
MAX_VIEWS = 24


class DensityPanel(NamedTuple):
    """One view of one run, in `plot_density_panels`."""

    title: str
    result: Result
    view_index: int


def get_group_options(result: Result) -> dict[str, pd.Categorical]:
    """Return the categorical variables, other than corruption, that can split the densities."""
    return {
        name: values
        for name, values in get_color_options(result).items()
        if isinstance(values, pd.Categorical)
        and name not in ("noise", "nothing")
        and len(values.categories) <= MAX_LEGEND_ENTRIES
    }


def plot_densities(
    result: Result,
    view_indices: Sequence[int] | None = None,
    selected_rows: np.ndarray | None = None,
    height: int = 0,
    group_by: str = "noise",
) -> Chart:
    """Plot kernel density estimates of sigma, with a panel for each view.

    Parameters
    ----------
    result : Result
        A run with `Output.UNCERTAINTY`.
    view_indices : sequence of int, optional
        The views to plot. The default is the first `MAX_VIEWS`.
    selected_rows : ndarray of int, optional
        The samples to mark in a rug plot.
    height : int
        The height in pixels. 0 derives it from the number of panels.
    group_by : str
        "noise" compares clean with corrupted samples. Any other value is a key of
        `get_group_options(result)`.

    Returns
    -------
    Chart
    """
    if view_indices is None:
        view_indices = range(min(len(result.views), MAX_VIEWS))
    subtitle = f"{result.spec.model_title}, {result.spec.corruption_title}"
    panels = [DensityPanel(result.views[v], result, v) for v in view_indices]
    return plot_density_panels(panels, subtitle, 3, selected_rows, height, group_by)


def plot_aligned_densities(results: Sequence[Result], view: str) -> list[Chart]:
    """Plot the densities of `view` for each of `results`, all with the same range of sigma."""
    charts = [plot_densities(result, [result.views.index(view)]) for result in results]
    endpoints = [x for chart in charts for trace in chart.figure.data for x in trace.x[[0, -1]]]
    if endpoints:
        for chart in charts:
            chart.figure.update_xaxes(range=[min(endpoints), max(endpoints)])
    return charts


def plot_density_panels(
    panels: Sequence[DensityPanel],
    subtitle: str,
    column_count: int,
    selected_rows: np.ndarray | None = None,
    height: int = 0,
    group_by: str = "noise",
) -> Chart:
    """Plot the densities of `panels`, which may be from different runs. See `plot_densities`."""
    panel_titles, traces = [], []
    legend_names: set[str] = set()
    for panel_index, (title, result, v) in enumerate(panels):
        arrays, mask = result.arrays, result.arrays.evaluation_mask
        auroc = compute_auroc(arrays.sigma[mask, v], arrays.corrupted_mask[mask, v])
        panel_titles.append(title if auroc is None else f"{title} · AUROC {auroc:.3f}")
        for name, trace_options in _iterate_curves(result, v, group_by, selected_rows):
            traces.append(
                go.Scatter(
                    name=escape_label(name, 24),
                    legendgroup=name,
                    showlegend=name not in legend_names,
                    **trace_options,
                    **PanelGrid.get_axis_refs(panel_index),
                )
            )
            legend_names.add(name)

    if all(panel.result.has_output(Output.RECONSTRUCTIONS) for panel in panels):
        caption = "A sample with a larger sigma was harder to reconstruct."
    else:
        caption = "A larger sigma means that the model is less certain of a sample."
    if group_by == "noise" and "corrupted" in legend_names:
        caption += " The less the two densities overlap, the better sigma detects the corruption."
    _, last_result, view_index = panels[-1]
    if len(panels) == 1 and auroc is not None and last_result.has_output(Output.TRUST):
        clean_trust, corrupted_trust = _compute_mean_trust(last_result).values()
        caption += (
            f" Mean trust: {corrupted_trust[view_index]:.2f} if corrupted, "
            f"{clean_trust[view_index]:.2f} if clean."
        )
    if not last_result.arrays.evaluation_mask.all():
        caption += f" Only the {last_result.spec.corruptions[0].row_subset} rows are shown."
    grid = PanelGrid(panel_titles, column_count, 200)
    y_options = {"showticklabels": False, "showgrid": False}
    layout = grid.build_layout("sigma", "density", y_options=y_options)
    return build_chart(
        traces, "Uncertainty", subtitle, caption, height or grid.height, showlegend=True, **layout
    )


def plot_trust(result: Result, height: int = 290) -> Chart:
    """Plot each view's mean trust in clean and corrupted samples, or else by the audit's flag."""
    view_labels = escape_labels(result.views[:MAX_VIEWS], 30)
    colors = (CLEAN_COLOR, CORRUPTED_COLOR)
    traces = [
        go.Bar(
            x=view_labels,
            y=means[:MAX_VIEWS],
            name=name,
            marker_color=color,
            texttemplate="%{y:.2f}",
            textposition="outside",
            cliponaxis=False,
            hoverinfo="skip",
        )
        for (name, means), color in zip(_compute_mean_trust(result).items(), colors, strict=True)
        if not np.isnan(means).all()
    ]
    caption = (
        "Each bar is the mean weight of a view in the model's output. A view with the weight 0 is "
        "treated as missing."
    )
    return build_chart(
        traces,
        "Trust",
        result.spec.model_title,
        caption,
        height,
        showlegend=True,
        xaxis=build_axis("view", type="category"),
        yaxis=build_axis("mean trust", range=[0, 1.15]),
    )


def _compute_mean_trust(result: Result) -> dict[str, np.ndarray]:
    """Return the (V,) mean view weights of the normal samples, then of the anomalous ones."""
    arrays, mask = result.arrays, result.arrays.evaluation_mask
    weights = pd.DataFrame(arrays.view_weights[mask])
    is_anomalous = (arrays.corrupted_mask & arrays.present_mask)[mask]
    normal_name, anomalous_name = "clean", "corrupted"
    if not is_anomalous.any() and result.audit:
        is_anomalous = result.audit.flagged[mask]
        normal_name, anomalous_name = "not flagged", "flagged"
    return {
        normal_name: weights.where(~is_anomalous).mean().to_numpy(),
        anomalous_name: weights.where(is_anomalous).mean().to_numpy(),
    }


def _iterate_curves(
    result: Result, view_index: int, group_by: str, selected_rows: np.ndarray | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the trace options of each group's density, and of the rug plot."""
    sigma = result.arrays.sigma[:, view_index]
    if group_by == "noise":
        is_corrupted = result.arrays.corrupted_mask[:, view_index]
        groups = [
            ("clean", ~is_corrupted, CLEAN_COLOR, "solid"),
            ("corrupted", is_corrupted, CORRUPTED_COLOR, "dash"),
        ]
    else:
        values = get_group_options(result)[group_by]
        groups = [
            (name, values.codes == code, get_color(code), "solid")
            for code, name in enumerate(values.categories)
        ]
    for name, mask, color, dash in groups:
        x, y = estimate_density(sigma[mask & result.arrays.evaluation_mask])
        if len(x):
            style = {
                "line": {"color": color, "dash": dash},
                "fill": "tozeroy",
                "fillcolor": apply_opacity(color, 0.5 / len(groups)),
            }
            yield name, {"x": x, "y": y, "hoverinfo": "x+name", **style}
    if selected_rows is not None and len(selected_rows):
        stride = len(selected_rows) // MAX_RUG_MARKS + 1
        x = sigma[selected_rows[::stride]]
        marker = {"symbol": "line-ns", "size": 14, "line": {"width": 1.5, "color": NEUTRAL_COLOR}}
        yield "selected", {"x": x, "y": 0 * x, "mode": "markers", "marker": marker}
