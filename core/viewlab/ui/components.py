"""The display elements that the pages share: charts, scores, tables and download buttons."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import streamlit as st

from viewlab.analysis.metrics import METRICS
from viewlab.reporting.charts import Chart
from viewlab.reporting.run_text import format_cluster_summary
from viewlab.runs.result import Result
from viewlab.text import encode_csv, escape_markdown, sanitize_file_name

MAX_TABLE_ROWS = 150_000  # Streamlit does not sort a longer table in the browser
TABLE_HEADER_HEIGHT, TABLE_ROW_HEIGHT = 40, 35  # in pixels
MIN_VISIBLE_DELTA = 5e-4  # a smaller difference between scores is displayed as 0.0
NEUTRAL_DELTA_STYLE = {"delta_color": "off", "delta_arrow": "off"}


def get_image_format() -> str:
    """Return the format in which charts are exported, "png" or "svg"."""
    return st.session_state.get("image_format") or "png"


def render_image_format_switch() -> None:
    """Render the control that sets the value of `get_image_format`."""
    st.segmented_control(
        "The camera on a chart saves",
        ["png", "svg"],
        default="png",
        required=True,
        format_func=str.upper,
        key="image_format",
        persist_state="session",
    )


def render_chart(
    chart: Chart, key: str, is_selectable: bool = False, show_caption: bool = True
) -> None:
    """Render `chart` and its caption. If `is_selectable`, the mode bar has the selection tools."""
    image_format = get_image_format()
    export_options = {
        "format": image_format,
        "filename": sanitize_file_name(chart.title),
        "scale": 2 if image_format == "png" else 1,
    }
    selection_options: dict[str, Any] = {"on_select": "rerun"} if is_selectable else {}
    config = {"displaylogo": False, "toImageButtonOptions": export_options}
    st.plotly_chart(chart.figure, key=key, config=config, alt=chart.caption, **selection_options)
    if show_caption:
        st.caption(escape_markdown(chart.caption))


def render_placeholder(message: str, height: int) -> None:
    """Reserve `height` pixels for a pending chart, so that the layout does not shift."""
    with st.container(height=height, horizontal_alignment="center", vertical_alignment="center"):
        st.caption(message, text_alignment="center")


def format_training_time(result: Result) -> str:
    """Return a sentence that states the device and the duration of the fit."""
    return f"Trained on {result.summary['device']} in {result.summary['fit_seconds']:.1f} s."


def render_scores(
    result: Result,
    metric_names: list[str] | None = None,
    baseline: Result | None = None,
    baseline_title: str = "",
) -> None:
    """Render a row of scores, any chance-level warning, and a description of the split.

    Parameters
    ----------
    result : Result
        The run whose scores are shown.
    metric_names : list of str, optional
        The metrics to show, if the run has them. The default is all of the run's metrics.
    baseline : Result, optional
        If passed, a percentage shows its difference from this run instead of its interval.
    baseline_title : str
        The name of `baseline` in that comparison.
    """
    metric_names = [name for name in metric_names or result.metrics if name in result.metrics]
    if not metric_names:
        st.caption("There are no scores: they require labels, or injected corruption to detect.")
    if cluster_summary := format_cluster_summary(result):
        st.caption(cluster_summary)
    with st.container(horizontal=True, gap="medium"):
        for name in metric_names:
            metric = METRICS[name]
            st.metric(
                metric.title,
                metric.format_value(result.metrics[name]),
                help=metric.help,
                width="content",
                **_get_delta_options(result, name, baseline, baseline_title),
            )
    if result.caveats:
        st.warning(escape_markdown(result.caveats), icon=":material/warning:")
    if description := _describe_scores(result, metric_names, has_baseline=baseline is not None):
        st.caption(escape_markdown(description))


def _get_delta_options(
    result: Result, metric_name: str, baseline: Result | None, baseline_title: str
) -> dict[str, Any]:
    """Return the arguments of `st.metric` for the difference from `baseline`, or the interval."""
    metric = METRICS[metric_name]
    if baseline and metric.is_percentage and metric_name in baseline.metrics:
        baseline_value = baseline.metrics[metric_name]
        difference = result.metrics[metric_name] - baseline_value
        options = {
            "delta": f"{100 * difference:+.1f}",
            "delta_description": f"{baseline_title}: {metric.format_value(baseline_value)}",
        }
        return options | NEUTRAL_DELTA_STYLE if abs(difference) < MIN_VISIBLE_DELTA else options
    if interval := metric.format_interval(result.intervals.get(metric_name)):
        return {"delta": interval, **NEUTRAL_DELTA_STYLE}
    return {}


def _describe_scores(result: Result, metric_names: list[str], has_baseline: bool) -> str:
    """Return sentences on the split and the confidence intervals of the scores."""
    sentences = []
    if held_out_names := [name for name in metric_names if METRICS[name].is_held_out]:
        sentences.append(result.split)
    if has_baseline and held_out_names and held_out_names[0] in result.intervals:
        metric = METRICS[held_out_names[0]]
        interval = metric.format_interval(result.intervals[held_out_names[0]])
        sentences.append(f"{metric.title} has a 95% confidence interval of {interval}.")
    elif result.intervals.keys() & metric_names:
        sentences.append("The range under a score is its 95% confidence interval.")
    if result.summary["folds"] > 1:
        sentences.append("The charts show the model of the first fold.")
    if "kmeans_accuracy" in metric_names:
        subsample = "on 10,000 samples drawn at random and " if result.summary["sampled"] else ""
        sentences.append(f"k-means is run {subsample}without labels, and scored on all samples.")
    return " ".join(sentences)


def render_table(table: pd.DataFrame, max_height: int | None = None, **options: Any) -> Any:
    """Render `table`, and return the value of `st.dataframe`, which receives `options`.

    With `max_height`, the table's height fits its rows up to that many pixels. The built-in CSV
    export is hidden, because only `render_csv_download` escapes spreadsheet formulas.
    """
    float_columns = {
        name: st.column_config.NumberColumn(format="%.1e" if name == "p" else "%.2f")
        for name in table.select_dtypes("float")
    }
    options["column_config"] = float_columns | options.get("column_config", {})
    if max_height:
        options["height"] = min(max_height, TABLE_HEADER_HEIGHT + TABLE_ROW_HEIGHT * len(table))
    event = st.dataframe(table.head(MAX_TABLE_ROWS), hide_index=True, placeholder="–", **options)
    if len(table) > MAX_TABLE_ROWS:
        st.caption(
            f"Only the first {MAX_TABLE_ROWS:,} of {len(table):,} rows are shown and sorted. "
            "The CSV file has all of them."
        )
    return event


def render_download(
    label: str, file_name: str, build_content: Callable[[], bytes | str], **options: Any
) -> None:
    """Render a download button that calls `build_content` only when it is clicked."""
    stem, _, suffix = file_name.rpartition(".")
    st.download_button(
        label,
        build_content,
        f"{sanitize_file_name(stem)}.{suffix}",
        key=f"download:{file_name}",
        on_click="ignore",
        icon=":material/download:",
        **options,
    )


def render_csv_download(
    label: str, file_stem: str, build_table: Callable[[], pd.DataFrame], **options: Any
) -> None:
    """Render a button that downloads the result of `build_table` as `{file_stem}.csv`."""
    render_download(
        f"{label} (CSV)", f"{file_stem}.csv", lambda: encode_csv(build_table()), **options
    )
