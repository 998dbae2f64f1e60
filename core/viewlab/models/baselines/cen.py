"""The channel-exchanging network baseline."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from viewlab.models.baselines.network import (
    ClassifierOutput,
    NetworkClassifier,
    ViewBatch,
    compute_cross_entropy,
)
from viewlab.models.baselines.settings import CENSettings

CHANNEL_COUNT = 128
EXCHANGE_THRESHOLD = 0.02  # an exchangeable channel with a smaller |γ| is replaced
SPARSITY_WEIGHT = 2e-4  # of the L1 penalty on the γ of the exchangeable channels


class ChannelExchangingNetwork(nn.Module):
    """Two shared layers, after an input layer for each view."""

    exchangeable_mask: Tensor  # (V, 1, CHANNEL_COUNT): partitions the channels among the views

    def __init__(self, widths: list[int], class_count: int) -> None:
        super().__init__()
        V = len(widths)
        self.input_layers = nn.ModuleList(nn.Linear(width, CHANNEL_COUNT) for width in widths)
        self.shared_layers = nn.ModuleList(
            [nn.Linear(CHANNEL_COUNT, CHANNEL_COUNT), nn.Linear(CHANNEL_COUNT, class_count)]
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(V * CHANNEL_COUNT) for _ in self.shared_layers)
        self.log_view_weights = nn.Parameter(torch.zeros(V, 1, 1))
        self.register_buffer(
            "exchangeable_mask", torch.arange(CHANNEL_COUNT) % V == torch.arange(V)[:, None, None]
        )

    def get_scales(self) -> Tensor:
        """Return the |γ| of each batch normalisation, of shape (layers, V, 1, CHANNEL_COUNT)."""
        gammas: list[Tensor] = [norm.get_parameter("weight") for norm in self.norms]
        return torch.stack(gammas).abs().view(-1, *self.exchangeable_mask.shape)

    def forward(self, batch: ViewBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the last hidden layer's mean, the (V, n, C) logits, and their weighted mean."""
        presence = batch.presence
        h = batch.apply_networks(self.input_layers)  # (V, n, CHANNEL_COUNT)
        for norm, scale, layer in zip(
            self.norms, self.get_scales(), self.shared_layers, strict=True
        ):
            h = norm(h.transpose(0, 1).flatten(1)).unflatten(1, (-1, CHANNEL_COUNT)).transpose(0, 1)
            masked_h = h * presence
            other_view_count = (presence.sum(0) - presence).clamp(min=1)
            other_view_mean = (masked_h.sum(0) - masked_h) / other_view_count
            is_exchanged = self.exchangeable_mask & (scale < EXCHANGE_THRESHOLD)
            hidden = other_view_mean.where(is_exchanged, h).relu()
            h = layer(hidden)
        weights = self.log_view_weights.exp() * presence
        return batch.average_views(hidden), h, (weights * h).sum(0) / (weights.sum(0) + 1e-9)


@dataclass(kw_only=True, eq=False, repr=False)
class CEN(CENSettings, NetworkClassifier):
    """The channel-exchanging network (Wang et al., NeurIPS 2020), with dense layers.

    The views share all parameters except their input layer and their batch normalisation. A channel
    whose scale γ is near zero is replaced by the mean of that channel in the other views.

    Parameters
    ----------
    epochs : int, default=100
        The number of passes over the training data.
    """

    def _build_network(self, training_set: ViewBatch) -> nn.Module:
        return ChannelExchangingNetwork(self.schema_.widths, len(self.classes_))

    def _compute_loss(self, batch: ViewBatch, rows: Tensor, progress_fraction: Tensor) -> Tensor:
        network, y = self.network_, self.class_codes_[rows]
        _, view_logits, fused_logits = network(batch)
        view_loss = batch.average_views(compute_cross_entropy(view_logits, y))
        task_loss = (view_loss + compute_cross_entropy(fused_logits, y)).mean()
        l1_penalty = (network.get_scales() * network.exchangeable_mask).sum()
        return task_loss + SPARSITY_WEIGHT * l1_penalty

    def _classify_batch(self, batch: ViewBatch) -> ClassifierOutput:
        hidden, _, fused_logits = self.network_(batch)
        return ClassifierOutput(hidden, fused_logits.softmax(1))
