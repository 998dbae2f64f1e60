"""A modification (`firm_guidance`): the MSBN scales γ have the same zeros as the columns of W.

The signal that separates the classes need not be a factor: it can be one feature of a thousand.
So each view also gets some of the dimensions that hold no factor, as private spare dimensions.

Shapes: V views, D latent dimensions, C classes.
"""

import torch
from torch import Tensor

MIN_VIEW_DIMENSIONS = 10  # with fewer, a class that differs only in variance is often missed


def count_required_dimensions(relevance: Tensor, class_count: int) -> Tensor:
    """Return the number of dimensions, `(V,)`, that each view needs to separate the classes.

    It is 0 for a view whose `relevance` is 0.
    """
    dimension_count = max(MIN_VIEW_DIMENSIONS, class_count - 1)
    return relevance.flatten().sign() * dimension_count


def assign_spare_dimensions(support: Tensor, required_counts: Tensor) -> Tensor:
    """Return the mask `support`, `(V, D)`, with its unused dimensions assigned to single views.

    Each goes to the view that is furthest below its entry of `required_counts`, until none is.
    """
    assigned = support.cpu().clone()
    deficits = (required_counts - support.sum(1)).tolist()
    for dimension in (~assigned.any(0)).nonzero().flatten().tolist():
        if max(deficits) > 0:
            view_index = deficits.index(max(deficits))
            assigned[view_index, dimension] = True
            deficits[view_index] -= 1
    return assigned.to(support.device)


def orthogonalize(weights: Tensor) -> Tensor:
    """Return the semi-orthogonal matrix that is nearest to the classifier's `weights`.

    In few dimensions, random weights leave some classes hard to separate; orthogonal ones do not.
    """
    left, _, right = torch.linalg.svd(weights.cpu(), full_matrices=False)
    return (left @ right).to(weights.device)
