"""A modification (`emphasis`): features that separate the classes get more weight in the PCA.

PCA follows variance, so it would discard a few informative features among many uninformative ones.
"""

import math

from torch import Tensor

from viewlab.models.pdmf.view_screening import compute_anova

# A feature's variance is doubled if the classes explain this fraction of it, beyond chance.
# Tuned; docs/departures.md measures it.
DOUBLING_VARIANCE_FRACTION = 0.2


def compute_feature_emphasis(z: Tensor, y: Tensor, class_count: int) -> Tensor:
    """Return a weight for each feature of `z`, `(n, d)`. The weights have unit mean square."""
    explained, null_mean, dof = compute_anova(z, y, class_count)
    # The expected maximum of d reduced χ² values, by the Wilson–Hilferty approximation. The
    # threshold is that, but at most four standard deviations above their mean.
    variance = 2 / (9 * dof)
    expected_maximum = (1 - variance + math.sqrt(2 * math.log(z.shape[1] + 1) * variance)) ** 3
    threshold = null_mean * min(expected_maximum, 1 + 4 * (2 / dof) ** 0.5)
    variance_factor = 1 + (explained - threshold).relu() / DOUBLING_VARIANCE_FRACTION
    return (variance_factor / variance_factor.mean()).sqrt()
