"""The forms of the data and train pages, and the query parameters that fill them."""

from dataclasses import replace

import numpy as np
import pytest

import synthetic_data
import viewlab as vl
from apptest_helpers import (
    assert_rendered,
    click_button,
    get_page_text,
    open_page,
    train_from_form,
)
from helpers import make_blobs
from viewlab.datasets.dataset_import import save_dataset
from viewlab.models.registry import MODELS
from viewlab.runs.run import list_runs
from viewlab.ui.run_forms import build_train_query


@pytest.mark.parametrize("model", ["pdmf", "r-nets", "cca"])
def test_run_link_fills_form_with_identical_spec(model):
    corruptions = [
        vl.Corruption(strength=12.5, seed=3, absolute=True),
        vl.Corruption(kind="swap", views=["b"], rows="test"),
    ]
    fields = {
        "seed": 4,
        "settings": {"latent_dim": 5},
        "log1p": ["a"],
        "most_variable": {"b": 7},
        "test_share": 0.3,
        "unused_share": 0.1,
        "knn": 5,
    }
    run = vl.train(make_blobs(), model, corruptions=corruptions, **fields)
    app = open_page("train", run=run.id)
    assert not any("link" in warning.value for warning in app.warning)
    assert click_button(app, "Train").session_state["active_run_id"] == run.id


def test_invalid_query_parameters_warn_and_no_path_is_read(tmp_path):
    path = tmp_path / "secret.csv"
    path.write_text("a,b\n1,2\n")
    app = open_page("train", data=str(path), model="gpt", latent_dim="1e9", seed="nan")
    assert len(app.warning) == 4
    assert app.selectbox[0].value == "handwritten"


def test_query_parameter_of_another_corruption_kind_is_ignored():
    app = train_from_form(data="toy", model="pca", kind="gain", gain="0.5", strength="3")
    assert not app.error
    (corruption,) = list_runs()[0].spec.corruptions
    assert (corruption.kind, corruption.gain) == ("gain", 0.5)


def test_every_model_has_a_form():
    app = open_page("train", kind="noise")
    for name in MODELS:
        app.selectbox(key="setup:model").set_value(name)
        assert not assert_rendered(app.run()).error


def test_split_and_groups_are_selectable_and_survive_rerun():
    data = synthetic_data.make_grouped_dataset(column="cage")
    split_column = np.where(data.annotations["cage"] < "P5", "train", "test")
    name = save_dataset(replace(data, annotations=data.annotations | {"set": split_column})).name
    app = train_from_form(data=name, model="svm")
    assert "Scores are from the data's own split:" in get_page_text(app)
    assert "Test share" not in [widget.label for widget in app.number_input]
    app = train_from_form(data=name, model="svm", split="none", groups="cage")
    assert "Scores are from 5-fold cross-validation by cage:" in get_page_text(app)
    spec = list_runs()[0].spec
    train_from_form(**build_train_query(spec))
    assert (list_runs()[0].id, len(list_runs())) == (spec.id, 2)


def test_marker_panel_matches_library_markers():
    data = synthetic_data.make_marker_dataset(class_count=3)
    app = open_page("data", **{"data": save_dataset(data).name, "markers": "True", "class": "1"})
    expected = vl.markers(data).query("selected and `class` == 1")
    assert app.dataframe[-1].value["feature"].tolist() == expected["feature"].tolist()
    assert {"g1", "g4", "g7"} <= set(expected["feature"])
    assert not app.warning
