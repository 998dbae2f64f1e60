"""The determinism and the device placement of the baselines."""

import numpy as np
import pytest
import torch

import viewlab as vl
from baseline_helpers import BASELINE_NAMES, build_baseline
from helpers import make_blobs, score_kmeans
from viewlab.models.baselines import KernelRidge, Spectral, ae2_nets, kernel_ridge
from viewlab.models.baselines.network import ViewBatch


@pytest.mark.parametrize("name", [*BASELINE_NAMES, "kernel-ridge", "spectral"])
def test_embedding_is_deterministic_and_independent_of_the_batch(name):
    data = make_blobs(sample_count=90, widths=(1, 6, 8))
    data = vl.corrupt(data, [vl.Corruption(kind="incomplete")])
    first, second = (
        build_baseline(name, epochs=5).fit(data[:60], data.labels[:60]) for _ in range(2)
    )
    embedding = first.transform(data[60:])
    assert np.isfinite(embedding).all()
    np.testing.assert_array_equal(embedding, second.transform(data[60:]))
    np.testing.assert_allclose(embedding[:3], first.transform(data[60:63]), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["tmc", "ecml", "qmf", "cen", "ae2-nets", "dimc"])
def test_network_keeps_all_tensors_on_its_device(name, monkeypatch):
    """The meta device rejects a CPU tensor, as a GPU does, and also any read of a value."""
    monkeypatch.setattr(ae2_nets, "INFERENCE_STEPS", 2)
    data = make_blobs(sample_count=30)
    model = build_baseline(name, epochs=1).fit(data, data.labels)
    cpu_batch = model._make_batch(list(data.views.values()))
    batch = ViewBatch([view.to("meta") for view in cpu_batch.views], cpu_batch.presence.to("meta"))
    model.device_ = "meta"
    model.class_codes_ = torch.tensor(data.labels, device="meta")
    model.network_ = model._build_network(batch).to("meta")
    rows, progress_fraction = torch.arange(9, device="meta"), torch.zeros((), device="meta")
    assert model._compute_loss(batch[rows], rows, progress_fraction).is_meta
    assert model._compute_embedding(batch).shape[0] == 30


def test_kernel_ridge_with_few_anchors_predicts_as_the_exact_solution_does(monkeypatch):
    data = make_blobs(sample_count=300)
    expected = KernelRidge(random_state=0).fit(data[:200], data.labels[:200]).predict(data[200:])
    assert np.mean(expected == data.labels[200:]) > 0.95
    monkeypatch.setattr(kernel_ridge, "MAX_ANCHORS", 50)
    model = KernelRidge(random_state=0).fit(data[:200], data.labels[:200])
    assert np.mean(model.predict(data[200:]) == expected) > 0.97


def test_spectral_embedding_separates_classes():
    data = make_blobs()
    assert score_kmeans(Spectral(latent_dim=3, random_state=0).fit_transform(data), data) > 0.95
