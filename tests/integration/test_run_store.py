"""Stored runs under corrupt files, a full disk, pruning, and several users."""

import errno
import json
import os
from pathlib import Path

import pytest

import viewlab as vl
from helpers import make_blobs
from viewlab.datasets.dataset_import import save_dataset
from viewlab.runs.run import Run, list_runs
from viewlab.runs.spec_builder import build_run_spec, rebuild_run_spec
from viewlab.storage import run_store
from viewlab.storage.dataset_store import list_stored_datasets
from viewlab.storage.ownership import ADMIN_ID
from viewlab.storage.records import FORMAT_VERSION
from viewlab.storage.run_store import RunState


@pytest.mark.parametrize("run_id", ["../../etc", "", "0" * 12, "/tmp", "0" * 12 + "\n"])
def test_id_cannot_name_a_path_outside_the_store(run_id):
    with pytest.raises(vl.RunError, match="There is no run"):
        vl.open_run(run_id)


@pytest.mark.parametrize("file_name", ["spec.json", "summary.json", "result.npz"])
@pytest.mark.parametrize("content", [b"", b"[]", b'{"format": 1}', b"PK\x03\x04 truncated"])
def test_corrupt_run_is_reported_affects_no_other_and_is_retrained(data, file_name, content):
    corrupt_run, intact_run = vl.train(data, "pca"), vl.train(data, "pca", seed=1)
    (corrupt_run.directory / file_name).write_bytes(content)
    with pytest.raises(vl.RunError, match=f"(?i)run {corrupt_run.id} cannot be read"):
        vl.open_run(corrupt_run.id).result()
    assert {run.id for run in list_runs()} == {corrupt_run.id, intact_run.id}
    assert intact_run.result().metrics
    assert vl.train(data, "pca").result().metrics


def test_run_in_a_newer_format_is_reported_and_not_modified(data):
    run = vl.train(data, "pca")
    path = run.directory / "summary.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": FORMAT_VERSION + 1}))
    assert vl.open_run(run.id).get_status().state == RunState.NEWER_FORMAT
    for access_run in (lambda: vl.open_run(run.id).result(), lambda: vl.train(data, "pca")):
        with pytest.raises(vl.RunError, match=f"format {FORMAT_VERSION + 1}, from a newer viewlab"):
            access_run()
    assert json.loads(path.read_text())["format"] == FORMAT_VERSION + 1


def test_full_disk_fails_the_run_and_leaves_no_partial_file(data, home, monkeypatch):
    earlier_run, original_fsync, synced_descriptors = vl.train(data, "pca"), os.fsync, []
    settings = {"epochs": 2}

    def fail_third_sync(descriptor):
        synced_descriptors.append(descriptor)
        if len(synced_descriptors) > 2:  # after the spec and the model
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_third_sync)
    with pytest.raises(OSError, match="No space"):
        vl.train(data, settings=settings)
    with pytest.raises(OSError, match="No space"):
        save_dataset(make_blobs(seed=5))
    run = Run(build_run_spec(data, settings=settings).id)
    assert run.get_status().state == RunState.FAILED
    assert "No space left" in run.get_status().message
    assert not [*run.directory.glob("*.npz"), *home.rglob("*.partial")]
    assert len(list_stored_datasets()) == 1
    monkeypatch.setattr(os, "fsync", original_fsync)
    assert earlier_run.result().metrics
    assert vl.train(data, settings=settings).get_status().state == RunState.DONE


def test_pruning_discards_only_old_unpinned_results_and_keeps_specs(data, monkeypatch):
    runs = [vl.train(data, "pca", seed=seed) for seed in range(5)]
    for age, run in enumerate(reversed(runs)):
        os.utime(run.directory / "spec.json", (1e9 - age, 1e9 - age))
    for run in runs[1:]:
        (run.directory / "kept").unlink()
    runs[1].rename("named")
    monkeypatch.setattr(run_store, "MAX_UNPINNED_RUNS", 2)
    run_store.prune_runs()
    assert [run.get_status().state for run in runs] == ["done", "done", "pruned", "done", "done"]
    assert vl.open_run(runs[2].id).spec.seed == 2


def test_guest_owns_a_run_until_another_user_requests_it(data):
    spec = build_run_spec(data, "pca")
    user_ids = ["guest-1", "guest-1", "guest-2", "guest-1"]
    owners = [Run.create(spec, pin=True, user_id=user_id).owner for user_id in user_ids]
    assert owners == ["guest-1", "guest-1", ADMIN_ID, ADMIN_ID]
    run = Run.create(rebuild_run_spec(spec, data, seed=1), pin=True, user_id="guest-1")
    assert vl.train(data, "pca", seed=1).id == run.id
    assert run.owner == ADMIN_ID


def test_write_is_retried_while_windows_denies_replacing_an_open_file(data, monkeypatch):
    original_replace, denied_paths = Path.replace, []

    def deny_three_times(path, target):
        if denied_paths.count(target) < 3:
            denied_paths.append(target)
            raise PermissionError(13, "Access is denied")
        return original_replace(path, target)

    monkeypatch.setattr(Path, "replace", deny_three_times)
    assert vl.train(data, "pca").get_status().state == RunState.DONE
    assert {"status.json", "summary.json"} <= {path.name for path in denied_paths}
