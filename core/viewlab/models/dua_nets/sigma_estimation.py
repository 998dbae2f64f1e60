"""The reported σ and weight of each view, with a leave-one-out correction for training samples.

The decoders and the PCA fit a training sample better than a new one. With `evidence`, the σ of a
training sample is the residual that it would have if they had been fitted without it.

Shapes: V views, n samples, H units in the last hidden layer of a decoder.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from viewlab.models.dua_nets.network import Network
from viewlab.nn.trainer import Trainer
from viewlab.nn.view_pca import ProjectedViews
from viewlab.preprocessing.chunking import iter_row_chunks

# Tuned, so that new samples and training samples get the same σ.
RIDGE_PENALTY = 2.0
MAX_LEVERAGE = 0.8


def compute_inverse_gram(
    network: Network, h: Tensor, sample_count: int, jitter: float, trainer: Trainer
) -> Tensor:
    """Return the inverse Gram matrix, `(V, H + 1, H + 1)`, of the inputs of f's output layer.

    `h` is a subsample of the `sample_count` training samples.
    """
    jittered_h = h + jitter * trainer.randn(*h.shape)
    features = _compute_output_layer_inputs(network, jittered_h)
    gram = features.mT @ features * (sample_count / len(h))
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += diagonal.mean(1, keepdim=True) * (RIDGE_PENALTY / sample_count + 1e-5)
    return torch.linalg.inv(gram)


def compute_sigma_and_weights(
    network: Network, h: Tensor, data: ProjectedViews, inverse_gram: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return σ, and each view's weight relative to that of a typical sample.

    Both have shape `(n, V)`, and are NaN where a view is missing. For training samples, pass the
    result of `compute_inverse_gram` to get the leave-one-out σ.
    """
    chunks = []
    for rows in iter_row_chunks(len(h), network.cells_per_row, h.device):
        batch = data[rows]
        reconstruction = network.decode(h[rows])
        sigma2 = network.compute_sample_sigma2(h[rows], reconstruction - batch.x, batch)
        typical_precision = _compute_precision(network, network.typical_sigma2)
        weights = _compute_precision(network, sigma2) / (typical_precision + 1e-20)
        if inverse_gram is not None and network.training_rows is not None:
            features = _compute_output_layer_inputs(network, h[rows])
            leverage = ((features @ inverse_gram) * features).sum(2, keepdim=True)
            leverage = leverage.clamp(0, MAX_LEVERAGE)
            reconstruction = (reconstruction - leverage * batch.x) / (1 - leverage)
            held_out = network.training_rows.apply_leave_one_out(batch, network.variance)
            sigma2 = network.compute_sample_sigma2(h[rows], reconstruction - held_out.x, held_out)
        outputs = torch.cat([sigma2.sqrt(), weights.clamp(max=1) * batch.view_weights], 2)
        chunks.append(outputs.where(batch.observed_count > 0, torch.nan))  # (V, rows, 2)
    sigma, view_weights = torch.cat(chunks, 1).permute(2, 1, 0).contiguous()
    return sigma, view_weights


def _compute_precision(network: Network, sigma2: Tensor) -> Tensor:
    """Return the precision of each view, summed over its components and weighted by variance."""
    return (network.variance / (network.floor + sigma2)).sum(2, keepdim=True)


def _compute_output_layer_inputs(network: Network, h: Tensor) -> Tensor:
    """Return f's last hidden activations with a column of ones for the bias, `(V, n, H + 1)`."""
    return F.pad(network.f[:-1](h), (0, 1), value=1)
