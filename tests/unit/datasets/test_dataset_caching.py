"""The derived properties of a `Dataset` are cached, and are never stale after a user's write."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import viewlab as vl
from helpers import make_blobs
from viewlab.datasets import labels as labels_module
from viewlab.datasets.batch_matching import match_training_views
from viewlab.datasets.catalogue import CATALOGUE
from viewlab.datasets.dataset_import import save_dataset
from viewlab.datasets.loader import as_dataset, load_catalogue_entry
from viewlab.datasets.serialization import read_dataset

DERIVED_PROPERTIES = ("fingerprint", "classes", "class_codes", "labeled_mask", "presence_mask")


def get_derived_properties(data):
    return {name: np.asarray(getattr(data, name)).tolist() for name in DERIVED_PROPERTIES}


def load_from_file(directory):
    data = make_blobs()
    np.savez(directory / "blobs.npz", y=data.labels, **data.views)
    return vl.load(directory / "blobs.npz")


@pytest.mark.parametrize(
    "create_dataset",
    [
        pytest.param(lambda _: make_blobs(), id="constructor"),
        pytest.param(lambda _: vl.load("toy"), id="generated"),
        pytest.param(lambda _: vl.load("handwritten", views=["fourier"]), id="packaged"),
        pytest.param(lambda _: vl.load(save_dataset(make_blobs()).name), id="imported"),
        pytest.param(load_from_file, id="file"),
        pytest.param(lambda _: vl.load("toy")[::2], id="row slice"),
        pytest.param(lambda _: vl.add_noise(vl.load("toy")), id="corrupted"),
    ],
)
def test_write_to_user_dataset_updates_derived_properties(create_dataset, tmp_path):
    data = create_dataset(tmp_path)
    before = get_derived_properties(data)
    get_derived_properties(as_dataset(data))  # as a call of a public function does
    data.labels[:3] = 77
    next(iter(data.views.values()))[0] = np.nan
    after = get_derived_properties(data)
    assert after == get_derived_properties(replace(data))
    assert after == get_derived_properties(as_dataset(data))
    assert {name for name in before if before[name] == after[name]} == {"labeled_mask"}


@pytest.mark.parametrize("dtype", [object, "U40", np.dtypes.StringDType()])
def test_write_to_string_labels_updates_classes(dtype):
    names = [letter * 40 for letter in "abc"]  # too long for StringDType to store inline
    data = make_blobs(labels=np.array(names[:2] * 90, dtype))
    assert data.classes.tolist() == names[:2]
    data.labels[0] = names[2]
    assert data.classes.tolist() == names
    assert data.class_codes[:3].tolist() == [2, 1, 0]


def test_write_to_a_returned_array_does_not_alter_the_cache():
    data = make_blobs()
    data.classes[:] = data.class_codes[:] = 0
    assert data.classes.tolist() == [0, 1, 2]
    assert_array_equal(data.class_codes, data.labels)


def test_unchanged_labels_are_encoded_once(monkeypatch):
    spy = mock.Mock(wraps=labels_module.is_categorical_target)
    monkeypatch.setattr(labels_module, "is_categorical_target", spy)
    data = make_blobs()
    assert get_derived_properties(data) == get_derived_properties(data)
    assert spy.call_count == 1


def test_snapshot_shares_the_arrays_and_leaves_them_writable():
    data = make_blobs()
    snapshot = as_dataset(data)
    assert (data.is_snapshot, snapshot.is_snapshot) == (False, True)
    assert snapshot.views["a"] is data.views["a"]
    assert data.views["a"].flags.writeable
    assert as_dataset(snapshot) is snapshot


@pytest.mark.parametrize(
    "derive",
    [
        pytest.param(lambda data: data[:90], id="rows"),
        pytest.param(lambda data: data.with_views(["b"]), id="with_views"),
        pytest.param(lambda data: data.with_name("other"), id="with_name"),
        pytest.param(lambda data: replace(data, labels=data.labels % 2), id="replace"),
        pytest.param(vl.add_noise, id="corruption"),
        pytest.param(lambda data: match_training_views(data, {"a": 12}, {}), id="batch"),
    ],
)
def test_derived_dataset_inherits_caching_but_no_stale_value(derive):
    snapshot = as_dataset(make_blobs())
    get_derived_properties(snapshot)
    derived, uncached = derive(snapshot), derive(make_blobs())
    assert get_derived_properties(derived) == get_derived_properties(uncached)
    for name in DERIVED_PROPERTIES:
        assert getattr(derived, name) is getattr(derived, name)
    assert not uncached.is_snapshot


def test_internal_loaders_return_snapshots():
    assert read_dataset(save_dataset(make_blobs()).path).is_snapshot
    assert load_catalogue_entry(CATALOGUE["toy"]).is_snapshot


def test_as_dataset_distinguishes_a_list_of_paths_from_a_list_of_views(tmp_path):
    views = make_blobs().views
    for name, view in views.items():
        np.save(tmp_path / f"{name}.npy", view)
    assert list(as_dataset([tmp_path / "a.npy", str(tmp_path / "b.npy")]).views) == ["a", "b"]
    assert list(as_dataset(list(views.values())).views) == ["view-1", "view-2"]
