"""Self-contained HTML pages: the report of a run, and the figure of a study."""

from collections.abc import Sequence
from html import escape

import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from viewlab.analysis.metrics import METRICS
from viewlab.analysis.projection import Embedding2D
from viewlab.reporting.charts import Chart
from viewlab.reporting.embedding_charts import plot_projection
from viewlab.reporting.run_charts import plot_outputs
from viewlab.reporting.run_text import (
    describe_dimensions,
    format_cluster_summary,
    format_training_script,
)
from viewlab.reporting.training_charts import plot_losses
from viewlab.runs.result import Result

MAX_FLAGGED_ROWS = 10
STYLESHEET = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em; }
figure { margin: 2em 0; } figcaption { color: #555; font-size: 14px; }
table { border-collapse: collapse; margin: 1em 0; }
td, th { border-bottom: 1px solid #ddd; padding: 4px 16px 4px 0; text-align: left; }
pre { background: #f4f5f7; padding: 1em; overflow-x: auto; }
"""
PLOTLY_CONFIG = {"displaylogo": False, "toImageButtonOptions": {"format": "svg"}}


def render_run_report(result: Result, projection: Embedding2D | None, name: str = "") -> str:
    """Render a run's scores, audit, charts and training script as an HTML page.

    Parameters
    ----------
    result : Result
        The run.
    projection : Embedding2D or None
        The projection of its embedding. None omits the scatter plot.
    name : str
        The title of the page. The default is a description of the run.

    Returns
    -------
    str
    """
    paragraphs = [
        f"Run {result.id}: {result.spec}. Trained on {result.summary['device']} in "
        f"{result.summary['fit_seconds']:.1f} s."
    ]
    if result.metrics:
        paragraphs.append(f"{result.split} {result.caveats}")
    if cluster_summary := format_cluster_summary(result):
        paragraphs.append(cluster_summary)
    if "relations" in result.pages:
        paragraphs.append(describe_dimensions(result))
    tables = [
        _build_score_table(result),
        pd.DataFrame(result.scaling.items(), columns=["view", "scaling"]),
    ]
    if result.clusters is not None:
        tables.append(result.describe_clusters())
    if result.audit:
        paragraphs.append(result.audit.summary())
        tables.append(result.audit.table().query("flagged").head(MAX_FLAGGED_ROWS))

    charts = plot_outputs(result)
    if projection:
        charts.insert(0, plot_projection(result, projection, "class", force_svg=True))
    if result.history:
        charts.append(plot_losses(result.history, result.spec.model_title))
    return render_page(
        name or str(result.spec),
        paragraphs,
        charts,
        [table for table in tables if len(table)],
        format_training_script(result.spec),
    )


def render_page(
    title: str,
    paragraphs: Sequence[str],
    charts: Sequence[Chart],
    tables: Sequence[pd.DataFrame] = (),
    training_script: str = "",
) -> str:
    """Return an HTML page that embeds plotly.js, so it works offline. All text is escaped."""
    elements = [f"<h1>{escape(title)}</h1>"]
    elements += [f"<p>{escape(paragraph)}</p>" for paragraph in paragraphs]
    elements += [
        table.to_html(index=False, border=0, float_format="{:.3g}".format, na_rep="")
        for table in tables
    ]
    elements += [_render_figure(chart) for chart in charts]
    if training_script:
        elements.append(f"<h2>Repeat this run</h2><pre>{escape(training_script)}</pre>")
    return (
        f'<!doctype html><html lang="en"><head><meta charset="utf-8"><title>{escape(title)}</title>'
        f"<style>{STYLESHEET}</style><script>{get_plotlyjs()}</script></head>"
        f"<body>{''.join(elements)}</body></html>"
    )


def _build_score_table(result: Result) -> pd.DataFrame:
    rows = [
        (
            metric.title,
            metric.format_value(result.metrics[name]),
            metric.format_interval(result.intervals.get(name)),
            metric.help,
        )
        for name, metric in METRICS.items()
        if name in result.metrics
    ]
    return pd.DataFrame(rows, columns=["score", "value", "95% interval", "meaning"])


def _render_figure(chart: Chart) -> str:
    figure = go.Figure(chart.figure).update_layout(template="plotly_white")
    plot_html = figure.to_html(full_html=False, include_plotlyjs=False, config=PLOTLY_CONFIG)
    return f"<figure>{plot_html}<figcaption>{escape(chart.caption)}</figcaption></figure>"
