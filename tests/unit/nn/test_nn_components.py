"""The shared layers, optimisers and eigensolver, against reference implementations."""

import numpy as np
import pytest
import torch
from torch.optim.adam import adam

from viewlab.nn.eigensolver import compute_top_eigenvectors
from viewlab.nn.layers import EPS, ViewNorm, finalize_training
from viewlab.nn.optimizers import RowwiseAdam, clip_columns, soft_threshold


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


def test_msbn_pools_over_batch_and_dimensions_as_in_eq_10():
    layer = ViewNorm(2, 3, pooled=True)
    layer.scale.data.normal_()
    layer.offset.data.normal_()
    x = torch.randn(2, 50, 3) * torch.tensor([1, 5, 0.1]) + 2
    normalized = [(view - view.mean()) / (view.var(correction=0) + EPS).sqrt() for view in x]
    expected = torch.stack(normalized) * layer.scale + layer.offset
    torch.testing.assert_close(layer(x), expected)

    finalize_training(layer, lambda: layer(x))
    torch.testing.assert_close(layer(x[:, :1]), expected[:, :1])


@pytest.mark.parametrize("shrinkage", [0.01, 2.0, 40.0, 1e4])
def test_clip_columns_is_the_proximal_operator_of_eq_4(shrinkage):
    weights = torch.randn(303, 4)
    membership = torch.eye(2).repeat_interleave(torch.tensor([3, 300]), dim=1)
    actual = clip_columns(weights, membership, torch.full((2, 4), shrinkage)).numpy()
    for block in (slice(0, 3), slice(3, 303)):
        for j in range(4):
            column = weights[block, j].numpy()
            magnitudes = np.sort(np.abs(column))[::-1]
            levels = (np.cumsum(magnitudes) - shrinkage) / np.arange(1, len(column) + 1)
            level = max(0, levels.max())
            np.testing.assert_allclose(actual[block, j], column.clip(-level, level), atol=1e-4)
            assert level > 0 or not actual[block, j].any()


def test_soft_threshold_is_the_proximal_operator_of_the_l1_norm():
    actual = soft_threshold(torch.tensor([-3.0, -0.5, 0.5, 3]), torch.tensor(1.0))
    assert actual.tolist() == [-2, 0, 0, 2]


def test_rowwise_adam_updates_only_the_batch_and_matches_adam_in_one_dimension():
    latents = RowwiseAdam(torch.ones(4, 1))
    rows = torch.tensor([1, 3])
    expected = torch.ones(2, 1)
    first_moment, second_moment, step_count = torch.zeros(2, 1), torch.zeros(2, 1), torch.zeros(())
    for _ in range(5):
        batch = latents.gather_rows(rows)
        (batch**3).sum().backward()
        latents.scatter_rows(rows, latents.step_rows(rows, batch, torch.tensor(0.1)))
        # The functional form, because `torch.optim.Adam` spends seconds importing the compiler.
        adam(
            params=[expected],
            grads=[3 * expected**2],
            exp_avgs=[first_moment],
            exp_avg_sqs=[second_moment],
            max_exp_avg_sqs=[],
            state_steps=[step_count],
            amsgrad=False,
            beta1=latents.betas[0],
            beta2=latents.betas[1],
            lr=0.1,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )
    torch.testing.assert_close(latents.values[rows], expected)
    assert latents.values[[0, 2]].tolist() == [[1], [1]]


@pytest.mark.parametrize("shape", [(200, 10), (200, 300), (6, 300), (3, 2)])
def test_top_eigenvectors_match_an_exact_svd(shape):
    x = torch.randn(shape) * 0.8 ** torch.arange(shape[1])
    eigenvalues, eigenvectors = compute_top_eigenvectors(x, 4, torch.randn)
    expected = torch.linalg.svdvals(x)[:4] ** 2
    torch.testing.assert_close(eigenvalues[: len(expected)], expected, rtol=1e-2, atol=1e-4)
    score_energy = (x @ eigenvectors).square().sum(0)
    torch.testing.assert_close(score_energy, eigenvalues, rtol=1e-3, atol=1e-4)
