"""The detector of wrong labels.

Shapes: V views, n samples, m reference samples, K dimensions of an embedding, C classes.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import optimize
from torch import Tensor
from torch.nn import functional as F

from viewlab.audit.config import AuditConfig
from viewlab.audit.findings import MIN_AUDIT_SAMPLES
from viewlab.audit.mismatch import truncate_embeddings
from viewlab.audit.null_distribution import TIE_TOLERANCE
from viewlab.nn.trainer import Trainer
from viewlab.preprocessing.chunking import iter_row_chunks

MAX_REFERENCE_ROWS, MAX_CALIBRATION_ROWS, MAX_CALIBRATION_CELLS = 1500, 750, 30_000  # bound time
MIN_CLASS_SIZE = 3  # a smaller class is not tested
NEIGHBOR_COUNT = 20
# Weak priors of the fit: the precision of a weight, and the mean of the exponential error rate.
WEIGHT_PRECISION, MEAN_ERROR_RATE = 0.3, 0.1


class LabelScores(NamedTuple):
    """The result of `LabelNoiseDetector`. Each tensor has the shape (n,)."""

    p_values: Tensor
    error_probability: Tensor  # the posterior probability that the label is wrong
    suggested_codes: Tensor  # the most probable class, regardless of the label


class LabelNoiseDetector:
    """Test whether a sample comes from the class of its label.

    That is the null hypothesis. The statistic is the likelihood ratio p(x | label) / p(x), which
    does not depend on the size of the class, so a rare class is not suspect. Its null
    distribution in each class is estimated from the reference samples, by importance sampling.

    The ratio is estimated, without the sample itself, by a vote of its neighbours and by a linear
    discriminant. Their two weights and `error_rate` maximise the likelihood of the labels, given
    that a wrong label is drawn from the class frequencies. If the features do not predict the
    labels, the weights are near 0 and no label is suspect.
    """

    def __init__(self, config: AuditConfig) -> None:
        self.config = config

    def fit(self, embeddings: Tensor, class_codes: Tensor, trainer: Trainer) -> Self:
        """Fit to `embeddings`, `(V, n, K)`, which are 0 for an unusable view, and their labels."""
        n, self.class_sizes = len(class_codes), class_codes.bincount()
        self.prior, self.width = self.class_sizes / n, truncate_embeddings(embeddings).shape[2]
        order = trainer.sample_indices(n, n)
        # Rows of small classes come first, so that the reference has every class.
        ranks = trainer.rand(n) * self.class_sizes[class_codes]
        rows = ranks.argsort()[:MAX_REFERENCE_ROWS]
        self.reference = self._join_views(embeddings[:, rows])
        self.reference_codes = class_codes[rows]
        C, x = len(self.prior), self.reference
        self.mean, self.counts = x.mean(0), self.reference_codes.bincount(minlength=C)
        x = x - self.mean
        gram = x.T @ x + torch.eye(x.shape[1], device=x.device)
        self.inverse_gram = torch.linalg.inv(gram)
        self.class_sums = x.T @ F.one_hot(self.reference_codes, C).float()
        self.class_offsets = (self.inverse_gram @ self.class_sums * self.class_sums).sum(0)

        max_rows = max(MIN_AUDIT_SAMPLES, MAX_CALIBRATION_CELLS // C)
        rows = order[: min(MAX_CALIBRATION_ROWS, max_rows)]
        class_scores = self._score_classes(self._join_views(embeddings[:, rows]))
        self._fit_weights(class_scores.cpu().double(), class_codes[rows].cpu())
        # A sample is a draw from p(x). Weighted by its ratio, it is one from p(x | class).
        ratios = (self._compute_posterior(class_scores) / self.prior).nan_to_num()
        self.null_ratios = ratios.T.contiguous().sort().values  # (C, rows)
        self.null_cdf = F.pad(self.null_ratios.cumsum(1) / len(rows), (1, 0))
        return self

    def score_samples(self, embeddings: Tensor, class_codes: Tensor) -> LabelScores:
        """Test the labels `class_codes` of `embeddings`, `(V, n, K)`."""
        chunks, cells_per_row = [], len(self.reference) + len(self.prior)
        for rows in iter_row_chunks(len(class_codes), cells_per_row, embeddings.device):
            codes = class_codes[rows]
            class_scores = self._score_classes(self._join_views(embeddings[:, rows]))
            posterior = self._compute_posterior(class_scores)
            ratio = posterior.gather(1, codes[:, None])[:, 0] / self.prior[codes]
            ratio = ratio.where(self.class_sizes[codes] >= MIN_CLASS_SIZE, torch.inf)
            error = self.error_rate / (self.error_rate + (1 - self.error_rate) * ratio)
            ranks = (self.null_ratios[codes] <= ratio[:, None] * (1 + TIE_TOLERANCE)).sum(1)
            # The sample itself counts as one more draw.
            p_values = self.null_cdf[codes, ranks] + ratio / self.null_ratios.shape[1]
            chunks.append((p_values.clamp(1e-30, 1), error, posterior.argmax(1)))
        return LabelScores(*map(torch.cat, zip(*chunks, strict=True)))

    def _compute_posterior(self, class_scores: Tensor) -> Tensor:
        return (class_scores @ class_scores.new_tensor(self.weights) + self.prior.log()).softmax(1)

    def _join_views(self, embeddings: Tensor) -> Tensor:
        views = F.normalize(embeddings[..., : self.width], dim=2)
        return F.normalize(views.transpose(0, 1).flatten(1))

    def _score_classes(self, x: Tensor) -> Tensor:
        """Return two estimates, `(n, C, 2)`, of ln p(x | class) up to a scale and a constant."""
        m, C = len(self.reference), len(self.prior)
        similarity, indices = (x @ self.reference.T).topk(min(NEIGHBOR_COUNT + 1, m))
        is_reference = similarity[:, :1] > 1 - 1e-5  # such a row is left out of both estimates
        labels = F.one_hot(self.reference_codes[indices], C).float()
        own_label = labels[:, 0] * is_reference
        counts = (self.counts - own_label).clamp(min=1)

        ranks = torch.arange(1, indices.shape[1] + 1, device=x.device) - is_reference.long()
        rank_weights = F.normalize((ranks > 0) / (ranks + 1), p=1)
        votes = (rank_weights[:, None] @ labels)[:, 0] * m / counts

        x = x - self.mean
        solved = x @ self.inverse_gram
        leverage = (solved * x).sum(1, keepdim=True) * is_reference
        products = (solved @ self.class_sums - leverage * own_label) / (1 - leverage)
        offsets = self.class_offsets / self.counts.clamp(min=1) ** 2 / 2
        discriminant = m * (products / counts - offsets)
        return torch.stack([(votes + self.config.label_vote_floor).log(), discriminant / C], 2)

    def _fit_weights(self, class_scores: Tensor, codes: Tensor) -> None:
        """Set `weights` and `error_rate`. The arguments are on the CPU."""
        log_prior = self.prior.log().cpu()
        label_scores = class_scores[torch.arange(len(codes)), codes]

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            weights, error_rate = torch.tensor(parameters[:2]), parameters[2]
            logits = class_scores @ weights + log_prior
            ratio = (label_scores @ weights - logits.logsumexp(1)).exp()[:, None]
            likelihood = error_rate + (1 - error_rate) * ratio
            residuals = label_scores - (logits.softmax(1)[..., None] * class_scores).sum(1)
            gradient = torch.cat([(1 - error_rate) * ratio * residuals, 1 - ratio], 1) / likelihood
            penalty = WEIGHT_PRECISION * weights @ weights / 2 + error_rate / MEAN_ERROR_RATE
            penalty_gradient = np.r_[WEIGHT_PRECISION * parameters[:2], 1 / MEAN_ERROR_RATE]
            loss = float(penalty - likelihood.log().sum())
            return loss, penalty_gradient - gradient.sum(0).numpy()

        bounds = [(0, None), (0, None), (1 / len(codes), 0.5)]
        # Unlike L-BFGS-B, TNC starts no BLAS threads, which would compete with those of torch.
        result = optimize.minimize(
            compute_loss, [1, 1, 0.05], method="TNC", jac=True, bounds=bounds, tol=1e-3
        )
        self.weights, self.error_rate = result.x[:2].tolist(), float(result.x[2])


def score_labels(
    embeddings: Tensor, class_codes: Tensor, config: AuditConfig, trainer: Trainer
) -> LabelScores | None:
    """Test each label against the others, or return None if there are too few to do so.

    A sample that has no label, which is a code of -1, or has no usable view gets NaN and -1.
    """
    rows = ((class_codes >= 0) & embeddings.any(2).any(0)).nonzero()[:, 0]
    class_count = len(class_codes[rows].unique())
    if class_count < 2 or len(rows) < max(MIN_AUDIT_SAMPLES, MIN_CLASS_SIZE * class_count):
        return None
    labeled = embeddings[:, rows], class_codes[rows]
    scores = LabelNoiseDetector(config).fit(*labeled, trainer).score_samples(*labeled)
    return LabelScores(
        *(
            values.new_full(class_codes.shape, fill).index_copy_(0, rows, values)
            for values, fill in zip(scores, (torch.nan, torch.nan, -1), strict=True)
        )
    )
