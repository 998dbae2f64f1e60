"""The fraction of swapped views, where they are too similar to sound ones to be flagged singly.

Shapes: V views, n samples.
"""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from viewlab.audit.findings import MIN_RANKED_SWAP_Z

ITERATION_COUNT, BIN_COUNT = 50, 32
TAIL_FRACTION = 0.2


class SwapMixture(nn.Module):
    """A mixture for the disagreement of each view: sound views, and swapped ones.

    The density of swapped views is known: it is the histogram of permuted pairs. That of sound
    views is Gaussian, and is fitted with the mixing proportion by expectation–maximisation.

    Attributes
    ----------
    fraction : Tensor of shape (V,)
        The proportion of swapped views. It is 0 unless it is large and the components are clearly
        apart, because the skewed agreement of clean data also resembles a mixture.
    swap_z : Tensor of shape (V,)
        The median z-score of a swapped view. If `fraction` is not 0, it is relative to the sound
        component alone.
    """

    def fit(self, z: Tensor, permuted_z: Tensor, min_fraction: float) -> Self:
        """Fit to the disagreement, `(V, n)`, of true and of permuted pairs, ignoring NaN."""
        levels = z.new_tensor([0.005, 0.995])
        low, high = torch.cat([z, permuted_z], 1).nanquantile(levels, 1, keepdim=True).nan_to_num()
        bin_width = (high - low) / BIN_COUNT + 1e-6
        centers = low + bin_width * (torch.arange(BIN_COUNT, device=z.device) + 0.5)
        self.edges = nn.Buffer(centers[:, 1:] - bin_width / 2)
        observed, swapped = self._compute_histogram(z), self._compute_histogram(permuted_z)
        swap_median = permuted_z.nanmedian(1, keepdim=True).values

        posterior = swapped.cumsum(1)  # the probability of a swap, in each bin
        for _ in range(ITERATION_COUNT):
            fraction = (observed * posterior).sum(1, keepdim=True)
            weights = F.normalize(observed * (1 - posterior), p=1)
            mean = (weights * centers).sum(1, keepdim=True)
            std = (weights * (centers - mean) ** 2).sum(1, keepdim=True).sqrt().maximum(bin_width)
            sound = (-(((centers - mean) / std) ** 2) / 2).softmax(1)
            posterior = fraction * swapped / (fraction * swapped + (1 - fraction) * sound + 1e-12)
        separation = ((swap_median - mean) / std).nan_to_num()
        # Swaps would also reach the far tail of the permuted pairs, and uninformative rows do not.
        tail_start = permuted_z.nanquantile(1 - TAIL_FRACTION, 1, keepdim=True)
        tail_fraction = (z > tail_start).float().where(~z.isnan(), torch.nan).nanmean(1, True)
        is_clear = (fraction >= min_fraction) & (separation >= MIN_RANKED_SWAP_Z)
        is_clear &= tail_fraction > fraction * TAIL_FRACTION / 2
        self.swap_z = nn.Buffer(separation.where(is_clear, swap_median.nan_to_num())[:, 0])
        self.fraction = nn.Buffer((fraction * is_clear)[:, 0])
        self.posterior = nn.Buffer((posterior * (centers > mean) * is_clear).cummax(1).values)
        return self

    def discard_swaps(self, view_index: int) -> None:
        """Take a view to have no swaps, because something else explains its disagreement."""
        self.fraction[view_index] = self.posterior[view_index] = 0

    def predict_swap_probability(self, z: Tensor) -> Tensor:
        """Return the probability that each view is swapped, for its disagreement `z`, `(V, n)`."""
        return self.posterior.gather(1, self._assign_bins(z)) * ~z.isnan()

    def _assign_bins(self, z: Tensor) -> Tensor:
        return torch.searchsorted(self.edges, z.nan_to_num().contiguous())

    def _compute_histogram(self, z: Tensor) -> Tensor:
        counts = F.one_hot(self._assign_bins(z), BIN_COUNT) * ~z.isnan()[..., None]
        return F.normalize(counts.sum(1).float(), p=1)
