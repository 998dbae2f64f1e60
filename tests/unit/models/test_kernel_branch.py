"""PDMF's kernel branch and the graph smoothing of DUA-Nets, against direct implementations."""

import numpy as np
import torch
from sklearn.kernel_ridge import KernelRidge

import viewlab as vl
from helpers import make_blobs
from viewlab.models.dua_nets.spectral_embedding import SMOOTHING_STEP_COUNT, smooth_over_graph
from viewlab.models.pdmf.kernel_branch import RIDGE_PENALTY, SHARPNESS, KernelBranch


def test_mean_of_the_view_scores_is_kernel_ridge_regression():
    torch.manual_seed(0)
    x, targets = torch.randn(3, 40, 5), torch.eye(4)[torch.arange(40) % 4]
    branch = KernelBranch(3, 5, 40, 4, 8)
    rows, holdout_rows = torch.arange(40).split(32)
    holdout_scores = branch.fit(x, torch.ones(3, 40, 1), targets, rows, holdout_rows)

    offset = x.norm(dim=2).mean().item() / 2
    units = np.pad(x.numpy(), [(0, 0), (0, 0), (0, 1)], constant_values=offset)
    units /= np.linalg.norm(units, axis=2, keepdims=True)
    kernel = np.exp(SHARPNESS * (units @ units.mT - 1)).mean(axis=0)
    for count, scores in ((32, holdout_scores), (40, branch.score_classes(x[:, 32:]))):
        ridge = KernelRidge(RIDGE_PENALTY, kernel="precomputed")
        ridge.fit(kernel[:count, :count], targets[:count] - 0.25)
        expected = ridge.predict(kernel[32:, :count]) + 0.25
        np.testing.assert_allclose(scores.mean(0), expected, atol=1e-4)


def test_kernel_branch_acts_only_through_the_scales():
    data = make_blobs()
    network = vl.PDMF(random_state=0).fit(data, data.labels).network_
    network.kernel.fit_link(network.msbn.scale.mT * network.head.weight, torch.tensor(3.0))
    x = torch.randn(2, 7, network.gain.shape[2])
    encodings = network.encode(x)
    logits, _ = network.classify_views(encodings, torch.ones(2, 7, 1))
    scores = network.kernel.score_classes(x)
    network.kernel = None

    assert not ((encodings - network.encode(x)) * (network.msbn.scale == 0)).any()
    excess = logits - network.classify_views(network.encode(x), torch.ones(2, 7, 1))[0] - 3 * scores
    np.testing.assert_allclose(excess.diff(dim=2), 0, atol=1e-3)  # softmax ignores a constant


def test_graph_smoothing_is_a_lazy_random_walk():
    rng = np.random.default_rng(0)
    x, neighbors, weights = rng.normal(size=(9, 2)), rng.integers(9, size=(9, 3)), rng.random(3)
    adjacency = np.zeros((9, 9))
    np.add.at(adjacency, (np.arange(9)[:, None], neighbors), weights[None])
    adjacency += adjacency.T
    step = (np.eye(9) + adjacency / adjacency.sum(axis=1, keepdims=True)) / 2
    actual = smooth_over_graph(*map(torch.tensor, (x, neighbors, weights)))
    np.testing.assert_allclose(actual, np.linalg.matrix_power(step, SMOOTHING_STEP_COUNT) @ x)
