"""Detection of the masks and index lists that record which samples have which views."""

import numpy as np

from viewlab.datasets.matrix_ops import Matrix, is_sparse
from viewlab.datasets.readers.array_formats.variable_roles import VariableRoles, is_label_variable
from viewlab.datasets.readers.array_formats.variables import Variable
from viewlab.datasets.readers.label_detection import is_binary, is_integer_valued


def find_missing_rows(
    variables: list[Variable], views: list[Variable], roles: VariableRoles
) -> dict[Variable, np.ndarray]:
    """Find the first mask among `variables` that matches the all-zero rows of `views`.

    Parameters
    ----------
    variables : list of Variable
        All variables, with their samples in rows.
    views : list of Variable
        The views, in the order of a mask's columns.
    roles : VariableRoles
        It is updated with the reason why each candidate mask was dropped.

    Returns
    -------
    dict of Variable to ndarray of shape (n_samples,)
        Whether each row of each view is missing. It is empty if no mask matches.
    """
    if not views:
        return {}
    candidates = [
        variable
        for variable in variables
        if not (variable in views or is_label_variable(variable) or is_sparse(variable.values))
    ]
    series: dict[str, list[Variable]] = {}
    for variable in candidates:
        series.setdefault(variable.series_key, []).append(variable)
    single_matrices = [[variable] for variable in candidates if variable.is_matrix]
    for members in (*single_matrices, *series.values()):
        if (mask := _convert_to_mask(members, views[0].shape[0], len(views))) is None:
            continue
        names = [member.name for member in members]
        if (missing_mask := _match_zero_rows(mask, [view.values for view in views])) is not None:
            for name in names:
                roles.columns.pop(name, None)
                roles.drop_reasons[name] = "it marks the missing views, and matches their zero rows"
            return dict(zip(views, missing_mask.T, strict=True))
        for name in roles.drop_reasons.keys() & names:
            roles.drop_reasons[name] = "it looks like a mask, but matches no all-zero rows"
    return {}


def _convert_to_mask(
    members: list[Variable], sample_count: int, view_count: int
) -> np.ndarray | None:
    """Return `members` as a boolean array of shape (sample_count, view_count), or None.

    A mask is one binary matrix, or one vector for each view, of either flags or sample numbers.
    """
    if len(members) == 1 and members[0].shape == (sample_count, view_count):
        return members[0].values == 1 if is_binary(members[0].values) else None
    vectors = [member.values for member in members]
    if len(vectors) != view_count:
        return None
    if not all(vector.ndim == 1 and is_integer_valued(vector) for vector in vectors):
        return None
    if all(len(vector) == sample_count and is_binary(vector) for vector in vectors):
        return np.stack(vectors, axis=1) == 1
    if any(len(np.unique(vector)) < len(vector) for vector in vectors):
        return None
    index_base = 0 if any(0 in vector for vector in vectors) else 1
    sample_numbers = np.arange(sample_count) + index_base
    return np.stack([np.isin(sample_numbers, vector) for vector in vectors], axis=1)


def _match_zero_rows(mask: np.ndarray, views: list[Matrix]) -> np.ndarray | None:
    """Return the rows that `mask` marks as missing, in the views where they are all zero.

    `mask` may flag the present rows or the missing ones. The result has the shape of `mask`, and
    is None if neither interpretation matches any view.
    """
    zero_mask = np.stack([_find_zero_rows(view) for view in views], axis=1)
    interpretations = [missing & (zero_mask | ~missing).all(axis=0) for missing in (~mask, mask)]
    missing_mask = max(interpretations, key=np.count_nonzero)
    return missing_mask if missing_mask.any() else None


def _find_zero_rows(view: Matrix) -> np.ndarray:
    """Return whether each row is all zero. NaN counts as zero."""
    if is_sparse(view):
        return ~(np.asarray(abs(view).sum(axis=1)).ravel() > 0)
    return ~np.nan_to_num(view).reshape(len(view), -1).any(axis=1)
