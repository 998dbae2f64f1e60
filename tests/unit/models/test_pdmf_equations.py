"""Each loss term of PDMF, against a direct implementation of its equation."""

import math

import numpy as np
import pytest
import torch

import viewlab as vl
from helpers import make_blobs
from viewlab.models.pdmf.network import (
    Decoder,
    compute_annealing_weight,
    compute_column_norm,
    compute_margin_loss,
    compute_reconstruction_loss,
)


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("decoder_type", ["linear", "featurewise", "network"])
def test_reconstruction_loss_column_norm_and_strength_are_eq_3_4_and_11(decoder_type):
    decoder = Decoder(vl.PDMF(decoder=decoder_type, latent_dim=3, hidden=4), [2, 5], 2)
    for parameter in decoder.parameters():
        parameter.data.normal_()
    z, x, view_weights = torch.randn(6, 3), torch.randn(6, 7), torch.rand(6, 2)
    expected = 0.0
    for v, columns in enumerate([slice(0, 2), slice(2, 7)]):
        for i in range(6):
            u = decoder.relations[columns] @ z[i]
            if decoder_type == "featurewise":
                u = u + decoder.g.bend[columns].tanh() * u.abs() + decoder.g.offset[columns]
            elif decoder_type == "network":
                u = decoder.g.networks[v](u[None])[0, 0]
            expected += (view_weights[i, v] * (x[i, columns] - u).square().mean() / 6).item()
    actual = compute_reconstruction_loss(decoder(z), x, decoder.members, view_weights)
    assert actual.item() == pytest.approx(expected, rel=1e-5)

    blocks = np.split(np.abs(decoder.relations.detach().numpy()), [2])
    expected_norm = sum(max(block[:, j]) for block in blocks for j in range(3))
    assert compute_column_norm(decoder.relations, [2, 5]).item() == pytest.approx(expected_norm)
    expected_strength = [block.mean(axis=0) for block in blocks]
    np.testing.assert_allclose(decoder.compute_strength().detach(), expected_strength, rtol=1e-5)


@pytest.mark.parametrize("near_misses", [False, True])
def test_margin_loss_is_eq_5_and_6_and_skips_unlabeled_samples(near_misses):
    z = torch.randn(12, 3, requires_grad=True)
    y = torch.tensor([0, 1, 3, -1] * 3)
    expected = 0.0
    for i, label in enumerate(y.tolist()):
        if label < 0:
            continue
        scores = {
            c: np.mean([(z[j] @ z[i]).item() for j in range(12) if y[j] == c]) for c in (0, 1, 3)
        }
        _, predicted = max((score + (near_misses and c != label), c) for c, score in scores.items())
        expected += max(0, (predicted != label) + scores[predicted] - scores[label]) / 12
    actual = compute_margin_loss(z, y, 4, near_misses)
    assert expected > 0
    assert actual.item() == pytest.approx(expected, rel=1e-5)

    actual.backward()
    assert z.grad[y >= 0].any()
    assert not z.grad[y < 0].any()


def test_fusion_and_guidance_are_eq_12_and_13():
    data = make_blobs()
    model = vl.PDMF(fusion="average", kernel=False, epochs=3, random_state=0).fit(data, data.labels)
    network = model.network_
    x = torch.randn(2, 4, 20)
    encodings = network.msbn(network.encoders(x))
    mean_encoding = (encodings[0] + encodings[1]) / 2
    torch.testing.assert_close(network.fuse(encodings, torch.ones(2, 4, 1)), mean_encoding)
    torch.testing.assert_close(
        network.fuse(encodings, torch.tensor([0.0, 1]).view(2, 1, 1)), encodings[1]
    )

    a, b = network.ab.tolist()
    w = model.strength_ / model.strength_[model.strength_ > 0].mean()
    squared_errors = [
        (model.scales_[index] - 1 / (1 + math.exp(-a * w[index] - b))) ** 2
        for index in np.ndindex(w.shape)
    ]
    guidance = network.compute_guidance(torch.tensor(model.strength_))
    actual = (network.msbn.scale - guidance).square().mean().item()
    assert actual == pytest.approx(np.mean(squared_errors), rel=1e-4)


def test_annealing_weight_decays_over_the_first_10_of_50_epochs():
    epochs = torch.tensor([0, 5, 10, 30])
    actual = compute_annealing_weight(epochs / 50, 0.2).tolist()
    assert actual == pytest.approx([1, 0.5, 0, 0], abs=1e-6)
