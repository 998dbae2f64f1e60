"""Training of DUA-Nets: joint minimisation of Eq. 8 over the decoders and every sample's h.

A line marked "modification" goes beyond the paper, and the setting that it names disables it.
"""

import math

from torch import Tensor

from viewlab.models.dua_nets.inference import fit_anchors
from viewlab.models.dua_nets.latent_space import add_jitter, constrain_latents
from viewlab.models.dua_nets.neighbor_prior import compute_contrastive_loss
from viewlab.models.dua_nets.network import Network
from viewlab.models.dua_nets.rate_schedule import Stage, plan_stages
from viewlab.models.dua_nets.settings import DUANetsSettings
from viewlab.models.dua_nets.sigma_estimation import compute_inverse_gram, compute_sigma_and_weights
from viewlab.models.dua_nets.spectral_embedding import SpectralEmbedding
from viewlab.nn.layers import finalize_training
from viewlab.nn.optimizers import FusedAdamW, RowwiseAdam
from viewlab.nn.trainer import Trainer
from viewlab.nn.view_pca import ProjectedViews

INITIAL_LATENT_STD = 0.01
REFRESH_FRACTIONS = (0.3, 0.6)  # of the epochs, after which the prior imputes the faulty views


def train_network(
    network: Network, data: ProjectedViews, settings: DUANetsSettings, trainer: Trainer
) -> tuple[Tensor, Tensor, Tensor]:
    """Train `network`, whose PCA and loss weights are fitted, and freeze it.

    Returns
    -------
    h : Tensor of shape (n, D)
        The latent vector of each training sample.
    sigma, view_weights : Tensor of shape (n, V)
        See `compute_sigma_and_weights`.
    """
    network.initialize_decoders(settings.start, trainer.randn)
    initial_h = INITIAL_LATENT_STD * trainer.randn(len(data), settings.latent_dim)
    anchor_rows = trainer.sample_indices(len(data), len(network.anchors.latent))
    prior = None
    if settings.start == "spectral" or settings.prior_weight:
        prior = SpectralEmbedding(network, data, anchor_rows, settings.prior_weight > 0, trainer)
        if settings.start == "spectral":  # modification: start
            initial_h += prior.values
    latents = RowwiseAdam(constrain_latents(initial_h, settings), settings.schedule == "steps")

    for stage in plan_stages(settings, len(data), trainer):
        stage_prior = prior if settings.prior_weight and not stage.is_warmup else None
        _train_stage(network, latents, data, stage_prior, stage, settings, trainer)

    h = latents.values
    anchor_h, anchor_data = h[anchor_rows], data[anchor_rows]
    per_sample_sigma = bool(settings.uncertainty)
    finalize_training(
        network, lambda: network.compute_loss(anchor_h, anchor_data, per_sample_sigma)
    )
    fit_anchors(network, anchor_data, anchor_h)
    inverse_gram = None
    if network.training_rows is not None:  # modification: evidence
        inverse_gram = compute_inverse_gram(network, anchor_h, len(h), settings.jitter, trainer)
    return h, *compute_sigma_and_weights(network, h, data, inverse_gram)


def _train_stage(
    network: Network,
    latents: RowwiseAdam,
    data: ProjectedViews,
    prior: SpectralEmbedding | None,
    stage: Stage,
    settings: DUANetsSettings,
    trainer: Trainer,
) -> None:
    """Minimise Eq. 8 over the decoders and `latents` for one stage of the schedule."""
    optimizer = FusedAdamW([(network.parameters(), settings.learning_rate, 0)], latents.betas)
    per_sample_sigma = bool(settings.uncertainty) and not stage.is_warmup

    def run_step(rows: Tensor, progress_fraction: Tensor) -> dict[str, Tensor]:
        free_h = latents.gather_rows(rows)
        h = constrain_latents(free_h, settings)  # modification: sphere
        jittered_h = add_jitter(h, len(h), settings, trainer)  # modification: jitter
        batch = data if stage.batches.steps_per_epoch == 1 else data[rows]
        loss = network.compute_loss(jittered_h, batch, per_sample_sigma)  # Eq. 8
        losses = {"likelihood": loss}
        if prior:  # modification: prior_weight. In the paper's Eq. 2, p(h) is flat.
            losses["prior"] = settings.prior_weight * compute_contrastive_loss(
                h, prior.values[rows], latents.values, network.constants, trainer
            )
            loss = loss + losses["prior"]
            losses = {"total": loss, **losses}
        rate_factor = stage.compute_rate_factor(progress_fraction)  # modification: schedule
        optimizer.step(loss, rate_factor)
        updated_h = latents.step_rows(rows, free_h, rate_factor * settings.latent_rate)
        latents.scatter_rows(rows, constrain_latents(updated_h, settings))
        return losses

    epoch_count = stage.batches.epoch_count
    refresh_epochs = {math.ceil(fraction * epoch_count) for fraction in REFRESH_FRACTIONS}

    def refresh_prior(epoch: int) -> None:
        if prior and epoch in refresh_epochs:
            prior.impute_faulty_views(latents.values)

    trainer.run_stage(stage.name, run_step, stage.batches, stage.progress_range, refresh_prior)
