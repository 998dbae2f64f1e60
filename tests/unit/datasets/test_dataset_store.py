"""Importing, naming, repairing and deleting stored datasets."""

from dataclasses import replace

import numpy as np
import pytest

import viewlab as vl
from helpers import make_blobs, make_injection_dataset
from viewlab.datasets.dataset_import import get_stored_dataset, save_dataset
from viewlab.storage.dataset_store import list_stored_datasets


def test_import_round_trips_and_stays_inside_the_home_directory(home, tmp_path):
    data = make_injection_dataset()
    labels = np.where(np.arange(180) % 7, data.labels, None)
    data = replace(data, labels=labels, notes=("A note.",))
    stored = save_dataset(data)
    loaded = vl.load(stored.name)
    assert loaded.fingerprint == data.fingerprint
    assert loaded.labels.tolist() == data.labels.tolist()
    assert (loaded.feature_names, loaded.notes) == (data.feature_names, ("A note.",))
    assert [path.parent for path in tmp_path.rglob("*.npz")] == [home / "datasets"]
    stored.delete()
    assert list_stored_datasets() == []


def test_conflicting_name_gets_a_suffix_and_overwrites_nothing():
    requested_names = ["x", "X", "toy"]
    names = [
        save_dataset(make_blobs(seed=seed), name).name for seed, name in enumerate(requested_names)
    ]
    assert names == ["x", "X-2", "toy-2"]
    assert save_dataset(make_blobs(seed=0)).name == "x"
    assert vl.load("x").fingerprint == make_blobs(seed=0).fingerprint


def test_truncated_file_hides_no_other_dataset_and_reimport_repairs_it():
    truncated = save_dataset(make_blobs(seed=1), "truncated")
    save_dataset(make_blobs(seed=2), "intact")
    truncated.path.write_bytes(truncated.path.read_bytes()[:200])
    has_error = {stored.name: bool(stored.error_message) for stored in list_stored_datasets()}
    assert has_error == {"truncated": True, "intact": False}
    save_dataset(make_blobs(seed=1), "truncated")
    assert vl.load("truncated").n_samples == 180


def test_reimport_adds_an_alias_and_repairs_a_corrupt_file():
    original = save_dataset(make_blobs(), "first")
    content = bytearray(original.path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    original.path.write_bytes(content)
    with pytest.raises(vl.DataError, match="cannot be read"):
        vl.load("first")
    assert save_dataset(make_blobs(), "second").name == "first"
    assert vl.load("first").fingerprint == vl.load("second").fingerprint == original.fingerprint
    assert save_dataset(make_blobs(seed=1), "second").name == "second-2"
    get_stored_dataset("second").delete()
    assert [stored.name for stored in list_stored_datasets()] == ["second-2"]
