"""Tests that need a GPU. They import neither Streamlit nor Plotly, so they run on a bare node."""

import numpy as np
import pytest
import torch
from sklearn.base import clone

import viewlab as vl
from helpers import LONG_RUNNING_SETTINGS, make_blobs, score_kmeans, select_rows, wait_until
from synthetic_data import (
    FACTOR_PATTERNS,
    get_factor_pattern,
    make_factor_dataset,
    make_paired_dataset,
)
from viewlab.analysis.uncertainty import compute_auroc
from viewlab.execution.job_queue import JobQueue
from viewlab.execution.process_pool import LocalExecutor
from viewlab.nn import devices, trainer
from viewlab.runs.dataset_registration import ensure_registered
from viewlab.runs.spec_builder import build_run_spec
from viewlab.storage.run_store import RunState

pytestmark = pytest.mark.skipif(devices.list_devices() == ["cpu"], reason="needs a GPU")
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

CPU_AND_GPU = ("cpu", "auto")
VARIANTS = {
    "dua-nets": vl.DUANets(),
    "dua-nets in batches": vl.DUANets(batch_size=50),
    "dua-nets paper": vl.DUANets.paper(epochs=5, warmup_epochs=5, hidden=32),
    "pdmf": vl.PDMF(epochs=5),
    "pdmf-p": vl.PDMF(ablation="P"),
    "pdmf mixture": vl.PDMF(
        epochs=5, pretrain_epochs=9, nonnegative=True, decoder="linear", latent_dim=4
    ),
    "pdmf paper": vl.PDMF.paper(epochs=5, hidden=32),
}


def fit_variant(variant, data):
    return clone(VARIANTS[variant]).set_params(random_state=0).fit(data.views, data.labels)


def test_gpu_scores_match_cpu_scores():
    data = vl.add_noise(vl.load("handwritten"), ["pixels"], strength=1)
    test_mask = np.arange(2000) % 5 == 0
    scores = {}
    for device in CPU_AND_GPU:
        dua_nets = vl.DUANets(random_state=0, device=device).fit(data.views)
        pdmf = vl.PDMF(random_state=0, device=device)
        pdmf.fit(select_rows(data, ~test_mask), data.labels[~test_mask])
        scores[device] = (
            score_kmeans(dua_nets.embedding_, data),
            compute_auroc(dua_nets.uncertainty_[:, 4], data.corrupted[:, 4]),
            dua_nets.uncertainty_.mean(),
            pdmf.score(select_rows(data, test_mask), data.labels[test_mask]),
        )
    assert dua_nets.device_ != "cpu"
    assert scores["auto"] == pytest.approx(scores["cpu"], abs=0.02)


def test_factors_are_detected_on_the_gpu_with_and_without_groups():
    pattern = FACTOR_PATTERNS["pairs"]
    data = make_factor_dataset(pattern)
    model = vl.PDMF(random_state=0).fit(data, data.labels)
    assert get_factor_pattern(model.strength_) == sorted(pattern)
    assert model.view_variance(data).explained.max() > 0.1

    groups = np.arange(150) // 2
    cpu_model, gpu_model = (
        vl.PDMF(random_state=0, device=device).fit(data, data.labels, groups=groups)
        for device in CPU_AND_GPU
    )
    assert get_factor_pattern(cpu_model.strength_) == get_factor_pattern(gpu_model.strength_)


def test_contrasts_are_learned_on_the_gpu():
    data = make_paired_dataset()
    model = vl.PDMF(random_state=0).fit(data[:300], data.labels[:300])
    assert model.score(data[300:], data.labels[300:]) > 0.95


def test_gpu_audit_flags_the_same_views_as_the_cpu_audit():
    corruptions = [
        vl.Corruption(kind=kind, one_view=True, fraction=0.05) for kind in ("swap", "zeros")
    ]
    data = vl.corrupt(vl.load("handwritten"), corruptions)
    cpu_flags, gpu_flags = (vl.audit(data, device=device).flagged for device in CPU_AND_GPU)
    assert (cpu_flags & gpu_flags).sum() > 0.8 * (cpu_flags | gpu_flags).sum() > 0


def test_gpu_audit_finds_duplicates_partners_and_faults_against_a_reference():
    digits = vl.load("handwritten")
    data = vl.corrupt(
        digits[1::2], [vl.Corruption(kind="shuffle", views=["pixels"], fraction=0.05)]
    )
    audit = vl.audit(data[np.r_[:1000, 0]], reference=digits[::2])
    assert audit.flagged[:1000][data.corrupted].mean() > 0.9
    assert audit.table()["partner"].notna().sum() > 35
    assert [0, 1000, "(all)"] in audit.duplicates().to_numpy()[:, :3].tolist()


def test_gpu_worker_trains_and_audits_after_a_canceled_run():
    corruption = vl.Corruption(kind="zeros", views=["b"], fraction=0.1)
    data = ensure_registered(vl.corrupt(make_blobs(sample_count=400), [corruption]))
    with JobQueue(LocalExecutor()) as queue:
        long_spec = build_run_spec(data, settings=LONG_RUNNING_SETTINGS)
        long_run = queue.submit_run(long_spec, "user-1", pin=True)
        wait_until(lambda: long_run.get_progress()["history"])
        queue.unsubscribe("user-1")
        dua_nets_run, pdmf_run = (
            queue.submit_run(build_run_spec(data, model), "user-2", pin=True)
            for model in ("dua-nets", "pdmf")
        )
        wait_until(lambda: not queue.list_active_jobs())
    assert long_run.get_status().state == RunState.CANCELLED
    zeroed_mask = ~data.views["b"].any(axis=1)
    for run in (dua_nets_run, pdmf_run):
        assert run.load_summary()["device"] != "cpu"
        assert run.result().audit.flagged[zeroed_mask, 1].all()
    assert pdmf_run.model("cpu").score(data, data.labels) > 0.9


def test_gpu_study_of_every_network_scores_as_on_the_cpu():
    definition = {
        "datasets": [make_blobs(sample_count=400)],
        "models": ["dua-nets", "pdmf", "tmc", "ecml", "qmf", "cen", "ae2-nets", "dimc"],
        "corruptions": [vl.Corruption(kind="incomplete", fraction=0.2)],
        "seeds": 1,
    }
    cpu_study, gpu_study = (
        vl.study(**definition, device=device, progress=False) for device in CPU_AND_GPU
    )
    gpu_runs = [vl.open_run(point["run"]) for point in gpu_study.points]
    assert "cpu" not in {run.load_summary()["device"] for run in gpu_runs}
    np.testing.assert_allclose(
        gpu_study.summary("accuracy")["mean"], cpu_study.summary("accuracy")["mean"], atol=0.06
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_gpu_model_loads_on_the_cpu(variant, tmp_path):
    data = make_blobs()
    model = fit_variant(variant, data)
    vl.save_model(model, tmp_path / "model.npz")
    gpu_embedding = model.transform(data.views)
    cpu_embedding = vl.load_model(tmp_path / "model.npz", "cpu").transform(data.views)
    # The devices have different random number generators, and so different jitter.
    assert np.corrcoef(gpu_embedding.ravel(), cpu_embedding.ravel())[0, 1] > 0.95


@requires_cuda
@pytest.mark.parametrize("variant", VARIANTS)
def test_cuda_graph_gives_the_same_losses_as_eager_steps(variant, monkeypatch):
    def compute_initial_losses():
        stages = fit_variant(variant, make_blobs()).history_.values()
        return np.concatenate([next(iter(curves.values()))[:30] for curves in stages])

    graph_losses = compute_initial_losses()
    monkeypatch.setattr(trainer, "EAGER_STEP_COUNT", 10**9)
    np.testing.assert_allclose(graph_losses, compute_initial_losses(), rtol=1e-2, atol=1e-2)


@requires_cuda
def test_reserved_memory_does_not_grow_over_many_fits():
    data = make_blobs()
    reserved_bytes = []
    for seed in range(30):
        vl.DUANets(random_state=seed).fit(data.views)
        reserved_bytes.append(torch.cuda.memory_reserved())
    assert reserved_bytes[-1] <= reserved_bytes[5] + (32 << 20)


@requires_cuda
def test_real_out_of_memory_error_retries_with_smaller_batches_and_then_fails():
    data = make_blobs(sample_count=60_000)
    total_bytes = torch.cuda.get_device_properties().total_memory
    model = vl.DUANets(hidden=4096, batch_size=60_000, epochs=4, random_state=0)
    try:
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(2.5e9 / total_bytes)
        assert len(model.fit(data.views).history_["training"]["total"]) > 4
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(1e6 / total_bytes)
        with pytest.raises(vl.TrainingError, match="ran out of memory"):
            model.fit(data.views)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
