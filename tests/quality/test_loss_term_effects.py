"""Each loss term changes the quantity that it is meant to change."""

import numpy as np
import pytest
import torch

import viewlab as vl
from helpers import make_blobs
from viewlab.models.pdmf.network import compute_margin_loss

DATA = make_blobs()
SMALL_PDMF_SETTINGS = {
    "hidden": 32,
    "latent_dim": 8,
    "pretrain_epochs": 60,
    "epochs": 60,
    "learning_rate": 0.03,
}


def fit_paper_pdmf(labels=DATA.labels, **settings):
    return vl.PDMF.paper(random_state=0, **SMALL_PDMF_SETTINGS | settings).fit(DATA, labels)


def pretrain_paper_pdmf(labels=DATA.labels, **settings):
    """Skip fine-tuning, which changes neither W nor ẑ."""
    return fit_paper_pdmf(labels, ablation="P", **settings)


def test_sigma_network_detects_noisy_samples():
    noisy = vl.add_noise(DATA, ["b"], strength=2)
    settings = {"floor": 0.0, "jitter": 0.1, "prior_weight": 0.0, "latent_dim": 4, "epochs": 150}
    model = vl.DUANets(uncertainty="network", evidence=False, random_state=0, **settings)
    model.fit(noisy)
    sigma, corrupted_mask = model.uncertainty_[:, 1], noisy.corrupted[:, 1]
    assert np.median(sigma[corrupted_mask]) > 4 * np.median(sigma[~corrupted_mask])


def test_neighbor_prior_reduces_within_class_variance():
    def compute_within_class_variance(prior_weight):
        h = vl.DUANets(prior_weight=prior_weight, random_state=0).fit(DATA).embedding_
        return np.mean([h[DATA.labels == label].var(axis=0).sum() for label in range(3)])

    assert compute_within_class_variance(5.0) < compute_within_class_variance(0.0)


def test_reconstruction_loss_trains_w_from_a_random_start():
    model = pretrain_paper_pdmf(decoder="linear", pretrain_epochs=200)
    x = DATA.views["b"] - DATA.views["b"].mean(axis=0)
    assert np.var(x - model.pretrained_ @ model.relations_[1].T) < 0.1 * np.var(x)


def test_column_sparsity_sets_columns_of_w_to_zero():
    assert (pretrain_paper_pdmf(column_sparsity=0.0).strength_ != 0).all()
    assert (pretrain_paper_pdmf(column_sparsity=0.2).strength_ == 0).any()


def test_margin_weight_lowers_the_margin_loss():
    labels = np.arange(len(DATA)) // 60  # unrelated to the structure that reconstruction finds

    def compute_final_loss(model, near_misses):
        z = torch.tensor(model.pretrained_)
        return compute_margin_loss(z, torch.tensor(labels), 3, near_misses)

    unweighted = pretrain_paper_pdmf(labels, margin_weight=0.0)
    for near_misses, max_ratio in [(False, 0.95), (True, 0.5)]:
        weighted = pretrain_paper_pdmf(labels, near_misses=near_misses, margin_weight=10.0)
        baseline_loss = compute_final_loss(unweighted, near_misses)
        assert compute_final_loss(weighted, near_misses) < max_ratio * baseline_loss


@pytest.fixture(scope="module")
def guided_models():
    """Models with strong guidance and no penalty on the scales, by ablation."""
    settings = {"anneal": 1.0, "scale_sparsity": 0.0, "guide_weight": 100.0}
    return {name: fit_paper_pdmf(ablation=name, **settings) for name in (None, "Nz", "Ng")}


def test_scale_sparsity_sets_scales_to_zero():
    assert (fit_paper_pdmf(scale_sparsity=0.0, pretrain_epochs=10).scales_ != 0).all()
    assert (fit_paper_pdmf(scale_sparsity=0.1, pretrain_epochs=10, epochs=200).scales_ == 0).any()


def test_auxiliary_loss_pulls_z_towards_the_pretrained_latents(guided_models):
    def compute_distance(model):
        return np.mean((model.transform(DATA) - model.pretrained_) ** 2)

    assert compute_distance(guided_models[None]) < 0.5 * compute_distance(guided_models["Nz"])


def test_guidance_loss_pulls_the_scales_towards_their_guidance(guided_models):
    def compute_distance(model):
        return np.abs(model.scales_ - model.guidance_).mean()

    assert compute_distance(guided_models[None]) < 0.5 * compute_distance(guided_models["Ng"])


def test_task_loss_trains_the_classifier():
    assert fit_paper_pdmf(ablation="F", task_weight=0.0).score(DATA, DATA.labels) < 0.9
    assert fit_paper_pdmf(ablation="F").score(DATA, DATA.labels) > 0.9
