"""The AE2-Nets baseline."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from viewlab.models.baselines.network import NetworkBaseline, ViewBatch, build_mlp
from viewlab.models.baselines.settings import AutoencoderSettings
from viewlab.nn.optimizers import RowwiseAdam

CODE_WIDTH = 200  # the bottleneck of each inner autoencoder
LATENT_LEARNING_RATE = 0.05
INFERENCE_STEPS = 100


class NestedAutoencoders(nn.Module):
    """An inner autoencoder for each view, and a degradation network from h to each view's code."""

    def __init__(self, widths: list[int], latent_dim: int) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(
            nn.Sequential(nn.Linear(width, CODE_WIDTH), nn.Tanh()) for width in widths
        )
        self.decoders = nn.ModuleList(nn.Linear(CODE_WIDTH, width) for width in widths)
        self.degradations = nn.ModuleList(
            build_mlp(latent_dim, CODE_WIDTH, CODE_WIDTH) for _ in widths
        )

    def compute_degradation_error(self, h: Tensor, codes: Tensor) -> Tensor:
        """Return the (V, n, 1) mean squared error of predicting `codes` from the (n, D) `h`."""
        predicted_codes = torch.stack([degradation(h) for degradation in self.degradations])
        return (predicted_codes - codes).square().mean(2, keepdim=True)


@dataclass(kw_only=True, eq=False, repr=False)
class AE2Nets(AutoencoderSettings, NetworkBaseline):
    """Autoencoder in autoencoder networks (Zhang, Liu and Fu, CVPR 2019).

    An inner autoencoder encodes each view, and a free latent vector h for each sample is optimised
    to reconstruct all of its codes. The autoencoders, the degradation networks and h are updated in
    every step, whereas the paper alternates between them.

    Parameters
    ----------
    latent_dim : int, default=32
        The width of h.
    epochs : int, default=100
        The number of passes over the training data.
    """

    def _build_network(self, training_set: ViewBatch) -> nn.Module:
        initial_h = 0.1 * torch.randn(len(training_set), self.latent_dim).to(training_set.presence)
        self.latents_ = RowwiseAdam(initial_h)
        return NestedAutoencoders(self.schema_.widths, self.latent_dim)

    def _compute_loss(self, batch: ViewBatch, rows: Tensor, progress_fraction: Tensor) -> Tensor:
        network = self.network_
        codes = batch.apply_networks(network.encoders)  # (V, n, CODE_WIDTH)
        self._update_latents(self.latents_, rows, codes.detach(), batch, LATENT_LEARNING_RATE)
        reconstruction_error = torch.stack(
            [
                (decoder(code) - view).square().mean(1)
                for decoder, code, view in zip(network.decoders, codes, batch.views, strict=True)
            ]
        )
        degradation_error = network.compute_degradation_error(self.latents_.values[rows], codes)
        return batch.average_views(reconstruction_error[..., None] + degradation_error).mean()

    def _compute_embedding(self, batch: ViewBatch) -> Tensor:
        codes = batch.apply_networks(self.network_.encoders)
        rows = torch.arange(len(batch), device=self.device_)
        latents = RowwiseAdam(codes.new_zeros(len(batch), self.latent_dim))
        for step in range(INFERENCE_STEPS):
            learning_rate = 2 * LATENT_LEARNING_RATE * (1 - step / INFERENCE_STEPS)
            self._update_latents(latents, rows, codes, batch, learning_rate)
        return latents.values

    @torch.enable_grad()
    def _update_latents(
        self,
        latents: RowwiseAdam,
        rows: Tensor,
        codes: Tensor,
        batch: ViewBatch,
        learning_rate: float,
    ) -> None:
        """Take one Adam step on the `rows` of `latents`, with the network held fixed."""
        h = latents.gather_rows(rows)
        error = self.network_.compute_degradation_error(h, codes)
        batch.average_views(error).sum().backward(inputs=[h])
        latents.scatter_rows(rows, latents.step_rows(rows, h, learning_rate))
