"""The views that use each latent dimension, and the match of W with the true relation matrices.

A view *uses* a dimension if that column of its W is non-zero. A dimension is *shared* if at least
two views use it, and *private* if one does. All text, charts and tables use `compute_support`.
"""

from collections.abc import Sequence

import numpy as np

from viewlab.text import format_count

DIMENSION_TYPES = ("unused", "private", "shared")
MAX_LISTED_DIMENSIONS = 5


def compute_support(strengths: np.ndarray) -> np.ndarray:
    """Return whether each view uses each dimension, from `strengths` of shape (n_views, n_dims)."""
    return strengths != 0


def classify_dimensions(strengths: np.ndarray) -> np.ndarray:
    """Return the element of `DIMENSION_TYPES` for each column of `strengths`."""
    return np.array(DIMENSION_TYPES)[compute_support(strengths).sum(axis=0).clip(max=2)]


def describe_factor_structure(
    strengths: np.ndarray, views: Sequence[str], order: np.ndarray
) -> str:
    """Describe which dimensions are shared, private or unused.

    Parameters
    ----------
    strengths : ndarray of shape (n_views, n_dims)
        The strength of each dimension in each view.
    views : sequence of str
        The names of the views.
    order : ndarray of shape (n_dims,)
        The indices of the dimensions, in the order in which to list them.

    Returns
    -------
    str
        One or two sentences, without markup.
    """
    support = compute_support(strengths)[:, order]
    view_counts = support.sum(axis=0)
    total = format_count(len(view_counts), "latent dimension")
    if not view_counts.any():
        return f"Of {total}, none is shared and none is private: all are unused."

    is_shared = view_counts > 1
    mask_by_description = {
        "shared by all views": is_shared & (view_counts == len(views)),
        "shared by some views": is_shared & (view_counts < len(views)),
    }
    for view, view_support in zip(views, support, strict=True):
        mask_by_description[f"private to {view}"] = view_support & ~is_shared
    clauses = ["none is shared"] if len(views) > 1 and not is_shared.any() else []
    for description, mask in mask_by_description.items():
        if mask.any():
            clauses.append(_format_dimension_clause(order[mask], description))
    if unused_count := int((view_counts == 0).sum()):
        clauses.append(f"{unused_count} {'is' if unused_count == 1 else 'are'} unused")
    text = f"Of {total}, {'; '.join(clauses)}."
    if unused_views := [view for view, row in zip(views, support, strict=True) if not row.any()]:
        text += f" No dimension describes {', '.join(unused_views)}."
    return text


def match_columns(
    relations: Sequence[np.ndarray], true_relations: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Match learned dimensions with true dimensions, maximising the sum of absolute cosines.

    Parameters
    ----------
    relations : sequence of ndarray of shape (n_features, n_dims)
        The learned relation matrix of each view.
    true_relations : sequence of ndarray of shape (n_features, n_true_dims)
        The true relation matrix of each view.

    Returns
    -------
    matches : ndarray of shape (n_true_dims,)
        The learned dimension for each true dimension, or -1 if it is unmatched.
    cosines : ndarray of shape (n_true_dims,)
        The absolute cosine of each match, or 0 if it is unmatched.
    """
    from scipy.optimize import linear_sum_assignment

    learned, true = np.vstack(relations).astype(float), np.vstack(true_relations).astype(float)
    norm_products = np.outer(np.linalg.norm(true, axis=0), np.linalg.norm(learned, axis=0))
    pairwise_cosines = np.abs(true.T @ learned) / np.maximum(norm_products, 1e-300)
    true_indices, learned_indices = linear_sum_assignment(-pairwise_cosines)
    matches, cosines = np.full(true.shape[1], -1), np.zeros(true.shape[1])
    matches[true_indices] = learned_indices
    cosines[true_indices] = pairwise_cosines[true_indices, learned_indices]
    return matches, cosines


def _format_dimension_clause(dimensions: np.ndarray, description: str) -> str:
    """Return a clause such as "2 are private to a (no. 1, 4)" for the indices `dimensions`."""
    numbers = [str(index + 1) for index in dimensions[:MAX_LISTED_DIMENSIONS]]
    if len(dimensions) > MAX_LISTED_DIMENSIONS:
        numbers.append("…")
    verb = "is" if len(dimensions) == 1 else "are"
    return f"{len(dimensions)} {verb} {description} (no. {', '.join(numbers)})"
