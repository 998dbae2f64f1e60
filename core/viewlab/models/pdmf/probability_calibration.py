"""A modification (`calibrate`): calibrated class probabilities.

Label smoothing makes PDMF underconfident, and an average of views is overconfident where the views
conflict. Temperatures that are fitted to held-out rows correct the first. For the second, the
probabilities are averaged over the hypotheses "no view is wrong" and "view v is wrong".

The classifier is linear, so the logits of a set of views are the weighted mean of their logits.

Shapes: V views, n samples, C classes.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from viewlab.audit.one_sided_tests import DISAGREEMENT, ENERGY, SPREAD
from viewlab.models.pdmf.settings import PDMFConstants
from viewlab.models.view_masking import ViewFlags

BISECTION_STEP_COUNT = 9  # in the search for each temperature


class ProbabilityCalibration(nn.Module):
    """Temperature scaling, and averaging over the hypotheses of which view is wrong."""

    log_sharpness: Tensor  # (V + 1, 1, 1): ln of 1 / temperature, for each view and then for all
    frequency: Tensor  # (C,): the prior probability of each class

    def __init__(self, view_count: int, class_count: int) -> None:
        super().__init__()
        self.register_buffer("log_sharpness", torch.zeros(view_count + 1, 1, 1))
        self.register_buffer("frequency", torch.full((class_count,), 1 / class_count))

    def set_statistics(self, log_sharpness: Tensor, y: Tensor) -> None:
        """Set `log_sharpness`, and `frequency` from the labels `y`, with add-one smoothing."""
        class_sizes = torch.bincount(y, minlength=len(self.frequency))
        self.log_sharpness = log_sharpness
        self.frequency = F.normalize(class_sizes + 1.0, p=1, dim=0)

    def forward(
        self, logits: Tensor, weights: Tensor, flags: ViewFlags | None, constants: PDMFConstants
    ) -> tuple[Tensor, Tensor]:
        """Combine the `logits` of the views, `(V, n, C)`, which have `weights`, `(V, n, 1)`.

        Returns
        -------
        probabilities : Tensor of shape (n, C)
        correct_probability : Tensor of shape (V, n, 1)
            The posterior probability that each view is not the wrong one.
        """
        V, n, _ = logits.shape
        weights = weights + 1e-12
        view_log_sharpness = self.log_sharpness[:V]
        terms = weights * torch.cat([logits, view_log_sharpness.expand(V, n, 1), weights], 2)
        other_views = 1 - torch.eye(V, device=logits.device)
        other_weights = torch.einsum("vw,wnc->vnc", other_views, weights) + 1e-20
        other_terms = torch.einsum("vw,wnc->vnc", other_views, terms)
        with_all_views = self._compute_probabilities(terms.sum(0), weights.sum(0))  # (n, C)
        without_view = self._compute_probabilities(other_terms, other_weights)  # (V, n, C)

        # The odds that a view is wrong rise as its likelihood conflicts with the others' posterior.
        likelihood = (logits * view_log_sharpness.exp()).softmax(2) / self.frequency
        log_likelihood = (likelihood + constants.uninformative_odds).log() * (
            weights / weights.amax(0)
        )
        other_posterior = (log_likelihood.sum(0) - log_likelihood + self.frequency.log()).softmax(2)
        odds = constants.conflict_prior_odds / (
            (likelihood * other_posterior).sum(2, keepdim=True) + 1e-6
        )
        if flags:
            z = flags.scores.z.nan_to_num()
            variance_z = z[..., [SPREAD, ENERGY]].mean(2, keepdim=True)
            excess_z = (variance_z - constants.variance_z_threshold).clamp(0, constants.max_z)
            mismatch_z = z[..., DISAGREEMENT, None].clamp(0, constants.max_z)
            odds *= (constants.variance_z_slope * excess_z + mismatch_z).exp()
        # A view that has a negligible weight, or is the only one, cannot be in conflict.
        odds *= weights.minimum(other_weights) / weights.amax(0)
        normalizer = 1 + odds.sum(0)
        probabilities = (with_all_views + (odds * without_view).sum(0)) / normalizer
        return probabilities, 1 - odds / normalizer

    def _compute_probabilities(self, term_sums: Tensor, total_weight: Tensor) -> Tensor:
        """Return the probabilities for a set of views.

        `term_sums` concatenates the weighted sums of their logits, `log_sharpness` and weights.
        The temperature is interpolated between that of single views and that of all views.
        """
        V = len(self.log_sharpness) - 1
        means = term_sums / total_weight
        logits, view_log_sharpness, mean_weight = (
            means[..., :-2],
            means[..., -2:-1],
            means[..., -1:],
        )
        effective_view_count = total_weight / (mean_weight + 1e-30)
        interpolation = (effective_view_count.log() / math.log(max(V, 2))).clamp(0, 1)
        log_sharpness = view_log_sharpness.lerp(self.log_sharpness[V], interpolation)
        return (logits * log_sharpness.exp()).softmax(-1)


def fit_log_sharpness(logits: Tensor, weights: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the ln(1 / temperature) that minimises the cross-entropy of `y`, and that minimum.

    `logits`, `(m, n, C)`, holds m predictions of `y`, and both results have shape `(m, 1, 1)`.
    """
    # Add half a misclassified sample, or a few correct predictions would imply certainty.
    smoothing = 0.5 / (len(y) + 1)
    C = logits.shape[2]
    targets = F.one_hot(y, C) * (1 - smoothing) + smoothing / C
    target_logit = (logits * targets).sum(2, keepdim=True)
    log_sharpness = logits.new_zeros(len(logits), 1, 1)
    # At the minimum, the expected logit equals the target's.
    for step in range(BISECTION_STEP_COUNT):
        probabilities = (logits * log_sharpness.exp()).softmax(2)
        expected_logit = (probabilities * logits).sum(2, keepdim=True)
        gradient = ((target_logit - expected_logit) * weights).sum(1, keepdim=True)
        log_sharpness += gradient.sign() * 1.5 / 2**step
    log_probabilities = (logits * log_sharpness.exp()).log_softmax(2)
    return log_sharpness, -(log_probabilities * targets * weights).sum((1, 2), keepdim=True)


def append_fused_view(logits: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return `logits` and `weights` with the fusion of all views appended as view V + 1."""
    total_weight = weights.sum(0, keepdim=True)
    fused_logits = (logits * weights).sum(0, keepdim=True) / (total_weight + 1e-20)
    return torch.cat([logits, fused_logits]), torch.cat([weights, total_weight.sign()])
