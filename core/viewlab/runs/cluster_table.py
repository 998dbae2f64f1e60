"""The table of the features that describe a run's clusters."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from viewlab.errors import RunError
from viewlab.runs.arrays import RunArrays
from viewlab.text import format_feature_name


def build_cluster_table(
    arrays: RunArrays, view_widths: Mapping[str, int], feature_names: Mapping[str, list[str]]
) -> pd.DataFrame:
    """Return a row for each cluster and each of its stored features that differs at all."""
    codes, columns, differences = (
        arrays.clusters,
        arrays.cluster_columns,
        arrays.cluster_differences,
    )
    if codes is None or columns is None or differences is None:
        raise RunError(
            "This run has no clusters. Train DUA-Nets on data without labels, or set n_clusters."
        )
    views, sizes = list(view_widths), np.bincount(codes)
    view_starts = np.cumsum([0, *view_widths.values()])
    rows = []
    for cluster, rank in np.argwhere(differences != 0).tolist():
        view_index = int(np.searchsorted(view_starts, columns[cluster, rank], "right")) - 1
        view, index = views[view_index], columns[cluster, rank] - view_starts[view_index]
        feature = format_feature_name(feature_names.get(view), index)
        rows.append((cluster, sizes[cluster], view, feature, differences[cluster, rank]))
    return pd.DataFrame(rows, columns=["cluster", "samples", "view", "feature", "difference"])
