"""Optimisers whose state stays on the device, as CUDA graphs require, and proximal operators."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

STANDARD_BETAS = (0.9, 0.999)
SHORT_RUN_BETAS = (0.8, 0.95)  # for fits of a few dozen steps


class _AdamState(NamedTuple):
    first_moment: Tensor
    second_moment: Tensor
    step_count: Tensor


class FusedAdamW:
    """Fused AdamW whose learning rates are multiplied by a tensor at each step.

    It calls PyTorch's functional form, because `torch.optim.AdamW` imports the compiler, which
    takes longer than most fits.

    Parameters
    ----------
    groups : iterable of (parameters, learning_rate, weight_decay)
    betas : (float, float)
        The decay rates of the first and second moments.
    """

    EPS = 1e-10

    def __init__(
        self, groups: Iterable[tuple[Iterable[Tensor], float, float]], betas: tuple[float, float]
    ) -> None:
        self.groups = [
            (list(parameters), learning_rate, weight_decay)
            for parameters, learning_rate, weight_decay in groups
        ]
        self.betas = betas
        self.state = {
            parameter: _AdamState(
                torch.zeros_like(parameter), torch.zeros_like(parameter), parameter.new_zeros(())
            )
            for parameters, _, _ in self.groups
            for parameter in parameters
        }

    def step(self, loss: Tensor, rate_factor: Tensor) -> None:
        """Backpropagate `loss`, and update with each learning rate multiplied by `rate_factor`."""
        for parameter in self.state:
            parameter.grad = None
        loss.backward()
        for parameters, learning_rate, weight_decay in self.groups:
            gradients = {p: p.grad for p in parameters if p.grad is not None}
            states = [self.state[parameter] for parameter in gradients]
            with torch.no_grad():
                adamw(
                    list(gradients),
                    list(gradients.values()),
                    [state.first_moment for state in states],
                    [state.second_moment for state in states],
                    [],
                    [state.step_count for state in states],
                    fused=True,
                    amsgrad=False,
                    beta1=self.betas[0],
                    beta2=self.betas[1],
                    lr=rate_factor * learning_rate,
                    weight_decay=weight_decay,
                    eps=self.EPS,
                    maximize=False,
                )

    def compute_denominator(self, parameter: Tensor) -> Tensor:
        """Return the divisor of the last update, about `learning_rate * gradient / divisor`.

        A proximal step on `parameter` must use the same divisor.
        """
        state = self.state[parameter]
        return _compute_rms(state.second_moment, self.betas[1], state.step_count) + self.EPS


class RowwiseAdam:
    """A free latent vector for each sample, with an Adam that updates only the rows of a batch.

    A dense optimiser would update every row at every step, so the time of an epoch would be
    quadratic in the number of samples.

    Parameters
    ----------
    values : Tensor of shape (n, D)
        The initial vectors. The attribute of this name is updated in place.
    elementwise : bool
        Whether to use standard Adam, with a step size for each element. By default each row has
        one step size, which preserves the direction of its gradient.
    """

    def __init__(self, values: Tensor, elementwise: bool = False) -> None:
        self.values = values.contiguous()
        self.elementwise = elementwise
        self.betas = STANDARD_BETAS if elementwise else SHORT_RUN_BETAS
        self.eps = 1e-8 if elementwise else 1e-16
        self.first_moments = torch.zeros_like(self.values)
        self.second_moments = values.new_zeros(len(values), values.shape[1] if elementwise else 1)
        self.step_counts = values.new_zeros(len(values), 1)

    def gather_rows(self, rows: Tensor) -> Tensor:
        """Return a copy of `values[rows]` that requires a gradient."""
        return self.values.index_select(0, rows).requires_grad_()

    @torch.no_grad()
    def step_rows(self, rows: Tensor, batch: Tensor, learning_rate: Tensor | float) -> Tensor:
        """Return `batch`, the result of `gather_rows(rows)`, after one step along its gradient.

        The caller can apply a constraint to the result before passing it to `scatter_rows`.
        """
        assert batch.grad is not None
        beta1, beta2 = self.betas
        squared_gradient = batch.grad.square()
        if not self.elementwise:
            squared_gradient = squared_gradient.mean(1, keepdim=True)
        first_moments = self.first_moments.index_select(0, rows).lerp_(batch.grad, 1 - beta1)
        second_moments = self.second_moments.index_select(0, rows).lerp(squared_gradient, 1 - beta2)
        step_counts = self.step_counts.index_select(0, rows) + 1
        self.first_moments.index_copy_(0, rows, first_moments)
        self.second_moments.index_copy_(0, rows, second_moments)
        self.step_counts.index_copy_(0, rows, step_counts)
        denominator = _compute_rms(second_moments, beta2, step_counts) + self.eps
        return batch.addcmul(first_moments, -learning_rate / (1 - beta1**step_counts) / denominator)

    def scatter_rows(self, rows: Tensor, batch: Tensor) -> None:
        """Write `batch` to `values[rows]`."""
        self.values.index_copy_(0, rows, batch)


def _compute_rms(second_moment: Tensor, beta: float, step_count: Tensor) -> Tensor:
    """Return the square root of Adam's bias-corrected second moment."""
    return (second_moment / (1 - beta**step_count)).sqrt()


def soft_threshold(values: Tensor, threshold: Tensor) -> Tensor:
    """Shrink `values` towards zero by at most `threshold`: the proximal operator of the L1 norm."""
    return values.sign() * (values.abs() - threshold).clamp(min=0)


def clip_columns(weights: Tensor, membership: Tensor, shrinkage: Tensor) -> Tensor:
    """Apply the proximal operator of the L1,∞ norm to each view's block of rows.

    Each column of a block is clipped at the level that reduces its L1 norm by `shrinkage`, so a
    column with a smaller norm becomes exactly zero.

    Parameters
    ----------
    weights : Tensor of shape (d, D)
        The stacked matrices of the V views.
    membership : Tensor of shape (V, d)
        1 where a row belongs to a view, otherwise 0.
    shrinkage : Tensor of shape (V, D)

    Returns
    -------
    Tensor of shape (d, D)
    """
    magnitudes = weights.abs()
    level = torch.zeros_like(magnitudes)
    # Newton's method from below, on a piecewise linear function. Each iteration about halves the
    # number of entries above the level, so it needs no sort and no convergence test on the host.
    for _ in range(math.ceil(math.log2(len(weights) + 1))):
        excess = (magnitudes - level).relu_()
        remainder = (membership @ excess - shrinkage).relu_()
        clipped_count = (membership @ excess.sign()).clamp_(min=1)
        level.addmm_(membership.T, remainder / clipped_count)
    return weights.clamp(-level, level)
