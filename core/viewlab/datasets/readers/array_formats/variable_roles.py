"""Classification of a file's variables as views, per-sample columns, masks and indices."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from viewlab.datasets.matrix_ops import is_sparse
from viewlab.datasets.readers.array_formats.variables import Variable
from viewlab.datasets.readers.label_detection import (
    decode_one_hot,
    is_binary,
    is_class_column,
    is_integer_valued,
    is_same_partition,
)
from viewlab.datasets.readers.name_heuristics import is_index_name, is_label_name, normalize_name
from viewlab.errors import DataError

AMBIGUOUS_LABEL_NAMES = ("y", "l", "lab", "target", "targets")  # these may also name a view


@dataclass
class VariableRoles:
    """The role of each variable, with the samples in rows.

    Attributes
    ----------
    views : list of Variable
        The feature matrices.
    columns : dict of str to ndarray of shape (n_samples,)
        The candidate labels, sample IDs and annotations.
    drop_reasons : dict of str to str
        For each other variable, a clause that explains why it is not a view.
    """

    views: list[Variable] = field(default_factory=list)
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    drop_reasons: dict[str, str] = field(default_factory=dict)

    def set_views(self, views: list[Variable]) -> None:
        """Replace the inferred views with the `views` that the user selected."""
        self.views = views
        for view in views:
            self.columns.pop(view.name, None)
            self.drop_reasons.pop(view.name, None)

    def add_column(self, name: str, variable: Variable | None) -> None:
        """Use a variable that the user named as the labels or as an annotation.

        `variable` is None if it has no sample axis.
        """
        if variable is None or (column := convert_to_column(variable)) is None:
            raise DataError(
                f"{name} does not hold one value for each sample. Name another variable."
            )
        self.views = [view for view in self.views if view is not variable]
        self.columns[name] = column
        self.drop_reasons.pop(name, None)


def assign_roles(variables: list[Variable]) -> VariableRoles:
    """Infer the role of each variable. One in the same series as a view is usually a view too."""
    reasons = {variable: _find_drop_reason(variable, variables) for variable in variables}
    feature_matrices = [
        variable for variable in variables if variable.is_matrix and not reasons[variable]
    ]
    view_series = {matrix.series_key for matrix in feature_matrices}
    label_columns = [
        column
        for variable in filter(is_label_variable, variables)
        if (column := convert_to_column(variable)) is not None
    ]
    roles = VariableRoles()
    for variable in variables:
        is_in_view_series = variable.series_key in view_series and not variable.is_text
        if variable in feature_matrices:
            roles.views.append(variable)
        elif _is_permutation(variable):
            roles.drop_reasons[variable.name] = "it numbers the samples"
        elif is_in_view_series and not _is_label_like(variable, label_columns):
            roles.views.append(variable)
        elif (column := convert_to_column(variable)) is None or (
            variable.is_matrix and is_index_variable(variable)
        ):
            roles.drop_reasons[variable.name] = reasons[variable] or "it is a table of text"
        else:
            roles.columns[variable.name] = column
    return roles


def is_label_variable(variable: Variable) -> bool:
    """Return whether the name of `variable` denotes labels.

    A matrix with one of the `AMBIGUOUS_LABEL_NAMES` must also be binary.
    """
    name = variable.cell_name.rpartition(".")[2] or variable.field_name
    if normalize_name(name).rstrip(" 0123456789") not in AMBIGUOUS_LABEL_NAMES:
        return is_label_name(name)
    if not variable.is_matrix:
        return True
    values = variable.values
    return isinstance(values, np.ndarray) and values.ndim == 2 and is_binary(values)


def is_index_variable(variable: Variable) -> bool:
    """Return whether `variable` holds integers and is named like an index or a mask."""
    values = variable.values
    return (
        is_index_name(variable.field_name)
        and isinstance(values, np.ndarray)
        and is_integer_valued(values)
    )


def convert_to_column(variable: Variable) -> np.ndarray | None:
    """Return one value per sample from a vector, a one-hot matrix or repeated columns, or None."""
    values = variable.values
    if is_sparse(values):
        return None
    if values.ndim != 2:
        return values if values.ndim == 1 else None
    # The test of the first row avoids comparing all of a large view.
    if (values[0] == values[0, 0]).all() and (values == values[:, :1]).all():
        return values[:, 0]
    return decode_one_hot(values)


def _is_label_like(variable: Variable, label_columns: list[np.ndarray]) -> bool:
    """Return whether `variable` repeats one of `label_columns` or, without any, holds classes."""
    if (column := convert_to_column(variable)) is None:
        return False
    if not label_columns:
        return is_class_column(column)
    return any(is_same_partition(column, labels) for labels in label_columns)


def _is_permutation(variable: Variable) -> bool:
    """Return whether each column is a permutation of the sample numbers, from 0 or 1."""
    values, sample_count = variable.values, variable.shape[0]
    if is_sparse(values) or values.ndim > 2:
        return False
    if values.dtype.kind not in "iuf" or is_label_variable(variable):
        return False
    columns = values.reshape(sample_count, -1)
    for block in (columns[:, :1], columns):  # the first column avoids sorting all of a large view
        start = block.min()
        if start not in (0, 1):
            return False
        if not (np.sort(block, axis=0).T - start == np.arange(sample_count)).all():
            return False
    return True


def _find_drop_reason(variable: Variable, variables: list[Variable]) -> str:
    """Return the reason why the dense matrix `variable` is not a view, or an empty string."""
    values = variable.values
    if not variable.is_matrix or is_sparse(values):
        return ""
    is_binary_matrix = values.ndim == 2 and is_binary(values)
    if is_label_variable(variable):
        if not is_binary_matrix:
            return "it is named like labels, but has several values for each sample"
        multi_label_count = int(((values == 1).sum(axis=1) > 1).sum())
        return (
            f"it is multi-label ({multi_label_count:,} of {len(values):,} samples have more than "
            "one label), so a sample has no single class"
        )
    if is_index_variable(variable) or _is_permutation(variable):
        return "it is an index or a mask"
    if is_binary_matrix and ((values == 1).sum(axis=1) == 1).all():
        return "it is one-hot"
    if is_binary_matrix and values.shape[1] in _list_view_counts(variables, values.shape[1]):
        return "it is a mask, with a 0 or 1 for each view"
    return ""


def _list_view_counts(variables: list[Variable], mask_width: int) -> set[int]:
    """Return the plausible numbers of views, not counting binary matrices of `mask_width`."""

    def is_mask_like(matrix: Variable) -> bool:
        values = matrix.values
        return matrix.shape[1] == mask_width and not is_sparse(values) and is_binary(values)

    series_keys = [
        variable.series_key
        for variable in variables
        if variable.is_matrix
        and not (is_label_variable(variable) or is_index_variable(variable))
        and not is_mask_like(variable)
        and convert_to_column(variable) is None
    ]
    return {len(series_keys), *Counter(series_keys).values()}
