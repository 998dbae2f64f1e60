"""The two training stages of PDMF, which minimise the objectives in `network.py`.

A line marked "modification" goes beyond the paper, and the setting that it names disables it.

Shapes: V views, n samples, d features of all views concatenated, K principal components of a view,
D latent dimensions. The label -1 marks an unlabelled sample.
"""

import torch
from torch import Tensor

from viewlab.models.pdmf.batch_schedule import plan_fine_tuning, plan_pretraining
from viewlab.models.pdmf.factor_initialization import normalize_columns
from viewlab.models.pdmf.holdout_split import HOLDOUT_END_FRACTION, HoldoutSplit
from viewlab.models.pdmf.network import Decoder, Network, compute_column_norm
from viewlab.models.pdmf.proximal_steps import shrink_relations, shrink_scales
from viewlab.models.pdmf.regularization import Regularizer
from viewlab.models.pdmf.settings import PDMFSettings
from viewlab.nn.optimizers import FusedAdamW, RowwiseAdam
from viewlab.nn.trainer import Trainer

# The learning rate of ẑ relative to that of W. From a random start, ẑ has further to move.
LATENT_RATE_FACTOR = 10.0
# The learning rate of γ relative to the encoders'. At 1, the published λ2 zeroes nearly all scales.
SCALE_RATE_FACTOR = 0.3
FINE_TUNING_BETAS = (0.9, 0.99)  # Adam's, for a few hundred steps
PRETRAINING_PROGRESS_FRACTION = 0.3  # of the progress that a fit with both stages reports


def pretrain(
    decoder: Decoder,
    initial_z: Tensor,
    x: Tensor,
    view_weights: Tensor,
    y: Tensor,
    settings: PDMFSettings,
    trainer: Trainer,
) -> Tensor:
    """Minimise Eq. 7 over W, g and ẑ, and then freeze `decoder`.

    Parameters
    ----------
    decoder : Decoder
        With W initialised.
    initial_z : Tensor of shape (n, D)
    x : Tensor of shape (n, d)
        The target of the reconstruction.
    view_weights : Tensor of shape (n, V)
    y : Tensor of shape (n,)
    settings : PDMFSettings
    trainer : Trainer

    Returns
    -------
    Tensor of shape (n, D)
        ẑ, which is zero in the dimensions that no view uses.
    """
    latents = RowwiseAdam(initial_z)
    latent_rate = settings.pretrain_rate * LATENT_RATE_FACTOR
    optimizer = FusedAdamW([(decoder.parameters(), settings.pretrain_rate, 0.0)], latents.betas)
    batches = plan_pretraining(settings, len(x), x.shape[1], trainer)
    # Modification: start. A column of W that starts at zero stays zero.
    mask = 1 if settings.nonnegative else decoder.members.T @ decoder.compute_strength().sign()

    def run_step(rows: Tensor, progress_fraction: Tensor) -> dict[str, Tensor]:
        free_z = latents.gather_rows(rows)
        z = normalize_columns(free_z)
        is_full_batch = batches.steps_per_epoch == 1
        target, weights = (x, view_weights) if is_full_batch else (x[rows], view_weights[rows])
        losses = decoder.compute_losses(z, target, weights, y[rows], settings)
        smooth_loss = losses["reconstruction"] + losses["margin"]
        optimizer.step(smooth_loss, torch.ones_like(progress_fraction))
        decoder.mask_relations(mask)
        decoder.set_relations(shrink_relations(decoder, optimizer, progress_fraction, settings))
        updated_z = latents.step_rows(rows, free_z, latent_rate)
        if settings.nonnegative:
            updated_z = updated_z.relu()
        latents.scatter_rows(rows, normalize_columns(updated_z))
        column_norm = compute_column_norm(decoder.relations.detach(), decoder.widths)  # Eq. 4
        losses["column sparsity"] = settings.column_sparsity * column_norm
        return {"total": smooth_loss + losses["column sparsity"], **losses}  # Eq. 7

    progress_end = 1 if settings.ablation == "P" else PRETRAINING_PROGRESS_FRACTION
    trainer.run_stage("pre-training", run_step, batches, (0, progress_end))
    decoder.requires_grad_(False).zero_grad()
    z_hat = latents.values * (decoder.compute_strength().sum(0) > 0)
    decoder.fit_class_centers(z_hat, y)
    return z_hat


def fine_tune(
    network: Network,
    x: Tensor,
    view_weights: Tensor,
    y: Tensor,
    groups: Tensor | None,
    z_hat: Tensor | None,
    settings: PDMFSettings,
    trainer: Trainer,
) -> Tensor:
    """Minimise Eq. 14 over the encoders, γ and the classifier.

    Parameters
    ----------
    network : Network
    x, view_weights : Tensor
        The result of `build_encoder_inputs` for the labelled samples.
    y : Tensor of shape (n,)
    groups : Tensor of shape (n,) or None
        The subject of each sample.
    z_hat : Tensor of shape (n, D) or None
        The result of `pretrain`, or None for PDMF-F.
    settings : PDMFSettings
    trainer : Trainer

    Returns
    -------
    Tensor of shape (V, D)
        The final guidance of γ.
    """
    gamma = network.msbn.scale
    strength = network.decoder.compute_strength()
    is_gamma_guided = z_hat is not None and settings.ablation != "Ng"
    z_targets = None if settings.ablation == "Nz" else z_hat
    # Modification: firm_guidance.
    mask = network.initialize_scales(is_firm=is_gamma_guided and settings.firm_guidance)
    batches = plan_fine_tuning(settings, len(y), trainer)
    # Modifications: jitter, view_dropout and class_balance.
    regularizer = Regularizer(network, y, settings)
    split = None
    if network.calibration or network.kernel:  # modifications: calibrate and kernel
        split = HoldoutSplit(
            network, x, view_weights, y, groups, regularizer.class_weights, trainer
        )
    labels = split.training_labels if split else y
    scale_rate = settings.learning_rate * SCALE_RATE_FACTOR
    optimizer = _build_fine_tuning_optimizer(network, scale_rate, settings)

    def run_step(rows: Tensor, progress_fraction: Tensor) -> dict[str, Tensor]:
        inputs = regularizer.add_jitter(x.index_select(1, rows), trainer)
        weights = regularizer.drop_views(view_weights.index_select(1, rows), trainer)
        losses = network.compute_losses(
            z=network.fuse(network.encode(inputs), weights),  # Eq. 8 to 12
            y=labels[rows],
            z_hat=None if z_targets is None else z_targets[rows],
            guidance=network.compute_guidance(strength) * mask if is_gamma_guided else None,
            class_weights=regularizer.class_weights,
            progress_fraction=progress_fraction,
            settings=settings,
        )
        smooth_loss = torch.stack(list(losses.values())).sum()
        rate_factor = 1 - progress_fraction  # the learning rates decay linearly to 0
        optimizer.step(smooth_loss, rate_factor)
        step_size = rate_factor * scale_rate * settings.scale_sparsity
        network.set_scales(shrink_scales(gamma, optimizer, step_size) * mask)
        losses["scale sparsity"] = settings.scale_sparsity * gamma.detach().abs().sum()
        return {"total": smooth_loss + losses["scale sparsity"], **losses}  # Eq. 14

    def release_labels(epoch: int) -> None:
        if split and epoch == round(HOLDOUT_END_FRACTION * batches.epoch_count):
            split.release_labels()

    progress_start = 0 if settings.ablation == "F" else PRETRAINING_PROGRESS_FRACTION
    trainer.run_stage("fine-tuning", run_step, batches, (progress_start, 1), release_labels)
    if split:
        split.apply_to_network()
    return (network.compute_guidance(strength) * mask)[:, 0]


def _build_fine_tuning_optimizer(
    network: Network, scale_rate: float, settings: PDMFSettings
) -> FusedAdamW:
    """Return an optimiser in which MSBN, a and b have `scale_rate` and no weight decay."""
    layer_parameters = [*network.encoders.parameters(), *network.head.parameters()]
    if network.contrasts is not None:
        layer_parameters += network.contrasts.parameters()
    scale_parameters = [*network.msbn.parameters(), network.ab]
    groups = [
        (layer_parameters, settings.learning_rate, settings.weight_decay),
        (scale_parameters, scale_rate, 0),
    ]
    return FusedAdamW(groups, FINE_TUNING_BETAS)
