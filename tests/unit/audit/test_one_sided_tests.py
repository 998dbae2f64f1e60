"""The one-sided tests of a view, and its issue type."""

import numpy as np
import pytest
import torch
from scipy import stats

from viewlab.audit import one_sided_tests
from viewlab.audit.findings import ISSUE_TYPES, STATISTIC_NAMES


def build_z(**values):
    return torch.tensor([float(values.get(name, 0)) for name in STATISTIC_NAMES])


def test_surprisal_is_logistic_and_agreement_excuses_all_but_a_loss_of_detail():
    actual = one_sided_tests.compute_surprisal(
        build_z(size=-4, energy=5, detail=-6, disagreement=-2), 0.5
    )
    expected = -stats.logistic.logsf([3, 2, 6], scale=0.5)
    np.testing.assert_allclose(actual[[2, 7, 10]], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"detail": 6, "disagreement": 4}, "too noisy"),
        ({"detail": 2, "disagreement": 4}, "not this sample's"),
        ({"size": -5, "spread": 9, "disagreement": 12}, "too flat"),
        ({"size": -2, "spread": 1}, "too flat"),
    ],
)
def test_issue_type(values, expected):
    assert ISSUE_TYPES[one_sided_tests.classify_issues(build_z(**values), 3.5)] == expected
