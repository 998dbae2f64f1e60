"""Identification of training rows by hash, and the correction of their PCA scores for overfitting.

Shapes: V views, n samples, K principal components of a view.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from viewlab.nn.view_pca import ProjectedViews
from viewlab.preprocessing.scaler import Scaler

# Tuned, so that new samples and training samples get the same σ.
SMOOTHING = 0.35  # η is this times λ_k, over the cube root of n
RESIDUAL_WIDTH = 0.7  # of the range of variances beyond the last component, which is added to η
MIN_DIVISOR = 0.5


class TrainingRowIndex(nn.Module):
    """The hashes of the training rows. The names of the buffers are keys in model files."""

    keys: Tensor  # (V + 1, n), sorted: the hashes of each view's rows, and then of whole samples
    rows: Tensor  # (V + 1, n): the row of each key
    weights: Tensor  # (V, n): the weight of each row in the PCA
    rest_variance: Tensor  # (V, 1, 1): the mean variance of a direction beyond the components
    smoothing: Tensor  # (V, 1, 1)

    def __init__(self, view_count: int, sample_count: int) -> None:
        super().__init__()
        for name in ("keys", "rows"):
            self.register_buffer(name, torch.zeros(view_count + 1, sample_count, dtype=torch.long))
        self.register_buffer("weights", torch.zeros(view_count, sample_count))
        for name in ("rest_variance", "smoothing"):
            self.register_buffer(name, torch.zeros(view_count, 1, 1))

    def fit(self, data: ProjectedViews, scaler: Scaler) -> None:
        """Index the training `data`, whose PCA was fitted with the row weights of `scaler`."""
        self.keys, self.rows = _stack_hashes(data).sort(stable=True)
        for view_weights, rows, row_weights in zip(
            self.weights, scaler.fit_rows_, scaler.row_weights_, strict=True
        ):
            view_weights[torch.from_numpy(rows).to(view_weights.device)] = row_weights
        counts, widths = (
            self.smoothing.new_tensor(values).view(-1, 1, 1)
            for values in (list(map(len, scaler.fit_rows_)), scaler.schema_.widths)
        )
        K = data.x.shape[2]
        residual_rank = (counts.minimum(widths) - K).clamp(min=1)
        residual_energy = self.weights[:, None] @ data.residual_energy
        self.rest_variance = (residual_energy / residual_rank + 1e-9) * (widths > K)
        self.smoothing = SMOOTHING * counts ** (-1 / 3)
        # A duplicated row has had twice the influence on the components.
        is_repeated, order = self.keys[:-1].diff() == 0, self.rows[:-1]
        repeated_weights = self.weights.gather(1, order[:, 1:]) * is_repeated
        self.weights.scatter_add_(1, order[:, :-1], repeated_weights)

    def find_rows(self, data: ProjectedViews) -> Tensor:
        """Return the training row, `(V + 1, n)`, that equals each view and each sample, or -1."""
        keys = _stack_hashes(data)
        indices = torch.searchsorted(self.keys, keys).clamp(max=self.keys.shape[1] - 1)
        return self.rows.gather(1, indices).where(self.keys.gather(1, indices) == keys, -1)

    def apply_leave_one_out(self, data: ProjectedViews, variance: Tensor) -> ProjectedViews:
        """Return `data` with the scores that its training rows would have in a PCA without them.

        Removing a row of weight w divides its k-th score by |1 + w Σ_l x_l² / (λ_k − λ_l + iη)|,
        where λ is the `variance` of the components and η smooths over similar variances. This is
        the form for one row of Ledoit and Péché's out-of-sample variance.
        """
        rows = self.find_rows(data)[:-1]
        weights = (self.weights.gather(1, rows.clamp(min=0)) * (rows >= 0))[..., None]
        energy = data.x.square()
        gaps = variance - torch.cat([variance, self.rest_variance], 2).mT  # (V, K + 1, K)
        eta = (self.smoothing * variance).expand_as(gaps).clone()
        eta[:, -1:] += RESIDUAL_WIDTH * (variance[..., -1:] - self.rest_variance).relu()
        influence = torch.cat([energy, data.residual_energy], 2) * weights
        norm = gaps.square() + eta.square() + 1e-20
        real, imaginary = 1 + influence @ (gaps / norm), influence @ (eta / norm)
        x = data.x / real.hypot(imaginary).clamp(min=MIN_DIVISOR)
        lost_energy = energy.sum(2, keepdim=True) - x.square().sum(2, keepdim=True)
        residual_energy = data.residual_energy + lost_energy * self.rest_variance.sign()
        return replace(data, x=x, residual_energy=residual_energy.relu())


def _stack_hashes(data: ProjectedViews) -> Tensor:
    return torch.cat([data.row_hash, data.row_hash.sum(0, keepdim=True)])[..., 0]
