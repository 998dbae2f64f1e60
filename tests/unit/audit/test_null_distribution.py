"""Robust z-scores, test weights and conformal p-values."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from viewlab.audit import null_distribution
from viewlab.audit.null_distribution import RobustStandardizer, compute_conformal_log_p


def draw_surprisal(row_count, seed, test_count=3):
    """Return −ln p of independent tests under their null hypotheses."""
    return torch.tensor(np.random.default_rng(seed).exponential(size=(1, row_count, test_count)))


@pytest.mark.parametrize("fraction", [0, 0.2, 0.45])
def test_standardizer_recovers_the_inliers_location_and_scale(fraction):
    values = np.random.default_rng(0).normal(3, 2, 4000)
    values[: int(4000 * fraction)] += 20
    fitted = RobustStandardizer().fit(torch.tensor(values).view(1, -1, 1), torch.tensor(0.1))
    assert fitted.center.item() == pytest.approx(3, abs=0.15)
    assert fitted.scale.item() == pytest.approx(2, abs=0.15)


def test_standardizer_bounds_the_scale_and_needs_five_values():
    values = torch.ones(2, 8, 1)
    values[1, 4:] = torch.nan
    z = RobustStandardizer().fit(values, torch.tensor(0.5)).transform(values + 1)
    assert (z[0] == 2).all()
    assert z[1].isnan().all()


def test_the_test_that_rejects_samples_gets_most_of_the_weight():
    surprisal = draw_surprisal(2000, 0)
    surprisal[0, :400, 1] += 15
    weights = null_distribution.estimate_test_weights(surprisal)[0, 0]
    assert weights[1] > 5 * weights[[0, 2]].max()


@pytest.mark.parametrize("tail_factor", [1, 10])
def test_p_values_of_exchangeable_rows_are_uniform_for_any_tail(tail_factor):
    new, reference = (tail_factor * draw_surprisal(5000, seed) for seed in (1, 2))
    p_values = compute_conformal_log_p(new, reference, torch.cat([new, reference], 1)).exp()[0]
    assert stats.kstest(p_values, "uniform").statistic < 0.04


@given(st.integers(0, 100))
def test_p_value_is_the_rank_among_the_reference_and_falls_beyond_it(seed):
    reference = torch.linspace(0, 3, 99).view(1, -1, 1)
    value = np.random.default_rng(seed).uniform(0, 3)
    new = torch.tensor([value, 5.0, torch.nan], dtype=torch.float32).view(1, -1, 1)
    actual = compute_conformal_log_p(new, reference, None).exp()[0]
    assert actual[0] == pytest.approx((1 + (reference >= value).sum().item()) / 100, abs=0.011)
    assert actual[1] == pytest.approx(np.exp(-2) / 100, rel=0.01)
    assert actual[2] == 1
