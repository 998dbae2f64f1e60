"""The one-sided tests of a view, and the issue type that its statistics indicate.

Shapes: S statistics, in the order of `STATISTIC_NAMES`, and T tests.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from viewlab.audit.findings import FLAT, MISMATCH, NOISY, STATISTIC_NAMES

SIZE, SPREAD, ENERGY, DETAIL, ROUGHNESS, UNEXPLAINED, DISAGREEMENT = range(len(STATISTIC_NAMES))
# The tests are the upper tail of each statistic, and the lower tail of those that measure variance.
TEST_STATISTICS = [*range(len(STATISTIC_NAMES)), SIZE, SPREAD, ENERGY, DETAIL]
IS_LOWER_TAIL = np.arange(len(TEST_STATISTICS)) >= len(STATISTIC_NAMES)
# A fault in a view's values lowers its agreement with the others, and a strong signal raises it.
# The exception is a loss of detail, because smoothing also removes noise.
LOWERS_AGREEMENT = np.less(TEST_STATISTICS, np.where(IS_LOWER_TAIL, DETAIL, UNEXPLAINED))


def split_tails(z: Tensor) -> Tensor:
    """Return the z-scores of the tests, `(…, T)`, for those of the statistics, `(…, S)`."""
    return z[..., TEST_STATISTICS] * z.new_tensor(1 - 2 * IS_LOWER_TAIL)


def compute_surprisal(z: Tensor, tail_scale: float) -> Tensor:
    """Return −ln p, `(…, T)`, for `z`, `(…, S)`, under a logistic distribution with `tail_scale`.

    The z-score of each test in `LOWERS_AGREEMENT` is reduced by as much as the view's agreement
    with the others is above its centre.
    """
    excess_agreement = -z[..., DISAGREEMENT, None].nan_to_num().clamp(max=0)
    test_z = split_tails(z) - excess_agreement * z.new_tensor(LOWERS_AGREEMENT)
    return F.softplus(test_z / tail_scale)


def classify_issues(z: Tensor, outlier_z: float) -> Tensor:
    """Return the most likely issue, as an index into `ISSUE_TYPES`, for `z`, `(…, S)`.

    It is that of the largest z-score. But a flat view also disagrees, and can lie far from the
    mean, so a lower tail beyond `outlier_z` takes precedence.
    """
    z = z.nan_to_num()
    lower, upper = -z[..., :ROUGHNESS].amin(-1), z[..., :UNEXPLAINED].amax(-1)
    is_flat = lower > upper.maximum(z[..., DISAGREEMENT]).clamp(max=outlier_z)
    return torch.where(is_flat, FLAT, torch.where(z[..., DISAGREEMENT] > upper, MISMATCH, NOISY))
