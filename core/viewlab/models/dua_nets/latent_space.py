"""Two modifications of the latent vectors h: `sphere` and `jitter`.

Shapes: n samples, D latent dimensions.
"""

from torch import Tensor
from torch.nn import functional as F

from viewlab.models.dua_nets.settings import DUANetsSettings
from viewlab.nn.trainer import Trainer


def constrain_latents(h: Tensor, settings: DUANetsSettings) -> Tensor:
    """With `sphere`, scale each row of `h` to norm √D, so it cannot outgrow the jitter or prior."""
    return F.normalize(h) * h.shape[1] ** 0.5 if settings.sphere else h


def add_jitter(h: Tensor, draw_count: int, settings: DUANetsSettings, trainer: Trainer) -> Tensor:
    """Return `h` plus Gaussian noise, which prevents it from memorising its sample.

    `draw_count` is `len(h)` for independent noise, or 1 for noise that all rows share.
    """
    return h + settings.jitter * trainer.randn(draw_count, h.shape[1]) if settings.jitter else h
