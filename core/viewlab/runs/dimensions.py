"""The order and the table of a run's latent dimensions, which pages and exports share."""

from typing import Any

import numpy as np
import pandas as pd

from viewlab.analysis import factor_structure
from viewlab.runs.arrays import RunArrays


def order_dimensions(arrays: RunArrays) -> np.ndarray:
    """Return the indices of all dimensions, of shape (D,), in display order.

    Dimensions that match a true dimension come first, in the true order. The others are sorted by
    explained variance in held-out rows, then by strength, then by the view with the largest scale.
    """
    strengths = np.abs(arrays.view_strengths)
    explained = strengths if arrays.explained_variance is None else arrays.explained_variance
    dominant_views = np.abs(arrays.scales if arrays.has_scales else strengths).argmax(axis=0)
    order = np.lexsort([dominant_views, -strengths.sum(axis=0), -np.nansum(explained, axis=0)])
    matched = _get_matched_dimensions(arrays)
    return np.concatenate([matched, order[~np.isin(order, matched)]])


def select_used_dimensions(arrays: RunArrays, values: np.ndarray) -> np.ndarray:
    """Return `order_dimensions` without the unmatched ones whose `values`, (V, D), are all 0."""
    order = order_dimensions(arrays)
    return order[values[:, order].any(axis=0) | np.isin(order, _get_matched_dimensions(arrays))]


def build_dimension_table(arrays: RunArrays, views: list[str]) -> pd.DataFrame:
    """Return a table with a row for each dimension and view."""
    strengths, order = arrays.view_strengths, order_dimensions(arrays)
    dimensions = np.repeat(order, len(views))
    view_indices = np.tile(np.arange(len(views)), len(order))
    matrices = {
        "used": factor_structure.compute_support(strengths),
        "variance explained": arrays.explained_variance,
        "mean |W|": arrays.strength if arrays.relations else None,
        "scale": arrays.scales if arrays.has_scales else None,
        "guidance": arrays.guidance,
        "contribution": arrays.contributions,
    }
    return pd.DataFrame(
        {
            "dimension": dimensions + 1,
            "kind": factor_structure.classify_dimensions(strengths)[dimensions],
            "view": np.array(views, object)[view_indices],
            **{name: x[view_indices, dimensions] for name, x in matrices.items() if x is not None},
        }
    )


def build_latent_table(key_columns: dict[str, Any], values: np.ndarray) -> pd.DataFrame:
    """Return `key_columns`, followed by the columns of `values` as `dim 1`, `dim 2` and so on."""
    return pd.DataFrame(key_columns | {f"dim {d + 1}": x for d, x in enumerate(values.T)})


def _get_matched_dimensions(arrays: RunArrays) -> np.ndarray:
    matched = arrays.matched_dimensions
    return np.zeros(0, int) if matched is None else matched[matched >= 0]
