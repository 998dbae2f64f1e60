"""A modification (`prior_weight`): a contrastive prior that pulls each h towards its neighbours.

Shapes: n samples, D latent dimensions.
"""

import math

from torch import Tensor

from viewlab.models.dua_nets.settings import DUANetsConstants
from viewlab.nn.trainer import Trainer


def compute_contrastive_loss(
    h: Tensor, positives: Tensor, candidates: Tensor, constants: DUANetsConstants, trainer: Trainer
) -> Tensor:
    """Return a loss that is low if each `h` is more similar to its positive than to negatives.

    `h` and `positives` have shape `(n, D)`. All rows share the negatives, which are drawn from
    `candidates` with replacement.
    """
    D, temperature = h.shape[1], constants.temperature
    draws = len(candidates) * trainer.rand(constants.negative_count)
    negatives = candidates[draws.long() % len(candidates)]
    repulsion = (h @ (negatives.T / (D * temperature))).logsumexp(1) - math.log(len(negatives))
    return (temperature * repulsion - (h * positives).sum(1) / D).mean()
