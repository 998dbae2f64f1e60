"""Dynamic Uncertainty-Aware Networks (Geng, Han, Zhang and Hu, AAAI 2021): network and objective.

Each sample has a free latent vector h. For each view v, a decoder f_v(h) gives the mean of a
Gaussian, and σ_v is its standard deviation. h and the decoders minimise the negative log-likelihood

    Σ_v (x_v − f_v(h))² / 2σ_v² + ln σ_v                                             (Eq. 8)

so a view that cannot be reconstructed gets a large σ, and has little influence on h.

A line marked "modification" goes beyond the paper, and the setting that it names disables it.

Shapes: V views, n samples, K principal components of a view, D latent dimensions.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from viewlab.models.dua_nets.anchors import Anchors
from viewlab.models.dua_nets.settings import DUANetsConstants, DUANetsSettings
from viewlab.models.dua_nets.training_rows import TrainingRowIndex
from viewlab.models.dua_nets.view_weighting import INITIAL_SIGMA2, compute_loss_weights
from viewlab.nn.layers import build_view_mlp, initialize_weights, zero_output_layer
from viewlab.nn.view_pca import MultiViewPCA, ProjectedViews


def compute_gaussian_nll(squared_error: Tensor, sigma2: Tensor, feature_count: Tensor) -> Tensor:
    """Return Eq. 8 for a `squared_error` that is summed over `feature_count` features."""
    return (squared_error / sigma2 + feature_count * sigma2.log()) / 2


class Network(nn.Module):
    """The decoders of all views: f for the mean and, as published, g for ln σ.

    The names of the submodules and buffers are keys in model files. `axes` is the PCA of each
    view, `anchors` holds the prior's candidate neighbours, and `training_rows` is an index.
    """

    variance: Tensor  # (V, 1, K): the variance of each principal component; 0 in the padding
    floor: Tensor  # (V, 1, K): added to σ²; it varies by component in a model of release 0.2.0
    weight: Tensor  # (V, 1, 1): the weight of each view in the loss
    typical_sigma2: Tensor  # (V, 1, 1): the lower quartile of σ²; for R-Nets, the shared σ²

    def __init__(self, settings: DUANetsSettings, widths: list[int], sample_count: int) -> None:
        super().__init__()
        self.constants = DUANetsConstants()
        self.uncertainty = settings.uncertainty
        self.balance = settings.balance
        # Modification: components.
        self.axes = MultiViewPCA.from_widths(widths, settings.components)
        V, _, K = self.axes.variance.shape
        D = settings.latent_dim
        hidden_widths = settings.hidden_widths
        norm = "batch" if settings.batch_norm else None
        self.f = build_view_mlp(V, [D, *hidden_widths, K], norm)
        has_g = self.uncertainty == "network"
        self.g = build_view_mlp(V, [D, *hidden_widths, 1], norm) if has_g else None
        neighbor_count = max(1, min(settings.neighbours, sample_count // 8))
        self.anchors = Anchors(sample_count, V * K + D, D, neighbor_count)
        has_index = settings.has_anomaly_detector
        self.training_rows = TrainingRowIndex(V, sample_count) if has_index else None
        self.cells_per_row = V * max(K, settings.hidden)  # sets the chunk size in inference
        for name, width in {"variance": K, "floor": K, "weight": 1, "typical_sigma2": 1}.items():
            self.register_buffer(name, torch.full((V, 1, width), INITIAL_SIGMA2))

    # The objective

    def decode(self, h: Tensor) -> Tensor:
        """Return the mean of each view, `(V, n, K)`, for `h` of shape `(n, D)` (Eq. 4)."""
        return self.f(h) * self.variance.sqrt()

    def compute_sample_sigma2(self, h: Tensor, error: Tensor, data: ProjectedViews) -> Tensor:
        """Return a σ² for each view of each sample, `(V, n, 1)` (Eq. 5)."""
        if self.g is not None:
            return (2 * self.g(h).clamp(-7, 10)).exp()  # g outputs ln σ
        # Modification: uncertainty. The σ² that minimises Eq. 8 is the mean squared error.
        return data.compute_mean_square(error.detach()).clamp(min=1e-8)

    def compute_shared_sigma2(self, error: Tensor, data: ProjectedViews) -> Tensor:
        """Return one σ² for all samples of each view, `(V, 1, 1)`, as in R-Nets (Eq. 4)."""
        if self.training and self.balance and not self.uncertainty:  # modification: balance
            sample_sigma2 = data.compute_mean_square(error.detach())
            sample_weights = F.normalize(data.presence, p=1, dim=1)
            self.typical_sigma2.copy_((sample_sigma2 * sample_weights).sum(1, keepdim=True) + 1e-6)
        return self.typical_sigma2

    def compute_loss(self, h: Tensor, data: ProjectedViews, per_sample_sigma: bool) -> Tensor:
        """Return Eq. 8, summed over the views that are present and averaged over the samples."""
        error = self.decode(h) - data.x  # (V, n, K)
        if per_sample_sigma:
            sigma2 = self.compute_sample_sigma2(h, error, data)
        else:
            sigma2 = self.compute_shared_sigma2(error, data)
        component_mask = self.variance.sign()  # 0 where a narrow view is padded
        floored_sigma2 = sigma2 + self.floor  # modification: floor
        nll = compute_gaussian_nll(error.square(), floored_sigma2, component_mask)
        nll = nll.sum(2, keepdim=True) + self._compute_residual_nll(data, sigma2, component_mask)
        # Modifications: balance sets `weight`, and evidence sets `view_weights`.
        return (nll * self.weight * data.view_weights).sum() / len(data)

    def compute_signal_fraction(self, sigma2: Tensor) -> Tensor:
        """Return each component's precision relative to that of a typical view, at most 1."""
        fraction = (self.floor + self.typical_sigma2) / (self.floor + sigma2 + 1e-8)
        return fraction.clamp(max=1) if self.uncertainty else torch.ones_like(fraction)

    def _compute_residual_nll(
        self, data: ProjectedViews, sigma2: Tensor, component_mask: Tensor
    ) -> Tensor:
        """Return Eq. 8 for the part of each view outside its K components, at the lowest floor."""
        feature_count = (data.observed_count - component_mask.sum(2, keepdim=True)).clamp(min=0)
        floored_sigma2 = sigma2 + self.floor.amin(2, keepdim=True)
        return compute_gaussian_nll(data.residual_energy, floored_sigma2, feature_count)

    # State that is set outside the gradient steps

    def fit_loss_weights(self, widths: list[int], floor: float) -> None:
        """Set `variance`, `floor` and `weight` from the fitted PCA."""
        self.variance = self.axes.variance
        self.floor.fill_(floor)
        self.weight = compute_loss_weights(self.variance, floor, widths, self.balance)

    def initialize_decoders(self, start: str, randn: Callable[..., Tensor]) -> None:
        """Draw the initial weights of f and g from `randn`, as the setting `start` requires."""
        if start == "spectral":
            initialize_weights(self, randn)
            zero_output_layer(self.f)  # a random f would only perturb the informative initial h
        else:  # the variance of PyTorch's default initialisation, as in the authors' code
            initialize_weights(self, lambda *shape: 3**-0.5 * randn(*shape))
        if self.g is not None:
            zero_output_layer(self.g)  # σ starts at 1

    def fit_typical_sigma2(self, h: Tensor, data: ProjectedViews) -> None:
        """Set `typical_sigma2` to the lower quartile of σ² among the unflagged views of `data`."""
        sigma2 = data.compute_mean_square(data.x - self.decode(h))
        may_be_noisy = data.may_be_noisy.where(data.presence > 0, 1)
        is_least_noisy = may_be_noisy == may_be_noisy.amin(1, keepdim=True)
        sigma2 = sigma2.where((data.view_weights > 0.5) & is_least_noisy, torch.nan)
        lower_quartile = sigma2.nanquantile(0.25, 1, keepdim=True)
        self.typical_sigma2.copy_(lower_quartile.nan_to_num(INITIAL_SIGMA2) + 1e-6)
