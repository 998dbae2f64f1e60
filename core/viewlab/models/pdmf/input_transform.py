"""Conversion of scaled views to the inputs of the encoders and the target of pre-training.

Shapes: V views, n samples, d features of all views concatenated, K principal components of a view.
"""

import numpy as np
import torch
from torch import Tensor

from viewlab.models.pdmf.feature_emphasis import compute_feature_emphasis
from viewlab.models.pdmf.network import Network
from viewlab.models.pdmf.reliability_fusion import compute_wiener_filter, estimate_noise_variance
from viewlab.models.pdmf.settings import PDMFSettings
from viewlab.models.pdmf.view_screening import compute_view_relevance
from viewlab.nn.trainer import Trainer
from viewlab.nn.view_pca import ProjectedViews
from viewlab.preprocessing.scaler import Scaler

INPUT_NORM = 8.0  # of a typical encoder input; that of 64 standardised features


def fit_input_transform(
    network: Network,
    scaler: Scaler,
    views: list[np.ndarray],
    y: Tensor,
    settings: PDMFSettings,
    trainer: Trainer,
) -> None:
    """Screen the training `views`, and fit the PCA and the input statistics of `network`."""
    relevance = network.relevance.clone()
    units, means = [], []
    for v, (pca, view) in enumerate(zip(network.axes, views, strict=True)):
        view_relevance, emphasis = _screen_view(
            scaler, v, view, y, network.class_count, settings, trainer
        )
        if view_relevance is not None:
            relevance[v] = view_relevance
        pca.fit(scaler, v, view, trainer.randn, emphasis)
        mean, root_mean_square = _compute_raw_moments(scaler.get_subsample(v, view))
        means.append(mean)
        if settings.nonnegative:
            units.append(root_mean_square.expand(len(mean)))
        else:
            units.append(scaler.view_scalers_[v].feature_std)
    if relevance.max() < 1:  # no view is clearly predictive, so none is down-weighted
        relevance.fill_(1)
    network.set_input_statistics(
        gain=_compute_gain(network.axes.variance),
        relevance=relevance,
        unit=torch.cat(units),
        fill=torch.cat(means),
    )


def _screen_view(
    scaler: Scaler,
    view_index: int,
    view: np.ndarray,
    y: Tensor,
    class_count: int,
    settings: PDMFSettings,
    trainer: Trainer,
) -> tuple[Tensor | None, Tensor | None]:
    """Return the view's relevance and feature emphasis. Each is None if it does not apply."""
    labels = y[torch.from_numpy(scaler.subsample_rows_[view_index]).to(y.device)]
    is_labeled = labels >= 0
    if is_labeled.sum() < 2:
        return None, None
    z = scaler.view_scalers_[view_index].standardize(scaler.get_subsample(view_index, view))
    z.mul_(scaler.get_subsample_weights(view_index)[:, None] ** 0.25)  # down-weight noisy rows
    z, labels = z[is_labeled], labels[is_labeled]
    relevance = emphasis = None
    if settings.screen_views:
        relevance = compute_view_relevance(z, labels, class_count, trainer.randn)
    if settings.emphasis and 0 < settings.components < z.shape[1]:
        emphasis = compute_feature_emphasis(z, labels, class_count)
    return relevance, emphasis


def _compute_raw_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean of each column of `x` and its overall root mean square. Overwrites `x`."""
    peak = x.nan_to_num().abs_().max().clamp(min=1e-30)  # dividing by it prevents overflow
    mean = peak * x.div_(peak).nanmean(0).nan_to_num()
    return mean, (peak * x.square_().nanmean().sqrt()).clamp(min=1e-30)


def _compute_gain(variance: Tensor) -> Tensor:
    """Return the factors, `(V, 1, K)`, that give each view `INPUT_NORM`. The padding gets 0."""
    return INPUT_NORM * variance.sign() / variance.sum(2, keepdim=True).clamp(min=1e-9).sqrt()


def build_encoder_inputs(
    network: Network, data: ProjectedViews, settings: PDMFSettings, contrasts: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the encoders' inputs, `(V, n, K)`, and each view's weight in Eq. 12, `(V, n, 1)`.

    If the network has contrasts, they are appended to the K columns. They are computed from `data`
    unless `contrasts` is passed.
    """
    x = data.x * network.gain
    view_weights = data.view_weights
    if settings.fusion == "reliability":
        signal_fraction, reliability = compute_wiener_filter(data, network)
        x = x * signal_fraction
        view_weights = view_weights * reliability
    if network.contrasts and network.contrasts.membership.any():
        if contrasts is None:
            contrasts = network.contrasts.transform(data, network.constants.max_contrast)
        x = torch.cat([x, network.contrasts.distribute_to_views(contrasts, view_weights)], 2)
    return x, view_weights


def build_decoder_targets(
    network: Network,
    scaler: Scaler,
    views: list[np.ndarray],
    data: ProjectedViews,
    settings: PDMFSettings,
) -> tuple[Tensor, Tensor]:
    """Return the x of Eq. 3, `(n, d)`, and each view's weight in it, `(n, V)`."""
    x = network.unit.new_empty(len(data), len(network.unit))
    for v, view_columns in enumerate(x.split(scaler.schema_.widths, 1)):
        for rows, raw, standardized in scaler.iter_scaled_chunks(v, views[v]):
            view_columns[rows] = raw if settings.nonnegative else standardized
    if settings.nonnegative:  # scale without centring
        x = x.where(~x.isnan(), network.fill).div_(network.unit)
    view_weights = data.view_weights
    if settings.fusion == "reliability":
        view_weights = view_weights / (1 + estimate_noise_variance(data, network))
    return x, view_weights[..., 0].T
