"""A modification (`balance`) of the weight of each view in Eq. 8.

Shapes: V views, K principal components of a view.
"""

from torch import Tensor

INITIAL_SIGMA2 = 0.3  # tuned: the assumed σ² of a clean view, until it has been estimated
BALANCE_POWER = 0.67  # tuned: 0 weights all components equally, and 1 all views


def compute_loss_weights(
    variance: Tensor, floor: float, widths: list[int], balance: bool
) -> Tensor:
    """Return the weight of each view in the loss, `(V, 1, 1)`, from its `variance`, `(V, 1, K)`.

    As published, Eq. 8 is a mean over each view's features. With `balance`, the weight depends on
    the view's total signal, so a view of 6 features counts less than one of 240.
    """
    width = variance.new_tensor(widths).view(-1, 1, 1)
    signal = (variance / (floor + INITIAL_SIGMA2)).sum(2, keepdim=True)
    weight = (signal + 1e-9) ** -BALANCE_POWER if balance else 1 / width
    # Normalise, so that the initial loss is near 1 on any data. A constant view gets weight 0.
    return 2 * weight * signal.sign() / (weight * signal).sum().clamp(min=1e-9)
