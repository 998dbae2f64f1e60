"""PCA of each view, a modification of both papers that the setting `components` controls.

After projection all views have the same width K, so they run in one batched product. The residual
is stored as one squared norm, so a sample's total error can still be computed.

Shapes: V views, n samples, d features of a view, K principal components.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from viewlab.nn.eigensolver import compute_top_eigenvectors, refine_eigenvectors
from viewlab.nn.row_hash import hash_rows
from viewlab.preprocessing.scaler import Scaler

# Power iterations over all rows of a view that is too large to densify. They start from the
# components of a subsample.
REFINEMENT_PASS_COUNT = 3


@dataclass
class ProjectedViews:
    """Standardised views, projected onto their principal components and zero-padded to width K.

    Indexing with a slice or a tensor of row indices selects samples.

    Attributes
    ----------
    x : Tensor of shape (V, n, K)
        The principal component scores.
    residual_energy : Tensor of shape (V, n, 1)
        The squared norm of the part that is orthogonal to the K components.
    observed_count : Tensor of shape (V, n, 1)
        The number of features that are not missing; 0 where the view is missing.
    row_hash : Tensor of shape (V, n, 1)
        A hash of the values, which identifies training rows.
    view_weights : Tensor of shape (V, n, 1)
        From 0, for a missing or excluded view, to 1.
    may_be_noisy : Tensor of shape (V, n, 1)
        0 where a high variance is known not to be noise, and otherwise 1.
    """

    x: Tensor
    residual_energy: Tensor
    observed_count: Tensor
    row_hash: Tensor
    view_weights: Tensor
    may_be_noisy: Tensor

    def __len__(self) -> int:
        return self.x.shape[1]

    def __getitem__(self, rows: Tensor | slice) -> "ProjectedViews":
        tensors = (getattr(self, field.name) for field in fields(self))
        if isinstance(rows, slice):
            return ProjectedViews(*(tensor[:, rows] for tensor in tensors))
        return ProjectedViews(*(tensor.index_select(1, rows) for tensor in tensors))

    @property
    def presence(self) -> Tensor:
        """1 where a view is present and 0 where it is missing, of shape `(V, n, 1)`."""
        return self.observed_count.sign()

    def compute_mean_square(self, x: Tensor) -> Tensor:
        """Return `(‖x‖² + residual_energy) / observed_count`, `(V, n, 1)`, for `x`, `(V, n, K)`."""
        norm = torch.linalg.vector_norm(x, dim=2, keepdim=True)
        return (norm.square() + self.residual_energy) / self.observed_count.clamp(min=1)


class ViewPCA(nn.Module):
    """The PCA of one view. Without `rotate`, it keeps the features and only pads them."""

    emphasis: Tensor  # (d,): the weight that multiplies each feature before the projection
    axes: Tensor  # (d, K): the principal components; (d, 0) without `rotate`
    variance: Tensor  # (K,): the variance of each component

    def __init__(self, width: int, padded_width: int, rotate: bool) -> None:
        super().__init__()
        self.register_buffer("emphasis", torch.ones(width))
        self.register_buffer("axes", torch.zeros(width, padded_width if rotate else 0))
        self.register_buffer("variance", torch.zeros(padded_width))

    @property
    def is_rotated(self) -> bool:
        return self.axes.numel() > 0

    def fit(
        self,
        scaler: Scaler,
        view_index: int,
        view: np.ndarray,
        randn: Callable[..., Tensor],
        emphasis: Tensor | None = None,
    ) -> None:
        """Fit the components to the training `view`, with the rows and row weights of `scaler`.

        `emphasis`, of shape `(d,)`, replaces the feature weights unless it is None.
        """
        if emphasis is not None:
            self.emphasis = emphasis
        z = scaler.view_scalers_[view_index].standardize(scaler.get_subsample(view_index, view))
        z.mul_(self.emphasis).mul_(scaler.get_subsample_weights(view_index).sqrt()[:, None])
        if not self.is_rotated:
            self.variance[: z.shape[1]] = z.square_().sum(0)
            return
        self.variance, self.axes = compute_top_eigenvectors(z, len(self.variance), randn)
        del z
        if not scaler.is_subsampled(view_index):
            return
        row_weights = scaler.row_weights_[view_index]
        for _ in range(REFINEMENT_PASS_COUNT):
            product = torch.zeros_like(self.axes)  # the covariance of all rows, times `axes`
            for rows, z in scaler.iter_fit_chunks(view_index, view):
                z.mul_(self.emphasis)
                product.addmm_(z.T, z @ self.axes * row_weights[rows, None])
            self.variance, self.axes = refine_eigenvectors(self.axes, product)

    def project(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores of the standardised features `z`, and the residual's squared norm."""
        z = z * self.emphasis
        if not self.is_rotated:
            return F.pad(z, (0, len(self.variance) - z.shape[1])), torch.zeros_like(z[:, :1])
        scores = z @ self.axes
        residual_energy = z.square_().sum(1, keepdim=True) - scores.square().sum(1, keepdim=True)
        return scores, residual_energy.relu_()

    def inverse_project(self, scores: Tensor) -> Tensor:
        """Return the standardised features, `(n, d)`, for `scores` of shape `(n, K)`."""
        z = scores @ self.axes.T if self.is_rotated else scores[:, : len(self.emphasis)]
        return z / self.emphasis


class MultiViewPCA(nn.ModuleList):
    """A `ViewPCA` for each view."""

    def __iter__(self) -> Iterator[ViewPCA]:
        return cast(Iterator[ViewPCA], super().__iter__())

    @classmethod
    def from_widths(cls, widths: Sequence[int], component_count: int) -> Self:
        """Return an unfitted PCA for views of `widths`. `component_count=0` keeps the features."""
        padded_width = min(component_count or max(widths), max(widths))
        return cls(ViewPCA(width, padded_width, component_count > 0) for width in widths)

    @property
    def variance(self) -> Tensor:
        """The variance of each component, of shape `(V, 1, K)`. It is 0 in the padding."""
        return torch.stack([pca.variance for pca in self])[:, None]

    def fit(
        self, scaler: Scaler, views: Sequence[np.ndarray], randn: Callable[..., Tensor]
    ) -> None:
        """Fit the components of each view to the weighted rows that `scaler` was fitted on."""
        for view_index, pca in enumerate(self):
            pca.fit(scaler, view_index, views[view_index], randn)

    def project(self, scaler: Scaler, views: Sequence[np.ndarray]) -> ProjectedViews:
        """Scale `views` with the fitted `scaler`, and project them onto their components."""
        variance = self.variance
        shape = (len(self), views[0].shape[0], 1)
        data = ProjectedViews(
            x=variance.new_ones(*shape[:2], variance.shape[2]),
            residual_energy=variance.new_ones(shape),
            observed_count=variance.new_ones(shape),
            row_hash=variance.new_ones(shape, dtype=torch.long),
            view_weights=variance.new_ones(shape),
            may_be_noisy=variance.new_ones(shape),
        )
        column_offset = 0
        for v, (pca, view) in enumerate(zip(self, views, strict=True)):
            width = view.shape[1]
            for rows, x, z in scaler.iter_scaled_chunks(v, view):
                data.x[v, rows], data.residual_energy[v, rows] = pca.project(z)
                data.observed_count[v, rows] = width - x.isnan().sum(1, keepdim=True)
                data.row_hash[v, rows] = hash_rows(x, column_offset)
            column_offset += width
        data.view_weights = data.presence
        return data
