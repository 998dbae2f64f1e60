"""The initial ẑ and W: random as published, or a modification (`start`) close to the optimum.

Shapes: V views, n samples, d features of all views concatenated, D latent dimensions, F factors.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from viewlab.models.pdmf.factor_detection import MAX_FIT_ROWS, detect_factors
from viewlab.models.pdmf.firm_guidance import count_required_dimensions
from viewlab.models.pdmf.network import Network
from viewlab.models.pdmf.settings import PDMFSettings
from viewlab.nn.eigensolver import compute_top_eigenvectors
from viewlab.nn.trainer import Trainer
from viewlab.preprocessing.chunking import iter_row_chunks

RIDGE_PENALTY = 1e-3  # needed because a narrow view can have more factors than features


def compute_initial_factors(
    network: Network,
    x: Tensor,
    view_weights: Tensor,
    groups: Tensor | None,
    settings: PDMFSettings,
    trainer: Trainer,
) -> tuple[Tensor, Tensor]:
    """Return ẑ, `(n, D)`, and W, `(d, D)`, for `x`, `(n, d)`, and `view_weights`, `(n, V)`."""
    n, d = x.shape
    D = settings.latent_dim
    if settings.start == "random":
        sample_values = trainer.rand if settings.nonnegative else trainer.randn
        W = sample_values(d, D) / D
        return normalize_columns(sample_values(n, D)), W
    if settings.nonnegative:
        return _fit_nonnegative_mixture(x, view_weights, network.decoder.members, D, trainer)
    return _fit_detected_factors(network, x, view_weights, groups, D, trainer)


def normalize_columns(z: Tensor) -> Tensor:
    """Scale each column to unit mean square, or ẑ could grow while W shrinks to evade Eq. 4."""
    return z * (z.square().mean(0) + 1e-12).rsqrt()


def _fit_detected_factors(
    network: Network,
    x: Tensor,
    view_weights: Tensor,
    groups: Tensor | None,
    D: int,
    trainer: Trainer,
) -> tuple[Tensor, Tensor]:
    """Return the detected factors, strongest first, and each view's regression on its factors."""
    views = list(x.split(network.decoder.widths, 1))
    z, support = detect_factors(views, view_weights, groups, D, trainer)
    z = normalize_columns(z)
    rows = trainer.sample_indices(len(z), MAX_FIT_ROWS)
    row_weights = F.normalize(view_weights[rows], p=1, dim=0).T  # (V, rows)
    moments = [(z[rows].T * row_weights[v]) @ view[rows] for v, view in enumerate(views)]
    explained = (torch.stack([moment.square().mean(1) for moment in moments]) * support).sum(0)
    order = explained.argsort(descending=True, stable=True)
    required_counts = count_required_dimensions(network.relevance, network.class_count)
    required_counts = required_counts.clamp(max=max(1, D // len(views)))
    selected = order[: _count_retainable_factors(support[:, order], required_counts, D)]
    z = z[:, selected]
    relations = []
    for moment, mask, weights in zip(
        moments, support[:, selected].float(), row_weights, strict=True
    ):
        gram = (z[rows].T * weights) @ z[rows] * mask.outer(mask) + RIDGE_PENALTY * mask.diag()
        relations.append(moment[selected].T @ _compute_pseudoinverse(gram) * mask)
    padding = (0, D - len(selected))
    return F.pad(z, padding), F.pad(torch.cat(relations), padding)


def _count_retainable_factors(support: Tensor, required_counts: Tensor, D: int) -> int:
    """Return how many leading factors leave enough of the D dimensions for `required_counts`.

    `support`, `(V, F)`, marks each view's factors. Spare dimensions make up any deficit of a view.
    """
    spare_counts = (required_counts[:, None] - support.cumsum(1)).relu().sum(0)
    factor_counts = torch.arange(1, support.shape[1] + 1, device=support.device)
    return int((factor_counts + spare_counts <= D).sum())


def _fit_nonnegative_mixture(
    x: Tensor, view_weights: Tensor, membership: Tensor, D: int, trainer: Trainer
) -> tuple[Tensor, Tensor]:
    """Return each sample's non-negative coefficients on D extreme samples, and their loadings."""
    n, d = x.shape

    def weight_rows(rows: Tensor | slice) -> Tensor:
        return x[rows] * ((view_weights[rows] / membership.sum(1)).sqrt() @ membership)

    fit_rows = trainer.sample_indices(n, MAX_FIT_ROWS)
    _, components = compute_top_eigenvectors(weight_rows(fit_rows), D, trainer.randn)
    scores = torch.cat([weight_rows(rows) @ components for rows in iter_row_chunks(n, d, x.device)])
    coefficients = scores @ _compute_pseudoinverse(_find_extreme_rows(scores[fit_rows]))
    z = normalize_columns(coefficients.relu() + 0.01 * trainer.rand(n, D))
    cell_weights = view_weights[fit_rows] @ membership  # (rows, d)
    moments = (x[fit_rows] * cell_weights).T @ z[fit_rows] / (cell_weights.sum(0)[:, None] + 1e-9)
    gram = z[fit_rows].T @ z[fit_rows] / len(fit_rows)
    return z, (moments @ _compute_pseudoinverse(gram)).relu()


def _find_extreme_rows(z: Tensor) -> Tensor:
    """Return the rows of `z` that span the widest cone, by the successive projection algorithm."""
    # Dividing by the length along the mean direction maps the cone to a simplex. Short rows are
    # mostly noise, so they are not scaled up beyond the median.
    length = z @ F.normalize(z.mean(0), dim=0)[:, None]
    residual = z / length.maximum(length.median() + 1e-20)
    indices = []
    for _ in range(z.shape[1]):
        indices.append(residual.norm(dim=1).argmax(keepdim=True))
        direction = F.normalize(residual[indices[-1]])
        residual = residual - residual @ direction.T @ direction
    return z[torch.cat(indices)]


def _compute_pseudoinverse(matrix: Tensor) -> Tensor:
    return torch.linalg.pinv(matrix.cpu(), rtol=1e-4).to(matrix.device)
