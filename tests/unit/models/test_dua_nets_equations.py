"""Each loss term of DUA-Nets, against a direct implementation of its equation."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats
import torch

import viewlab as vl
from helpers import make_blobs
from viewlab.models.dua_nets.neighbor_prior import compute_contrastive_loss
from viewlab.models.dua_nets.network import compute_gaussian_nll
from viewlab.models.dua_nets.settings import DUANetsConstants

DATA = make_blobs()


def test_nll_matches_the_gaussian_density():
    torch.manual_seed(0)
    error, sigma = torch.randn(4, 5), torch.rand(4, 1) + 0.5
    constant = 5 * math.log(2 * math.pi) / 2
    expected = -scipy.stats.norm.logpdf(error, scale=sigma).sum(axis=1) - constant
    actual = compute_gaussian_nll(error.square().sum(1, keepdim=True), sigma**2, torch.tensor(5))
    np.testing.assert_allclose(actual[:, 0], expected, rtol=1e-5)


@pytest.mark.parametrize("components", [0, 4])
def test_loss_is_eq_8_with_and_without_pca(components):
    settings = {"hidden": 8, "epochs": 5, "warmup_epochs": 5, "components": components}
    model = vl.DUANets.paper(random_state=0, **settings).fit(DATA)
    views = list(DATA.views.values())
    expected = 0
    for v, reconstruction in enumerate(model.inverse_transform(model.embedding_)):
        residual = (views[v] - reconstruction) / views[v].std(axis=0)
        sigma = model.uncertainty_[:, v, None]
        expected += np.mean(residual**2 / (2 * sigma**2) + np.log(sigma))

    network = model.network_
    loss_scale = network.weight.ravel() * torch.tensor([12, 20])  # a constant factor on the loss
    assert loss_scale[0].item() == pytest.approx(loss_scale[1].item())
    data = network.axes.project(model.scaler_, views)
    loss = network.compute_loss(torch.tensor(model.embedding_), data, per_sample_sigma=True)
    assert (loss / loss_scale[0]).item() == pytest.approx(expected, rel=1e-3)


def test_r_nets_differs_from_dua_nets_only_in_sigma():
    noisy = vl.add_noise(DATA, ["b"], strength=5)
    dua_nets = vl.DUANets(epochs=5, random_state=0).fit(noisy)
    r_nets = vl.DUANets(uncertainty=None, epochs=5, random_state=0).fit(noisy)
    for view in ("a", "b"):
        np.testing.assert_array_equal(
            dua_nets.scaler_.transform(noisy)[view], r_nets.scaler_.transform(noisy)[view]
        )
    for name in ("variance", "floor", "weight"):
        assert torch.equal(getattr(dua_nets.network_, name), getattr(r_nets.network_, name))
    assert not np.allclose(dua_nets.embedding_, r_nets.embedding_)


@pytest.mark.parametrize("evidence", [False, True])
def test_sigma_is_the_root_mean_squared_residual_in_standard_deviations(evidence):
    settings = {"scaling": "standard", "components": 4, "epochs": 10, "evidence": evidence}
    model = vl.DUANets(random_state=0, **settings).fit(DATA)
    if evidence:  # training samples get a leave-one-out sigma, so this needs new samples
        views = {name: view + 0.01 for name, view in DATA.views.items()}
        h, sigma = model.transform(views, return_uncertainty=True)
    else:
        views, h, sigma = DATA.views, model.embedding_, model.uncertainty_
    for v, (name, reconstruction) in enumerate(zip(views, model.inverse_transform(h), strict=True)):
        residual = (views[name] - reconstruction) / DATA.views[name].std(axis=0)
        np.testing.assert_allclose(sigma[:, v], np.sqrt((residual**2).mean(axis=1)), rtol=2e-3)


def test_prior_is_a_contrastive_loss():
    h, positives, negatives = np.split(np.random.default_rng(0).standard_normal((11, 4)), [3, 6])
    constants = DUANetsConstants(negative_count=5)
    trainer = SimpleNamespace(rand=lambda count: (torch.arange(count) + 0.5) / count)  # each once

    def compute_affinity(a, b):
        return math.exp(a @ b / 4 / constants.temperature)

    expected = []
    for row, positive in zip(h, positives, strict=True):
        negative_affinity = np.mean([compute_affinity(row, negative) for negative in negatives])
        expected.append(
            -constants.temperature * math.log(compute_affinity(row, positive) / negative_affinity)
        )
    actual = compute_contrastive_loss(
        *map(torch.tensor, (h, positives, negatives)), constants, trainer
    )
    assert actual.item() == pytest.approx(np.mean(expected))
