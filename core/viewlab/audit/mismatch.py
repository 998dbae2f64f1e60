"""The detector of views that belong to another sample.

Shapes: V views, n samples, A anchors, K dimensions of an embedding. In a tensor of pairs, the first
view is the one under test and the second is its predictor.
"""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from viewlab.audit.config import AuditConfig
from viewlab.audit.null_distribution import INLIER_Z, RobustStandardizer
from viewlab.preprocessing.chunking import iter_row_chunks

MAX_ANCHORS, MAX_JOINT_WIDTH = 768, 400  # bounds on time
MIN_ANCHORS, SAMPLES_PER_DIMENSION = 50, 5  # with fewer, an anchor influences its own score
MIN_RANK = 4  # of a view; in fewer dimensions, a sound view often points the wrong way
TAIL_SIZE = 30  # the similarities that estimate how far an unrelated sample leads by chance
MAX_COSINE = 0.99  # keeps Fisher's transform finite
EPSILON = 1e-6


def truncate_embeddings(embeddings: Tensor) -> Tensor:
    """Keep the leading dimensions of `embeddings`, `(V, n, K)`, that a regression can afford."""
    V, n, _ = embeddings.shape
    width = max(MIN_RANK, min(MAX_JOINT_WIDTH // V, n // SAMPLES_PER_DIMENSION))
    return F.normalize(embeddings[..., :width], dim=2)


class MismatchDetector(nn.Module):
    """Test whether a view agrees with the sample's other views as well as in the reference.

    The null hypothesis is that the views come from one sample. Each pair of views has two scores:

    - the cosine between one view and its ridge prediction from the other, and
    - the overlap of their softmax weights on the anchors, which are reference samples.

    The statistic is the sum of a view's scores with the views that are available, standardised
    with the covariance of those scores, so it is valid for any pattern of missing views. A score's
    weight is its drop for permuted pairs, over its variance. An anchor is scored without itself.

    Attributes
    ----------
    permuted_z : Tensor of shape (V, A)
        The z-scores of views from random other samples, which show the test's power.
    """

    def __init__(self, config: AuditConfig) -> None:
        super().__init__()
        self.config, self.standardizer = config, RobustStandardizer()

    def fit(self, embeddings: Tensor, mask: Tensor, min_scale: Tensor) -> Self:
        """Fit to the `embeddings`, `(V, n, K)`, that are in `mask`. The order must be random."""
        rows = (~mask).sum(0).argsort(stable=True)[:MAX_ANCHORS]  # complete samples first
        embeddings, mask = truncate_embeddings(embeddings)[:, rows], mask[:, rows, None]
        ranks = embeddings.any(1, keepdim=True).sum(2, keepdim=True)
        mask = mask & (mask.sum(1, keepdim=True) >= MIN_ANCHORS) & (ranks >= MIN_RANK)
        self.mean = nn.Buffer((embeddings * mask).sum(1, True) / mask.sum(1, True).clamp(min=1))
        u = self._center(embeddings)
        self.anchors, self.anchor_mask = nn.Buffer(u), nn.Buffer(mask)
        identity = torch.eye(u.shape[2], device=u.device)
        self.whitening = nn.Buffer(_compute_inverse_root((u * mask).mT @ u + identity))
        y = u @ self.whitening * mask
        self.coefficients = nn.Buffer(torch.einsum("vnk,wnl->vwkl", y, y))
        # In this metric, the directions that are predicted best count the most.
        residual_covariance = 1.001 * identity - self.coefficients @ self.coefficients.mT
        self.metric = nn.Buffer(_compute_inverse_root(residual_covariance))

        chunks = iter_row_chunks(u.shape[1], len(u) * u.shape[1], u.device)
        scores = [self._score_pairs(u[:, rows], mask[:, rows, 0], (0, 1)) for rows in chunks]
        matched, permuted = torch.cat(scores, 2)
        mean, covariance = _compute_moments(matched)
        permuted_mean, permuted_covariance = _compute_moments(permuted)
        covariance = (covariance + permuted_covariance) / 2
        variance = covariance.diagonal(dim1=1, dim2=2)[:, None] + EPSILON
        self.pair_weights = nn.Buffer((mean - permuted_mean).clamp(min=EPSILON) / variance)
        self.pair_mean, self.pair_covariance = nn.Buffer(mean), nn.Buffer(covariance)
        self.standardizer.fit(self._sum_pairs(matched), min_scale)
        self.permuted_z = nn.Buffer(self.standardizer.transform(self._sum_pairs(permuted))[..., 0])
        return self

    def score_samples(self, embeddings: Tensor, is_predictor: Tensor) -> Tensor:
        """Return the disagreement of each view as a z-score, `(V, n, 1)`; NaN if it is untested.

        Only the views in `is_predictor`, `(V, n)`, are used to test the others.
        """

        def score_views(scores: Tensor, is_used: Tensor) -> Tensor:
            used_scores = scores.where(is_used.T.repeat_interleave(2, 1), torch.nan)
            return self.standardizer.transform(self._sum_pairs(used_scores))

        V, A, _ = self.anchors.shape
        chunks = []
        for rows in iter_row_chunks(embeddings.shape[1], V * A, embeddings.device):
            u, is_used = self._center(embeddings[:, rows]), is_predictor[:, rows]
            (scores,) = self._score_pairs(u, u.any(2) & self.anchor_mask.any(1), shifts=(0,))
            # A swapped view also makes the others disagree, so they are scored again without it.
            z = score_views(scores, is_used)[..., 0].nan_to_num() * is_used
            is_worst = (z == z.amax(0)) & (z > INLIER_Z) & (is_used.sum(0) > 2)
            chunks.append(score_views(scores, is_used & ~is_worst))
        return torch.cat(chunks, 1)

    def find_best_matches(
        self, embeddings: Tensor, view_index: int, rows: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the sample that best predicts the view of each of `rows`, and ln p of its lead.

        The null hypothesis is that the largest similarities have an exponential tail. Then their
        spacings, each times its rank, are alike, and the first is tested against the others.
        """
        y, metric = self._center(embeddings) @ self.whitening, self.metric[view_index]
        weights = self.pair_weights[view_index, 0, ::2, None, None].clone()
        weights[view_index] = 0
        predicted = F.normalize(y @ (self.coefficients[view_index].mT @ metric), dim=2)
        observed = F.normalize(y[view_index, rows] @ metric, dim=2)
        k = min(TAIL_SIZE, y.shape[1] - 2)
        matches, log_p = torch.empty_like(rows), y.new_empty(len(rows))
        for chunk in iter_row_chunks(len(rows), y[..., 0].numel(), y.device):
            similarity = (_transform_cosines(observed[:, chunk] @ predicted.mT) * weights).sum(0)
            best, indices = similarity.topk(k + 2)
            spacings = -best.diff() * torch.arange(1, k + 2, device=y.device)
            ratios = spacings[:, 0] / (spacings[:, 1:].sum(1) + EPSILON)
            matches[chunk], log_p[chunk] = indices[:, 0], -k * ratios.log1p()
        return matches, log_p

    def _center(self, embeddings: Tensor) -> Tensor:
        u = F.normalize(embeddings[..., : self.mean.shape[2]], dim=2)
        return F.normalize(u - self.mean, dim=2) * u.any(2, keepdim=True)

    def _score_pairs(self, u: Tensor, mask: Tensor, shifts: tuple[int, ...]) -> Tensor:
        """Return the scores, `(len(shifts), V, n, 2V)`; NaN unless both views are in `mask`.

        A shift of 1 pairs each view with the other views of the previous sample.
        """
        V, A, _ = self.anchors.shape
        similarity = u @ self.anchors.mT  # (V, n, A)
        total, own_anchor = similarity.sum(0).max(1)
        is_anchor = total > u.square().sum((0, 2)) - 1e-4
        similarity *= self.anchor_mask.mT
        similarity[:, is_anchor, own_anchor[is_anchor]] = 0
        norm = torch.linalg.vector_norm(similarity, dim=2, keepdim=True) / A**0.5
        similarity *= self.config.neighbor_sharpness / (norm + EPSILON)
        neighbors = similarity.softmax(2).transpose(0, 1)  # (n, V, A)

        y = u @ self.whitening
        own_y = y * (self.anchor_mask[:, own_anchor] & is_anchor[:, None])
        predicted = torch.einsum("vwkl,wnl->vwnk", self.coefficients, y)
        predicted -= own_y[:, None] * own_y.square().sum(2, keepdim=True)  # leaves an anchor out
        predicted = F.normalize(predicted @ self.metric, dim=3, eps=1e-4)
        observed = F.normalize(y[:, None] @ self.metric, dim=3)
        is_other = ~torch.eye(V, dtype=torch.bool, device=u.device)[:, None]
        results = []
        for shift in shifts:
            cosine = torch.linalg.vecdot(observed, predicted.roll(shift, 2)).mT
            others = neighbors.roll(shift, 0) if shift else neighbors
            overlap = A * (neighbors @ others.mT).transpose(0, 1)
            scores = torch.stack([_transform_cosines(cosine), (overlap + 0.01).log()], 3)
            is_valid = mask[..., None] & mask.T.roll(shift, 0) & is_other
            results.append(scores.where(is_valid[..., None], torch.nan).flatten(2))
        return torch.stack(results)

    def _sum_pairs(self, scores: Tensor) -> Tensor:
        """Return the standardised shortfall, `(V, n, 1)`, of the `scores` that are not NaN."""
        weights = F.normalize(self.pair_weights * ~scores.isnan(), dim=2, eps=1e-30)
        shortfall = ((self.pair_mean - scores) * weights).nansum(2, keepdim=True)
        variance = (weights @ self.pair_covariance * weights).sum(2, keepdim=True)
        return shortfall / variance.where(variance > EPSILON, torch.nan).sqrt()


def _transform_cosines(cosines: Tensor) -> Tensor:
    """Return Fisher's transform, atanh, by a logarithm, which torch computes much faster."""
    return ((1 / MAX_COSINE + cosines) / (1 / MAX_COSINE - cosines)).log_().div_(2)


def _compute_moments(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the covariance over the samples of `scores`, ignoring NaN."""
    mean, counts = scores.nanmean(1, keepdim=True), (~scores.isnan()).sum(1, keepdim=True)
    deviations = ((scores - mean) / counts.sqrt()).nan_to_num()
    return mean.nan_to_num(), deviations.mT @ deviations


def _compute_inverse_root(matrices: Tensor) -> Tensor:
    """Return matrices R such that R Rᵀ is the inverse of the positive definite `matrices`."""
    return torch.linalg.inv(torch.linalg.cholesky(matrices)).mT
