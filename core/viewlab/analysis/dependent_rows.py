"""The rows that are not independent: subjects, duplicates, near duplicates and blocks of time."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from viewlab.analysis import serial_dependence
from viewlab.audit import near_duplicates
from viewlab.audit.config import AuditConfig
from viewlab.audit.findings import DEFAULT_FDR
from viewlab.datasets import covariates, grouping, matrix_ops
from viewlab.datasets.dataset import Dataset

SKETCH_WIDTH = 64


@dataclass(frozen=True)
class TimeBlocks:
    """The contiguous blocks of a dataset whose consecutive rows are dependent.

    Attributes
    ----------
    time_column : str or None
        The annotation that orders the rows, or None for the order of the file.
    positions : ndarray of shape (n_samples,)
        The position of each labelled row in that order, and NaN for an unlabelled one.
    block_ids : ndarray of shape (n_samples,)
        Equal for the rows of a block and their duplicates.
    gap : int
        The distance in `positions` up to which two rows are dependent.
    """

    time_column: str | None
    positions: np.ndarray
    block_ids: np.ndarray
    gap: int

    def describe_dependence(self) -> str:
        """Return a clause that states what was detected."""
        order = f"in the order of {self.time_column}" if self.time_column else "in the file"
        return f"Rows that are consecutive {order} resemble each other"

    def mask_rows_near(self, row_mask: np.ndarray) -> np.ndarray:
        """Return the mask of the rows that are within `gap` of a row of `row_mask`."""
        centers = np.sort(self.positions[row_mask & ~np.isnan(self.positions)])
        first = np.searchsorted(centers, self.positions - self.gap)
        return np.searchsorted(centers, self.positions + self.gap, "right") > first


@dataclass(frozen=True)
class DependentRows:
    """The result of `find_dependent_rows`.

    Attributes
    ----------
    group_ids : ndarray of shape (n_samples,)
        Consecutive ids from 0, of the groups that are treated as one sample: the subjects, the
        blocks of time, or else the duplicates.
    duplicate_ids : ndarray of shape (n_samples,)
        Equal for duplicates and near duplicates. They do not join two subjects into one group,
        because a few of them would join all.
    time_blocks : TimeBlocks or None
    """

    group_ids: np.ndarray
    duplicate_ids: np.ndarray
    time_blocks: TimeBlocks | None = None


_results_by_snapshot = WeakKeyDictionary[Dataset, dict[grouping.GroupColumn, DependentRows]]()


def find_dependent_rows(data: Dataset, group_column: grouping.GroupColumn) -> DependentRows:
    """Group the rows of `data`. `group_column` is as in `grouping.compute_group_ids`."""
    results = _results_by_snapshot.setdefault(data, {}) if data.is_snapshot else {}
    if group_column not in results:
        results[group_column] = _group_rows(data, group_column)
    return results[group_column]


def _group_rows(data: Dataset, group_column: grouping.GroupColumn) -> DependentRows:
    duplicate_ids = grouping.compute_group_ids(data, None if group_column else group_column)
    sketches = []
    if group_column is not False and len(data.classes) > 1:  # only labels can leak
        sketches = list(map(_compute_sketch, data.views.values()))
        duplicate_ids = _merge_near_duplicates(data, sketches, duplicate_ids)
    if group_column:  # the rows of a subject stay together, whatever their order
        return DependentRows(grouping.compute_group_ids(data, group_column), duplicate_ids)
    if sketches and (time_blocks := _find_time_blocks(data, sketches, duplicate_ids)):
        return DependentRows(time_blocks.block_ids, duplicate_ids, time_blocks)
    return DependentRows(duplicate_ids, duplicate_ids)


def _compute_sketch(view: matrix_ops.Matrix) -> np.ndarray:
    """Return up to `SKETCH_WIDTH` signed sums of the standardised features of each row.

    This CountSketch preserves distances, in time linear in the stored values.
    """
    from scipy import sparse

    rng, std = np.random.default_rng(0), np.sqrt(matrix_ops.compute_variances(view))
    d = len(std)
    weights = rng.choice([-1, 1], d) / np.where(std > 0, std, np.inf)
    projection = sparse.csr_array((weights, (np.arange(d), rng.permutation(d) % SKETCH_WIDTH)))
    if matrix_ops.is_sparse(view):
        means, blocks = None, [slice(None)]
    else:
        means, blocks = _estimate_means(view), list(matrix_ops.iter_row_blocks(view))
    sketch = np.empty((view.shape[0], projection.shape[1]), np.float32)
    for rows in blocks:
        values = view.copy() if means is None else view[rows] - means
        np.nan_to_num(matrix_ops.get_stored_values(values), copy=False)
        sketch[rows] = matrix_ops.get_dense_rows(values @ projection, slice(None))
    return sketch - sketch.mean(axis=0)


def _estimate_means(view: np.ndarray) -> np.ndarray:
    subsample = view[:: 1 + len(view) // matrix_ops.get_max_dense_rows(view.shape[1])]
    return pd.DataFrame(subsample).mean().fillna(0).to_numpy(view.dtype)


def _merge_near_duplicates(
    data: Dataset, sketches: list[np.ndarray], group_ids: np.ndarray
) -> np.ndarray:
    """Return `group_ids` with the groups merged that have near duplicates, in any view."""
    views, rng = list(data.views.values()), np.random.default_rng(0)
    pairs = near_duplicates.find_duplicate_pairs(
        views, sketches, data.presence_mask, DEFAULT_FDR, AuditConfig(), rng
    )
    rows, other_rows = pairs["row"].to_numpy(), pairs["other"].to_numpy()
    merged_ids = grouping.merge_groups(group_ids, rows, other_rows)
    # If all samples of a class are alike, they are that class, and it could not be tested.
    group_counts = pd.Series(merged_ids).groupby(data.class_codes).transform("nunique").to_numpy()
    is_kept = (group_counts[rows] > 1) & (group_counts[other_rows] > 1)
    return grouping.merge_groups(group_ids, rows[is_kept], other_rows[is_kept])


def _find_time_blocks(
    data: Dataset, sketches: list[np.ndarray], group_ids: np.ndarray
) -> TimeBlocks | None:
    """Test the labelled rows in time order, and then in file order, with one row of each group."""
    strata, _ = covariates.encode_covariates(data, covariates.find_batch_columns(data.annotations))
    strata = strata * len(data.classes) + data.class_codes
    is_first_copy = ~pd.Series(group_ids).where(data.class_codes >= 0).duplicated().to_numpy()
    is_tested = is_first_copy & (data.class_codes >= 0)
    orders = [covariates.find_time_order(data), (None, np.arange(len(data)))]
    for name, order in filter(None, orders):
        rows, dependence_range = order[is_tested[order]], 0
        for sketch, is_present in zip(sketches, data.presence_mask.T, strict=True):
            view_rows = rows[is_present[rows]]
            view_range = serial_dependence.estimate_dependence_range(
                sketch[view_rows], strata[view_rows]
            )
            dependence_range = max(dependence_range, view_range)
        if dependence_range:
            blocks, gap = serial_dependence.assign_blocks(data.class_codes[rows], dependence_range)
            positions = np.full(group_ids.max() + 1, np.nan)
            positions[group_ids[rows]] = np.arange(len(rows))
            first_rows = rows[np.searchsorted(blocks, blocks)]
            block_ids = grouping.merge_groups(group_ids, rows, first_rows)
            return TimeBlocks(name, positions[group_ids], block_ids, gap)
    return None
