"""The features of one view that the detectors use: measures of its variance, and two embeddings.

Shapes: V views, n samples, d features, K principal components.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from viewlab.audit.config import AuditConfig
from viewlab.datasets import matrix_ops
from viewlab.datasets.matrix_ops import Matrix
from viewlab.nn.eigensolver import compute_top_eigenvectors
from viewlab.nn.trainer import Trainer
from viewlab.preprocessing.chunking import iter_row_chunks
from viewlab.preprocessing.view_scaler import TF_IDF, ViewScaler

MAX_FIT_ROWS, MAX_UNIT_ROWS, SKETCH_WIDTH = 1024, 64, 32  # bounds on time
STRIPE_COUNT = 16  # intervals along a random direction, which alternate between the two folds
RELATIVE_FLOOR = 0.01  # of a typical value; added before a logarithm or a division


class ViewFeatures(NamedTuple):
    """The features of one view, `(n, …)`, or of all views, `(V, n, …)`."""

    measures: Tensor  # (n, 5): see `ViewEncoder.transform`; NaN where the view is missing
    embedding: Tensor  # (n, K): half-whitened principal components of unit length; 0 if missing
    sketch: Tensor  # (n, SKETCH_WIDTH): a random projection, which preserves distances


class ViewEncoder(nn.Module):
    """Scale a view, and measure each row against principal components that it did not influence.

    PCA fits its own rows better than new ones. So there are two folds, and a row is measured with
    the components of the other fold (cross-fitting). The fold is a function of the row's values,
    so a row gets the same features in training and later, in any batch.
    """

    def __init__(self, width: int, config: AuditConfig) -> None:
        super().__init__()
        self.config, self.scaler = config, ViewScaler(width)

    def fit(self, view: Matrix, rows: np.ndarray, trainer: Trainer) -> Self:
        """Fit to the first of the `rows` of `view`, which must be distinct and in random order."""
        rows = rows[: min(MAX_FIT_ROWS, matrix_ops.get_max_dense_rows(view.shape[1]))]
        x = torch.from_numpy(matrix_ops.get_dense_rows(view, rows)).to(trainer.device)
        self.scaler = ViewScaler(x.shape[1]).to(x.device)
        weights = self.scaler.fit(x, is_adaptive=True, is_robust=True)
        z = self._scale(x)
        self.mean = nn.Buffer(weights @ z)
        self.raw_mean = nn.Buffer(self._scale((x / len(x)).nanmean(0, keepdim=True) * len(x)))

        self.sketch_matrix = nn.Buffer(trainer.randn(x.shape[1], SKETCH_WIDTH))
        positions = (z @ self.sketch_matrix[:, 0]).sort().values
        ranks = (torch.arange(STRIPE_COUNT, device=x.device) * len(x) // STRIPE_COUNT).unique()[1:]
        self.stripe_edges = nn.Buffer((positions[ranks - 1] + positions[ranks]) / 2)
        self._fit_components(z, weights, trainer)
        measures = self._measure(x[:MAX_UNIT_ROWS], z[:MAX_UNIT_ROWS])
        self.unit = nn.Buffer(measures.where(measures > 0, torch.nan).nanmedian(0)[0].nan_to_num(1))
        return self

    def transform(self, view: Matrix, rows: np.ndarray) -> ViewFeatures:
        """Return the features of the `rows` of `view`, which are processed in chunks.

        The measures are the logarithms of size, spread, energy, detail and roughness,
        which `OutlyingViewDetector` defines.
        """
        device, chunks = self.mean.device, []
        for chunk in iter_row_chunks(len(rows), view.shape[1], device):
            x = torch.from_numpy(matrix_ops.get_dense_rows(view, rows[chunk])).to(device)
            z, is_present = self._scale(x), ~x.isnan().all(1, keepdim=True)
            measures = (self._measure(x, z) / self.unit + RELATIVE_FLOOR).clamp(max=1e30).log()
            embedding = F.normalize(z @ self.projection - self.mean @ self.projection) * is_present
            measures = measures.where(is_present, torch.nan)
            chunks.append((measures, embedding, z @ self.sketch_matrix))
        return ViewFeatures(*map(torch.cat, zip(*chunks, strict=True)))

    def _scale(self, x: Tensor) -> Tensor:
        """Return z-scores. They are soft-clipped, so that no heavy-tailed feature dominates."""
        z = self.scaler.standardize(x)
        if self.scaler.shape == TF_IDF:  # its rows have unit length already
            return z
        clip = self.config.soft_clip
        magnitude = z.abs().div_(clip)  # what follows is asinh, which torch does not vectorise
        return magnitude.square().add_(1).sqrt_().add_(magnitude).log_().mul_(clip).copysign_(z)

    def _assign_folds(self, z: Tensor) -> Tensor:
        """Return 0 or 1 for each row. Near duplicates usually share a stripe, and so a fold."""
        return torch.bucketize(z @ self.sketch_matrix[:, 0], self.stripe_edges) % 2

    def _fit_components(self, z: Tensor, weights: Tensor, trainer: Trainer) -> None:
        K, width, folds = self.config.component_count, z.shape[1], self._assign_folds(z)
        decompositions = []
        for is_other_fold in (folds != 0, folds != 1):
            rows = F.pad(z[is_other_fold], (0, 0, 0, int(not is_other_fold.any())))
            is_variable = rows.amax(0) > rows.amin(0)
            row_weights = F.normalize(weights[is_other_fold], p=1, dim=0)
            rows *= F.pad(row_weights, (0, len(rows) - len(row_weights))).sqrt()[:, None]
            # The scaler saw both folds, so its variances are estimated again from this one.
            feature_std = torch.linalg.vector_norm(rows, dim=0).clamp(min=0.5)
            feature_scale = is_variable / (1 if self.scaler.shape == TF_IDF else feature_std)
            eigenpairs = compute_top_eigenvectors(rows.mul_(feature_scale), K, trainer.randn)
            decompositions.append((*eigenpairs, feature_scale))
        variance, components, feature_scales = map(torch.stack, zip(*decompositions, strict=True))
        self.feature_scales = nn.Buffer(feature_scales)  # (2, d)
        floor = RELATIVE_FLOOR * variance.sum() / 2 / min(K, width) + 1e-20
        # Both folds have the same number of leading components, or their residuals would differ.
        fractions = F.normalize(variance.sum(0), p=1, dim=0)
        is_leading = fractions.cumsum(0) - fractions < self.config.leading_variance
        is_leading[max(1, width // 2) :] = False
        self.components = nn.Buffer(components)  # (2, d, K)
        self.precision, self.is_leading = nn.Buffer(1 / (variance + floor)), nn.Buffer(is_leading)
        # The embedding needs one basis for all rows: that of the mean of the two covariances.
        factors = (components * (variance[:, None] / 2).sqrt()).mT.flatten(0, 1)
        variance, components = compute_top_eigenvectors(factors, K, trainer.randn)
        self.projection = nn.Buffer(components * (variance + floor) ** -0.25)

    def _measure(self, x: Tensor, z: Tensor) -> Tensor:
        """Return the measures, `(n, 5)`, of the raw rows `x`, whose z-scores are `z`."""
        folds, measures = self._assign_folds(z), z.new_empty(len(z), 5)
        observed_count = (~x.isnan()).sum(1, keepdim=True).clamp(min=1)
        measures[:, 0] = x.abs().div_(observed_count).nansum(1)
        for fold, components in enumerate(self.components):
            rows, feature_scale = (folds == fold).nonzero()[:, 0], self.feature_scales[fold]
            fold_z = z[rows].mul_(feature_scale)
            measures[rows, 1] = (fold_z - self.raw_mean * feature_scale).square_().sum(1)
            scores = fold_z @ components
            leading_scores = scores * self.is_leading
            squared_residuals = fold_z.addmm_(leading_scores, components.T, alpha=-1).square_()
            residual_energy = squared_residuals.sum(1)
            measures[rows, 2] = scores.square() @ self.precision[fold]
            measures[rows, 3] = residual_energy
            measures[rows, 4] = squared_residuals.square_().sum(1) / (residual_energy**2 + 1e-20)
        measures[:, 1:4] *= x.shape[1] / observed_count  # compensates for missing values
        return measures
