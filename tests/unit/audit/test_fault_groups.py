"""The conditions under which a group of outliers is faulty."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from viewlab.audit.config import AuditConfig
from viewlab.audit.fault_groups import FaultGroupSearch, predict_leave_one_out
from viewlab.audit.one_sided_tests import DISAGREEMENT, ENERGY, SIZE, split_tails

IS_OUTLIER = np.arange(1000) < 100
NOISE = np.random.default_rng(0).normal(size=(4, 1000))


def build_test_z(values, disagreement, statistic=ENERGY):
    z = torch.zeros(1000, 7, dtype=torch.float64)
    z[:, statistic], z[:, DISAGREEMENT] = torch.tensor(values), torch.tensor(disagreement)
    return split_tails(z).numpy()


def find_faulty_rows(energy=NOISE[0] + 10 * IS_OUTLIER, disagreement=NOISE[1], **changes):
    arguments = {
        "z": build_test_z(energy, disagreement),
        "content": NOISE[2, :, None],
        "other_z": NOISE[3, :, None],
        "score_permuted_rows": lambda: build_test_z(*NOISE[:2]),
        "view_count": 3,
        "config": AuditConfig(),
    }
    return FaultGroupSearch(**arguments | changes).find_faulty_rows()


def test_separated_group_is_faulty_and_a_heavy_tail_is_not():
    assert (find_faulty_rows() == IS_OUTLIER).all()
    heavy_tails = np.random.default_rng(0).laplace(scale=2, size=(100, 1000))
    assert sum(find_faulty_rows(z).any() for z in heavy_tails) <= 7


def test_single_row_must_be_far_enough_to_be_flagged_by_itself():
    is_first = np.arange(1000) == 0
    assert (find_faulty_rows(np.where(is_first, 20, NOISE[0])) == is_first).all()
    assert not find_faulty_rows(np.where(is_first, 4.9, NOISE[0].clip(max=3))).any()


@pytest.mark.parametrize("predictors", ["content", "other_z"])
def test_group_that_the_other_views_predict_is_not_faulty(predictors):
    assert not find_faulty_rows(**{predictors: (NOISE[2] + 2 * IS_OUTLIER)[:, None]}).any()


def test_outliers_in_all_views_are_faulty_if_they_disagree():
    other_z, disagreement = (NOISE[2] + 2 * IS_OUTLIER)[:, None], NOISE[1] + 3 * IS_OUTLIER
    assert (find_faulty_rows(other_z=other_z, disagreement=disagreement) == IS_OUTLIER).all()


def test_group_that_independent_features_produce_is_not_faulty():
    assert not find_faulty_rows(
        score_permuted_rows=lambda: build_test_z(10.0 * IS_OUTLIER, NOISE[1])
    ).any()


def test_majority_is_faulty_if_the_minority_agrees_far_better():
    assert (find_faulty_rows(disagreement=NOISE[1] - 3 * IS_OUTLIER) == ~IS_OUTLIER).all()
    assert not find_faulty_rows(disagreement=NOISE[1] - 0.7 * IS_OUTLIER).any()


@pytest.mark.parametrize(("statistic", "expected_count"), [(ENERGY, 900), (SIZE, 0)])
def test_slightly_better_minority_is_sound_only_if_it_varies_less(statistic, expected_count):
    z = build_test_z(NOISE[0] - 10 * IS_OUTLIER, NOISE[1] - 0.7 * IS_OUTLIER, statistic)
    assert find_faulty_rows(z=z).sum() == expected_count


def test_leave_one_out_predictions_match_refitting():
    x, y = NOISE[:3, :30].T - NOISE[:3, :30].T.mean(axis=0), NOISE[3, :30] - NOISE[3, :30].mean()
    expected = [
        Ridge(fit_intercept=False).fit(np.delete(x, i, 0), np.delete(y, i)).predict(x[[i]])[0]
        for i in range(30)
    ]
    np.testing.assert_allclose(predict_leave_one_out(x, y), expected, atol=1e-5)


def test_statistic_that_is_centered_on_the_removed_rows_is_skipped():
    is_faulty = np.arange(1000) < 500
    z = torch.zeros(1000, 7, dtype=torch.float64)
    z[:, ENERGY] = torch.tensor(NOISE[0] + 30 * is_faulty)
    z[:, SIZE] = torch.tensor(NOISE[1] / 4 + 8 * ~is_faulty)
    z[-6:, SIZE] = 0  # without the rule, only these six rows would remain
    assert (find_faulty_rows(z=split_tails(z).numpy()) == is_faulty).all()
