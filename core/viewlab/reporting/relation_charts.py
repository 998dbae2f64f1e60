"""Charts of a model's latent structure: the relation matrices W and the MSBN scales γ."""

from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go

from viewlab.analysis import factor_structure
from viewlab.reporting.charts import (
    NEUTRAL_COLOR,
    TRANSPARENT,
    Chart,
    PanelGrid,
    build_axis,
    build_bar_chart,
    build_chart,
    get_color,
)
from viewlab.runs.dimensions import select_used_dimensions
from viewlab.runs.result import Result
from viewlab.text import escape_labels

MAX_MATRIX_ROWS = 250  # per view; a heatmap has no pixels for more
MAX_VIEWS = 12
MAX_NARROW_DIMENSIONS = 12  # in a chart that is one column wide
MAX_LOADINGS = 12
DIVERGING_COLORSCALE = [
    [0, "#2166AC"],
    [0.499, "rgba(33,102,172,0.06)"],
    [0.5, TRANSPARENT],
    [0.501, "rgba(214,80,31,0.06)"],
    [1, "#D6501F"],
]
SEQUENTIAL_COLORSCALE = [[0, TRANSPARENT], [0.001, "rgba(214,80,31,0.06)"], [1, "#D6501F"]]
USAGE_COLORSCALE = [[0, "rgba(214,80,31,0.15)"], [0.2, "rgba(214,80,31,0.55)"], [1, "#D6501F"]]
DIMENSION_AXIS = {"type": "category", "tickangle": 0, "showgrid": False}


class _Loading(NamedTuple):
    importance: float  # the magnitude, in units that are comparable between views
    label: str
    value: float
    color: str


def plot_relation_matrices(result: Result) -> Chart:
    """Plot each view's W. For generated data, also plot the true matrix of each view."""
    arrays, title = result.arrays, "Relation matrices W"
    dimensions = select_used_dimensions(arrays, arrays.strength)
    if not len(dimensions):
        return _build_empty_chart(result, title, "Every column of W is zero.")
    matches = arrays.matched_dimensions
    has_ground_truth = matches is not None and bool(arrays.true_relations)
    panel_titles: list[str] = []
    traces: list[go.Heatmap] = []
    is_truncated = False
    for v, view in enumerate(result.views[:MAX_VIEWS]):
        W = arrays.relations[v]
        rows = np.sort(np.argsort(-np.abs(W).sum(axis=1), kind="stable")[:MAX_MATRIX_ROWS])
        is_truncated |= len(rows) < len(W)
        row_names = np.array(result.get_relation_row_names(v))[rows].tolist()
        column_names = _format_dimensions(dimensions)
        values = W[np.ix_(rows, dimensions)]
        traces.append(_build_matrix_heatmap(values, column_names, row_names, len(traces)))
        panel_titles.append(f"{view}: learned" if has_ground_truth else view)
        if has_ground_truth:
            assert matches is not None
            # Plotly merges equal categories, so each unmatched column has a distinct label.
            column_names = [str(d + 1) if d >= 0 else "–" * (i + 1) for i, d in enumerate(matches)]
            values = arrays.true_relations[v][rows]
            traces.append(_build_matrix_heatmap(values, column_names, row_names, len(traces)))
            panel_titles.append(f"{view}: true")

    row_unit = "feature" if result.rows_are_features else "hidden unit"
    caption = (
        f"Each row is a {row_unit} and each column is a latent dimension. Red is positive, blue is "
        "negative, and a blank column is a dimension that the view does not use. Each panel has "
        "its own colour scale."
    )
    if has_ground_truth:
        caption += " The learned columns are matched to the true ones."
    else:
        caption += " Dimensions that no view uses are omitted."
    if is_truncated:
        caption += f" Only the {MAX_MATRIX_ROWS} rows with the largest L1 norm are shown."
    if len(result.views) > MAX_VIEWS:
        caption += f" Only the first {MAX_VIEWS} views are shown."

    has_row_names = bool(result.feature_names) and result.rows_are_features
    grid = PanelGrid(panel_titles, 1 if has_row_names else 2, 250)  # names need the left margin
    row_axis = {
        "type": "category",
        "autorange": "reversed",
        "showticklabels": has_row_names,
        "showgrid": False,
    }
    border = {"showline": True, "mirror": True, "linecolor": NEUTRAL_COLOR}
    layout = grid.build_layout(
        "latent dimension", row_unit, DIMENSION_AXIS | border, row_axis | border
    )
    return build_chart(traces, title, result.spec.model_title, caption, grid.height, **layout)


def plot_dimension_usage(result: Result, height: int = 0) -> Chart:
    """Plot the held-out variance of each view that each dimension explains, or else the mean |W|.

    A non-zero `height`, in pixels, selects a narrow chart of only the strongest dimensions.
    """
    arrays, is_narrow = result.arrays, bool(height)
    has_variance = arrays.explained_variance is not None
    title = "Variance explained" if has_variance else "Which view uses which dimension"
    dimensions = select_used_dimensions(arrays, arrays.strength)
    used_count = len(dimensions)
    if not used_count:
        return _build_empty_chart(result, title, "No view uses any dimension.", height)
    values = arrays.strength if arrays.explained_variance is None else arrays.explained_variance
    if is_narrow:
        totals = np.nansum(values[:, dimensions], axis=0)
        dimensions = dimensions[np.sort(np.argsort(-totals)[:MAX_NARROW_DIMENSIONS])]
    values = values[:, dimensions]
    support = factor_structure.compute_support(arrays.strength)[:, dimensions]
    cell_texts = np.vectorize(format)(values, ".1%" if has_variance else ".3g")
    cell_texts = np.where(np.isnan(values), "–", cell_texts)
    trace = go.Heatmap(
        z=np.where(support, np.nan_to_num(values), np.nan),
        x=_format_dimensions(dimensions),
        y=escape_labels(result.views, 40),
        text=np.where(support, cell_texts, ""),
        texttemplate="%{text}" if len(dimensions) <= 20 and not is_narrow else None,
        hovertemplate="%{y}<br>dimension %{x}<br>%{text}<extra></extra>",
        hoverongaps=False,
        colorscale=USAGE_COLORSCALE,
        colorbar={"thickness": 10, "tickformat": "~%" if has_variance else ".3~g"},
        zmin=0,
        xgap=1 if len(dimensions) <= 40 else 0,
        ygap=1,
    )
    if has_variance:
        caption = (
            "Each cell is the fraction of a view's variance, in held-out samples, that a dimension "
            "explains."
        )
    else:
        caption = "Each cell is the mean absolute value of a column of the view's W."
    caption += " A dimension with several coloured cells is shared; otherwise it is private."
    if len(dimensions) < used_count:
        caption += f" These are the {len(dimensions)} strongest of {used_count} dimensions."
    if np.isnan(values[support]).any():
        caption += " A dash marks a view that is missing from the held-out samples."
    return build_chart(
        [trace],
        title,
        result.spec.model_title,
        caption,
        height or 150 + 34 * min(len(result.views), 20),
        xaxis=build_axis("latent dimension", **DIMENSION_AXIS),
        yaxis=build_axis("view", type="category", autorange="reversed", showgrid=False),
    )


def plot_scales(result: Result, column_count: int = 2, height: int = 0) -> Chart:
    """Plot each view's scales γ as bars, with markers for W's guidance and its contributions."""
    arrays, title = result.arrays, "MSBN scales"
    views, scales = result.views[:MAX_VIEWS], arrays.scales
    dimensions = select_used_dimensions(arrays, np.vstack([scales, arrays.view_strengths]))
    if not len(dimensions):
        return _build_empty_chart(result, title, "Every scale is zero.", height)
    overlays = [
        (name, symbol, values)
        for name, symbol, values in [
            ("guidance from W", "line-ew", arrays.guidance),
            ("contribution", "circle-open", arrays.contributions),
        ]
        if values is not None
    ]
    has_no_factor = ~arrays.view_strengths[:, dimensions].any(axis=0)
    traces: list[Any] = []
    for v in range(len(views)):
        common_options = {
            "x": _format_dimensions(dimensions),
            "hovertemplate": "dimension %{x}: %{y:.3f}",
            **PanelGrid.get_axis_refs(v),
        }
        traces.append(
            go.Bar(
                y=scales[v, dimensions],
                name="scale",
                marker={"color": get_color(v), "opacity": np.where(has_no_factor, 0.3, 1)},
                showlegend=False,
                **common_options,
            )
        )
        traces += [
            go.Scatter(
                y=np.where(values[v, dimensions] != 0, values[v, dimensions], np.nan),
                name=name,
                legendgroup=name,
                showlegend=v == 0,
                mode="markers",
                marker={
                    "symbol": symbol,
                    "size": 5 if len(dimensions) > 20 else 11,
                    "color": NEUTRAL_COLOR,
                    "line": {"width": 1.5, "color": NEUTRAL_COLOR},
                },
                **common_options,
            )
            for name, symbol, values in overlays
        ]

    caption = (
        "Each bar is the scale γ with which a view enters a dimension, and an absent bar is "
        "exactly zero. A circle is the standard deviation that the view contributes, which differs "
        "because an encoder can compensate for a small scale."
    )
    if scales[:, dimensions][:, has_no_factor].any():
        caption += (
            " A pale bar is a dimension that has no factor in W but that the classifier uses."
        )
    zero_fractions = (scales == 0).mean(axis=1)
    panel_titles = [f"{view} · {zero_fractions[v]:.0%} zero" for v, view in enumerate(views)]
    grid = PanelGrid(panel_titles, column_count, 170)
    y_min = min(0, float(scales.min()))
    y_max = float(np.abs([scales, *(values for _, _, values in overlays)]).max())
    y_options = {"range": [1.08 * y_min, 1.08 * y_max or 1]}
    layout = grid.build_layout("latent dimension", "γ", DIMENSION_AXIS, y_options)
    subtitle = result.spec.model_title
    return build_chart(
        traces, title, subtitle, caption, height or grid.height, bargap=0.15, **layout
    )


def plot_view_costs(result: Result) -> Chart | None:
    """Plot the test accuracy that is lost without each view. Return None if it is not stored."""
    costs = result.compute_view_costs()
    if costs is None:
        return None
    title = "What leaving out a view costs"
    if not costs["points lost"].any():
        caption = "The test accuracy is unchanged when any single view is masked."
        return _build_empty_chart(result, title, "No view costs any accuracy.", caption=caption)
    caption = (
        "Each bar is the test accuracy, in percentage points, that is lost when the view is masked "
        "without retraining. A view that is redundant with the others can cost nothing."
    )
    if "margin" in costs:
        caption += (
            " An error bar is a 95% confidence interval. If it includes zero, the cost is not "
            "significant."
        )
    return build_bar_chart(
        result.views,
        costs["points lost"],
        [get_color(v) for v in range(len(costs))],
        title=title,
        subtitle=result.spec.model_title,
        caption=caption,
        x_title="points of accuracy lost",
        y_title="view",
        margins=costs.get("margin"),
    )


def plot_top_loadings(result: Result, dimension: int) -> Chart:
    """Plot the largest entries of column `dimension` of W, over all views."""
    loadings = []
    for v, (view, W) in enumerate(zip(result.views, result.arrays.relations, strict=True)):
        column, row_names = W[:, dimension], result.get_relation_row_names(v)
        magnitudes = np.abs(column)
        importance = magnitudes * result.arrays.strength[v, dimension] / (magnitudes.mean() or 1)
        loadings += [
            _Loading(importance[row], f"{view}: {row_names[row]}", column[row], get_color(v))
            for row in np.argsort(-importance)[:MAX_LOADINGS]
            if importance[row]
        ]
    loadings = sorted(loadings, key=lambda loading: -loading.importance)[:MAX_LOADINGS]
    caption = (
        "These features have the largest loadings on this dimension, and the sign is the direction "
        "of the association. A loading need not be related to the classes; the markers are."
    )
    return build_bar_chart(
        [loading.label for loading in loadings],
        [loading.value for loading in loadings],
        [loading.color for loading in loadings],
        title=f"What drives dimension {dimension + 1}",
        subtitle=result.spec.model_title,
        caption=caption,
        x_title="entry of W",
        y_title="feature",
    )


def _format_dimensions(dimensions: np.ndarray) -> list[str]:
    return [str(dimension + 1) for dimension in dimensions]


def _build_empty_chart(
    result: Result,
    title: str,
    message: str,
    height: int = 0,
    caption: str = "There is nothing to draw.",
) -> Chart:
    """Return a chart that shows only `message`."""
    annotation = {
        "text": message,
        "showarrow": False,
        "xref": "paper",
        "yref": "paper",
        "font": {"size": 15},
    }
    return build_chart(
        [],
        title,
        result.spec.model_title,
        caption,
        height or 160,
        annotations=[annotation],
        xaxis={"visible": False},
        yaxis={"visible": False},
    )


def _build_matrix_heatmap(
    values: np.ndarray, column_names: list[str], row_names: list[str], panel_index: int
) -> go.Heatmap:
    """Return a heatmap of `values`. The colours of a large matrix end at the 99th percentile."""
    is_signed = bool((values < 0).any())
    magnitudes = np.abs(values)
    quantile = 0.99 if values.size > 200 else 1
    z_max = float(np.quantile(magnitudes, quantile) or magnitudes.max() or 1)
    return go.Heatmap(
        z=values,
        x=column_names,
        y=escape_labels(row_names, 40),
        colorscale=DIVERGING_COLORSCALE if is_signed else SEQUENTIAL_COLORSCALE,
        zmin=-z_max if is_signed else 0,
        zmax=z_max,
        showscale=False,
        hovertemplate="%{y}<br>dimension %{x}<br>%{z:.3g}<extra></extra>",
        **PanelGrid.get_axis_refs(panel_index),
    )
