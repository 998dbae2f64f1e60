"""The DIMC-net baseline."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from viewlab.models.baselines.network import NetworkBaseline, ViewBatch, build_mlp
from viewlab.models.baselines.settings import AutoencoderSettings

NEIGHBOR_COUNT = 3  # within a batch
GRAPH_WEIGHT = 0.1


@dataclass(kw_only=True, eq=False, repr=False)
class DIMC(AutoencoderSettings, NetworkBaseline):
    """Deep incomplete multi-view clustering network (Wen et al., ACM MM 2020).

    The embedding is the mean code of a sample's present views. Each view is decoded from that mean,
    and a graph penalty keeps the codes of a view's nearest neighbours close. The paper's last
    layer, which requires the number of clusters, is omitted.

    Parameters
    ----------
    latent_dim : int, default=32
        The width of the codes.
    epochs : int, default=100
        The number of passes over the training data.
    """

    def _build_network(self, training_set: ViewBatch) -> nn.Module:
        widths = self.schema_.widths
        encoders = nn.ModuleList(build_mlp(width, self.latent_dim) for width in widths)
        decoders = nn.ModuleList(build_mlp(self.latent_dim, width) for width in widths)
        return nn.ModuleDict({"encoders": encoders, "decoders": decoders})

    def _compute_loss(self, batch: ViewBatch, rows: Tensor, progress_fraction: Tensor) -> Tensor:
        codes = batch.apply_networks(self.network_["encoders"])  # (V, n, D)
        fused_code = batch.average_views(codes)
        view_losses = []
        for view, presence, code, decoder in zip(
            batch.views, batch.presence, codes, self.network_["decoders"], strict=True
        ):
            gram = view @ view.T
            # The squared distances, minus a constant in each row.
            distances = (gram.diagonal() - 2 * gram).masked_fill(presence.T == 0, torch.inf)
            neighbors = distances.topk(min(NEIGHBOR_COUNT + 1, len(batch)), largest=False).indices
            graph_penalty = (code[:, None] - code[neighbors]).square().mean((1, 2))
            reconstruction_error = (decoder(fused_code) - view).square().mean(1)
            view_losses.append(reconstruction_error + GRAPH_WEIGHT * graph_penalty)
        return batch.average_views(torch.stack(view_losses)[..., None]).mean()

    def _compute_embedding(self, batch: ViewBatch) -> Tensor:
        return batch.average_views(batch.apply_networks(self.network_["encoders"]))
