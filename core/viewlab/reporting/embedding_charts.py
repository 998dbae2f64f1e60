"""Scatter plots of two-dimensional projections of a run's samples."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from viewlab.analysis.projection import PROJECTION_METHODS, Embedding2D
from viewlab.datasets.labels import convert_to_categorical
from viewlab.models.protocols import Output
from viewlab.reporting.charts import (
    CLEAN_COLOR,
    CORRUPTED_COLOR,
    NEUTRAL_COLOR,
    Chart,
    build_axis,
    build_chart,
    get_color,
    get_symbol,
)
from viewlab.runs.projection_cache import list_projection_sources
from viewlab.runs.result import Result
from viewlab.text import escape_label

MAX_SVG_POINTS = 2500
MAX_LEGEND_ENTRIES = 21
CLASS_COLOR_OPTIONS = ("class", "prediction")
CONTINUOUS_COLORSCALE = [[0, "#3B6FB6"], [0.35, "#2AA198"], [0.7, "#E3B505"], [1, "#D6331F"]]

type TraceBuilder = Callable[..., Any]  # (mask, name, **marker) -> a scatter trace


def get_color_options(result: Result) -> dict[str, Any]:
    """Return the variables that can colour the samples of `result`.

    Returns
    -------
    dict of str to Categorical or ndarray of shape (n,)
        The categorical and numeric variables, by the name that the controls and URLs use.
    """
    arrays = result.arrays
    options: dict[str, Any] = {}
    if result.labels is not None:
        options["class"] = result.labels
    elif arrays.labels is not None and (targets := _convert_to_numeric(arrays.labels)) is not None:
        options["label"] = targets
    if result.clusters is not None:
        options["cluster"] = result.clusters.rename_categories("cluster {}".format)
    if arrays.corrupted_mask.any():
        is_corrupted = _find_corrupted_samples(arrays.corrupted_mask)
        options["noise"] = _encode_mask(is_corrupted, "clean", "corrupted")
    if arrays.mislabelled_mask is not None:
        options["wrong labels"] = _encode_mask(
            arrays.mislabelled_mask, "correct label", "wrong label"
        )
    if result.audit:
        options["audit"] = result.audit.primary_issue_types
    if result.has_output(Output.UNCERTAINTY):
        options |= {f"sigma of {view}": arrays.sigma[:, v] for v, view in enumerate(result.views)}
    if result.has_output(Output.TRUST):
        options |= {
            f"trust of {view}": arrays.view_weights[:, v] for v, view in enumerate(result.views)
        }
    if result.has_output(Output.PREDICTIONS):
        options["prediction"] = result.predictions
        options["split"] = result.split_names
    for name, column in result.annotations.items():
        is_continuous = column.dtype.kind in "iuf" and len(pd.unique(column)) > MAX_LEGEND_ENTRIES
        options[f"column: {name}"] = column if is_continuous else convert_to_categorical(column)
    if not options:
        options["nothing"] = pd.Categorical.from_codes(np.zeros(result.n_samples, int), ["sample"])
    return options


def plot_projection(
    result: Result,
    projection: Embedding2D,
    color_by: str,
    method: str = "tsne",
    title: str = "",
    subtitle: str | None = None,
    height: int = 520,
    force_svg: bool = False,
    all_rows: bool = False,
) -> Chart:
    """Plot a two-dimensional projection of a run's samples.

    A supervised model can separate any classes among its training rows. Those rows are therefore
    translucent, and are not coloured by class.

    Parameters
    ----------
    result : Result
        The run.
    projection : Embedding2D
        The row indices and coordinates of the points.
    color_by : str
        A key of `get_color_options(result)`. Any other value selects the first key.
    method : str
        The key of `PROJECTION_METHODS` that labels the axes.
    title, subtitle : str, optional
        By default, the titles of the run's main projection source and of its model.
    height : int
        The height in pixels.
    force_svg : bool
        Whether to use SVG, which can be exported, even for more than `MAX_SVG_POINTS` points.
        Otherwise such a plot uses WebGL.
    all_rows : bool
        Whether to draw the training rows like the held-out rows.

    Returns
    -------
    Chart
        Each point's `customdata` is its row index.
    """
    options = get_color_options(result)
    if color_by not in options:
        color_by = next(iter(options))
    rows = projection.rows
    values = options[color_by][rows]
    trace_class = go.Scatter if force_svg or len(rows) <= MAX_SVG_POINTS else go.Scattergl
    marker_size = 9 if len(rows) < 300 else 6 if len(rows) < 1500 else 5
    hover_texts = _format_hover_texts(result, rows)

    # Only training rows can have wrong labels, so that colouring does not dim them.
    dims_training_rows = (
        result.spec.model_spec.uses_labels and not all_rows and color_by != "wrong labels"
    )
    is_dimmed = np.asarray(result.split_names[rows] == "train") & dims_training_rows
    is_gray = is_dimmed & (color_by in CLASS_COLOR_OPTIONS)

    def build_trace(mask: np.ndarray, name: str, **marker: Any) -> Any:
        if is_dimmed[mask].any():
            marker |= {
                "size": marker_size - 2 * is_dimmed[mask],
                "opacity": np.where(is_dimmed[mask], 0.3, 1),
                "line": {"width": 0},
            }
        return trace_class(
            x=projection.xy[mask, 0],
            y=projection.xy[mask, 1],
            mode="markers",
            name=escape_label(name, 24),
            customdata=rows[mask].tolist(),
            hovertext=hover_texts[mask],
            hoverinfo="text",
            marker={"size": marker_size, **marker},
            unselected={"marker": {"opacity": 0.12}},
        )

    traces = []
    if is_gray.any():
        gray_trace = build_trace(is_gray, "training rows", color=NEUTRAL_COLOR)
        gray_trace.showlegend = False
        traces.append(gray_trace)
    is_missing = np.asarray(pd.isna(values)) & ~is_gray
    if is_missing.any():
        traces.append(build_trace(is_missing, "unknown", color=NEUTRAL_COLOR, symbol="circle-open"))
    if isinstance(values, pd.Categorical):
        codes = np.where(is_gray, -1, values.codes)
        traces += _build_categorical_traces(values.categories, codes, color_by, build_trace)
    else:
        traces.append(_build_continuous_trace(values, color_by, build_trace))

    hidden_ticks = dict.fromkeys(["showticklabels", "showgrid", "zeroline", "automargin"], False)
    return build_chart(
        traces,
        title or next(iter(list_projection_sources(result).values())),
        result.spec.model_title if subtitle is None else subtitle,
        _format_caption(result, color_by, is_dimmed),
        height,
        xaxis=build_axis(f"{PROJECTION_METHODS[method]} 1", **hidden_ticks),
        yaxis=build_axis(f"{PROJECTION_METHODS[method]} 2", **hidden_ticks),
        dragmode="lasso",
        # Reserving space for the legend stops Plotly from redrawing the points for each margin.
        margin={"l": 30, "r": 10, "t": 56, "b": 90},
        legend={"orientation": "h", "y": -28 / (height - 146), "itemsizing": "constant"},
    )


def _convert_to_numeric(column: np.ndarray) -> np.ndarray | None:
    values = pd.Series(column).infer_objects()
    return values.to_numpy(float) if values.dtype.kind in "iuf" else None


def _encode_mask(mask: np.ndarray, false_name: str, true_name: str) -> pd.Categorical:
    return pd.Categorical.from_codes(mask.astype(int), [false_name, true_name])


def _find_corrupted_samples(corrupted_mask: np.ndarray) -> np.ndarray:
    """Reduce the (n, V) `corrupted_mask` to (n,).

    A view that is corrupted in every sample would hide the others, so it counts only if no view is
    partially corrupted.
    """
    partial_mask = corrupted_mask[:, ~corrupted_mask.all(axis=0)]
    return (partial_mask if partial_mask.any() else corrupted_mask).any(axis=1)


def _format_hover_texts(result: Result, rows: np.ndarray) -> np.ndarray:
    texts = np.array([f"sample {escape_label(name, 60)}" for name in result.ids[rows]], object)
    if result.labels is None:
        return texts
    class_texts = [f"<br>class {escape_label(name, 60)}" for name in result.labels.categories]
    # The code -1 of an unlabelled sample selects the empty string.
    return texts + np.array([*class_texts, ""], object)[result.labels.codes[rows]]


def _format_caption(result: Result, color_by: str, is_dimmed: np.ndarray) -> str:
    if is_dimmed.any():
        caption = (
            f"Judge by the {(~is_dimmed).sum():,} held-out samples, coloured by {color_by}. The "
            "training rows are faint, because the model was fitted to their labels and can "
            "separate even random ones."
        )
    else:
        caption = (
            f"Each point is a sample, coloured by {color_by}. Nearby points are similar, but large "
            "distances are not meaningful."
        )
    if len(is_dimmed) < result.n_samples:
        caption += f" {len(is_dimmed):,} of {result.n_samples:,} samples are shown."
    if not result.has_output(Output.EMBEDDING):
        caption += " The model has no embedding, so this is a projection of a raw view."
    return caption


def _build_categorical_traces(
    categories: pd.Index, codes: np.ndarray, color_by: str, build_trace: TraceBuilder
) -> list[Any]:
    """Return a trace for each category. Points with the code -1 are omitted."""
    if len(categories) > MAX_LEGEND_ENTRIES:  # a legend would be taller than the chart
        valid_codes = codes[codes >= 0].tolist()
        trace = build_trace(
            codes >= 0,
            color_by,
            color=[get_color(code) for code in valid_codes],
            symbol=[get_symbol(code) for code in valid_codes],
        )
        return [trace.update(showlegend=False)]
    colors = [get_color(code) for code in range(len(categories))]
    if color_by == "noise":
        colors = [CLEAN_COLOR, CORRUPTED_COLOR]
    return [
        build_trace(codes == code, name, color=colors[code], symbol=get_symbol(code))
        for code, name in enumerate(categories)
        if (codes == code).any()
    ]


def _build_continuous_trace(values: np.ndarray, color_by: str, build_trace: TraceBuilder) -> Any:
    """Return a trace of the points that are not NaN. Its colours end at the 99th percentile."""
    is_valid = ~np.isnan(values)
    valid_values = values[is_valid]
    trace = build_trace(
        is_valid,
        color_by,
        color=valid_values,
        colorscale=CONTINUOUS_COLORSCALE,
        reversescale=color_by.startswith("trust of "),  # red always marks the anomalous end
        cmin=float(valid_values.min()) if is_valid.any() else None,
        cmax=float(np.quantile(valid_values, 0.99)) if is_valid.any() else None,
        colorbar={"thickness": 12, "title": {"text": escape_label(color_by, 40), "side": "right"}},
    )
    trace.showlegend = False
    return trace
