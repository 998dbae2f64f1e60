"""A modification (`kernel`): each encoder has a second branch, fitted by kernel ridge regression.

A perceptron memorises a weak view, and learns little from a few samples of each class. Ridge
regression with a sum of one RBF kernel for each view has neither fault, and its prediction is a sum
over the views, as Eq. 12 is. Each view's term is mapped to the dimensions of its non-zero γ.

Shapes: V views, n samples, A anchors, K principal components, D latent dimensions, C classes.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from viewlab.preprocessing.chunking import iter_row_chunks

MAX_ANCHORS = 2000  # training rows that the regression is fitted to; bounds time and memory
# Tuned; docs/departures.md names the data, and `benchmarks/ablations.py` ablates each constant.
SHARPNESS = 4.0  # the kernel is exp(SHARPNESS * (cosine - 1))
RIDGE_PENALTY = 0.2


class KernelBranch(nn.Module):
    """The regression of the classes on the encoder inputs. The buffers are keys in model files."""

    anchors: Tensor  # (V, A, K + 1): unit vectors
    coefficients: Tensor  # (V, A, C)
    intercepts: Tensor  # (C,)
    link: Tensor  # (V, C, D): maps a view's class scores to its encoding before γ
    bandwidth: Tensor  # (2,): SHARPNESS, and the constant coordinate of `_map_to_sphere`

    def __init__(
        self, view_count: int, width: int, sample_count: int, class_count: int, latent_dim: int
    ) -> None:
        super().__init__()
        anchor_count = min(sample_count, MAX_ANCHORS)
        self.register_buffer("anchors", torch.zeros(view_count, anchor_count, width + 1))
        self.register_buffer("coefficients", torch.zeros(view_count, anchor_count, class_count))
        self.register_buffer("intercepts", torch.zeros(class_count))
        self.register_buffer("link", torch.zeros(view_count, class_count, latent_dim))
        self.register_buffer("bandwidth", torch.tensor([SHARPNESS, 0.0]))

    def fit(
        self, x: Tensor, view_weights: Tensor, targets: Tensor, rows: Tensor, holdout_rows: Tensor
    ) -> Tensor:
        """Fit to `rows` and `holdout_rows`, and return the scores of the latter from the former.

        `x`, `(V, n, K)`, and `view_weights`, `(V, n, 1)`, come from `build_encoder_inputs`.
        `targets` has shape `(n, C)`, and the result `(V, len(holdout_rows), C)`.
        """
        anchor_rows = torch.cat([rows, holdout_rows])[: self.anchors.shape[1]]
        A, V = len(anchor_rows), len(x)
        self.bandwidth[1] = x[:, anchor_rows].norm(dim=2).mean() / 2
        self.anchors[:, :A] = anchors = self._map_to_sphere(x[:, anchor_rows])
        shares = F.normalize(view_weights[:, anchor_rows], p=1, dim=0)  # as in Eq. 12
        gram = torch.eye(A, device=x.device).mul_(RIDGE_PENALTY)
        for view, share in zip(anchors, shares, strict=True):
            gram.addcmul_(self._compute_kernel(view, view).mul_(share), share.T, value=V)
        factor = torch.linalg.cholesky(gram)
        self.intercepts = targets[anchor_rows].mean(0)
        residuals = targets[anchor_rows] - self.intercepts

        def solve_for_first_anchors(count: int) -> None:
            # A leading block of a Cholesky factor is the factor of that block.
            solution = torch.cholesky_solve(residuals[:count], factor[:count, :count])
            self.coefficients[:, :count] = V * shares[:, :count] * solution

        solve_for_first_anchors(min(A, len(rows)))
        holdout_scores = self.score_classes(x[:, holdout_rows])
        solve_for_first_anchors(A)
        return holdout_scores

    def fit_link(self, logit_maps: Tensor, weight: Tensor) -> None:
        """Set `link`, so that the branch adds `weight` times its scores to each view's logits.

        `logit_maps`, `(V, D, C)`, is γ times the classifier's weights. A view with fewer than
        C − 1 non-zero scales adds the least-squares approximation of its scores.
        """
        centered = logit_maps - logit_maps.mean(2, keepdim=True)  # softmax ignores the mean
        self.link = weight * torch.linalg.pinv(centered.cpu(), rtol=0.01).to(weight.device)

    def score_classes(self, x: Tensor) -> Tensor:
        """Return each view's term of the regression, `(V, n, C)`, for the encoder inputs `x`."""
        scores = self.intercepts.repeat(*x.shape[:2], 1)
        for v, view in enumerate(self._map_to_sphere(x)):
            for rows in iter_row_chunks(len(view), self.anchors.shape[1], x.device):
                kernel = self._compute_kernel(view[rows], self.anchors[v])
                scores[v, rows] += kernel @ self.coefficients[v]
        return scores

    def _map_to_sphere(self, x: Tensor) -> Tensor:
        """Normalise each row, after appending a constant through which its length is kept."""
        return F.normalize(torch.cat([x, self.bandwidth[1].expand(*x.shape[:2], 1)], 2), dim=2)

    def _compute_kernel(self, x: Tensor, anchors: Tensor) -> Tensor:
        sharpness = self.bandwidth[0]
        return torch.addmm(-sharpness, sharpness * x, anchors.T).exp_()
