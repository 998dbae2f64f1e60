"""A CPU fit whose training step would exceed the memory limit is rejected before it starts."""

import os

import numpy as np
import pytest

import viewlab as vl
from helpers import make_blobs
from viewlab.nn.trainer import Trainer
from viewlab.system import resources

pytestmark = pytest.mark.skipif(not hasattr(os, "sysconf"), reason="Windows has no memory limit")

DATA = make_blobs(sample_count=300)
MIB = 2**20


@pytest.fixture
def set_cgroup_limit(tmp_path, monkeypatch):
    """A function that sets the limit, in bytes, of a fake cgroup v2 that contains this process."""
    (tmp_path / "membership").write_text("0::/\n")
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(resources, "CGROUP_MOUNT_DIRECTORY", tmp_path)
    return lambda byte_count: (tmp_path / "memory.max").write_text(f"{byte_count}\n")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (vl.DUANets(hidden=4096), "training step of 300 samples with hidden=4096 .* 47 MiB"),
        (vl.PDMF(hidden=4096), "fine-tuning step of 100 samples with hidden=4096 .* 16 MiB"),
        (vl.PDMF(hidden=4096, decoder="network"), "pre-training step of 300 samples with hidden"),
    ],
    ids=["dua-nets", "pdmf", "pdmf with a network decoder"],
)
def test_oversized_step_is_rejected_with_the_default_batch_size(model, message, set_cgroup_limit):
    set_cgroup_limit(8 * MIB)
    assert model.batch_size == 0
    with pytest.raises(vl.TrainingError, match=f"{message}.*limited to 8 MiB.*batch_size.*hidden"):
        model.set_params(device="cpu").fit(DATA, DATA.labels)


def test_oversized_pretraining_step_is_attributed_to_the_feature_count(set_cgroup_limit):
    set_cgroup_limit(8 * MIB)
    data = make_blobs(sample_count=300, widths=(1000, 1000))
    with pytest.raises(vl.TrainingError, match=r"300 samples with 2,000 features.*most_variable"):
        vl.PDMF(device="cpu").fit(data, data.labels)


@pytest.mark.parametrize("model_class", [vl.DUANets, vl.PDMF])
def test_smaller_batch_size_makes_a_rejected_fit_acceptable(model_class, set_cgroup_limit):
    set_cgroup_limit(2 * MIB)
    model = model_class(hidden=1024, epochs=3, random_state=0, device="cpu")
    with pytest.raises(vl.TrainingError, match="needs about"):
        model.fit(DATA, DATA.labels)
    assert model.set_params(batch_size=50).fit(DATA, DATA.labels).history_


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("model_class", [vl.DUANets, vl.PDMF])
def test_presets_are_accepted_on_100_000_samples_within_1_gib(
    model_class, preset, set_cgroup_limit, monkeypatch
):
    set_cgroup_limit(1024 * MIB)
    monkeypatch.setattr(model_class, "_train", lambda *arguments: None)  # only the guard runs
    view = np.arange(100_000, dtype=np.float32)[:, None]
    model = model_class.paper(device="cpu") if preset == "paper" else model_class(device="cpu")
    assert model.fit([view] * 6, np.arange(100_000) % 2).network_ is not None


@pytest.mark.parametrize(
    "model",
    [
        vl.DUANets(epochs=1, warmup_epochs=1),
        vl.DUANets(epochs=1, batch_size=70),
        vl.PDMF(epochs=1, pretrain_epochs=1, doubt_labels=False),
        vl.PDMF(epochs=1, ablation="F", batch_size=70, doubt_labels=False),
        vl.PDMF(pretrain_epochs=1, ablation="P"),
    ],
    ids=repr,
)
def test_guard_uses_the_batch_size_of_each_training_stage(model, monkeypatch):
    checked_steps, trained_sizes = [], {}
    run_stage = Trainer.run_stage

    def record_batch_size(trainer, stage, step, batches, *arguments, **options):
        trained_sizes[stage] = batches.batch_size
        run_stage(trainer, stage, step, batches, *arguments, **options)

    monkeypatch.setattr(Trainer, "run_stage", record_batch_size)
    monkeypatch.setattr(
        "viewlab.models.network_estimator._check_memory_budget", checked_steps.extend
    )
    partial_labels = np.where(np.arange(300) % 5, DATA.labels, np.nan)
    model.set_params(device="cpu", evidence=False).fit(DATA, partial_labels)
    assert {step.stage: step.batch_size for step in checked_steps} == trained_sizes
