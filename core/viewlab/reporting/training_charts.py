"""Charts of a fit: the loss curves, the confusion matrix and the reliability diagram."""

from collections.abc import Mapping

import numpy as np
import plotly.graph_objects as go

from viewlab.analysis.uncertainty import compute_reliability_table
from viewlab.models.protocols import Output
from viewlab.reporting.charts import (
    CLEAN_COLOR,
    NEUTRAL_COLOR,
    Chart,
    PanelGrid,
    build_axis,
    build_chart,
    get_color,
)
from viewlab.runs.result import Result
from viewlab.text import escape_labels

MAX_CLASSES = 200
MAX_LABELED_CLASSES = 25  # with more, the cells show no counts and the axes skip classes


def plot_losses(
    history: Mapping[str, Mapping[str, list[float]]], subtitle: str, height: int = 320
) -> Chart:
    """Plot `history`, with a panel for each training stage and a curve for each loss term."""
    terms = list(
        dict.fromkeys(term for curves in history.values() for term in curves if term != "step")
    )
    traces = []
    legend_terms = set()
    for panel_index, curves in enumerate(history.values()):
        for term_index, term in enumerate(terms):
            if term not in curves:
                continue
            traces.append(
                go.Scatter(
                    x=curves["step"],
                    y=curves[term],
                    name=term,
                    mode="lines",
                    line={"color": get_color(term_index), "width": 3 if term == "total" else 1.5},
                    legendgroup=term,
                    showlegend=term not in legend_terms,
                    **PanelGrid.get_axis_refs(panel_index),
                )
            )
            legend_terms.add(term)
    layout = PanelGrid(list(history) or ["starting"], 2).build_layout("step", "loss")
    caption = (
        "Each curve is a weighted term of the total loss. Training has converged when the total "
        "stops decreasing."
    )
    return build_chart(traces, "Loss", subtitle, caption, height, showlegend=True, **layout)


def plot_confusion_matrix(result: Result) -> Chart | None:
    """Plot the held-out confusion matrix. Return None without predictions or above MAX_CLASSES."""
    if not result.has_output(Output.PREDICTIONS) or result.n_classes > MAX_CLASSES:
        return None
    table = result.compute_confusion_matrix()
    counts, class_names = table.to_numpy(), escape_labels(table.index, 20)
    class_count = len(counts)
    trace = go.Heatmap(
        z=np.where(counts, np.sqrt(counts), np.nan),  # the root keeps a single error visible
        text=np.where(counts, counts.astype(str), ""),
        texttemplate="%{text}" if class_count <= MAX_LABELED_CLASSES else None,
        hovertext=[
            [
                f"{counts[i, j]} of class {true_class} predicted as {predicted_class}"
                for j, predicted_class in enumerate(class_names)
            ]
            for i, true_class in enumerate(class_names)
        ],
        hoverinfo="text",
        colorscale=[[0, "#FDEBDD"], [1, "#C2410C"]],
        zmin=0,
        zmax=counts.max() ** 0.5,
        hoverongaps=False,
        showscale=False,
    )
    stride = class_count // MAX_LABELED_CLASSES + 1
    axis_options = {
        "tickvals": list(range(0, class_count, stride)),
        "ticktext": class_names[::stride],
        "showgrid": False,
        "zeroline": False,
    }
    caption = (
        f"The {counts.sum():,} held-out samples are counted by true and predicted class. The cells "
        "off the diagonal are misclassifications."
    )
    return build_chart(
        [trace],
        "Confusion matrix",
        result.spec.model_title,
        caption,
        400,
        xaxis=build_axis("predicted class", **axis_options),
        yaxis=build_axis("true class", autorange="reversed", **axis_options),
    )


def plot_reliability_diagram(result: Result) -> Chart | None:
    """Plot held-out accuracy against confidence. Return None if there are no probabilities."""
    if not result.has_output(Output.PROBABILITIES):
        return None
    assert result.labels is not None
    arrays, test_mask = result.arrays, result.arrays.test_mask
    is_correct = result.labels.codes == arrays.predicted
    bins = compute_reliability_table(arrays.confidence[test_mask], is_correct[test_mask])
    test_count = test_mask.sum()
    diagonal_style = {"color": NEUTRAL_COLOR, "dash": "dot", "width": 1}
    traces = [
        go.Scatter(x=[0, 1], y=[0, 1], mode="lines", line=diagonal_style, hoverinfo="skip"),
        go.Scatter(
            x=bins["confidence"],
            y=bins["accuracy"],
            mode="markers",
            marker={"color": CLEAN_COLOR, "size": 5 + 25 * np.sqrt(bins["samples"] / test_count)},
            customdata=bins["samples"],
            cliponaxis=False,
            hovertemplate="%{customdata} samples: confidence %{x:.0%}, accuracy %{y:.0%}"
            "<extra></extra>",
        ),
    ]
    caption = (
        f"The {test_count:,} held-out samples are binned by confidence. A calibrated model lies on "
        "the diagonal. A small dot has few samples, so its sampling error is large."
    )
    axis_options = {"range": [0, 1.05], "tickformat": ".0%"}
    return build_chart(
        traces,
        "Reliability diagram",
        result.spec.model_title,
        caption,
        360,
        showlegend=False,
        xaxis=build_axis("confidence", **axis_options),
        yaxis=build_axis("accuracy", **axis_options),
    )
