"""Charts of an audit."""

import numpy as np
import plotly.graph_objects as go

from viewlab.audit.findings import STATISTIC_NAMES, Audit
from viewlab.reporting.charts import (
    CLEAN_COLOR,
    CORRUPTED_COLOR,
    NEUTRAL_COLOR,
    Chart,
    apply_opacity,
    build_axis,
    build_chart,
)
from viewlab.text import escape_label, escape_labels

MAX_VIEWS = 24
MAX_RANKED_SAMPLES = 60
MIN_LABELED_Z_SCORE = 2
SATURATED_Z_SCORE = 6  # the end of the colour scale


def plot_sample_evidence(audit: Audit, row: int) -> Chart:
    """Plot the z-score of each test statistic, for each view of the sample at index `row`."""
    table = audit.evidence(row).head(MAX_VIEWS)
    z_scores = table[list(STATISTIC_NAMES)].to_numpy()
    trace = go.Heatmap(
        z=z_scores,
        x=list(STATISTIC_NAMES),
        y=escape_labels(table["view"], 16),
        text=np.where(np.abs(z_scores) >= MIN_LABELED_Z_SCORE, np.char.mod("%+.0f", z_scores), ""),
        texttemplate="%{text}",
        textfont={"color": "#111"},
        colorscale=[[0, "#5AAEE0"], [0.5, "#EEF0F2"], [1, CORRUPTED_COLOR]],
        zmin=-SATURATED_Z_SCORE,
        zmax=SATURATED_Z_SCORE,
        xgap=2,
        ygap=2,
        showscale=False,
        hoverongaps=False,
        hovertemplate="%{y}, %{x}: %{z:+.1f}<extra></extra>",
    )
    caption = (
        "Each cell is a z-score: the number of standard deviations by which a statistic is above "
        "(orange) or below (blue) its expected value for this sample. Disagreement is measured "
        "against the sample's other views."
    )
    return build_chart(
        [trace],
        "The evidence",
        "",
        caption,
        140 + 26 * len(z_scores),
        xaxis=build_axis("test statistic", showgrid=False),
        yaxis=build_axis("view", type="category", autorange="reversed", showgrid=False),
    )


def plot_sample_ranking(audit: Audit, known_error_ids: set[str]) -> Chart:
    """Plot the smallest p-values by rank, and highlight the samples in `known_error_ids`."""
    table = audit.table().head(MAX_RANKED_SAMPLES).reset_index(drop=True)
    is_known, is_flagged = table["sample"].isin(known_error_ids), table["flagged"]
    groups = [
        ("in the published key", is_known, CORRUPTED_COLOR, "diamond"),
        ("also flagged", ~is_known & is_flagged, CLEAN_COLOR, "circle"),
        ("not flagged", ~is_known & ~is_flagged, apply_opacity(NEUTRAL_COLOR, 0.7), "circle"),
    ]
    traces = [
        go.Scatter(
            x=table.index[mask] + 1,
            y=table["p"][mask],
            name=name,
            mode="markers",
            marker={"color": color, "symbol": symbol, "size": 10},
            hovertext=[escape_label(sample_id) for sample_id in table["sample"][mask]],
            hoverinfo="text",
        )
        for name, mask, color, symbol in groups
    ]
    return build_chart(
        traces,
        "The most suspect samples",
        "",
        "Each point is a sample. A higher point has a smaller p-value, which is stronger evidence "
        "that the sample is anomalous.",
        380,
        showlegend=True,
        xaxis=build_axis("rank"),
        yaxis=build_axis("p-value", type="log", autorange="reversed", exponentformat="power"),
    )
