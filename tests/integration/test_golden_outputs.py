"""An output cannot change unless the version that identifies it changes too."""

from dataclasses import replace

import pytest

from golden import __main__ as updater
from golden import store
from golden.cases import CORRUPTION_CASES, MODEL_CASES
from viewlab.corruptions import KINDS
from viewlab.models.registry import MODELS
from viewlab.runs import pipeline, spec


@pytest.mark.parametrize("name", store.NAMES)
def test_outputs_change_only_with_their_version(name):
    actual, expected = store.compute_snapshot(name), store.load_snapshot(name)
    assert actual.key == expected.key, "A version or a default changed. Run `make golden`."
    errors = store.find_changed_arrays(name, actual, expected)
    assert not errors, store.describe_missing_increment(name, errors)


def test_every_model_and_corruption_has_golden_outputs():
    assert MODEL_CASES.keys() == MODELS.keys()
    assert CORRUPTION_CASES.keys() == KINDS.keys()


@pytest.fixture
def halved_data(monkeypatch):
    """Inject a fault: the pipeline halves the values of every view."""
    fit_folds = pipeline.fit_folds

    def fit_halved_folds(run_spec, data, *arguments):
        views = {name: view / 2 for name, view in data.views.items()}
        return fit_folds(run_spec, replace(data, views=views), *arguments)

    monkeypatch.setattr(pipeline, "fit_folds", fit_halved_folds)


@pytest.fixture
def saved_names(monkeypatch):
    names = []
    monkeypatch.setattr(store, "save_snapshot", lambda name, snapshot: names.append(name))
    return names


@pytest.mark.usefixtures("halved_data")
def test_update_rejects_a_pipeline_change_without_a_new_version(saved_names):
    assert "its versions did not" in updater.update_snapshot("pipeline-test-time-corruption")
    assert saved_names == []


@pytest.mark.usefixtures("halved_data")
def test_update_accepts_a_pipeline_change_with_a_new_version(saved_names, monkeypatch):
    monkeypatch.setitem(spec.STAGE_VERSIONS, "fit", spec.STAGE_VERSIONS["fit"] + 1)
    assert updater.update_snapshot("pipeline-test-time-corruption") is None
    assert saved_names == ["pipeline-test-time-corruption"]


def test_update_rejects_a_registry_that_ignores_settings(saved_names, monkeypatch):
    spec_class = type(MODELS["pca"])
    build = spec_class.build
    monkeypatch.setattr(
        spec_class, "build", lambda self, preset, settings, **run: build(self, preset, {}, **run)
    )
    assert "its versions did not" in updater.update_snapshot("model-pca")
    assert saved_names == []
