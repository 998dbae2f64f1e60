"""Three modifications of fine-tuning: `jitter`, `view_dropout` and `class_balance`."""

from torch import Tensor
from torch.nn import functional as F

from viewlab.models.pdmf.input_transform import INPUT_NORM
from viewlab.models.pdmf.network import Network
from viewlab.models.pdmf.settings import PDMFSettings
from viewlab.nn.trainer import Trainer


class Regularizer:
    """The regularisation of the encoder inputs, `(V, n, K)`, whose labels are `y`.

    Attributes
    ----------
    class_weights : Tensor of shape (C,)
        The weight of a sample of each class. Regularisation shrinks the evidence for a class but
        not its prior, so without these weights a rare class is never predicted.
    """

    def __init__(self, network: Network, y: Tensor, settings: PDMFSettings) -> None:
        self.settings = settings
        self.jitter_std = settings.jitter * INPUT_NORM * F.normalize(network.gain.sign(), dim=2)
        class_sizes = y.bincount(minlength=network.class_count).clamp(min=1).float()
        self.class_weights = (settings.class_balance * class_sizes.max() / class_sizes).clamp(min=1)
        self.class_weights /= self.class_weights[y].mean()

    def add_jitter(self, x: Tensor, trainer: Trainer) -> Tensor:
        """Add noise to `x` in place. For speed, it is uniform and all views share one draw."""
        if self.settings.jitter:
            K = self.jitter_std.shape[2]
            noise = trainer.rand(x.shape[1], K).sub_(0.5)  # variance 1 / 12
            x[..., :K].addcmul_(noise, self.jitter_std, value=12**0.5)
        return x

    def drop_views(self, view_weights: Tensor, trainer: Trainer) -> Tensor:
        """Return `view_weights` with random views dropped.

        A dropped view keeps a tiny weight, so a sample that loses every view uses them all.
        """
        if not self.settings.view_dropout:
            return view_weights
        keep_mask = trainer.rand(*view_weights.shape) > self.settings.view_dropout
        return view_weights * (keep_mask + 1e-6)
