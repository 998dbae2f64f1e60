"""TMC and ECML, in which each view yields the evidence of a Dirichlet distribution over classes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from viewlab.models.baselines.network import ClassifierOutput, NetworkClassifier, ViewBatch
from viewlab.models.baselines.settings import EvidentialSettings

ANNEALING_EPOCHS = 50  # the weight of the KL term rises linearly to 1 over these epochs
MAX_LOG_EVIDENCE = 30.0  # prevents overflow in a product over many views


def compute_uncertainty(evidence: Tensor) -> Tensor:
    """Return C divided by the Dirichlet strength, of shape (…, 1), for (…, C) `evidence`."""
    return 1 / (evidence + 1).mean(-1, keepdim=True)


class EvidentialClassifier(NetworkClassifier):
    """A linear layer and a softplus for each view. A missing view has zero evidence.

    A subclass implements `_fuse_evidence` and `_compute_loss`.
    """

    def _fuse_evidence(self, evidence: Tensor, batch: ViewBatch) -> Tensor:
        """Combine the views' (V, n, C) `evidence` to (n, C)."""
        raise NotImplementedError

    def _build_network(self, training_set: ViewBatch) -> nn.Module:
        class_count = len(self.classes_)
        return nn.ModuleList(nn.Linear(view.shape[1], class_count) for view in training_set.views)

    def _compute_evidence(self, batch: ViewBatch) -> Tensor:
        return F.softplus(batch.apply_networks(self.network_)) * batch.presence

    def _compute_risk(
        self, evidence: Tensor, batch: ViewBatch, rows: Tensor, progress_fraction: Tensor
    ) -> Tensor:
        """Sum the expected cross-entropy and the annealed KL term over the views and the fusion."""
        C = evidence.shape[2]
        fused_evidence = self._fuse_evidence(evidence, batch)
        alpha = torch.cat([evidence, fused_evidence[None]]) + 1  # (V + 1, n, C)
        is_true_class = self.class_codes_[rows, None] == torch.arange(C, device=rows.device)
        cross_entropy = alpha.sum(2).digamma() - (alpha * is_true_class).sum(2).digamma()

        # KL(Dir(α̃) ‖ Dir(1)), where α̃ keeps only the evidence for the incorrect classes.
        alpha_tilde = alpha.masked_fill(is_true_class, 1)
        strength = alpha_tilde.sum(2, keepdim=True)
        class_terms = (
            (alpha_tilde - 1) * (alpha_tilde.digamma() - strength.digamma()) - alpha_tilde.lgamma()
        ).sum(2)
        kl_divergence = strength[..., 0].lgamma() - math.lgamma(C) + class_terms
        kl_weight = (progress_fraction * self.epochs / ANNEALING_EPOCHS).clamp(max=1)
        return (cross_entropy + kl_weight * kl_divergence).mean(1).sum()

    def _classify_batch(self, batch: ViewBatch) -> ClassifierOutput:
        evidence = self._compute_evidence(batch)
        alpha = self._fuse_evidence(evidence, batch) + 1
        probabilities = F.normalize(alpha, p=1, dim=1)
        return ClassifierOutput(alpha.log(), probabilities, compute_uncertainty(evidence))


@dataclass(kw_only=True, eq=False, repr=False)
class TMC(EvidentialSettings, EvidentialClassifier):
    """Trusted multi-view classification (Han et al., ICLR 2021).

    The views' evidence is combined by Dempster's rule.

    Parameters
    ----------
    epochs : int, default=500
        The number of passes over the training data.
    """

    def _fuse_evidence(self, evidence: Tensor, batch: ViewBatch) -> Tensor:
        # For two views the rule gives e₁ + e₂ + e₁e₂/C, so the factors 1 + e/C multiply.
        C = evidence.shape[2]
        log_product = (evidence / C).log1p().sum(0)
        excess = (log_product.amax(1, keepdim=True) - MAX_LOG_EVIDENCE).relu()
        return C * (log_product - excess).relu().expm1()

    def _compute_loss(self, batch: ViewBatch, rows: Tensor, progress_fraction: Tensor) -> Tensor:
        return self._compute_risk(self._compute_evidence(batch), batch, rows, progress_fraction)


@dataclass(kw_only=True, eq=False, repr=False)
class ECML(EvidentialSettings, EvidentialClassifier):
    """Evidential conflictive multi-view learning (Xu et al., AAAI 2024).

    The views' evidence is averaged, and the loss penalises their degree of conflict.

    Parameters
    ----------
    epochs : int, default=500
        The number of passes over the training data.
    """

    def _fuse_evidence(self, evidence: Tensor, batch: ViewBatch) -> Tensor:
        return batch.average_views(evidence)

    def _compute_loss(self, batch: ViewBatch, rows: Tensor, progress_fraction: Tensor) -> Tensor:
        V = len(batch.views)
        evidence = self._compute_evidence(batch)
        probabilities = F.normalize(evidence + 1, p=1, dim=2)  # (V, n, C)
        certainty = 1 - compute_uncertainty(evidence)[..., 0]  # (V, n)
        distance = (probabilities[:, None] - probabilities).abs().sum(3) / 2  # (V, V, n)
        conflict = (distance * certainty[:, None] * certainty).mean(2).sum() / max(1, V - 1)
        return self._compute_risk(evidence, batch, rows, progress_fraction) / (V + 1) + conflict
