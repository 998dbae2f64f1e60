"""The app trains installed custom estimators, and never imports a name that a user supplies."""

import shutil
import sys

import pytest

import viewlab as vl
from apptest_helpers import click_button, count_charts, open_page, rerun_until_idle, train_from_form
from viewlab.models.custom import discovery
from viewlab.studies.definition import Study
from viewlab.studies.planning import plan_study
from viewlab.ui import services
from viewlab.ui.run_forms import build_train_query

PLUGIN_SOURCE = """
import pathlib
import numpy as np

pathlib.Path(__file__).with_name("imported").touch()

class Constant:
    def __init__(self, seed=0, add=0.0):
        self.seed, self.add = seed, add

    def fit(self, views):
        return self

    def transform(self, views):
        return np.full((len(next(iter(views.values()))), 2), 100 + self.seed + self.add)
"""


@pytest.fixture
def plugin_directory(shared_home_path, monkeypatch):
    """A directory on `sys.path` that contains `lab_plugin.py`.

    Its path is the same in every test, because each value of `sys.path` starts a fork server.
    """
    directory = shared_home_path.with_name("plugins")
    directory.mkdir()
    (directory / "lab_plugin.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setattr(discovery, "_inspections", {})
    yield directory
    services.stop_services()  # the workers have imported the plugin
    shutil.rmtree(directory)


def train_and_open_run(**query):
    """Train from the form with `query`, and return the finished run."""
    app = train_from_form(**query)
    assert not app.error
    return vl.open_run(app.session_state["active_run_id"])


def test_entry_point_model_trains_and_source_edit_changes_run(plugin_directory):
    metadata_directory = plugin_directory / "lab-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(
        "[viewlab.models]\nconstant = lab_plugin:Constant\nbroken = lab_plugin:Absent\n"
    )
    parameters = {"model.seed": "5", "model.add": "0.5"}
    original_run = train_and_open_run(data="toy", model="constant", **parameters)
    query = build_train_query(original_run.spec)
    assert train_and_open_run(**query).id == original_run.id

    (plugin_directory / "lab_plugin.py").write_text(PLUGIN_SOURCE.replace("100 +", "2000 +"))
    runs = [original_run, train_and_open_run(**query)]
    assert [run.result().arrays.embedding[0, 0] for run in runs] == [105.5, 2005.5]
    assert [run.is_outdated for run in runs] == [True, False]

    app = open_page("studies", data="toy", models="constant", axis="model.seed")
    assert any("9 runs" in line.value for line in app.markdown)
    assert "cannot be imported" in open_page("train", model="broken").error[0].value
    assert "lab_plugin" not in sys.modules


def test_url_study_file_and_stored_run_trigger_no_import(plugin_directory, monkeypatch):
    name, import_marker = "lab_plugin:Constant", plugin_directory / "imported"
    study = vl.study(datasets=["toy"], models=[name], seeds=1, progress=False)
    run = vl.open_run(study.points[0]["run"])
    del sys.modules["lab_plugin"], discovery.registered_models[name]
    import_marker.unlink()

    assert "model must be one of" in open_page("train", model=name).warning[0].value
    assert "models must be one of" in open_page("studies", models=name).warning[0].value
    assert count_charts(open_page("studies", study=study.id)) == 1
    with pytest.raises(vl.SettingError, match="not offered here"):  # as for an uploaded file
        plan_study(Study.from_toml(study.study.to_toml().encode(), "upload.toml"), download=False)
    rerun_app = click_button(open_page("runs", run=run.id), "Rerun with changes")
    run.discard_results()
    for app in (
        rerun_app,
        click_button(open_page("train", run=run.id), "Train it again"),
        click_button(open_page("studies", study=study.id), "Resume"),
    ):
        assert "not offered here" in app.error[0].value
    assert not import_marker.exists()

    monkeypatch.setenv("VIEWLAB_MODELS", name)
    rerun_until_idle(click_button(open_page("studies", study=study.id), "Resume"))
    assert run.is_done
    assert "lab_plugin" not in sys.modules
