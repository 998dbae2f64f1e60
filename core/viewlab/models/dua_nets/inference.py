"""Inference of h for new samples, which the paper does not cover."""

import torch
from torch import Tensor
from torch.nn import functional as F

from viewlab.models.dua_nets.anchors import compute_rank_weights
from viewlab.models.dua_nets.latent_space import add_jitter, constrain_latents
from viewlab.models.dua_nets.neighbor_prior import compute_contrastive_loss
from viewlab.models.dua_nets.network import Network
from viewlab.models.dua_nets.settings import DUANetsSettings
from viewlab.models.dua_nets.sigma_estimation import compute_sigma_and_weights
from viewlab.nn.optimizers import RowwiseAdam
from viewlab.nn.trainer import BatchPlan, Trainer
from viewlab.nn.view_pca import ProjectedViews
from viewlab.preprocessing.chunking import iter_row_chunks


def fit_anchors(network: Network, data: ProjectedViews, h: Tensor) -> None:
    """Fit the network's anchors and typical σ² to `data`, whose samples are in random order."""
    if network.uncertainty:
        network.fit_typical_sigma2(h, data)
    network.anchors.fit(*_compute_profiles(network, data, h))
    network.anchors.latent = h


def embed_samples(
    network: Network, data: ProjectedViews, settings: DUANetsSettings, seed: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return h, `(n, D)`, and σ and the view weights, `(n, V)`, of the new samples `data`."""
    chunks = iter_row_chunks(len(data), network.cells_per_row, data.x.device)
    h = torch.cat([_optimize_latents(network, data[rows], settings, seed) for rows in chunks])
    return h, *compute_sigma_and_weights(network, h, data)


def _optimize_latents(
    network: Network, data: ProjectedViews, settings: DUANetsSettings, seed: int
) -> Tensor:
    """Minimise the training loss over h only, starting from the mean of the nearest anchors.

    All rows share their random draws, so a sample's h does not depend on the rest of its batch.
    """
    anchor_h, constants = network.anchors.latent, network.constants
    trainer = Trainer(anchor_h.device, seed)
    positives = _average_nearest_anchors(network, data, None)
    latents = RowwiseAdam(constrain_latents(positives, settings).clone())
    learning_rate = constants.learning_rate * anchor_h.square().mean().sqrt()
    # With g fixed, h would drift to wherever g predicts a large σ, so g is not used here.
    per_sample_sigma = settings.uncertainty == "residual"

    def run_step(rows: Tensor, progress_fraction: Tensor) -> dict[str, Tensor]:
        free_h = latents.gather_rows(rows)
        h = constrain_latents(free_h, settings)
        loss = network.compute_loss(add_jitter(h, 1, settings, trainer), data, per_sample_sigma)
        prior_loss = compute_contrastive_loss(h, positives, anchor_h, constants, trainer)
        loss = loss + settings.prior_weight * prior_loss
        (loss * len(h)).backward()
        updated_h = latents.step_rows(rows, free_h, learning_rate * (1 - progress_fraction))
        latents.scatter_rows(rows, constrain_latents(updated_h, settings))
        return {"total": loss}

    def refresh_neighbors(epoch: int) -> None:
        if epoch == constants.step_count // 3:
            positives.copy_(_average_nearest_anchors(network, data, latents.values))

    batches = BatchPlan(len(data), len(data), constants.step_count)
    trainer.run_stage("transform", run_step, batches, before_epoch=refresh_neighbors)
    return latents.values


def _average_nearest_anchors(network: Network, data: ProjectedViews, h: Tensor | None) -> Tensor:
    """Return the rank-weighted mean, `(n, D)`, of the h of each sample's nearest anchors."""
    anchors, chunks = network.anchors, []
    for rows in iter_row_chunks(len(data), max(anchors.profile.shape), data.x.device):
        profiles, _ = _compute_profiles(network, data[rows], None if h is None else h[rows])
        nearest = anchors.find_nearest(profiles)
        weights = compute_rank_weights(nearest, network.constants.rank_decay)
        chunks.append(weights @ anchors.latent[nearest])
    return torch.cat(chunks)


def _compute_profiles(
    network: Network, data: ProjectedViews, h: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the vectors whose dot product is the similarity of samples, and their reliability.

    A noisy or missing view is shrunk towards its reconstruction from `h`, or towards zero if `h`
    is None. The results have shapes `(n, V * K + D)` and `(n,)`.
    """
    if h is None:  # without a reconstruction, a view's energy is the proxy for its error
        sigma2 = network.typical_sigma2 * data.compute_mean_square(data.x)
        weights = data.view_weights * network.compute_signal_fraction(sigma2)
        denoised, latent_weight = data.x * weights, 0.0
        h = data.x.new_zeros(len(data), network.anchors.latent.shape[1])
    else:
        reconstruction = network.decode(h)
        sigma2 = data.compute_mean_square(data.x - reconstruction)
        weights = data.view_weights * network.compute_signal_fraction(sigma2)
        denoised = reconstruction.lerp(data.x, weights.square())
        latent_weight = network.constants.latent_similarity_weight
    precision = network.weight / (network.floor + network.typical_sigma2)
    view_profiles = F.normalize((denoised * precision.sqrt()).transpose(0, 1).flatten(1))
    parts = [view_profiles * (1 - latent_weight) ** 0.5, F.normalize(h) * latent_weight**0.5]
    return torch.cat(parts, 1), (weights * (precision * network.variance)).sum((0, 2))
