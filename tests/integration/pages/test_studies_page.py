"""The studies page plans, starts, extends, cancels and resumes studies."""

import shutil

import pytest

import viewlab as vl
from apptest_helpers import (
    assert_rendered,
    click_button,
    count_charts,
    find_widget,
    open_page,
    rerun_until_idle,
    wait_for_idle_queue,
)
from helpers import LONG_RUNNING_SETTINGS, ROOT, make_blobs, wait_until
from viewlab.runs.dataset_registration import ensure_registered
from viewlab.runs.run import list_runs
from viewlab.storage.run_store import RunState
from viewlab.studies.definition import Study
from viewlab.studies.planning import plan_study
from viewlab.studies.study_store import StoredStudy, list_studies
from viewlab.ui import services

SWEEP_AXES = [
    "strength",
    "fraction",
    "view",
    "kind",
    "latent_dim",
    "uncertainty",
    "floor",
    "rows",
    "width",
    "test_share",
]


def get_progress_text(app):
    return app.get("progress")[0].proto.text


@pytest.mark.parametrize("axis", SWEEP_AXES)
def test_default_sweep_values_give_valid_plan(axis):
    app = open_page("studies", data="toy", axis=axis)
    assert not app.error
    assert any("runs" in line.value and "about" in line.value for line in app.markdown)


def test_form_inherits_dataset_and_lists_ground_truth_settings():
    app = open_page("data", data="toy")
    app.query_params.clear()
    assert_rendered(app.switch_page(str(ROOT / "pages" / "studies.py")).run())
    assert find_widget(app.selectbox, "Dataset").value == "toy"
    assert_rendered(app.multiselect(key="study:models").set_value(["pdmf", "pca"]).run())
    assert any(
        "For pdmf alone" in caption.value and "latent_dim=6" in caption.value
        for caption in app.caption
    )


def test_unlabelled_study_explains_missing_scores():
    data = ensure_registered(make_blobs(labels=None))
    study = vl.study(datasets=[data], models=["pca"], seeds=1, progress=False)
    app = open_page("studies", study=study.id)
    assert "A score needs labels" in app.info[0].value
    assert not count_charts(app)


def test_outdated_study_is_retrained_as_new_study(home):
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", home)
    (old_study,) = list_studies()
    app = open_page("studies", study=old_study.id)
    assert "earlier version" in app.info[0].value
    assert count_charts(app) == 1
    app = rerun_until_idle(click_button(app, "Train again with today's code"))
    new_id = app.selectbox[0].value
    assert (list(app.info), count_charts(app)) == ([], 1)
    assert new_id != old_study.id
    assert {study.id for study in list_studies()} == {old_study.id, new_id}
    assert not set(vl.open_study(new_id).table()["run"]) & set(old_study.table()["run"])


def test_cancelled_study_has_no_pending_runs_and_resumes(data):
    click_button(open_page("studies", data=data.name, values="0,3"), "Start the study")
    app = open_page("studies", study=list_studies()[0].id)
    wait_until(lambda: any(run.get_status().state == RunState.RUNNING for run in list_runs()))
    assert "the rest did not finish" in get_progress_text(click_button(app, "Cancel"))
    assert "to go" in get_progress_text(click_button(app, "Resume"))
    assert any("All 12 runs done" in caption.value for caption in rerun_until_idle(app).caption)


def test_cancel_stops_study_that_was_extended_while_running():
    study = Study(datasets=["toy"], models=["dua-nets"], seeds=1, settings=LONG_RUNNING_SETTINGS)
    original = StoredStudy.submit(plan_study(study, download=False), services.get_local_queue())
    app = open_page("studies", study=original.id)
    popover_key = f"extend:{original.id}"
    for _ in range(2):  # `AppTest` closes a popover at every rerun
        app.session_state[popover_key] = True
        assert_rendered(app.run())
        app.number_input[0].set_value(2)
    app.session_state[popover_key] = True
    click_button(app, "Start the study")
    (extended,) = (stored for stored in list_studies() if stored.id != original.id)
    app = open_page("studies", study=extended.id)
    assert len({title.partition("·")[0] for title in app.selectbox[0].options}) == 3
    click_button(app, "Cancel")
    wait_for_idle_queue()
