"""The playground trains a model and its baseline for every corruption."""

import pytest

import viewlab as vl
from apptest_helpers import (
    assert_rendered,
    count_charts,
    find_widget,
    open_page,
    open_page_and_wait,
    rerun_until_idle,
    wait_for_idle_queue,
)
from helpers import make_blobs
from viewlab.corruptions import KINDS
from viewlab.datasets.dataset_import import save_dataset
from viewlab.runs import spec_builder
from viewlab.runs.run import list_runs

CORRUPTION_QUERIES = [{"kind": kind} for kind in KINDS] + [{"kind": "zeros", "view": "*"}]


@pytest.fixture(autouse=True)
def limit_epochs(monkeypatch):
    """Shorten every fit that the page requests. The page has no widget for the epoch count."""
    build_run_spec = spec_builder.build_run_spec

    def build_short_run_spec(data, model, settings, **fields):
        settings = {**settings, "epochs": 10}
        if model == "pdmf":
            settings["pretrain_epochs"] = 10
        return build_run_spec(data, model, settings=settings, **fields)

    monkeypatch.setattr(spec_builder, "build_run_spec", build_short_run_spec)


@pytest.mark.parametrize("query", CORRUPTION_QUERIES, ids=lambda query: "-".join(query.values()))
@pytest.mark.parametrize("model", ["dua-nets", "pdmf"])
def test_corruption_renders_three_charts_without_alerts(model, query):
    stored = save_dataset(make_blobs(image_shapes={"a": (3, 4)}))
    app = open_page_and_wait("playground", data=stored.name, model=model, **query)
    assert (count_charts(app), list(app.error), list(app.warning)) == (3, [], [])


def test_query_parameter_of_another_corruption_kind_is_ignored():
    app = open_page_and_wait("playground", data="toy", kind="noise-view", strength="3", view="*")
    assert (count_charts(app), list(app.error)) == (3, [])


def test_new_session_opens_model_run_instead_of_baseline():
    open_page_and_wait("playground", data="toy", model="pdmf")
    selector = find_widget(open_page("embeddings").selectbox, "Run")
    assert "fusion" not in vl.open_run(selector.value).spec.settings
    assert ["fusion=average" in title for title in selector.options] == [False, True]


def test_unavailable_option_shows_toast_and_is_restored():
    app = open_page_and_wait("playground", data="toy", colour="noise")
    find_widget(app.slider, "Noise strength").set_value(0.0)
    toasts = list(assert_rendered(app.run()).toast)
    wait_for_idle_queue()
    toasts += assert_rendered(app.run()).toast
    assert ["“noise” is not available" in toast.value for toast in toasts] == [True]
    find_widget(app.slider, "Noise strength").set_value(6.0)
    assert find_widget(rerun_until_idle(app.run()).selectbox, "Colour by").value == "noise"


def test_view_missing_from_every_sample_is_rejected_before_training():
    app = open_page("playground", data="toy", kind="missing", fraction="1")
    assert "nothing to learn it from" in app.error[0].value
    assert not app.button
    assert list_runs() == []


def test_dataset_is_not_downloaded_without_a_click(home):
    app = open_page("playground", data="cub")
    assert [button.label for button in app.button] == ["Download CUB birds, first 10 classes"]
    assert not (home / "downloads").exists()
