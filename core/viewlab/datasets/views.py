"""`Views`, and the conversion of arrays and DataFrames to validated feature matrices."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from viewlab.datasets import float_precision, limits, matrix_ops
from viewlab.datasets.alignment import align_tables
from viewlab.errors import DataError


class Views(dict[str, np.ndarray]):
    """A dict of the matrices that `convert_to_view` returns, by view name.

    Indexing it with rows instead of a name selects those rows of every view. That and `shape` are
    what scikit-learn's splitters require of `X`.
    """

    @classmethod
    def from_tables(cls, tables: Mapping[str, Any] | Sequence[Any]) -> "Views":
        """Align, convert and validate `tables`. The values of a `Views` are not scanned again."""
        if isinstance(tables, Views):
            return cls({name: _ensure_matrix(view, name) for name, view in tables.items()})
        named_tables = name_tables(tables)
        return cls({name: convert_to_view(table, name) for name, table in named_tables.items()})

    @property
    def shape(self) -> tuple[int]:
        """`(n_samples,)`."""
        return (count_samples(self),)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return super().__getitem__(key)
        rows = normalize_row_index(key)
        return Views({name: view[rows] for name, view in self.items()})


def count_samples(views: Mapping[str, np.ndarray]) -> int:
    """Return the number of rows of `views`, or raise a `DataError` if their row counts differ."""
    if not views:
        raise DataError("There are no views. Pass at least one table of features.")
    row_counts = {name: view.shape[0] for name, view in views.items()}
    if len(set(row_counts.values())) > 1:
        actual = ", ".join(f"{name!r} has {count}" for name, count in row_counts.items())
        raise DataError(f"Every view needs one row for each sample, but {actual}.")
    return next(iter(row_counts.values()))


def get_column_names(table: Any) -> list[str] | None:
    """Return the column names of a DataFrame if they are all strings, and otherwise None."""
    if isinstance(table, pd.DataFrame) and all(isinstance(name, str) for name in table.columns):
        return list(table.columns)
    return None


def normalize_row_index(key: Any) -> slice | np.ndarray:
    """Convert a slice, a mask or a list of indices to an index that preserves the sample axis."""
    if isinstance(key, tuple) and key[1:] == (...,):  # scikit-learn indexes with X[rows, ...]
        key = key[0]
    if isinstance(key, slice):
        return key
    rows = np.asarray(key)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
        raise KeyError(f"Select rows with a slice, a mask or a list of indices, not {key!r}.")
    return rows if rows.size else rows.astype(int)


def name_tables(tables: Any) -> dict[str, Any]:
    """Return `tables` as an aligned dict. The members of a list become view-1, view-2 and so on."""
    if isinstance(tables, Mapping):
        named_tables = {str(name): table for name, table in tables.items()}
    elif isinstance(tables, list | tuple):
        named_tables = {f"view-{number}": table for number, table in enumerate(tables, 1)}
    else:
        raise DataError(
            f"views must be a dict or a list of tables, not {type(tables).__name__}. "
            "For a single view, pass [X]."
        )
    return align_tables(named_tables)


def is_float64(view: object) -> bool:
    return getattr(view, "dtype", None) == np.float64


def convert_to_view(values: object, name: str, use_float64: bool = False) -> np.ndarray:
    """Convert `values` to a validated feature matrix, without a copy if it is one already.

    Parameters
    ----------
    values : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        Real numbers in the range of float32, or NaN.
    name : str
        The name of the view, for error messages.
    use_float64 : bool, default=False
        Whether a dense result is float64 even if no feature would lose precision in float32.

    Returns
    -------
    ndarray or csr_array of shape (n_samples, n_features)
        A C-contiguous float32 or float64 array, or a float32 CSR array if `values` is sparse.

    Raises
    ------
    DataError
        If `values` is not such a table, or exceeds a size limit.
    """
    view = convert_to_matrix(values, name, use_float64)
    float32_values = _cast_to_float(matrix_ops.get_stored_values(view), np.float32)
    if not _has_finite_sum(float32_values) and np.isinf(float32_values).any():
        overflow_mask = abs(view) > np.finfo(np.float32).max
        row, column = np.transpose(overflow_mask.nonzero())[0] + 1
        raise DataError(
            f"View {name!r} holds an infinity, or a value beyond ±3.4e38, in row {row}, "
            f"column {column}. Rescale the feature, or mark the value as missing."
        )
    return view


def convert_to_matrix(values: Any, name: str, use_float64: bool = False) -> np.ndarray:
    """Convert `values` as `convert_to_view` does, without checking their range."""
    try:
        if matrix_ops.is_sparse(values):
            view = matrix_ops.convert_to_csr(values, f"View {name!r}")
        else:
            view = _convert_to_dense(values, name, use_float64)
    except DataError:
        raise
    except (TypeError, ValueError) as error:
        raise DataError(f"View {name!r} must be a table of real numbers: {error}.") from error
    if view.ndim != 2 or 0 in view.shape:
        raise DataError(
            f"View {name!r} must have a row for each sample and a column for each feature, "
            f"but its shape is {view.shape}."
        )
    return view


def _ensure_matrix(view: Any, name: str) -> Any:
    """Convert a member of a `Views`. A float32 CSR array is assumed to be canonical already."""
    is_csr = getattr(view, "format", None) == "csr" and view.dtype == np.float32
    return view if is_csr and all(view.shape) else convert_to_matrix(view, name, is_float64(view))


def _convert_to_dense(values: Any, name: str, use_float64: bool) -> np.ndarray:
    table = values if isinstance(values, pd.DataFrame | pd.Series) else np.asarray(values)
    limits.check_cell_count(table.size, f"View {name!r}")
    is_float32 = getattr(table, "dtype", None) == np.float32
    if table.ndim == 2 and table.size and not (is_float32 or use_float64):
        rows = float_precision.get_subsample_slice(len(table))
        subsample = table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]
        offsets = float_precision.find_large_offsets(_cast_to_float(subsample, np.float64))
        use_float64 = bool(offsets.any())
    return _cast_to_float(table, np.float64 if use_float64 else np.float32)


def _cast_to_float(table: Any, dtype: type) -> np.ndarray:
    with np.errstate(over="ignore"):
        if isinstance(table, pd.DataFrame | pd.Series):
            table = table.to_numpy(dtype, na_value=np.nan)
        if np.iscomplexobj(table):
            raise TypeError("the values are complex")
        return np.asarray(table, dtype, order="C")


def _has_finite_sum(values: np.ndarray) -> bool:
    """Return whether the sum is finite, which excludes infinities in one pass and no allocation."""
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.einsum("i->", values.ravel())))
