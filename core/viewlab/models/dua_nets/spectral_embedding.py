"""A linear embedding of all views, smoothed over their neighbour graph.

Eq. 8 determines h only up to a map that the decoders undo, so it does not determine the distances
between samples. This embedding does: it is the initial h (`start`) and the mean of the prior.

Shapes: V views, n samples, K principal components of a view, D latent dimensions, k neighbours.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from viewlab.models.dua_nets.anchors import Anchors, compute_rank_weights
from viewlab.models.dua_nets.network import Network
from viewlab.nn.eigensolver import compute_top_eigenvectors
from viewlab.nn.trainer import Trainer
from viewlab.nn.view_pca import ProjectedViews
from viewlab.preprocessing.chunking import iter_row_chunks

MAX_PREDICTOR_COUNT = 32  # joint components from which the agreement of the views is estimated
MIN_AGREEMENT = 0.02  # added to each R², so that views that share nothing keep their components
# Tuned; docs/departures.md names the data, and `benchmarks/ablations.py` ablates each constant.
WHITENING_POWER = 0.2  # 0 keeps the variances of a view's components, and 0.5 equalises them
AGREEMENT_POWER = 0.15  # of a component's R² from the other views; doubled outside the graph
VIEW_WIDTH_POWER = 0.1  # 0 weights all views equally, and 0.5 all features
SMOOTHING_STEP_COUNT = 12


class SpectralEmbedding:
    """The embedding of the training samples `data`, fitted to their `anchor_rows`.

    Attributes
    ----------
    values : Tensor of shape (n, D)
        The embedding, whose rows have norm √D. Without `is_smoothed`, it uses no graph.
    """

    def __init__(
        self,
        network: Network,
        data: ProjectedViews,
        anchor_rows: Tensor,
        is_smoothed: bool,
        trainer: Trainer,
    ) -> None:
        self.network, self.data, self.anchor_rows = network, data, anchor_rows
        self.is_smoothed = is_smoothed
        residual_energy = data.residual_energy.where(data.presence > 0, torch.nan)[:, anchor_rows]
        self.typical_residual = residual_energy.nanquantile(0.25, 1, keepdim=True).nan_to_num()
        self.widths = [len(pca.emphasis) for pca in network.axes]
        gain = (network.variance + 0.05) ** -WHITENING_POWER
        if len(gain) == 1 and self.widths[0] > gain.shape[2]:
            # No other view shows which components are signal, so the last one stands for the noise.
            gain *= (1 - network.variance[..., -1:] / (network.variance + 1e-12)).clamp(min=1e-3)
        gain = self.gain = self._normalize_gain(gain)
        agreement = _compute_agreement(
            self._compute_features(anchor_rows, None)[0], len(gain), trainer
        )
        emphasis = (agreement + MIN_AGREEMENT) ** AGREEMENT_POWER
        self.gain = self._normalize_gain(gain * emphasis)
        emphasis = (self._normalize_gain(self.gain * emphasis) / self.gain).flatten()
        features, _ = self._compute_features(anchor_rows, None)
        self.mean, D = features.mean(0), network.anchors.latent.shape[1]
        _, components = compute_top_eigenvectors(
            (features - self.mean) * emphasis, D, trainer.randn
        )
        self.components = emphasis[:, None] * components
        self.values = self._compute_values(None)

    def impute_faulty_views(self, h: Tensor) -> None:
        """Update `values` in place, with the missing and faulty views reconstructed from `h`."""
        if (self.data.view_weights < 1).any() or self.data.may_be_noisy.any():
            if self.network.uncertainty:
                self.network.fit_typical_sigma2(h[self.anchor_rows], self.data[self.anchor_rows])
            self.values.copy_(self._compute_values(h))

    def _compute_values(self, h: Tensor | None) -> Tensor:
        network, anchor_rows, n = self.network, self.anchor_rows, len(self.data)
        features, reliability = self._compute_features(anchor_rows, h)
        anchors = Anchors(n, 0, 0, network.anchors.neighbor_count)
        anchors.fit(F.normalize(features), reliability)
        if h is None:  # or samples would be neighbours because they lack the same views
            anchors.profile *= reliability[:, None]
        own_anchors = anchor_rows.new_full((n,), -1)  # no anchor can be its own neighbour
        own_anchors[anchor_rows] = torch.arange(len(anchor_rows), device=anchor_rows.device)
        scores, neighbors = [], []
        cells_per_row = max(network.cells_per_row, len(anchor_rows))
        for rows in iter_row_chunks(n, cells_per_row, anchor_rows.device):
            features, _ = self._compute_features(rows, h)
            scores.append(F.normalize((features - self.mean) @ self.components))
            if self.is_smoothed:
                neighbors.append(anchors.find_nearest(F.normalize(features), own_anchors[rows]))
        embedding = torch.cat(scores)
        if h is not None:  # Eq. 8 fuses a noisy view better than a linear map does
            embedding = (embedding + F.normalize(h)) / 2
        if self.is_smoothed:
            weights = compute_rank_weights(neighbors[0], network.constants.rank_decay)
            embedding = smooth_over_graph(embedding, anchor_rows[torch.cat(neighbors)], weights)
        return F.normalize(embedding - embedding.mean(0)) * embedding.shape[1] ** 0.5

    def _normalize_gain(self, gain: Tensor) -> Tensor:
        """Scale `gain`, `(V, 1, K)`, so that a view's total variance depends only on its width."""
        widths = gain.new_tensor(self.widths).view(-1, 1, 1)
        shares = F.normalize(self.network.variance, p=1, dim=2)
        variance = (shares * gain.square()).sum(2, keepdim=True) + 1e-12
        return gain * variance.rsqrt() * widths**VIEW_WIDTH_POWER

    def _compute_features(self, rows: Tensor | slice, h: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the concatenated views of `rows`, `(n, V * K)`, and their reliability, `(n,)`.

        A view is divided by its norm including the residual, so one that is mostly residual is
        short.
        """
        data, network = self.data[rows], self.network
        x, weights, residual_energy = data.x, data.view_weights, data.residual_energy
        if h is not None:
            reconstruction = network.decode(h[rows])
            sigma2 = data.compute_mean_square(x - reconstruction)
            weights = weights * network.compute_signal_fraction(sigma2) ** data.may_be_noisy
            x = reconstruction.lerp(x, weights)
            residual_energy = self.typical_residual.lerp(residual_energy, weights.square())
        energy = x.square().sum(2, keepdim=True) + residual_energy
        energy = energy + 1e-3 * network.variance.sum(2, keepdim=True) + 1e-12
        features = x * self.gain * energy.rsqrt() * (weights if h is None else 1)
        return features.transpose(0, 1).flatten(1), weights.mean((0, 2))


def smooth_over_graph(x: Tensor, neighbors: Tensor, weights: Tensor) -> Tensor:
    """Return `x`, `(n, D)`, after lazy random-walk steps on an undirected graph.

    Row i has an edge to each row of `neighbors[i]`, `(k,)`, with the `weights`, `(k,)`.
    """
    n, k = neighbors.shape
    own_rows = torch.arange(n, device=x.device).repeat_interleave(k)
    sources, order = torch.cat([own_rows, neighbors.flatten()]).sort(stable=True)
    targets = torch.cat([neighbors.flatten(), own_rows])[order]
    offsets = torch.searchsorted(sources, own_rows[::k].contiguous())
    edge_weights = weights.repeat(2 * n)[order]

    def sum_neighbors(values: Tensor) -> Tensor:
        return F.embedding_bag(
            targets, values, offsets, per_sample_weights=edge_weights, mode="sum"
        )

    degrees = sum_neighbors(x.new_ones(n, 1))
    for _ in range(SMOOTHING_STEP_COUNT):
        x = x.lerp(sum_neighbors(x) / degrees, 0.5)
    return x


def _compute_agreement(features: Tensor, V: int, trainer: Trainer) -> Tensor:
    """Return the adjusted R², `(V, 1, K)`, of each column of `features` from the other views."""
    n, K = len(features), features.shape[1] // V
    count = max(1, min(MAX_PREDICTOR_COUNT, n // 10))
    features = features - features.mean(0)
    _, components = compute_top_eigenvectors(features, count, trainer.randn)
    x = features.view(n, V, K).transpose(0, 1)
    scores = x @ components.view(V, K, count)
    predictors = scores.sum(0) - scores  # (V, n, count): the joint components without each view
    moments, gram = predictors.mT @ x, predictors.mT @ predictors
    inverse_gram = torch.linalg.pinv(gram.cpu(), rtol=1e-4, hermitian=True).to(x.device)
    explained = (moments * (inverse_gram @ moments)).sum(1, keepdim=True)
    r2 = explained / (x.square().sum(1, keepdim=True) + 1e-12)
    return (1 - (1 - r2) * n / max(1, n - count)).relu()
