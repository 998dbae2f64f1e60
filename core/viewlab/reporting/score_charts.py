"""Charts of a study's scores, as curves or as a heatmap, together with any published scores."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from viewlab.analysis.metrics import METRICS
from viewlab.reporting.charts import (
    SYMBOLS,
    Chart,
    PanelGrid,
    apply_opacity,
    build_chart,
    get_color,
)
from viewlab.studies import aggregation
from viewlab.studies.definition import Study
from viewlab.studies.sweep import format_axis_title
from viewlab.text import escape_label, escape_labels

MAX_PANELS = 12
MIN_LOG_AXIS_RATIO = 30  # positive values that span this factor get a logarithmic axis
MODEL_SYMBOLS = SYMBOLS[:7]
# From the worst score to the best. Black text is legible on every colour.
SCORE_COLORSCALE = [[0, "#E8825A"], [0.6, "#F7E7B4"], [1, "#8CC3E0"]]


class ScorePanels:
    """The mean scores of a study along its first swept axis.

    There is a panel for each combination of a dataset and the values of the other swept axes. A
    study without a sweep has one panel, with the datasets along its x-axis.

    Attributes
    ----------
    metric : Metric
        The metric that is plotted.
    x_column : str
        The column that is plotted along the x-axis.
    x_values, model_titles : list
        The distinct values of `x_column`, and the distinct models.
    is_numeric : bool
        Whether the x-axis is continuous.
    tables : list of DataFrame
        The means and confidence intervals of each panel. Fractions are converted to percentages.
    titles : list of str
        The title of each panel.
    seed_description, footnote : str
        The number of seeds, and the last sentences of the caption.
    """

    def __init__(self, study: Study, table: pd.DataFrame, metric: str) -> None:
        self.metric = METRICS[metric]
        means = aggregation.aggregate_with_published(study, table, metric)
        if self.metric.is_percentage:
            means[["mean", "low", "high"]] *= 100

        groups: list[Any] = [((), means)]
        self.x_column, facet_columns = "dataset", []
        if study.sweep:
            self.x_column, *other_axes = study.sweep
            facet_columns = ["dataset", *other_axes]
            groups = list(means.groupby(facet_columns, sort=False))
        self.tables = [panel_table for _, panel_table in groups[:MAX_PANELS]]
        self.titles = [_format_panel_title(facet_columns, key) for key, _ in groups[:MAX_PANELS]]

        self.x_values = list(dict.fromkeys(means[self.x_column]))
        self.model_titles = list(means["title"].unique())
        self.is_numeric = means[self.x_column].dtype.kind in "if" and len(self.x_values) > 1

        self.seed_description = aggregation.describe_seed_count(means)
        sentences = [aggregation.describe_splits(table, metric)]
        if (means["source"] == "published").any():
            sentences.append(aggregation.PUBLISHED_SCORES_NOTE)
        if len(groups) > MAX_PANELS:
            sentences.append(f"The first {MAX_PANELS} panels are shown; the table has all of them.")
        self.footnote = " ".join(filter(None, sentences))

    @property
    def score_title(self) -> str:
        return f"{self.metric.title} (%)" if self.metric.is_percentage else self.metric.title

    @property
    def tick_labels(self) -> list[str]:
        return escape_labels(map(aggregation.format_axis_value, self.x_values), 30)


def plot_score_curves(study: Study, table: pd.DataFrame, metric: str) -> Chart:
    """Plot each model's mean `metric` in `table`, with 95% confidence intervals.

    Published scores have open markers.
    """
    panels = ScorePanels(study, table, metric)
    traces: list[go.Scatter] = []
    legend_titles = set()
    for panel_index, panel_table in enumerate(panels.tables):
        for model_title, means in panel_table.groupby("title", sort=False):
            show_legend = model_title not in legend_titles
            traces += _build_model_traces(panels, panel_index, model_title, means, show_legend)
            legend_titles.add(model_title)
    panel_count = len(panels.titles)
    grid = PanelGrid(panels.titles, 3 if panel_count > 4 else 2, 320 if panel_count < 3 else 260)
    layout = grid.build_layout(
        format_axis_title(panels.x_column), panels.score_title, _build_x_options(panels)
    )
    if panels.seed_description == "one seed":
        caption = "There is one seed, so there is no confidence interval."
    else:
        caption = (
            f"Each point is the mean over {panels.seed_description}, and the band or error bar is "
            "its 95% confidence interval, for the variation of both the seeds and the samples."
        )
    caption = f"{caption} {panels.footnote}".strip()
    return build_chart(
        traces, study.title, panels.metric.title, caption, grid.height, showlegend=True, **layout
    )


def plot_score_heatmap(study: Study, table: pd.DataFrame, metric: str) -> Chart:
    """Plot the mean `metric` in `table`, with a row for each swept value and a column per model."""
    panels = ScorePanels(study, table, metric)
    cell_format = "{:.1f}" if panels.metric.is_percentage else "{:.3f}"
    traces = []
    for panel_index, panel_table in enumerate(panels.tables):
        means = panel_table.pivot(index=panels.x_column, columns="title", values="mean")
        means = means.reindex(index=panels.x_values, columns=panels.model_titles)
        traces.append(
            go.Heatmap(
                z=means.to_numpy(),
                x=escape_labels(panels.model_titles, 30),
                y=panels.tick_labels,
                text=means.map(cell_format.format).where(means.notna(), "").to_numpy(),
                texttemplate="%{text}",
                textfont={"color": "black"},
                hovertemplate="%{x}<br>%{y}<br>%{text}<extra></extra>",
                hoverongaps=False,
                colorscale=SCORE_COLORSCALE,
                reversescale=panels.metric.direction < 0,
                showscale=False,
                xgap=1,
                ygap=1,
                **PanelGrid.get_axis_refs(panel_index),
            )
        )
    grid = PanelGrid(panels.titles, 1, 60 + 22 * len(panels.x_values))
    x_options = {"type": "category", "showgrid": False}
    y_options = x_options | {"autorange": "reversed"}
    layout = grid.build_layout("model", format_axis_title(panels.x_column), x_options, y_options)
    caption = (
        f"Each cell is the mean over {panels.seed_description}. Blue is a panel's best score, and "
        f"red is its worst. {panels.footnote}"
    ).strip()
    return build_chart(traces, study.title, panels.score_title, caption, grid.height, **layout)


def _format_panel_title(columns: list[str], values: tuple[Any, ...]) -> str:
    return ", ".join(
        str(value) if column == "dataset" else f"{column} {aggregation.format_axis_value(value)}"
        for column, value in zip(columns, values, strict=True)
    )


def _build_model_traces(
    panels: ScorePanels, panel_index: int, model_title: str, means: pd.DataFrame, show_legend: bool
) -> list[go.Scatter]:
    """Return a curve with a band on a numeric axis, and otherwise markers with error bars."""
    model_index = panels.model_titles.index(model_title)
    is_published = means["source"].iloc[0] == "published"
    color = get_color(model_index)
    symbol = MODEL_SYMBOLS[model_index % len(MODEL_SYMBOLS)] + ("-open" if is_published else "")
    group_options = {"legendgroup": model_title, **PanelGrid.get_axis_refs(panel_index)}
    trace_options = {
        "name": escape_label(model_title, 60),
        "showlegend": show_legend,
        "marker": {"color": color, "size": 8, "symbol": symbol},
        "hovertemplate": "%{y:.3~f}",
        **group_options,
    }
    if not panels.is_numeric:
        offset = 0.7 * ((model_index + 0.5) / len(panels.model_titles) - 0.5)
        x = [panels.x_values.index(value) + offset for value in means[panels.x_column]]
        error_bars = {
            "array": means["high"] - means["mean"],
            "arrayminus": means["mean"] - means["low"],
            "color": color,
        }
        return [
            go.Scatter(x=x, y=means["mean"], mode="markers", error_y=error_bars, **trace_options)
        ]
    means = means.sort_values(panels.x_column)
    mode = "markers" if is_published else "lines+markers"
    curve = go.Scatter(x=means[panels.x_column], y=means["mean"], mode=mode, **trace_options)
    if is_published:
        return [curve]
    return [_build_confidence_band(means, panels.x_column, color, group_options), curve]


def _build_confidence_band(
    means: pd.DataFrame, x_column: str, color: str, group_options: dict[str, Any]
) -> go.Scatter:
    x = means[x_column]
    upper, lower = means["high"].fillna(means["mean"]), means["low"].fillna(means["mean"])
    return go.Scatter(
        x=np.concatenate([x, x[::-1]]),
        y=np.concatenate([upper, lower[::-1]]),
        fill="toself",
        fillcolor=apply_opacity(color, 0.18),
        mode="none",
        hoverinfo="skip",
        showlegend=False,
        **group_options,
    )


def _build_x_options(panels: ScorePanels) -> dict[str, Any]:
    values = panels.x_values
    if not panels.is_numeric:
        return {
            "tickvals": list(range(len(values))),
            "ticktext": panels.tick_labels,
            "range": [-0.5, len(values) - 0.5],
        }
    if max(values) >= MIN_LOG_AXIS_RATIO * min(values) > 0:
        return {"type": "log", "tickvals": values, "ticktext": panels.tick_labels}
    return {}
