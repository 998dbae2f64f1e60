"""The reader for MATLAB and NumPy files: find the sample axis, then assign each array a role."""

import math
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from viewlab.datasets import limits
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.matrix_ops import set_rows_missing
from viewlab.datasets.readers.array_formats.array_files import load_variables
from viewlab.datasets.readers.array_formats.missing_view_masks import find_missing_rows
from viewlab.datasets.readers.array_formats.sample_axis import (
    find_sample_axes,
    infer_sample_count,
    is_large_sparse,
    orient_samples_as_rows,
)
from viewlab.datasets.readers.array_formats.sample_metadata import pop_labels, pop_sample_ids
from viewlab.datasets.readers.array_formats.split_stacking import stack_splits
from viewlab.datasets.readers.array_formats.variable_roles import (
    VariableRoles,
    assign_roles,
    is_index_variable,
    is_label_variable,
)
from viewlab.datasets.readers.array_formats.variables import Variable
from viewlab.datasets.readers.label_detection import is_discrete, is_integer_valued, normalize_dtype
from viewlab.datasets.readers.name_heuristics import deduplicate_names, format_names, is_label_name
from viewlab.datasets.readers.read_options import OptionChoices, ReadOptions, resolve_name
from viewlab.datasets.readers.source_files import SourceFiles
from viewlab.datasets.views import Views, convert_to_view
from viewlab.errors import Argument, DataError

MAX_LABEL_MATRIX_WIDTH = 10
MIN_IMAGE_SIDE = 8  # a file's only 3-D array with a shorter side is a stack of views
VIEW_LIST_PATTERN = re.compile("view|modal|fea|^names?$", re.IGNORECASE)


def list_choices(files: SourceFiles) -> OptionChoices:
    """Return the values that each option accepts for `files`."""
    variables, _ = load_variables(files.paths, notes=[])
    variables = stack_splits(variables, notes=[])
    titles = _find_view_titles(variables)
    matrix_names = [variable.name for variable in variables if variable.is_matrix]
    label_matrices = list(filter(_is_narrow_integer_matrix, variables))
    column_names = [
        variable.name
        for variable in variables
        if not variable.is_matrix or is_label_variable(variable) or variable in label_matrices
    ]
    label_columns = [column for matrix in label_matrices for column in _split_columns(matrix)]
    return OptionChoices(
        "arrays",
        views=[titles.get(name, name) for name in matrix_names],
        labels=column_names + [column.name for column in label_columns],
        tables=matrix_names,
        annotations=column_names,
    )


def read_files(files: SourceFiles, options: ReadOptions) -> Dataset:
    """Read the arrays of all `files` as one dataset."""
    notes: list[str] = []
    variables, object_names = load_variables(files.paths, notes)
    is_numpy = files.paths[0].suffix.lower() != ".mat"
    _check_skipped_objects(object_names, is_numpy, options, notes)
    variables = stack_splits(variables, notes)
    for matrix in list(filter(_is_narrow_integer_matrix, variables)):
        columns = _split_columns(matrix)
        if options.labels in [column.name for column in columns]:
            variables = [variable for variable in variables if variable is not matrix] + columns
    return _build_dataset(variables, options, notes, is_numpy)


def _build_dataset(
    variables: list[Variable], options: ReadOptions, notes: list[str], is_numpy: bool
) -> Dataset:
    titles = _find_view_titles(variables)
    selected_views, label_variables, annotations = _resolve_options(variables, titles, options)
    matrices = selected_views or _find_candidate_views(variables, label_variables)

    vectors = [
        variable
        for variable in variables
        if not variable.is_matrix and is_discrete(variable.values)
    ]
    per_sample_labels = _filter_per_sample_labels(label_variables, matrices, options)
    sample_count = infer_sample_count(matrices, per_sample_labels, vectors, options, is_numpy)
    sample_axes = find_sample_axes(variables, sample_count, options)
    _check_sample_counts(matrices, sample_axes, sample_count, is_selected=bool(selected_views))
    oriented = _orient_variables(variables, matrices + label_variables, sample_axes)

    per_sample = {name: variable for name, variable in oriented.items() if name in sample_axes}
    roles = assign_roles(list(per_sample.values()))
    for variable in annotations + (label_variables if options.labels else []):
        roles.add_column(variable.name, per_sample.get(variable.name))
    masked_views = roles.views  # a mask has a column for each view, also for the unselected ones
    if selected_views:
        roles.set_views([oriented[view.name] for view in selected_views])
        if not set(roles.views) <= set(masked_views):
            masked_views = roles.views
    else:
        _check_views_unambiguous(roles, label_variables)
    missing_rows = find_missing_rows(list(oriented.values()), masked_views, roles)

    view_names = deduplicate_names(titles.get(view.name, view.name) for view in roles.views)
    named_views = dict(zip(view_names, roles.views, strict=True))
    views = _convert_views(named_views, sample_axes, missing_rows, notes)
    label_names = [variable.name for variable in label_variables]
    labels = pop_labels(roles, label_names, variables, options, notes)
    sample_ids = pop_sample_ids(roles, notes)
    notes += _describe_non_views(variables, roles, sample_axes)
    return Dataset(
        views,
        labels,
        sample_ids=sample_ids,
        annotations={name: normalize_dtype(column) for name, column in roles.columns.items()},
        image_shapes={
            name: (view.shape[1], view.shape[2])
            for name, view in named_views.items()
            if len(view.shape) == 3
        },
        notes=tuple(notes),
    )


def _is_narrow_integer_matrix(variable: Variable) -> bool:
    """Return whether `variable` may be one-hot labels, or several label columns."""
    values = variable.values
    is_dense_matrix = isinstance(values, np.ndarray) and values.ndim == 2
    is_narrow = is_dense_matrix and 1 < min(values.shape) <= MAX_LABEL_MATRIX_WIDTH
    return is_narrow and is_integer_valued(values)


def _split_columns(matrix: Variable) -> list[Variable]:
    """Return the vectors along the longer axis of `matrix`, named `Y[1]`, `Y[2]` and so on."""
    values = matrix.values
    columns = values.T if values.shape[0] > values.shape[1] else values
    return [
        Variable(f"{matrix.name}[{number}]", column) for number, column in enumerate(columns, 1)
    ]


def _check_skipped_objects(
    object_names: list[str], is_numpy: bool, options: ReadOptions, notes: list[str]
) -> None:
    """Note the objects that were not loaded, or raise if one may hold the labels or a view."""
    content = "pickled Python objects, which are never loaded" if is_numpy else "MATLAB strings"
    for name in object_names:
        if is_label_name(name):
            is_required = options.labels is None
        else:
            is_required = is_numpy and not options.views
        if is_required:
            raise DataError(
                f"{name} holds {content}. Save it as an array of numbers or characters, or "
                "exclude it with ",
                Argument("views"),
                " and ",
                Argument("labels"),
                ".",
            )
        notes.append(f"Left out {name}: it holds {content}.")


def _find_view_titles(variables: list[Variable]) -> dict[str, str]:
    """Map the matrices of a series to the names in a list of strings such as `view_name`."""
    series: dict[str, list[str]] = {}
    for variable in variables:
        if variable.is_matrix:
            series.setdefault(variable.series_key, []).append(variable.name)
    for variable in variables:
        if variable.is_text and VIEW_LIST_PATTERN.search(variable.field_name):
            for matrix_names in series.values():
                if variable.shape == (len(matrix_names),) and all(variable.values):
                    return dict(zip(matrix_names, variable.values, strict=True))
    return {}


def _resolve_options(
    variables: list[Variable], titles: dict[str, str], options: ReadOptions
) -> tuple[list[Variable], list[Variable], list[Variable]]:
    """Return the views, labels and annotations that `options` names.

    If it names no labels, they are the variables that are named like labels.
    """
    if isinstance(options.views, Mapping):
        raise DataError(
            "Only a table has columns that can be grouped into views. Set ",
            Argument("views"),
            " to a list of variables.",
        )
    views, annotations = [], []
    for name in options.views or ():
        views += _resolve_variable_name(name, variables, titles)
    if options.labels:
        labels = _resolve_variable_name(options.labels, variables, titles={})
    else:
        labels = [
            variable for variable in filter(is_label_variable, variables) if variable not in views
        ]
    for name in options.annotations:
        annotations += _resolve_variable_name(name, variables, titles={})
    return views, labels, annotations


def _resolve_variable_name(
    name: str, variables: list[Variable], titles: dict[str, str]
) -> list[Variable]:
    """Return the variable with this name or title, or all members of this cell array or struct."""
    variables_by_key: dict[str, list[Variable]] = {}
    for variable in variables:
        struct_name, _, field_name = variable.name.rpartition(".")
        title = titles.get(variable.name)
        for key in dict.fromkeys(
            [variable.name, title, variable.cell_name, struct_name, field_name]
        ):
            if key:
                variables_by_key.setdefault(key, []).append(variable)
    return variables_by_key[resolve_name(name, variables_by_key, "variable")]


def _find_candidate_views(
    variables: list[Variable], label_variables: list[Variable]
) -> list[Variable]:
    """Return the matrices that are neither labels nor indices, or raise if there is none."""
    matrices = [
        variable
        for variable in variables
        if variable.is_matrix
        and variable not in label_variables
        and not (is_label_variable(variable) or is_index_variable(variable))
    ]
    if not matrices:
        raise DataError(
            f"There is no matrix of features among {format_names(map(str, variables))}. "
            "Store each view as a samples × features matrix, or select the views with ",
            Argument("views"),
            ".",
        )
    return matrices


def _filter_per_sample_labels(
    label_variables: list[Variable], matrices: list[Variable], options: ReadOptions
) -> list[Variable]:
    """Return the label variables that the views must match, which excludes lists of class names."""
    if options.labels is False:
        sizes = {size for matrix in matrices for size in matrix.shape}
        return [labels for labels in label_variables if labels.shape[0] in sizes]
    return [
        labels
        for labels in label_variables
        if labels.is_matrix or len(pd.unique(labels.values)) < labels.shape[0]
    ]


def _check_sample_counts(
    matrices: list[Variable], sample_axes: dict[str, int], sample_count: int, is_selected: bool
) -> None:
    """Reject a matrix without a sample axis, unless it is unselected and evidently auxiliary."""
    matching = [matrix for matrix in matrices if matrix.name in sample_axes]
    view_series = {matrix.series_key for matrix in matching}
    for matrix in matrices:
        is_auxiliary = (
            len(matching) > 1
            and matrix.series_key not in view_series
            and (len(view_series) == 1 or max(matrix.shape) < sample_count / 2)
        )
        if matrix.name not in sample_axes and (is_selected or not is_auxiliary):
            raise DataError(
                f"{matrix} does not match the {sample_count:,} samples of "
                f"{format_names(map(str, matching))}. Give every view a row for each sample, with "
                "NaN where it is missing, or select the views with ",
                Argument("views"),
                ".",
            )


def _orient_variables(
    variables: list[Variable], required: list[Variable], sample_axes: dict[str, int]
) -> dict[str, Variable]:
    """Return the variables by name, with their samples in rows.

    A sparse variable that is not `required` is omitted, so that it is never densified.
    """
    retained = {
        variable.name: variable
        for variable in variables
        if isinstance(variable.values, np.ndarray) or variable in required
    }
    cell_count = sum(
        variable.values.nnz if is_large_sparse(variable.values) else math.prod(variable.shape)
        for name, variable in retained.items()
        if name in sample_axes
    )
    limits.check_cell_count(cell_count, "The views")
    return retained | {
        name: orient_samples_as_rows(variable, sample_axes[name])
        for name, variable in retained.items()
        if name in sample_axes
    }


def _check_views_unambiguous(roles: VariableRoles, label_variables: list[Variable]) -> None:
    """Reject a matrix beside a cell array of views, and a binary `Y` beside a single view."""
    candidates = list(dict.fromkeys(view.cell_name or view.name for view in roles.views))
    if len(roles.views) == 1:
        candidates += [
            labels.name
            for labels in label_variables
            if len(labels.name) == 1 and labels.name in roles.drop_reasons
        ]
    elif not any(view.cell_name for view in roles.views):
        return
    if len(candidates) > 1:
        raise DataError(
            f"Any of {format_names(candidates)} could hold the views. Select them with ",
            Argument("views"),
            ".",
        )


def _convert_views(
    named_views: dict[str, Variable],
    sample_axes: dict[str, int],
    missing_rows: dict[Variable, np.ndarray],
    notes: list[str],
) -> Views:
    """Flatten each variable to a matrix, set its missing rows to NaN, and note its orientation."""
    views = Views()
    for name, variable in named_views.items():
        sample_axis = sample_axes[variable.name]
        if _is_view_stack(variable, sample_axis, is_only_view=len(named_views) == 1):
            raise DataError(
                f"{variable.name} is a stack of matrices. Save each as a separate variable."
            )
        views[name] = convert_to_view(variable.values.reshape(variable.shape[0], -1), name)
        if variable in missing_rows:
            views[name] = set_rows_missing(views[name], missing_rows[variable], name)
        orientation = "columns" if sample_axis else "rows"
        title = name if name == variable.name else f"{name} ({variable.name})"
        notes.append(f"{title}: {views[name].shape[1]:,} features, samples in {orientation}.")
    return views


def _is_view_stack(variable: Variable, sample_axis: int, is_only_view: bool) -> bool:
    """Return whether a 3-D array holds several views, rather than an image for each sample."""
    sample_count, *sides = variable.shape
    if len(sides) != 2:
        return False
    is_too_narrow = is_only_view and min(sides) < MIN_IMAGE_SIDE
    return sides.count(sample_count) == 1 or sample_axis == 1 or is_too_narrow


def _describe_non_views(
    variables: list[Variable], roles: VariableRoles, sample_axes: dict[str, int]
) -> list[str]:
    """Return notes on the variables that were dropped, by reason, and on the annotations."""
    drop_reasons = dict(roles.drop_reasons)
    for variable in variables:
        if variable.name not in sample_axes and not variable.is_text:
            drop_reasons.setdefault(variable.name, "it has no entry for each sample")
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in drop_reasons.items():
        names_by_reason.setdefault(reason, []).append(name)
    notes = [
        f"Not a view: {format_names(names)}, as {reason}."
        for reason, names in names_by_reason.items()
    ]
    if roles.columns:
        notes.append(f"Kept as annotations, not as views: {format_names(roles.columns)}.")
    return notes
