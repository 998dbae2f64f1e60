"""Limits on the size of data. Each is checked before the memory is allocated.

Each check raises a `DataError`, in which `description` names the data or the operation.
"""

import math
from collections.abc import Sequence

from viewlab.errors import DataError

MAX_UPLOAD_BYTES = 4 * 2**30
MAX_UNPACKED_BYTES = 16 * 2**30
MAX_CELLS = 1_000_000_000  # stored values
MAX_SPARSE_DIMENSION = 20_000_000  # rows or columns
MAX_DENSIFIED_CELLS = 250_000_000  # allows for a few copies of the densified view
MAX_TRAINING_CELLS = 20_000_000_000  # includes the implicit zeros, which also cost time
MAX_FILES = 200_000


def check_cell_count(cell_count: int, description: str) -> None:
    """Reject data with more than `MAX_CELLS` stored values."""
    if cell_count > MAX_CELLS:
        raise DataError(
            f"{description} would hold {cell_count:,} values in memory, and the limit is "
            f"{MAX_CELLS:,}. Use fewer samples or features."
        )


def check_sparse_size(shape: Sequence[int], stored_count: int, description: str) -> None:
    """Reject a sparse matrix with too many stored values, rows or columns."""
    check_cell_count(stored_count, description)
    if max(shape) > MAX_SPARSE_DIMENSION:
        raise DataError(
            f"{description} has shape {_format_shape(shape)}, and the limit for each dimension is "
            f"{MAX_SPARSE_DIMENSION:,}. Use fewer samples or features."
        )


def check_dense_size(shape: Sequence[int], description: str) -> None:
    """Reject an operation that would densify more than `MAX_DENSIFIED_CELLS` values."""
    if math.prod(shape) > MAX_DENSIFIED_CELLS:
        raise DataError(
            f"{description} needs all {_format_shape(shape)} values of a sparse view in memory, "
            f"and the limit for that is {MAX_DENSIFIED_CELLS:,}. Use fewer samples or features."
        )


def check_training_size(shape: Sequence[int]) -> None:
    """Reject a training set of more than `MAX_TRAINING_CELLS` values."""
    if math.prod(shape) > MAX_TRAINING_CELLS:
        raise DataError(
            f"The training set has {_format_shape(shape)} values, including zeros, and the limit "
            f"is {MAX_TRAINING_CELLS:,}. Use fewer samples, or each view's most variable features."
        )


def check_unpacked_size(byte_count: int, description: str) -> None:
    """Reject files that decompress to more than `MAX_UNPACKED_BYTES`."""
    if byte_count > MAX_UNPACKED_BYTES:
        raise DataError(
            f"{description} unpacks to {byte_count:,} bytes or more, and the limit is "
            f"{MAX_UNPACKED_BYTES:,}. Use fewer samples or features."
        )


def check_file_count(file_count: int, description: str) -> None:
    """Reject a directory or zip archive with more than `MAX_FILES` files."""
    if file_count > MAX_FILES:
        raise DataError(
            f"{description} holds more than {MAX_FILES:,} files, the limit. Use fewer files."
        )


def _format_shape(shape: Sequence[int]) -> str:
    return " × ".join(f"{size:,}" for size in shape)
