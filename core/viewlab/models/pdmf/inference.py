"""The outputs of a trained PDMF for any samples.

Shapes: V views, n samples, d features of all views concatenated, D latent dimensions, C classes.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from viewlab.models.pdmf.input_transform import build_decoder_targets, build_encoder_inputs
from viewlab.models.pdmf.network import Network, compute_reconstruction_loss
from viewlab.models.pdmf.settings import PDMFSettings
from viewlab.models.view_masking import ViewFlags, mask_views
from viewlab.nn.optimizers import RowwiseAdam
from viewlab.nn.trainer import BatchPlan, Trainer
from viewlab.nn.view_pca import ProjectedViews
from viewlab.preprocessing.chunking import iter_row_chunks
from viewlab.preprocessing.scaler import Scaler


class PredictionOutput(NamedTuple):
    z: Tensor  # (n, D)
    probabilities: Tensor  # (n, C)
    view_weights: Tensor  # (n, V); NaN where the view is missing


def predict_samples(
    network: Network,
    scaler: Scaler,
    views: list[np.ndarray],
    data: ProjectedViews,
    flags: ViewFlags | None,
    settings: PDMFSettings,
    seed: int,
) -> PredictionOutput:
    """Return the outputs for the unscaled `views`, whose projection is `data`."""
    if settings.ablation == "P":
        x, weights = build_decoder_targets(
            network, scaler, views, mask_views(data, flags), settings
        )
        weights = weights * network.relevance.flatten()
        z = _optimize_latents(network, x, weights, settings.nonnegative, seed)
        probabilities = (z @ network.decoder.centres.T).softmax(1)  # Eq. 5
        view_weights = weights.T[..., None]
    else:
        z, probabilities, view_weights = _predict_with_encoders(network, data, flags, settings)
    view_weights = view_weights.where(data.observed_count > 0, torch.nan)
    return PredictionOutput(z, probabilities, view_weights[..., 0].T)


def _predict_with_encoders(
    network: Network, data: ProjectedViews, flags: ViewFlags | None, settings: PDMFSettings
) -> tuple[Tensor, Tensor, Tensor]:
    """Return z, the probabilities and the view weights, `(V, n, 1)`, of the fine-tuned network."""
    x, view_weights = build_encoder_inputs(network, mask_views(data, flags), settings)
    encodings = network.encode(x)
    z = network.fuse(encodings, view_weights)
    if network.calibration is None:
        return z, network.classify(z).softmax(1), view_weights * network.relevance.sign()

    contrasts = x[..., network.gain.shape[2] :]  # those of mismatched views are already masked
    # The calibration down-weights a mismatched view by its conflict, so it is not masked.
    masked_data = mask_views(data, flags.ignore_mismatches() if flags else None)
    x, view_weights = build_encoder_inputs(network, masked_data, settings, contrasts)
    if contrasts.numel():  # only they depend on the view weights
        encodings = network.encode(x)
    logits, view_weights = network.classify_views(encodings, view_weights)
    probabilities, correct_probability = network.calibration(
        logits, view_weights, flags, network.constants
    )
    return z, probabilities, view_weights * correct_probability


def compute_explained_variance(
    network: Network,
    scaler: Scaler,
    views: list[np.ndarray],
    data: ProjectedViews,
    settings: PDMFSettings,
    seed: int,
) -> tuple[Tensor, Tensor]:
    """Return ẑ, `(n, D)`, and the fraction of each view's variance by dimension, `(V, D)`.

    The fraction is the R² of W ẑ for one dimension at a time, as in MOFA+. It is NaN for a view
    that is missing from all samples.
    """
    decoder = network.decoder
    x, weights = build_decoder_targets(network, scaler, views, data, settings)
    z = torch.cat(
        [
            _optimize_latents(network, x[rows], weights[rows], settings.nonnegative, seed)
            for rows in iter_row_chunks(len(x), x.shape[1], x.device)
        ]
    )
    fractions = []
    relations = decoder.relations.split(decoder.widths)
    for v, (view, W) in enumerate(zip(x.split(decoder.widths, 1), relations, strict=True)):
        centered_z = _center_weighted(z, weights[:, v, None])
        centered_view = _center_weighted(view, weights[:, v, None])
        cross_term = 2 * (centered_z * (centered_view @ W)).sum(0)
        explained = cross_term - centered_z.square().sum(0) * W.square().sum(0)
        fractions.append((explained / centered_view.square().sum()).clamp(min=0))
    return z, torch.stack(fractions)


def compute_view_contributions(network: Network, x: Tensor, view_weights: Tensor) -> Tensor:
    """Return the standard deviation over the samples of each view's encoding, `(V, D)`."""
    encodings = network.encode(x) - network.msbn.offset
    sample_weights = F.normalize(view_weights, p=1, dim=1)
    centered = encodings - (sample_weights * encodings).sum(1, keepdim=True)
    return (sample_weights * centered.square()).sum(1).sqrt()


def extrapolate_latents(
    z_hat: Tensor, rows: Tensor, data: ProjectedViews, nonnegative: bool
) -> Tensor:
    """Return ẑ for all of `data`, by ridge regression of `z_hat` on the PCA scores of `rows`."""

    def build_design_matrix(batch: ProjectedViews) -> Tensor:
        return F.pad((batch.x * batch.view_weights).transpose(0, 1).flatten(1), (0, 1), value=1)

    x = build_design_matrix(data[rows])
    gram = (x.T @ x).cpu().double()
    gram.diagonal().add_(1e-3 * gram.diagonal().mean())
    coefficients = torch.linalg.solve(gram, (x.T @ z_hat).cpu().double()).to(z_hat)
    chunks = iter_row_chunks(len(data), len(gram), x.device)
    z = torch.cat([build_design_matrix(data[chunk]) @ coefficients for chunk in chunks])
    return (z.relu_() if nonnegative else z).index_copy_(0, rows, z_hat)


def _center_weighted(x: Tensor, row_weights: Tensor) -> Tensor:
    """Subtract the weighted mean from `x`, and scale each row by the root of its weight."""
    return (x - (row_weights * x).sum(0) / row_weights.sum()) * row_weights.sqrt()


def _optimize_latents(
    network: Network, x: Tensor, view_weights: Tensor, nonnegative: bool, seed: int
) -> Tensor:
    """Return the ẑ, `(n, D)`, that minimises Eq. 3 with W and g fixed."""
    decoder, constants = network.decoder, network.constants
    latents = RowwiseAdam(x.new_zeros(len(x), decoder.relations.shape[1]))

    def run_step(rows: Tensor, progress_fraction: Tensor) -> dict[str, Tensor]:
        z = latents.gather_rows(rows)
        loss = compute_reconstruction_loss(decoder(z), x, decoder.members, view_weights)
        (loss * len(x)).backward()
        updated_z = latents.step_rows(rows, z, constants.learning_rate * (1 - progress_fraction))
        latents.scatter_rows(rows, updated_z.relu() if nonnegative else updated_z)
        return {"total": loss}

    batches = BatchPlan(len(x), len(x), constants.step_count)
    Trainer(x.device, seed).run_stage("transform", run_step, batches)
    return latents.values
