"""The anchors: a bounded subset of the training samples, among which neighbours are searched.

The bound keeps the search linear in the number of samples.

Shapes: n samples, A anchors, P profile dimensions, D latent dimensions.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MAX_ANCHORS = 5000  # bounds time and memory
MIN_HUBNESS_PROBES = 1024  # anchors with which each anchor is compared to estimate its hubness
# Tuned; docs/departures.md names the data and measures each constant.
HUB_PENALTY = 0.7  # lowers the similarity of anchors that are close to many samples
RELIABILITY_BONUS = 0.22  # raises the similarity of anchors whose views are clean


class Anchors(nn.Module):
    """The candidate neighbours, both in training and for new samples."""

    profile: Tensor  # (A, P): unit vectors whose dot product is the similarity
    similarity_bias: Tensor  # (A,): added to every similarity with the anchor
    latent: Tensor  # (A, D): the h of each anchor

    def __init__(
        self, sample_count: int, profile_width: int, latent_dim: int, neighbor_count: int
    ) -> None:
        super().__init__()
        anchor_count = min(sample_count, MAX_ANCHORS)
        self.neighbor_count = neighbor_count
        self.register_buffer("profile", torch.zeros(anchor_count, profile_width))
        self.register_buffer("similarity_bias", torch.zeros(anchor_count))
        self.register_buffer("latent", torch.zeros(anchor_count, latent_dim))

    def fit(self, profiles: Tensor, reliability: Tensor) -> None:
        """Store the anchors, which must be in random order. `reliability` has shape `(A,)`."""
        probes = profiles[: max(MIN_HUBNESS_PROBES, len(profiles) // self.neighbor_count)]
        k = max(1, round(self.neighbor_count * len(probes) / len(profiles)))
        similarity = profiles @ probes.T
        similarity.diagonal().fill_(-1)
        hubness = similarity.topk(k, sorted=False).values.mean(1)
        reliability = (reliability / reliability.quantile(0.75).clamp(min=1e-20)).clamp(max=1)
        self.profile = profiles
        self.similarity_bias = RELIABILITY_BONUS * reliability - HUB_PENALTY * hubness

    def find_nearest(self, profiles: Tensor, excluded_anchors: Tensor | None = None) -> Tensor:
        """Return the indices of the nearest anchors, `(n, neighbor_count)`, nearest first.

        `excluded_anchors`, of shape `(n,)`, is the anchor that each row must skip, or -1.
        """
        similarity = torch.addmm(self.similarity_bias, profiles, self.profile.T)
        if excluded_anchors is not None:
            excluded = excluded_anchors[:, None]
            similarity.scatter_add_(1, excluded.clamp(min=0), torch.where(excluded >= 0, -9.0, 0.0))
        return similarity.topk(self.neighbor_count).indices


def compute_rank_weights(neighbors: Tensor, decay: float) -> Tensor:
    """Return weights, `(k,)`, that sum to 1 for the `neighbors`, `(n, k)`, nearest first."""
    ranks = torch.arange(1.0, neighbors.shape[1] + 1, device=neighbors.device)
    return F.normalize(ranks**-decay, p=1, dim=0)
