"""A modification (`contrasts`): class information that only a pair of views contains.

If the view "after" is "before" plus a small change, neither predicts the class alone. Each encoder
sees one view, and jitter, dropout and screening all treat the views independently. So if ridge
regression predicts a class far better from two views than from each, that prediction (a contrast)
becomes an additional input.

Shapes: V views, n samples, K principal components of a view, C classes, R = `MAX_CONTRASTS`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from viewlab.nn.layers import ViewLinear
from viewlab.nn.view_pca import ProjectedViews

MAX_CONTRASTS = 8
MAX_VIEW_PAIRS = 3
MIN_FIT_ROWS = 20
MAX_FIT_ROWS = 1000
MIN_RV_COEFFICIENT = 0.4  # of a pair of views, since only their common variance can cancel
MIN_R2_GAIN = 0.1  # of the pair over the sum of the two views' separate R²
RIDGE_PENALTIES = (1e-4, 1e-3, 1e-2, 0.1, 1.0)  # relative to the mean eigenvalue
PEAK_MAGNITUDE = 6.0  # of a contrast in training. An encoder's output has a magnitude of about 1.


class _RidgeFit(NamedTuple):
    """A ridge regression from d features to C centred targets."""

    r2: Tensor  # (C,): the leave-one-out fraction of explained variance
    coefficients: Tensor  # (d, C)
    intercepts: Tensor  # (1, C)
    leave_one_out_predictions: Tensor  # (n, C)


class _Candidate(NamedTuple):
    """A class that a pair of views predicts better than its two views do separately."""

    r2_gain: float
    view_pair: list[int]
    rows: Tensor
    fit: _RidgeFit
    class_index: int


class ViewContrasts(nn.Module):
    """The fitted contrasts, and the layer `link` that maps them to the latent dimensions."""

    maps: Tensor  # (V, K, R): a contrast is the sum over the views of x times these coefficients
    offset: Tensor  # (R,): the intercept of each contrast

    def __init__(self, view_count: int, width: int, latent_dim: int) -> None:
        super().__init__()
        self.link = ViewLinear(view_count, MAX_CONTRASTS, latent_dim)
        self.register_buffer("maps", torch.zeros(view_count, width, MAX_CONTRASTS))
        self.register_buffer("offset", torch.zeros(MAX_CONTRASTS))

    @property
    def membership(self) -> Tensor:
        """Whether each view is part of each contrast, of shape `(V, 1, R)`."""
        return self.maps.any(1, keepdim=True)

    def fit(
        self,
        data: ProjectedViews,
        y: Tensor,
        class_count: int,
        shuffled_rows: Tensor,
        max_contrast: float,
    ) -> Tensor:
        """Fit the contrasts to the first labelled `shuffled_rows`, and return them, `(n, R)`.

        The fitted rows get leave-one-out values, so that no row's input contains its label.
        """
        rows = shuffled_rows[y[shuffled_rows] >= 0][:MAX_FIT_ROWS]
        candidates = sorted(
            _iter_candidates(data, y, class_count, rows), key=lambda candidate: -candidate.r2_gain
        )
        leave_one_out_values = []
        for index, (_, view_pair, fit_rows, fit, c) in enumerate(candidates[:MAX_CONTRASTS]):
            predictions = fit.leave_one_out_predictions[:, c]
            scale = PEAK_MAGNITUDE / predictions.abs().max()
            coefficients = scale * fit.coefficients[:, c]
            self.maps[view_pair, :, index] = coefficients.view(2, -1).to(self.maps)
            self.offset[index] = (scale * fit.intercepts[0, c]).to(self.offset)
            leave_one_out_values.append((fit_rows, (scale * predictions).to(self.maps)))
        values = self.transform(data, max_contrast)
        for index, (fit_rows, fit_values) in enumerate(leave_one_out_values):
            values[fit_rows.to(y.device), index] = fit_values
        return values

    def transform(self, data: ProjectedViews, max_contrast: float) -> Tensor:
        """Return the contrasts of new samples, `(n, R)`. Those of mismatched views are zero."""
        values = (data.x @ self.maps).sum(0) + self.offset
        return values.where(values.abs() < max_contrast, 0)

    def distribute_to_views(self, values: Tensor, view_weights: Tensor) -> Tensor:
        """Return each view's contrasts, `(V, n, R)`, scaled by the lower weight of the pair."""
        membership = self.membership
        return values * membership * view_weights.clamp(max=1).where(membership, 1).amin(0)


def _iter_candidates(
    data: ProjectedViews, y: Tensor, class_count: int, rows: Tensor
) -> Iterator[_Candidate]:
    """Yield the candidates whose gain on `rows` exceeds `MIN_R2_GAIN`, computed on the CPU."""
    x = data.x[:, rows].cpu()
    inlier_mask = data.view_weights[:, rows, 0].cpu() > 0.5
    one_hot = F.one_hot(y[rows].cpu(), class_count).double()
    for view_pair in _find_similar_view_pairs(x * inlier_mask[..., None]):
        has_both = inlier_mask[view_pair].all(0)
        if has_both.sum() < MIN_FIT_ROWS:
            continue
        views = list(x[view_pair][:, has_both].double())
        targets = one_hot[has_both]
        separate_r2 = sum(_fit_ridge(view, targets).r2.relu() for view in views)
        fit = _fit_ridge(torch.cat(views, 1), targets)
        sampling_margin = 2 * (1 - fit.r2).relu() / len(targets) ** 0.5
        gains = fit.r2 - separate_r2 - sampling_margin
        for c in (gains > MIN_R2_GAIN).nonzero().flatten().tolist():
            yield _Candidate(float(gains[c]), view_pair, rows.cpu()[has_both], fit, c)


def _find_similar_view_pairs(x: Tensor) -> list[list[int]]:
    """Return the pairs of views with the highest RV coefficient, if it exceeds the minimum."""
    V, _, K = x.shape
    concatenated = x.transpose(0, 1).flatten(1)
    squared_covariance = (concatenated.T @ concatenated).view(V, K, V, K).square().sum((1, 3))
    norms = squared_covariance.diagonal().sqrt() + 1e-20
    rv_coefficients = (squared_covariance / norms / norms[:, None]).triu(1)
    top_values, flat_indices = rv_coefficients.flatten().topk(MAX_VIEW_PAIRS)
    flat_indices = flat_indices[top_values > MIN_RV_COEFFICIENT]
    return [list(divmod(index, V)) for index in flat_indices.tolist()]


def _fit_ridge(x: Tensor, targets: Tensor) -> _RidgeFit:
    """Return the ridge regression whose penalty has the lowest leave-one-out error."""
    mean = x.mean(0, keepdim=True)
    targets = targets - targets.mean(0)
    eigenvalues, eigenvectors = torch.linalg.eigh((x - mean).T @ (x - mean))
    scores = (x - mean) @ eigenvectors
    moments = scores.T @ targets
    solutions = []
    for penalty in RIDGE_PENALTIES:
        inverse = 1 / (eigenvalues.relu() + penalty * eigenvalues.mean() + 1e-20)
        weights = inverse[:, None] * moments
        leverage = scores.square() @ inverse + 1 / len(x)
        errors = (targets - scores @ weights) / (1 - leverage[:, None]).clamp(min=1e-9)
        solutions.append((errors, weights))
    errors, weights = min(solutions, key=lambda solution: float(solution[0].square().sum()))
    return _RidgeFit(
        r2=1 - (errors.square().sum(0) + 1e-9) / (targets.square().sum(0) + 1e-9),
        coefficients=eigenvectors @ weights,
        intercepts=-mean @ eigenvectors @ weights,
        leave_one_out_predictions=targets - errors,
    )
