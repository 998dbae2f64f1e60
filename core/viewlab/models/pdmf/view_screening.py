"""A modification (`screen_views`): views that predict no better than chance are down-weighted.

An encoder can memorise the labels from a view of pure noise, and the training loss cannot
distinguish that from learning. These tests compare each view with the null hypothesis instead.

Shapes: n labelled samples, d features of a view.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from viewlab.nn.eigensolver import compute_top_eigenvectors

MAX_NEIGHBOR_ROWS = 1600  # bounds time
# Relevance rises from 0 to 1 between these z-scores. Pure noise occasionally exceeds the lower.
MIN_RELEVANT_Z = 2.0
FULLY_RELEVANT_Z = 4.5


def compute_anova(z: Tensor, y: Tensor, class_count: int) -> tuple[Tensor, Tensor, int]:
    """Run a one-way analysis of variance on each column of `z`, `(n, d)`.

    Returns
    -------
    explained : Tensor of shape (d,)
        The fraction of variance between the classes (η²).
    null_mean : Tensor of shape (d,)
        Its expectation under the null hypothesis; 0 for a constant column.
    degrees_of_freedom : int
    """
    z = z - z.mean(0)
    class_sizes = torch.bincount(y, minlength=class_count)
    class_sums = z.new_zeros(class_count, z.shape[1]).index_add_(0, y, z)
    between_squares = (class_sums.square() / class_sizes.clamp(min=1)[:, None]).sum(0)
    degrees_of_freedom = max(1, int((class_sizes > 0).sum()) - 1)
    total_squares = z.square_().sum(0)
    null_mean = (total_squares > 1e-12) * degrees_of_freedom / max(1, len(z) - 1)
    return between_squares / total_squares.clamp(min=1e-20), null_mean, degrees_of_freedom


def compute_view_relevance(
    z: Tensor, y: Tensor, class_count: int, randn: Callable[..., Tensor]
) -> Tensor:
    """Return a scalar from 0, if `z` predicts `y` no better than chance, to 1, if it clearly does.

    It uses the largest z-score of three tests: of the best feature, of the leading principal
    components jointly, and of the nearest neighbours.
    """
    explained, null_mean, dof = compute_anova(z, y, class_count)
    log_ratio = -torch.log1p(-explained.clamp(max=0.999))
    reduced_chi2 = log_ratio / null_mean.clamp(min=1e-20) * (1 - null_mean / 2)
    # Subtract the expected maximum of the z-scores of d uninformative features.
    z_score = (
        _convert_chi2_to_z(reduced_chi2.max(), dof) - math.sqrt(2 * math.log(z.shape[1])) + 0.5
    )
    if z_score < FULLY_RELEVANT_Z:
        _, components = compute_top_eigenvectors(z, min(32, len(z) // 4 + 1), randn)
        x = z @ components
        explained, null_mean, dof = compute_anova(x, y, class_count)
        component_count = max(1, int((null_mean > 0).sum()))
        joint_chi2 = explained.sum() / null_mean.sum().clamp(min=1e-20)
        joint_z = _convert_chi2_to_z(joint_chi2, dof * component_count)
        neighbor_z = _compute_neighbor_z(x, y, class_count)
        z_score = torch.stack([z_score, joint_z, neighbor_z]).nan_to_num().max()
    return ((z_score - MIN_RELEVANT_Z) / (FULLY_RELEVANT_Z - MIN_RELEVANT_Z)).clamp(0, 1)


def _convert_chi2_to_z(reduced_chi2: Tensor, degrees_of_freedom: float) -> Tensor:
    """Return the z-score of χ² / `degrees_of_freedom`, by the Wilson–Hilferty transformation."""
    variance = 2 / (9 * degrees_of_freedom)
    return (reduced_chi2 ** (1 / 3) - 1 + variance) / variance**0.5


def _compute_neighbor_z(x: Tensor, y: Tensor, class_count: int) -> Tensor:
    """Return the z-score of the neighbours' label agreement, which needs no mean difference."""
    rows = y.argsort(stable=True)[:: math.ceil(len(y) / MAX_NEIGHBOR_ROWS)]  # stratified
    x, y = x[rows], y[rows]
    n = len(y)
    k = max(1, min(5, n // 8))
    class_sizes = torch.bincount(y, minlength=class_count)
    chance_level = (class_sizes * (class_sizes - 1)).sum() / max(1, n * (n - 1))
    standard_error = (2 * chance_level * (1 - chance_level) / (n * k) + 1e-12).sqrt()
    neighbors = torch.cdist(x, x).fill_diagonal_(torch.inf).topk(k, largest=False).indices
    return ((y[neighbors] == y[:, None]).float().mean() - chance_level) / standard_error
