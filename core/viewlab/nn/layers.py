"""Layers with separate parameters for each view, so that all views run in one batched product.

Shapes: V views, n samples.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

EPS = 1e-5


class ViewLinear(nn.Module):
    """A linear layer for each view, from `(V, n, in_features)` to `(V, n, out_features)`.

    An input of shape `(n, in_features)` is broadcast to all views.
    """

    def __init__(self, view_count: int, in_features: int, out_features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(view_count, in_features, out_features))
        self.bias = nn.Parameter(torch.zeros(view_count, 1, out_features))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)


class ViewNorm(nn.Module):
    """Normalisation of each view, then a scale and an offset for each dimension (PDMF's Eq. 9).

    With `pooled`, the mean and variance are taken over the batch and the dimensions (Eq. 10),
    which is Multi-view Sparse Batch Normalisation (MSBN). Otherwise they are taken over the batch
    only, which is standard batch normalisation.

    There are no running averages: `finalize_training` sets the statistics used for inference.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, view_count: int, width: int, pooled: bool) -> None:
        super().__init__()
        self.pooled = pooled
        self.scale = nn.Parameter(torch.ones(view_count, 1, width))
        self.offset = nn.Parameter(torch.zeros(view_count, 1, width))
        self.register_buffer("mean", torch.zeros(view_count, 1, 1 if pooled else width))
        self.register_buffer("variance", torch.ones_like(self.mean))

    def forward(self, x: Tensor) -> Tensor:
        is_training_step = self.training and torch.is_grad_enabled()
        if is_training_step and self.pooled:
            normalized = F.layer_norm(x, x.shape[1:], eps=EPS)
        elif is_training_step:
            normalized = torch.stack(
                [F.batch_norm(view, None, None, training=True, eps=EPS) for view in x]
            )
        else:
            if self.training:  # a pass without gradients, as in `finalize_training`
                dims = (1, 2) if self.pooled else 1
                self.variance, self.mean = torch.var_mean(x, dims, correction=0, keepdim=True)
            normalized = (x - self.mean) * (self.variance + EPS).rsqrt()
        return torch.addcmul(self.offset, normalized, self.scale)


def build_view_mlp(
    view_count: int, widths: Sequence[int], norm: str | None = None
) -> nn.Sequential:
    """Return a multilayer perceptron with ReLU activations for each view.

    Parameters
    ----------
    view_count : int
    widths : sequence of int
        The widths of the input, of each hidden layer and of the output.
    norm : {None, "batch", "pooled"}
        The `ViewNorm` of each hidden layer.

    Returns
    -------
    nn.Sequential
        The layers, whose weights are zero until `initialize_weights` is called.
    """
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise(widths[:-1]):
        layers.append(ViewLinear(view_count, in_features, out_features))
        if norm:
            layers.append(ViewNorm(view_count, out_features, pooled=norm == "pooled"))
        layers.append(nn.ReLU(inplace=True))
    return nn.Sequential(*layers, ViewLinear(view_count, *widths[-2:]))


@torch.no_grad()
def initialize_weights(module: nn.Module, randn: Callable[..., Tensor]) -> None:
    """Draw the weights of every `ViewLinear` in `module` from `randn`, with variance 1 / fan-in."""
    for layer in module.modules():
        if isinstance(layer, ViewLinear):
            layer.weight.copy_(randn(*layer.weight.shape) / layer.weight.shape[1] ** 0.5)


@torch.no_grad()
def zero_output_layer(mlp: nn.Sequential) -> None:
    """Set the parameters of the last layer to zero, so that the output of `mlp` is zero."""
    for parameter in mlp[-1].parameters():
        parameter.zero_()


@torch.no_grad()
def finalize_training(module: nn.Module, forward: Callable[[], object]) -> None:
    """Set each `ViewNorm`'s statistics from one call of `forward`, and then freeze `module`."""
    module.train()
    forward()
    module.eval().requires_grad_(False).zero_grad()
