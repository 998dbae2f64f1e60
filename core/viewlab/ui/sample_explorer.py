"""The scatter plot, sample table and sample inspector, which share one selection."""

import functools

import numpy as np
import pandas as pd
import streamlit as st

from viewlab.analysis.projection import PROJECTION_METHODS, Embedding2D
from viewlab.audit.findings import build_masked_column
from viewlab.datasets.dataset import Dataset
from viewlab.errors import DataError
from viewlab.models.protocols import Output
from viewlab.reporting import audit_charts, dataset_charts, embedding_charts
from viewlab.runs.dataset_lookup import load_run_dataset
from viewlab.runs.projection_cache import Projection, list_projection_sources
from viewlab.runs.result import Result
from viewlab.runs.training_data import load_observed_data
from viewlab.text import escape_markdown, format_count
from viewlab.ui import components, plotly_component, query_params, sample_selection
from viewlab.ui.polling import JobPoller


def render_projection(
    result: Result,
    projection: Projection,
    color_by: str,
    poller: JobPoller,
    height: int,
    show_training_rows: bool = False,
) -> Embedding2D | None:
    """Render a selectable scatter plot of `projection`, or a placeholder while it is computed.

    Parameters
    ----------
    result : Result
        The run.
    projection : Projection
        The matrix and the method.
    color_by : str
        One of `get_color_options(result)`.
    poller : JobPoller
        Submits the projection if it is not cached.
    height : int
        The height in pixels.
    show_training_rows : bool
        Whether to plot a classifier's training rows in the same style as its held-out rows.

    Returns
    -------
    Embedding2D or None
        The plotted coordinates, or None if they are not ready.
    """
    embedding = poller.request_projection(projection)
    if embedding is None:
        message = f"Computing {PROJECTION_METHODS[projection.method]}…"
        if projection.method == "umap":
            message += " Its first use on a machine compiles for up to a minute."
        components.render_placeholder(message if poller.is_waiting else "", height)
        return None
    chart = embedding_charts.plot_projection(
        result,
        embedding,
        color_by,
        method=projection.method,
        title=list_projection_sources(result)[projection.source],
        height=height,
        force_svg=components.get_image_format() == "svg",
        all_rows=show_training_rows,
    )
    plotly_component.render_selectable_chart(
        chart,
        f"scatter:{result.id}",
        sample_selection.get_selected_rows(result),
        functools.partial(sample_selection.select_points, result),
    )
    return embedding


def render_sample_table(result: Result, title: str) -> None:
    """Render the selected samples, or all samples under `title`, and an inspector for one."""
    export_table, display_table = _build_sample_table(result), _build_display_table(result)
    selection = sample_selection.get_selection(result)
    if selection:
        query_params.set_query_param("selected", selection.query_value)
        is_selected = export_table.index.isin(selection.rows)
        export_table, display_table = export_table[is_selected], display_table[is_selected]
        title = f"{format_count(len(export_table), 'sample')} selected {selection.description}"
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader(escape_markdown(title), anchor=False, width="content")
        components.render_csv_download(
            "These rows", f"{result.spec.dataset}-selection", lambda: export_table
        )
        if selection:
            st.button("Clear selection", on_click=sample_selection.clear_selection)
    if export_table.empty:
        return
    table_column, inspector_column = st.columns([3, 2], gap="medium")
    with table_column:
        event = components.render_table(
            display_table.dropna(axis=1, how="all"),
            max_height=460,
            key=f"samples:{result.id}:{hash(selection.query_value) if selection else ''}",
            on_select="rerun",
            selection_mode="single-row-required",
        )
        st.caption(
            "Click a row's box to inspect that sample. On the plot, click or lasso to select, "
            "hold Shift to add, and double-click to clear."
        )
    with inspector_column:
        position = event.selection.rows[0] if event.selection.rows else 0
        _render_inspector(result, int(export_table.index[position]))


@functools.lru_cache(maxsize=2)
def load_corrupted_dataset(result: Result) -> Dataset:
    """Return the run's dataset with its corruptions applied, as the model received it."""
    return load_observed_data(result.spec, result.arrays.split_codes)


def _render_inspector(result: Result, row: int) -> None:
    """Render the description, images, per-view table and audit evidence of sample `row`."""
    sample, audit = _build_sample_table(result).loc[row], result.audit
    st.markdown(f"**Sample {escape_markdown(sample['sample'])}**")
    description = _describe_sample(sample)
    if result.has_output(Output.EMBEDDING):
        description += f" {_describe_neighbors(result, row)}"
    st.caption(escape_markdown(description))
    _render_sample_images(result, row)
    if audit and audit.label_flagged[row]:
        message = f"Its label is probably wrong. The likely class is {sample['likely class']}."
        st.warning(escape_markdown(message))
    view_table = _build_view_table(result, row)
    if len(view_table.columns) > 1:
        components.render_table(view_table)
    if audit:
        components.render_chart(audit_charts.plot_sample_evidence(audit, row), "evidence")


def _describe_sample(sample: pd.Series) -> str:
    """Return the label, prediction, confidence and split in one row of the sample table."""
    phrases = [
        f"{name} {sample[name]}" for name in ("class", "predicted") if pd.notna(sample.get(name))
    ]
    if isinstance(sample.get("label"), float):
        phrases.append(f"label {sample['label']:.6g}")
    if sample.get("mislabelled"):
        phrases.append("given another class's label")
    if "confidence" in sample:
        phrases.append(f"confidence {sample['confidence']:.0%}")
    if "split" in sample:
        phrases.append(f"in the {sample['split']} split")
    return f"{', '.join(phrases) or 'no label'}."


def _describe_neighbors(result: Result, row: int) -> str:
    """Return the IDs and classes of the samples nearest to `row` in the embedding."""
    table, titles = _build_sample_table(result), []
    for neighbor_row in result.find_neighbors(row):
        neighbor = table.loc[neighbor_row]
        class_suffix = f" (class {neighbor['class']})" if pd.notna(neighbor.get("class")) else ""
        titles.append(neighbor["sample"] + class_suffix)
    description = f"Nearest samples: {', '.join(titles)}."
    if result.spec.model_spec.uses_labels and result.split_names[row] == "train":
        description += " The embedding was trained on its label, so they are not evidence for it."
    return description


def _build_view_table(result: Result, row: int) -> pd.DataFrame:
    """Return a row for each view of sample `row`: audit finding, state, sigma and view weight."""
    arrays = result.arrays
    table = pd.DataFrame({"view": result.views})
    if result.audit:
        table = result.audit.evidence(row)[["view", "problem", "p", "partner"]]
    is_missing = ~arrays.present_mask[row]
    states = np.where(is_missing, "missing", "corrupted")
    table["state"] = build_masked_column(is_missing | arrays.corrupted_mask[row], states)
    if result.has_output(Output.UNCERTAINTY):
        table["sigma"] = arrays.sigma[row]
    if result.has_output(Output.TRUST):
        table["trust"] = arrays.view_weights[row]
    return table.dropna(axis=1, how="all")


def _render_sample_images(result: Result, row: int) -> None:
    """Render the clean, corrupted and reconstructed image of sample `row` in each image view."""
    if not result.image_shapes:
        return
    try:
        clean_data, corrupted_data = load_run_dataset(result.spec), load_corrupted_dataset(result)
    except DataError as error:
        st.caption(escape_markdown(error))
        return
    for view, (height, width) in result.image_shapes.items():
        view_index = result.views.index(view)
        images = {"clean": clean_data.views[view][[row]]}
        if result.arrays.corrupted_mask[row, view_index]:
            images["noisy"] = corrupted_data.views[view][[row]]
        if (reconstructions := result.arrays.get_reconstruction(view_index)) is not None:
            images["reconstructed"] = reconstructions[[row]]
        chart = dataset_charts.plot_images(
            images, (height, width), view, "This sample as an image."
        )
        components.render_chart(chart, f"image:{view_index}", show_caption=False)


@functools.lru_cache(maxsize=4)
def _build_sample_table(result: Result) -> pd.DataFrame:
    return result.suspects()


@functools.lru_cache(maxsize=4)
def _build_display_table(result: Result) -> pd.DataFrame:
    """Return the sample table with the corrupted views second, as only the first columns fit."""
    table = _build_sample_table(result).drop(columns=["flagged"] if result.audit else [])
    if result.first_corrupted_view_index is not None:
        patterns, pattern_codes = np.unique(
            result.arrays.corrupted_mask, axis=0, return_inverse=True
        )
        titles = np.array([", ".join(np.compress(pattern, result.views)) for pattern in patterns])
        table = table.rename(columns={"corrupted": "corrupted (annotation)"})
        table.insert(1, "corrupted", pd.Categorical(titles[pattern_codes.ravel()[table.index]]))
    return table
