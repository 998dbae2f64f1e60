"""The function g that follows W in Eq. 3: a network as published, or a modification (`decoder`).

With the network, a row of W corresponds to a hidden unit. Otherwise it corresponds to a feature.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from viewlab.nn.layers import build_view_mlp


class MLPDecoder(nn.Module):
    """A multilayer perceptron for each view's block of columns."""

    def __init__(self, widths: Sequence[int], hidden_width: int) -> None:
        super().__init__()
        self.widths = list(widths)
        self.networks = nn.ModuleList(build_view_mlp(1, [d, hidden_width, d]) for d in widths)

    def forward(self, u: Tensor) -> Tensor:
        blocks = u.split(self.widths, 1)
        outputs = [mlp(block)[0] for mlp, block in zip(self.networks, blocks, strict=True)]
        return torch.cat(outputs, 1)


class FeaturewiseDecoder(nn.Module):
    """A piecewise linear function of each feature, with the slopes 1 ± tanh(`bend`).

    The mean of the two slopes is 1, so the entries of W remain interpretable as loadings.
    """

    def __init__(self, widths: Sequence[int], hidden_width: int) -> None:
        super().__init__()
        self.bend = nn.Parameter(torch.zeros(sum(widths)))
        self.offset = nn.Parameter(torch.zeros(sum(widths)))

    def forward(self, u: Tensor) -> Tensor:
        return torch.addcmul(u, u.abs(), self.bend.tanh()).add_(self.offset)


# By the value of the setting `decoder`. Each takes the views' widths and the hidden width.
DECODER_FACTORIES: dict[str, Callable[[Sequence[int], int], nn.Module]] = {
    "network": MLPDecoder,
    "featurewise": FeaturewiseDecoder,
    "linear": nn.Identity,
}
