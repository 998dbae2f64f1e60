"""The digest of a custom estimator changes whenever the code that it can reach changes."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest
from sklearn.pipeline import make_pipeline

import viewlab as vl
from custom_estimators import Linear, replace_in_file, unload_lab_package, write_lab_package
from viewlab.models.custom.fingerprint import (
    Fingerprint,
    compute_package_digest,
    list_package_files,
)
from viewlab.models.custom.pickling import deserialize_estimator, serialize_estimator
from viewlab.models.custom.registration import register_model
from viewlab.models.registry import find_model


class PDMFSubclass(vl.PDMF):
    pass


class GlobalImportEstimator(Linear):
    def fit(self, views, y):
        return super().fit(vl.Scaler().fit_transform(views), y)


class DeferredImportEstimator(Linear):
    def fit(self, views, y):
        from viewlab import Scaler

        return super().fit(Scaler().fit_transform(views), y)


@pytest.fixture
def lab_directory(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write_lab_package(tmp_path)
    unload_lab_package()


@pytest.fixture
def edit_viewlab(tmp_path, monkeypatch):
    """A function that edits one of viewlab's files, and simulates a restart of the process.

    The files that are hashed are those of a copy of a subpackage, outside site-packages.
    """
    directory = tmp_path / "viewlab"
    shutil.copytree(Path(vl.__file__).parent / "nn", directory / "nn")
    monkeypatch.setattr(vl.__spec__, "submodule_search_locations", [str(directory)])

    def clear_caches():
        list_package_files.cache_clear()
        compute_package_digest.cache_clear()

    def edit_source():
        with (directory / "nn" / "trainer.py").open("a") as file:
            file.write("EDITED = True\n")
        clear_caches()

    clear_caches()
    yield edit_source
    clear_caches()


@pytest.mark.parametrize(
    ("file_name", "old", "new", "changes_digest"),
    [
        ("model.py", '"""A model."""', '"""Another docstring."""\n\n    # A comment.', False),
        ("tools.py", "def get_two():", 'def get_two():\n    """A new docstring."""', False),
        ("model.py", "+ self.offset", "- self.offset", True),
        ("model.py", "offset=0", "offset=5", True),
        ("model.py", '{"one": 1}', '{"one": 5}', True),
        ("model.py", "return 8", "return 5", True),
        ("tools.py", "return 2", "return 5", True),
        ("tools.py", "return 16", "return 5", True),
        ("deferred.py", "FOUR = 4", "FOUR = 5", True),
    ],
)
def test_digest_changes_with_code_but_not_with_comments_or_docstrings(
    lab_directory, file_name, old, new, changes_digest
):
    def compute_digest():
        unload_lab_package()
        return Fingerprint(importlib.import_module("lab.model").Model()).digest

    original_digest = compute_digest()
    replace_in_file(lab_directory / file_name, old, new)
    assert (compute_digest() != original_digest) == changes_digest


@pytest.mark.parametrize(
    ("build_estimator", "uses_viewlab"),
    [
        pytest.param(lambda: make_pipeline(vl.Scaler(), Linear()), True, id="pipeline"),
        pytest.param(PDMFSubclass, True, id="subclass"),
        pytest.param(GlobalImportEstimator, True, id="global import"),
        pytest.param(DeferredImportEstimator, True, id="deferred import"),
        pytest.param(Linear, False, id="independent"),
    ],
)
def test_edit_of_viewlab_changes_the_version_of_estimators_that_use_it(
    edit_viewlab, build_estimator, uses_viewlab
):
    def get_version():
        return find_model(register_model(build_estimator()).name).get_version()

    original_version = get_version()
    assert get_version() == original_version
    edit_viewlab()
    assert (get_version() != original_version) == uses_viewlab


def test_viewlab_is_hashed_by_all_its_files_and_not_pickled_by_value():
    fingerprint = Fingerprint(vl.Scaler())
    source_files = {str(path) for path in Path(vl.__file__).parent.rglob("*.py")}
    assert set(fingerprint.list_source_files()) == source_files
    assert not fingerprint.local_modules


def test_payload_is_rejected_by_a_worker_with_a_different_viewlab(edit_viewlab):
    payload = serialize_estimator(vl.Scaler())
    assert isinstance(deserialize_estimator(payload), vl.Scaler)
    edit_viewlab()
    with pytest.raises(vl.RunError, match=r"package viewlab .* its version differs"):
        deserialize_estimator(payload)
