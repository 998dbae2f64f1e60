"""The equations and edge cases of the baselines."""

import numpy as np
import pytest
import torch

import viewlab as vl
from baseline_helpers import BASELINE_NAMES, build_baseline
from viewlab.models import baselines
from viewlab.models.baselines.rmsl import solve_self_representation
from viewlab.models.registry import MODELS


def test_package_exports_every_registered_baseline_without_optional_dependencies():
    expected = {
        model.estimator_path.partition(":")[2]
        for model in MODELS.values()
        if model.estimator_path.startswith(baselines.__name__) and not model.required_package
    }
    assert {getattr(baselines, name).__name__ for name in baselines.__all__} == expected


@pytest.mark.parametrize("name", BASELINE_NAMES)
def test_embedding_is_finite_for_a_constant_view_and_four_samples(name):
    embedding = build_baseline(name, epochs=20).fit_transform(
        [np.ones((4, 3)), np.eye(4)], [0, 0, 1, 1]
    )
    assert np.isfinite(embedding).all()


def test_tmc_fusion_equals_dempsters_rule():
    evidence = torch.rand(2, 5, 3, generator=torch.Generator().manual_seed(0)) * 9
    strength = (evidence + 1).sum(2, keepdim=True)
    (b1, b2), (u1, u2) = evidence / strength, 3 / strength
    # The rule divides both masses by 1 − conflict, which cancels in their ratio.
    belief, uncertainty = b1 * b2 + b1 * u2 + b2 * u1, u1 * u2
    model = baselines.TMC()
    torch.testing.assert_close(model._fuse_evidence(evidence, None), 3 * belief / uncertainty)


def test_tmc_fusion_of_many_views_does_not_overflow():
    assert baselines.TMC()._fuse_evidence(torch.full((40, 1, 2), 1e4), None).isfinite().all()


def test_rmsl_self_representation_equals_the_ridge_solution():
    x, prior = torch.randn(2, 9, 9, generator=torch.Generator().manual_seed(0))
    expected = (x @ x.T + 2 * prior) @ torch.linalg.inv(x @ x.T + 2 * torch.eye(9))
    torch.testing.assert_close(solve_self_representation(x, prior, 2), expected.fill_diagonal_(0))


@pytest.mark.parametrize(
    ("name", "max_samples"), [("mdcr", 20_000), ("dmf-mvc", 20_000), ("rmsl", 5000)]
)
def test_pairwise_baseline_rejects_too_many_samples(name, max_samples):
    with pytest.raises(vl.DataError, match=f"from 2 to {max_samples:,}"):
        build_baseline(name, epochs=1).fit([np.eye(max_samples + 1, 2)])
