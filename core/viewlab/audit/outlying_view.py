"""The detector of views with too much or too little variance.

Shapes: V views, n samples.
"""

from typing import Self

import torch
from torch import Tensor, nn

from viewlab.audit.null_distribution import RobustStandardizer
from viewlab.audit.one_sided_tests import ENERGY


class OutlyingViewDetector(nn.Module):
    """Test whether the variance of a sample's view is that of the reference samples' views.

    The null hypothesis is that the view's values come from the distribution of the reference. The
    statistics are robust z-scores of the logarithms of these measures:

    ============  ============================================================================
    size          The mean absolute value, before scaling.
    spread        The squared distance from the view's mean.
    energy        The squared Mahalanobis distance on the principal components.
    detail        The energy of the residual, which is what the leading components leave.
    roughness     The residual's kurtosis, Σ r⁴ / (Σ r²)², which isolated spikes raise.
    ============  ============================================================================

    `score_unexplained` adds a statistic that also depends on the other views.
    """

    def __init__(self) -> None:
        super().__init__()
        self.measures, self.unexplained = RobustStandardizer(), RobustStandardizer()

    def fit(self, measures: Tensor, mask: Tensor, min_scale: Tensor) -> Self:
        """Fit to the `measures`, `(V, n, 5)`, of the reference rows in `mask`, `(V, n)`."""
        self.measures.fit(measures.where(mask[..., None], torch.nan), min_scale)
        return self

    def score_samples(self, measures: Tensor) -> Tensor:
        """Return the z-scores, `(V, n, 5)`. They are NaN for a missing or untested view."""
        return self.measures.transform(measures)

    def fit_unexplained(self, z: Tensor, disagreement: Tensor, mask: Tensor) -> None:
        """Fit the null distribution of `score_unexplained` to the rows in `mask`."""
        values = z[..., ENERGY, None] + disagreement.nan_to_num()
        self.unexplained.fit(values.where(mask[..., None], torch.nan), z.new_ones(()))

    def score_unexplained(self, z: Tensor, disagreement: Tensor) -> Tensor:
        """Return the z-score, `(V, n, 1)`, of the energy that the other views do not predict.

        Noise raises both the energy and the `disagreement`. A natural outlier has a high energy
        but usually agrees well, so the sum separates the two.
        """
        return self.unexplained.transform(z[..., ENERGY, None] + disagreement.nan_to_num())
