"""A modification (`relative_sparsity`): the strongest columns of W are exempt from its penalty.

A uniform penalty also biases the columns that it does not set to zero.
"""

from torch import Tensor

from viewlab.models.pdmf.settings import PDMFSettings

# A column is not penalised if it reaches this fraction of the strongest column of its dimension.
# Tuned on the toy problem; docs/departures.md measures it.
EXEMPTION_THRESHOLD = 0.5


def compute_penalty_factor(strength: Tensor, settings: PDMFSettings) -> Tensor:
    """Return a multiplier of the penalty, `(V, D)`, that falls from 1 to 0 as `strength` grows."""
    threshold = EXEMPTION_THRESHOLD * strength.amax(0)
    if settings.has_screened_factors:  # every column is significant, so penalise only faint ones
        threshold = threshold.clamp(max=2 * settings.column_sparsity)
    return (1 - strength / (threshold + 1e-20)).relu()
