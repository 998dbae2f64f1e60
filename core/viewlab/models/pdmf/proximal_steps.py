"""Proximal steps for the two sparsity terms. Unlike gradient steps, they produce exact zeros."""

import torch
from torch import Tensor

from viewlab.models.pdmf.network import Decoder
from viewlab.models.pdmf.relative_sparsity import compute_penalty_factor
from viewlab.models.pdmf.settings import PDMFSettings
from viewlab.nn.optimizers import FusedAdamW, clip_columns, soft_threshold

# The fraction of non-negative pre-training after which the penalty starts, because a column that
# is set to zero too early seldom recovers. Tuned on the toy; docs/departures.md measures it.
NONNEGATIVE_SPARSITY_START = 0.6


@torch.no_grad()
def shrink_relations(
    decoder: Decoder, optimizer: FusedAdamW, progress_fraction: Tensor, settings: PDMFSettings
) -> Tensor:
    """Return W, `(d, D)`, after the proximal step of α2 ‖W‖_1,∞ in Eq. 7."""
    W: Tensor = decoder.relations
    membership = decoder.members
    penalty: Tensor | float = settings.column_sparsity
    if settings.relative_sparsity:  # modification
        penalty = penalty * compute_penalty_factor(decoder.compute_strength(), settings)
    # Like an Adam step, this moves an entry by at most about the learning rate, even if the
    # gradient is tiny, as it is when the initialisation fits exactly.
    max_shrinkage = settings.pretrain_rate * membership.sum(1, keepdim=True)
    denominator = membership @ optimizer.compute_denominator(W)
    shrinkage = max_shrinkage * (penalty / denominator).clamp(max=1)
    if settings.nonnegative:
        W = W.relu()
        shrinkage = shrinkage * (progress_fraction > NONNEGATIVE_SPARSITY_START).float()
    return clip_columns(W, membership, shrinkage)


@torch.no_grad()
def shrink_scales(gamma: Tensor, optimizer: FusedAdamW, step_size: Tensor) -> Tensor:
    """Return γ after the proximal step of λ2 Σ |γ| in Eq. 14. `step_size` is λ2 times the rate."""
    return soft_threshold(gamma, step_size / optimizer.compute_denominator(gamma))
