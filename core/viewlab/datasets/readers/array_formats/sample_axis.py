"""Inference of the number of samples, and of the axis along which each array holds them."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from viewlab.datasets import matrix_ops
from viewlab.datasets.readers.array_formats.variables import Variable
from viewlab.datasets.readers.name_heuristics import format_names
from viewlab.datasets.readers.read_options import ReadOptions
from viewlab.errors import Argument, DataError

MIN_SAMPLES_IN_COLUMNS = 10  # without other evidence, fewer columns are taken to be features


def infer_sample_count(
    matrices: list[Variable],
    label_variables: list[Variable],
    vectors: list[Variable],
    options: ReadOptions,
    is_numpy: bool,
) -> int:
    """Return the dimension that `matrices` have in common.

    Parameters
    ----------
    matrices : list of Variable
        The candidate views.
    label_variables, vectors : list of Variable
        The labels, and then the discrete vectors, decide between several common dimensions.
    options : ReadOptions
        An orientation in `samples_in` takes precedence.
    is_numpy : bool
        Whether the file is a NumPy file, in which samples are rows by convention. MATLAB files
        have either orientation.

    Raises
    ------
    DataError
        If there is no common dimension, or the orientation is ambiguous.
    """
    for matrix in matrices:
        if orientation := options.get_orientation(matrix.name):
            return matrix.shape[0 if orientation == "rows" else -1]
    size_counts = Counter(size for matrix in matrices for size in set(matrix.shape))
    matrix_text = format_names(map(str, matrices))
    if label_vectors := [labels for labels in label_variables if not labels.is_matrix]:
        lengths = [labels.shape[0] for labels in label_vectors]
        if not any(size_counts[length] for length in lengths):
            raise DataError(
                f"No dimension of {matrix_text} matches the {lengths[0]:,} labels in "
                f"{label_vectors[0].name}. Store each view as a samples × features matrix, name "
                "another variable with ",
                Argument("labels"),
                ", or use ",
                Argument("labels", False),
                ".",
            )
        return max(lengths, key=size_counts.__getitem__)
    for labels in label_variables:
        size_counts.update(size for size in set(labels.shape) if size in size_counts)
    max_count = max(size_counts.values())
    if len(matrices) > 1 and max_count == 1:
        raise DataError(
            f"{matrix_text} share no dimension, so they cannot be views of the same samples. "
            "Give every view a row for each sample, or select the views with ",
            Argument("views"),
            ".",
        )
    candidates = [size for size, count in size_counts.items() if count == max_count]
    vector_shapes = {vector.shape for vector in vectors}
    if len(supported := [size for size in candidates if (size,) in vector_shapes]) == 1:
        return supported[0]
    row_counts = [matrix.shape[0] for matrix in matrices]
    if sample_count := _choose_by_convention(candidates, row_counts, is_numpy):
        return sample_count
    raise DataError(
        f"It is ambiguous whether the samples of {matrix_text} are rows or columns. Use ",
        Argument("samples_in", "rows"),
        " or ",
        Argument("samples_in", "columns"),
        ", or select the views with ",
        Argument("views"),
        ".",
    )


def find_sample_axes(
    variables: list[Variable], sample_count: int, options: ReadOptions
) -> dict[str, int]:
    """Return the sample axis of each variable that has one, by name.

    A square matrix has the orientation of the majority, unless `options` specifies one.
    """
    candidate_axes = {
        variable.name: [axis for axis, size in enumerate(variable.shape) if size == sample_count]
        for variable in variables
    }
    matrix_axes = [candidate_axes[variable.name] for variable in variables if variable.is_matrix]
    majority = "columns" if matrix_axes.count([1]) > matrix_axes.count([0]) else "rows"
    return {
        name: axes[0 if (options.get_orientation(name) or majority) == "rows" else -1]
        for name, axes in candidate_axes.items()
        if axes
    }


def orient_samples_as_rows(variable: Variable, sample_axis: int) -> Variable:
    """Move `sample_axis` to the front, and densify `variable` unless it is large and sparse."""
    values = variable.values
    if is_large_sparse(values):
        return replace(variable, values=values.T if sample_axis else values)
    if matrix_ops.is_sparse(values):
        values = (values.astype(np.float32) if values.dtype == float else values).toarray()
    return replace(variable, values=np.moveaxis(values, sample_axis, 0))


def is_large_sparse(values: Any) -> bool:
    """Return whether `values` stays sparse.

    A small sparse matrix is densified, because labels and masks are recognised in dense form.
    """
    return matrix_ops.is_sparse(values) and math.prod(values.shape) > matrix_ops.MAX_SUBSAMPLE_CELLS


def _choose_by_convention(
    candidates: list[int], row_counts: list[int], is_numpy: bool
) -> int | None:
    """Return the sample count among the most common dimensions `candidates`, or None."""
    if len(candidates) > 1:
        row_count = next((count for count in row_counts if count in candidates), None)
        return row_count if is_numpy or row_count == max(candidates) else None
    [size] = candidates
    if size in row_counts:
        return size
    # With few columns, or with similar row counts, the views more probably have mismatched rows.
    has_distinct_row_counts = min(row_counts) < 0.9 * max(row_counts)
    if not is_numpy and size >= MIN_SAMPLES_IN_COLUMNS and has_distinct_row_counts:
        return size
    return None
