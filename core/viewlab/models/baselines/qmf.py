"""The quality-aware multimodal fusion baseline."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from viewlab.models.baselines.network import (
    ClassifierOutput,
    NetworkClassifier,
    ViewBatch,
    build_mlp,
    compute_cross_entropy,
)
from viewlab.models.baselines.settings import QMFSettings

ENERGY_SCALE = 10.0
RANKING_WEIGHT = 0.1


@dataclass(kw_only=True, eq=False, repr=False)
class QMF(QMFSettings, NetworkClassifier):
    """Quality-aware multimodal fusion (Zhang et al., ICML 2023).

    Each view's logits are weighted by its confidence, which is their negative energy. A ranking
    loss trains the confidence to order the samples by their cumulative training loss. A view's
    uncertainty is exp(−confidence).

    Parameters
    ----------
    epochs : int, default=100
        The number of passes over the training data.
    """

    def _build_network(self, training_set: ViewBatch) -> nn.Module:
        self.cumulative_losses_ = torch.zeros_like(training_set.presence)  # (V, n, 1)
        class_count = len(self.classes_)
        return nn.ModuleList(build_mlp(view.shape[1], class_count) for view in training_set.views)

    def _compute_logits(self, batch: ViewBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the views' logits (V, n, C) and confidence (V, n, 1), and the fused logits."""
        view_logits = batch.apply_networks(self.network_)
        confidence = view_logits.logsumexp(2, keepdim=True) / ENERGY_SCALE
        fused_logits = (view_logits * confidence.detach() * batch.presence).sum(0)
        return view_logits, confidence, fused_logits

    def _compute_loss(self, batch: ViewBatch, rows: Tensor, progress_fraction: Tensor) -> Tensor:
        y, presence = self.class_codes_[rows], batch.presence
        view_logits, confidence, fused_logits = self._compute_logits(batch)
        view_losses = compute_cross_entropy(view_logits, y) * presence

        # The ranking loss compares each sample with the previous one in the batch.
        self.cumulative_losses_.index_add_(1, rows, view_losses.detach())
        max_losses = self.cumulative_losses_.amax(1, keepdim=True)
        difficulty = self.cumulative_losses_[:, rows] / (max_losses + 1e-9)
        difficulty_difference = difficulty - difficulty.roll(1, 1)
        confidence_difference = confidence - confidence.roll(1, 1)
        margin = difficulty_difference.sign() * confidence_difference + difficulty_difference.abs()
        ranking_losses = margin.relu() * presence * presence.roll(1, 1)

        unimodal_loss = (view_losses + RANKING_WEIGHT * ranking_losses).sum(0)
        return (unimodal_loss + compute_cross_entropy(fused_logits, y)).mean()

    def _classify_batch(self, batch: ViewBatch) -> ClassifierOutput:
        _, confidence, fused_logits = self._compute_logits(batch)
        return ClassifierOutput(fused_logits, fused_logits.softmax(1), (-confidence).exp())
