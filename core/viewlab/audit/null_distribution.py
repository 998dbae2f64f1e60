"""Null distributions that come from the data: robust z-scores, and conformal p-values.

Shapes: V views, n samples, S statistics, T one-sided tests. NaN marks a value that is not tested.
"""

from typing import Self

import torch
from scipy import stats
from torch import Tensor, nn
from torch.nn import functional as F

MAD_TO_STD = 1 / float(stats.norm.ppf(0.75))
INLIER_Z = 2.5  # the conventional cutoff for reweighting a robust estimate
MIN_VALUE_COUNT = 5  # for a centre and a scale
ITERATION_COUNT = 5
TIE_TOLERANCE = 1e-3  # scores this close are tied, as they may differ only by rounding


class RobustStandardizer(nn.Module):
    """Convert statistics to z-scores around their mode, so that half of them can be faulty."""

    def fit(self, values: Tensor, min_scale: Tensor) -> Self:
        """Fit a centre and a scale of at least `min_scale` to `values`, `(V, n, S)`.

        The estimate starts at the shortest interval that holds a third of the values, and is then
        the median and the MAD of the values near it. It is NaN with under `MIN_VALUE_COUNT` values.
        """
        n, counts = values.shape[1], (~values.isnan()).sum(1, keepdim=True)
        starts = values.sort(1).values  # NaN sorts last
        end_indices = torch.arange(n, device=values.device)[:, None] + counts // 3
        lengths = F.pad(starts, (0, 0, 0, n), value=torch.nan).gather(1, end_indices) - starts
        length, index = lengths.nan_to_num(torch.inf).min(1, keepdim=True)
        center, scale = starts.gather(1, index) + length / 2, length.maximum(min_scale)
        for _ in range(ITERATION_COUNT):
            inliers = values.where((values - center).abs() <= INLIER_Z * scale, torch.nan)
            center = inliers.nanmedian(1, keepdim=True).values
            deviation = (inliers - center).abs().nanmedian(1, keepdim=True).values
            scale = (MAD_TO_STD * deviation).maximum(min_scale)
        self.center = nn.Buffer(center.where(counts >= MIN_VALUE_COUNT, torch.nan))
        self.scale = nn.Buffer(scale)
        return self

    def transform(self, values: Tensor) -> Tensor:
        """Return the z-scores of `values`, `(V, n, S)`."""
        return (values - self.center) / self.scale


def estimate_test_weights(surprisal: Tensor) -> Tensor:
    """Return a weight, `(V, 1, T)`, for each test, which grows with the samples that it rejects.

    The weights are the mixing proportions of a two-groups model, in which a rejected sample's
    p-value has the density 1 / 2√p. They are fitted by expectation–maximisation.
    """
    _, n, T = surprisal.shape
    ratios = (surprisal.clamp(max=40) / 2).exp().nan_to_num(0) / 2
    weights = torch.full_like(ratios[:, :1], 0.1 / T)
    for _ in range(2 * ITERATION_COUNT):
        odds = ratios * weights / (1 - weights.sum(2, keepdim=True))
        posterior = odds / (odds.sum(2, keepdim=True) + 1)
        weights = (posterior.sum(1, keepdim=True) + 1) / (n + T + 1)
    return weights


def compute_conformal_log_p(surprisal: Tensor, reference: Tensor, pooled: Tensor | None) -> Tensor:
    """Return ln p, `(V, n)`, for the null hypothesis that a row is exchangeable with `reference`.

    A row's score is the weighted harmonic mean of its tests' p-values. Its conformal p-value is
    its rank among the m scores of `reference`, over m + 1. Beyond the largest of those, the
    p-value falls further in proportion to the harmonic mean. It is 1 for an untested row.

    Parameters
    ----------
    surprisal : Tensor of shape (V, n, T)
    reference : Tensor of shape (V, m, T)
        The surprisal of the samples that are taken to be sound.
    pooled : Tensor of shape (V, k, T) or None
        The surprisal of the samples that the tests' weights are fitted to, or None for equal.
    """
    reference_count = (~reference.isnan().all(2)).sum(1, keepdim=True)
    # A test with a heavier tail than the logistic is rescaled, or it would mask the other tests.
    expected_maximum = reference_count[..., None].clamp(min=2).log()
    divisor = (reference.nan_to_num().amax(1, keepdim=True) / expected_maximum).clamp(min=1)
    # The root keeps a heavy tail from taking all the weight, and a weak fault from losing it.
    log_weights = 0 if pooled is None else estimate_test_weights(pooled / divisor.sqrt()).log()

    def combine_tests(values: Tensor) -> Tensor:
        return (values / divisor + log_weights).nan_to_num(-torch.inf).logsumexp(2)

    scores, reference_scores = combine_tests(surprisal), combine_tests(reference).sort(1).values
    ranks = 1 + reference.shape[1] - torch.searchsorted(reference_scores, scores - TIE_TOLERANCE)
    excess = (scores - reference_scores[:, -1:] - TIE_TOLERANCE).clamp(min=0)
    log_p = (ranks / (1 + reference_count)).log() - excess
    return log_p.where(~surprisal.isnan().all(2) & (reference_count > 0), 0)
