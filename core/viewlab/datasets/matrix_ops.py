"""Operations on a view that is either a NumPy array or a float32 CSR array.

Only `densify` converts an entire view to a dense array, and it checks the size limit first. In
each function, `description` names the data or the operation in an error message.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from viewlab.datasets import limits

Matrix = Any  # a NumPy array or a SciPy sparse array
BLOCK_CELLS = 2_000_000
# The size of the subsample that an operation on dense rows may use.
MAX_SUBSAMPLE_CELLS, MIN_SUBSAMPLE_ROWS = 10_000_000, 500


def is_sparse(view: Matrix) -> bool:
    return hasattr(view, "toarray")


def convert_to_csr(values: Matrix, description: str) -> Matrix:
    """Return `values` in canonical CSR form, so that equal matrices have equal buffers.

    A malformed matrix raises a `ValueError`, and a complex one a `TypeError`.
    """
    from scipy import sparse

    limits.check_sparse_size(values.shape, values.nnz, description)
    if np.iscomplexobj(values):
        raise TypeError("the values are complex")
    with np.errstate(over="ignore"):
        view = sparse.csr_array(values, dtype=np.float32)
    view.check_format()
    if not view.has_canonical_format or not view.data.all():
        view = view.copy()
        view.sum_duplicates()
        view.eliminate_zeros()
    return view


def densify(view: Matrix, description: str) -> np.ndarray:
    """Return `view` as a dense array for the operation `description`, such as "Corrupting rna"."""
    check_densifiable(view, description)
    return get_dense_rows(view, slice(None))


def check_densifiable(view: Matrix, description: str) -> None:
    """Raise a `DataError` if `view` is sparse and its dense form would exceed the limit."""
    if is_sparse(view):
        limits.check_dense_size(view.shape, description)


def get_dense_rows(view: Matrix, rows: Any) -> np.ndarray:
    """Return `view[rows]` as a dense array."""
    return view[rows].toarray() if is_sparse(view) else view[rows]


def get_max_dense_rows(width: int) -> int:
    """Return the number of rows with `width` columns that may be dense at the same time."""
    return max(MIN_SUBSAMPLE_ROWS, MAX_SUBSAMPLE_CELLS // width)


def iter_row_blocks(view: Matrix) -> Iterator[slice]:
    """Return row slices that cover `view`, each with about `BLOCK_CELLS` values."""
    block_size = max(1, BLOCK_CELLS // view.shape[1])
    return (slice(start, start + block_size) for start in range(0, view.shape[0], block_size))


def get_stored_values(view: Matrix) -> np.ndarray:
    """Return the explicitly stored values of a sparse `view`, or a dense `view` itself."""
    return view.data if is_sparse(view) else view


def get_buffers(view: Matrix) -> list[np.ndarray]:
    """Return `[data, indices, indptr]` for a sparse `view`, and `[view]` for a dense one."""
    return [view.data, view.indices, view.indptr] if is_sparse(view) else [view]


def drop_empty_columns(view: Matrix, rows: np.ndarray) -> Matrix:
    """Return a sparse `view` without the columns in which `rows` store nothing, but the first."""
    return view[:, np.union1d(view[rows].indices, [0])] if is_sparse(view) else view


def scale_rows(view: Matrix, multipliers: np.ndarray) -> Matrix:
    """Return a copy of `view` with each row multiplied by its entry of `multipliers`."""
    if not is_sparse(view):
        return view * multipliers[:, None]
    scaled = view.copy()
    scaled.data *= np.repeat(multipliers, np.diff(view.indptr))
    return scaled


def count_missing(view: Matrix) -> np.ndarray:
    """Return the number of NaN values in each row, with shape (n_samples,)."""
    if is_sparse(view):
        return np.diff(np.searchsorted(np.flatnonzero(np.isnan(view.data)), view.indptr))
    return np.concatenate([np.isnan(view[rows]).sum(axis=1) for rows in iter_row_blocks(view)])


def compute_presence_mask(view: Matrix) -> np.ndarray:
    """Return whether each row has a value other than NaN, with shape (n_samples,).

    A row of NaN has no implicit zero, and starts with NaN, so most rows need not be read.
    """
    width = view.shape[1]
    if is_sparse(view):
        has_implicit_zero = np.diff(view.indptr) < width
        return has_implicit_zero if has_implicit_zero.all() else count_missing(view) < width
    presence_mask = ~np.isnan(view[:, 0])
    for rows in iter_row_blocks(view):
        candidates = rows.start + np.flatnonzero(~presence_mask[rows])
        presence_mask[candidates] = ~np.isnan(view[candidates]).all(axis=1)
    return presence_mask


def compute_variances(view: Matrix) -> np.ndarray:
    """Return each column's variance, ignoring NaN. It is 0 if there are fewer than two values."""
    row_count, width = view.shape
    if is_sparse(view):
        values = np.nan_to_num(view.data).astype(float)
        counts = row_count - np.bincount(view.indices, np.isnan(view.data), width)
        sums = np.bincount(view.indices, values, width)
        square_sums = np.bincount(view.indices, values**2, width)
    else:
        offsets = np.fmin.reduce(view).astype(float)  # avoids catastrophic cancellation
        counts, sums, square_sums = np.zeros((3, width))
        for rows in iter_row_blocks(view):
            block = view[rows] - offsets
            counts += (~np.isnan(block)).sum(axis=0)
            sums += np.nansum(block, axis=0)
            square_sums += np.nansum(block * block, axis=0)
    squared_deviations = (square_sums - sums**2 / counts.clip(min=1)).clip(min=0)
    return squared_deviations / (counts - 1).clip(min=1)


def scatter_sparse_rows(
    view: Matrix, target_rows: np.ndarray, row_count: int, description: str
) -> Matrix:
    """Return a sparse matrix of `row_count` rows, with row i of `view` at `target_rows[i]`.

    A row whose target is -1 is dropped. The rows that are no target are filled with NaN.
    """
    from scipy import sparse

    nan_row_index, width = view.shape
    source_rows = np.full(row_count, nan_row_index)
    source_rows[target_rows[target_rows >= 0]] = np.flatnonzero(target_rows >= 0)
    nan_count = np.count_nonzero(source_rows == nan_row_index) * width
    limits.check_cell_count(view.nnz + nan_count, description)
    nan_row = sparse.csr_array(np.full((1, width), np.nan, np.float32))
    return sparse.vstack([view, nan_row], format="csr")[source_rows]


def set_rows_missing(view: Matrix, missing_mask: np.ndarray, description: str) -> Matrix:
    """Return `view` with NaN in the rows of `missing_mask`. A dense view is modified in place."""
    if is_sparse(view):
        row_count = len(missing_mask)
        target_rows = np.where(missing_mask, -1, np.arange(row_count))
        return scatter_sparse_rows(view, target_rows, row_count, description)
    view[missing_mask] = np.nan
    return view


def stack_columns(blocks: list[Matrix]) -> Matrix:
    """Concatenate `blocks` horizontally. The result is sparse if any block is."""
    from scipy import sparse

    if any(map(is_sparse, blocks)):
        return sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")
    return np.hstack(blocks)
