"""Charts of a dataset that require no model: its classes, corruptions and markers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from viewlab.datasets import matrix_ops
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.labels import convert_to_categorical
from viewlab.reporting.charts import (
    CLEAN_COLOR,
    CORRUPTED_COLOR,
    Chart,
    PanelGrid,
    build_axis,
    build_bar_chart,
    build_chart,
    get_color,
)
from viewlab.text import escape_labels

MAX_FEATURES = 300
MAX_CLASSES = 100
MAX_PREVIEW_IMAGES = 8
MAX_MARKERS = 12


def plot_class_sizes(data: Dataset) -> Chart:
    """Plot the number of samples in each class of the labelled dataset `data`."""
    assert data.labels is not None
    counts = convert_to_categorical(data.labels).value_counts()[:MAX_CLASSES]
    trace = go.Bar(
        x=escape_labels(counts.index, 30),
        y=counts.to_numpy(),
        marker_color=[get_color(index) for index in range(len(counts))],
        hovertemplate="%{x}: %{y}<extra></extra>",
    )
    caption = "Each bar is the number of samples in a class."
    if len(data.classes) > MAX_CLASSES:
        caption += f" The first {MAX_CLASSES} classes are shown."
    return build_chart(
        [trace],
        "Classes",
        "",
        caption,
        260,
        xaxis=build_axis("class", type="category"),
        yaxis=build_axis("samples"),
    )


def plot_images(
    panels: Mapping[str, np.ndarray], image_shape: tuple[int, int], title: str, caption: str
) -> Chart:
    """Plot samples as greyscale images.

    Parameters
    ----------
    panels : mapping of str to ndarray of shape (n, height * width)
        The samples of each panel, by its title. The first panel sets the grey scale of all.
    image_shape : tuple of int
        The height and width of an image.
    title, caption : str
        The chart's title and caption.

    Returns
    -------
    Chart
    """
    reference = next(iter(panels.values()))
    finite_values = reference[np.isfinite(reference)]
    z_min, z_max = 0.0, 1.0
    if len(finite_values):
        z_min, z_max = float(finite_values.min()), float(finite_values.max())
    traces = [
        go.Heatmap(
            z=_tile_images(samples.reshape(-1, *image_shape)),
            zmin=z_min,
            zmax=z_max,
            colorscale="gray",
            showscale=False,
            hoverinfo="skip",
            **PanelGrid.get_axis_refs(panel_index),
        )
        for panel_index, samples in enumerate(panels.values())
    ]

    def build_y_options(panel_index: int) -> dict[str, Any]:
        return {
            "visible": False,
            "autorange": "reversed",
            "constrain": "domain",
            "constraintoward": "top",
            "scaleanchor": PanelGrid.get_axis_refs(panel_index)["xaxis"],
        }

    max_columns, row_height = (len(panels), 150) if len(reference) == 1 else (1, 110)
    grid = PanelGrid(list(panels), max_columns, row_height, row_spacing=28)
    x_options = {"visible": False, "constrain": "domain", "constraintoward": "left"}
    layout = grid.build_layout("", "", x_options, build_y_options)
    layout["margin"]["t"] = 56
    return build_chart(traces, title, "", caption, grid.height - 60, **layout)


def plot_corruption_preview(clean: Dataset, corrupted: Dataset, view: str) -> Chart:
    """Plot corrupted samples of `view` before and after corruption, as images or as curves."""
    corrupted_rows = np.flatnonzero(corrupted.corrupted[:, corrupted.get_view_index(view)])
    corrupted_count = len(corrupted_rows)
    before, after = clean.views.get(view), corrupted.views[view]
    title = f"{view}, before and after"
    if before is not None and view in clean.image_shapes:
        indices = np.linspace(0, corrupted_count - 1, MAX_PREVIEW_IMAGES).astype(int)
        rows = corrupted_rows[np.unique(indices)]
        caption = (
            f"These are {len(rows)} of the {corrupted_count:,} corrupted samples. The model "
            "receives only the lower row."
        )
        panels = {"clean": matrix_ops.get_dense_rows(before, rows), "corrupted": after[rows]}
        return plot_images(panels, clean.image_shapes[view], title, caption)
    curves = [("corrupted", after, CORRUPTED_COLOR), ("clean", before, CLEAN_COLOR)]
    traces = [
        go.Scatter(
            y=matrix_ops.get_dense_rows(values, corrupted_rows[:1])[0, :MAX_FEATURES],
            x0=1,
            name=name,
            line={"color": color, "width": 1.5},
        )
        for name, values, color in curves
        if values is not None
    ]
    caption = f"This is one of the {corrupted_count:,} corrupted samples."
    if after.shape[1] > MAX_FEATURES:
        caption += f" Its first {MAX_FEATURES} features are shown."
    return build_chart(
        traces,
        title,
        "",
        caption,
        290,
        xaxis=build_axis("feature"),
        yaxis=build_axis("value"),
        showlegend=True,
    )


def plot_label_noise(clean: Dataset, corrupted: Dataset) -> Chart:
    """Plot the number of samples in each class whose label differs in `corrupted`."""
    assert clean.labels is not None
    classes = convert_to_categorical(clean.labels)
    is_mislabeled = clean.labeled_mask & (clean.labels != corrupted.labels)
    groups = [
        ("wrong label", is_mislabeled, CORRUPTED_COLOR),
        ("correct label", ~is_mislabeled, CLEAN_COLOR),
    ]
    traces = [
        go.Bar(
            x=escape_labels(classes.categories[:MAX_CLASSES], 30),
            y=classes[mask].value_counts().to_numpy()[:MAX_CLASSES],
            name=name,
            marker_color=color,
        )
        for name, mask, color in groups
    ]
    caption = (
        f"{is_mislabeled.sum():,} samples have another class's label. The scores are computed with "
        "the true labels."
    )
    return build_chart(
        traces,
        "Labels",
        "",
        caption,
        290,
        barmode="stack",
        showlegend=True,
        xaxis=build_axis("true class", type="category"),
        yaxis=build_axis("samples"),
    )


def plot_marker_effects(markers: pd.DataFrame, views: list[str], class_name: str) -> Chart:
    """Plot the effect sizes of one class's `markers`, which are sorted with the strongest first."""
    top_markers = markers.head(MAX_MARKERS)
    caption = (
        "Each bar is an effect size: positive if the feature is higher in this class than in the "
        "others. Latent factors that are unrelated to the classes are removed first."
    )
    if len(markers) > MAX_MARKERS:
        caption += f" The {MAX_MARKERS} strongest of {len(markers):,} markers are shown."
    return build_bar_chart(
        list(top_markers["view"] + ": " + top_markers["feature"]),
        top_markers["effect"],
        [get_color(views.index(view)) for view in top_markers["view"]],
        title=f"Markers of class {class_name}",
        caption=caption,
        x_title="effect, in standard deviations",
        y_title="feature",
    )


def _tile_images(images: np.ndarray) -> np.ndarray:
    """Concatenate (n, height, width) `images` horizontally, separated by a column of NaN."""
    padded = np.pad(images, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
    return np.hstack(list(padded))[:, :-1]
