"""A modification of both models (`evidence`): the views that the audit finds faulty weigh less.

A flat or mismatched view is masked. A noisy view keeps as much weight as it has agreement with the
other views, because both models can use the signal that it has left. A view without a flag keeps
its weight, unless the audit reports that many samples have that view swapped.

Shapes: V views, n samples.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from viewlab.audit.findings import DEFAULT_FDR, MISMATCH, NOISY, reject_benjamini_hochberg
from viewlab.audit.view_auditor import ViewAuditor, ViewScores
from viewlab.nn.view_pca import ProjectedViews

MASKED_WEIGHT = 1e-3  # not 0, so that a sample whose views are all masked still uses them


@dataclass
class ViewFlags:
    """The audit's verdict on each view of each sample."""

    scores: ViewScores
    is_flagged: Tensor  # (V, n)

    @classmethod
    def for_training_samples(cls, scores: ViewScores) -> Self:
        """Flag the views as `viewlab.audit` does, at its default false discovery rate."""
        flagged = reject_benjamini_hochberg(scores.compute_p_values(), DEFAULT_FDR)
        return cls(scores, torch.tensor(flagged.T, device=scores.z.device))

    @classmethod
    def for_new_samples(cls, auditor: ViewAuditor, views: list[np.ndarray]) -> Self:
        """Flag the views of each sample by itself, as `viewlab.predict` does."""
        scores = auditor.score_samples(views)
        return cls(scores, scores.log_p <= np.log(auditor.config.new_sample_level))

    @property
    def is_outlier(self) -> Tensor:
        """The mask, `(V, n)`, of the views whose own values are faulty."""
        return self.is_flagged & (self.scores.issue_codes != MISMATCH)

    def ignore_mismatches(self) -> Self:
        """Return the flags of the outliers only."""
        scores = replace(self.scores, swap_probability=0 * self.scores.swap_probability)
        return replace(self, scores=scores, is_flagged=self.is_outlier)


def mask_views(data: ProjectedViews, flags: ViewFlags | None) -> ProjectedViews:
    """Return `data` with the view weights and the outlier marks of `flags`, if there are any."""
    if flags is None:
        return data
    flagged_weights = flags.scores.agreement * (flags.scores.issue_codes == NOISY)
    weights = flagged_weights.where(flags.is_flagged, 1 - flags.scores.swap_probability)
    weights = weights.clamp(min=MASKED_WEIGHT)[..., None] * data.presence
    weights /= weights.amax(0).clamp(min=MASKED_WEIGHT)
    return replace(data, view_weights=weights, may_be_noisy=flags.is_outlier[..., None].float())
