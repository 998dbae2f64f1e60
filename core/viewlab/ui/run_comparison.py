"""The side-by-side comparison of two or more runs."""

import pandas as pd
import streamlit as st

from viewlab.analysis.metrics import METRICS
from viewlab.models.protocols import Output
from viewlab.reporting import embedding_charts, uncertainty_charts
from viewlab.reporting.charts import Chart
from viewlab.reporting.run_charts import plot_outputs
from viewlab.runs.projection_cache import get_main_projection
from viewlab.runs.result import Result
from viewlab.ui import components
from viewlab.ui.polling import JobPoller
from viewlab.ui.url_widgets import UrlBoundWidgets

MAX_PLOTTED_RUNS = 4
SCATTER_HEIGHT = 380


def render_comparison(results: list[Result], names: list[str], poller: JobPoller) -> None:
    """Render a table of `results`, and a column of charts for each. `names` are their titles."""
    components.render_table(build_difference_table(results, names), height="content")
    plotted_results = results[:MAX_PLOTTED_RUNS]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        components.render_csv_download(
            "Comparison", "comparison", lambda: build_comparison_scores(results, names)
        )
        density_charts = _select_density_charts(plotted_results)
    if len(results) > MAX_PLOTTED_RUNS:
        st.caption(f"The first {MAX_PLOTTED_RUNS} runs are plotted.")
    for column, result, name in zip(st.columns(len(plotted_results)), results, names, strict=False):
        with column:
            if embedding := poller.request_projection(get_main_projection(result)):
                scatter = embedding_charts.plot_projection(
                    result, embedding, "class", title=name, height=SCATTER_HEIGHT
                )
                components.render_chart(scatter, f"compare:{result.id}")
            else:
                components.render_placeholder("Computing t-SNE…", SCATTER_HEIGHT)
            charts = [density_charts.get(result), *plot_outputs(result, is_narrow=True)]
            for chart in filter(None, charts):
                components.render_chart(chart, f"compare {chart.title}:{result.id}")


def build_difference_table(results: list[Result], names: list[str]) -> pd.DataFrame:
    """Return a column for each run, with the settings that differ and then all the scores."""
    field_names = sorted({name for result in results for name in result.spec.non_default_fields})
    setting_names = sorted({name for result in results for name in result.spec.settings})
    configurations, scores = {}, {}
    for result, name in zip(results, names, strict=True):
        configurations[name] = _format_configuration(result, field_names, setting_names)
        scores[name] = {"split": result.summary["split"]} | {
            METRICS[metric].title: _format_score(result, metric) for metric in result.metrics
        }
    table = pd.DataFrame(configurations)
    differing_rows = table[table.nunique(axis=1) > 1]
    return pd.concat([differing_rows, pd.DataFrame(scores)]).reset_index(names=" ")


def build_comparison_scores(results: list[Result], names: list[str]) -> pd.DataFrame:
    """Return a row for each run and metric, with the run's id, name and spec."""
    tables = []
    for result, name in zip(results, names, strict=True):
        run_columns = pd.DataFrame([{"run": result.id, "name": name, "setup": str(result.spec)}])
        tables.append(run_columns.merge(result.build_score_table(), how="cross"))
    return pd.concat(tables)


def _format_configuration(
    result: Result, field_names: list[str], setting_names: list[str]
) -> dict[str, str]:
    """Return the run's data, model and device, and the named spec fields and model settings."""
    spec = result.spec
    values = {
        "dataset": spec.dataset,
        "model": spec.model_spec.format_title(spec.preset),
        "corruption": spec.corruption_title,
        "noise seed": ", ".join(str(corruption.seed) for corruption in spec.corruptions),
        "views": ", ".join(result.views),
    }
    for name in field_names:
        if name not in values:
            values[name] = spec.non_default_fields.get(name, str(getattr(spec, name) or ""))
    settings = spec.model_spec.get_defaults(spec.preset) | dict(spec.settings)
    values |= {name: str(settings.get(name, "")) for name in setting_names}
    return values | {"device": result.summary["device"]}


def _format_score(result: Result, metric_name: str) -> str:
    """Return the metric's value, followed by its confidence interval if it has one."""
    metric = METRICS[metric_name]
    value = metric.format_value(result.metrics[metric_name])
    interval = metric.format_interval(result.intervals.get(metric_name))
    return f"{value} ({interval})" if interval else value


def _select_density_charts(results: list[Result]) -> dict[Result, Chart]:
    """Render a view selector, and return each run's sigma density of that view on a common axis."""
    results = [result for result in results if result.has_output(Output.UNCERTAINTY)]
    if not results:
        return {}
    views = list(dict.fromkeys(view for result in results for view in result.views))
    corrupted_views = [
        result.views[result.first_corrupted_view_index]
        for result in results
        if result.first_corrupted_view_index is not None
    ]
    # The default is the view that the most runs have. A corrupted view wins a tie.
    default_view = max(
        [*corrupted_views, *views], key=lambda view: sum(view in result.views for result in results)
    )
    widgets = UrlBoundWidgets("compare")
    view = widgets.render_select("view", "Sigma of", views, default_view, width=240)
    results = [result for result in results if view in result.views]
    return dict(zip(results, uncertainty_charts.plot_aligned_densities(results, view), strict=True))
