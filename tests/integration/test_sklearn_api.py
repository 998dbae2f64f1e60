"""Compatibility of every estimator with scikit-learn's tools and conventions."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks, get_tags

import viewlab as vl
from helpers import make_blobs
from viewlab.models.baselines import SVM
from viewlab.models.protocols import Output
from viewlab.models.registry import MODELS

DATA = make_blobs(sample_count=90, sample_ids=np.array([f"s{i}" for i in range(90)], object))
INPUT_FORMS = {
    "dataset": DATA,
    "views of a dataset": DATA.views,
    "wrapped dict": vl.Dataset(dict(DATA.views)),
    "wrapped list": vl.Dataset(list(DATA.views.values())),
}
for_each_model = pytest.mark.parametrize("name", MODELS)


def get_short_settings(name):
    """Return the settings of a brief fit, for tests that do not measure accuracy."""
    return {option: 2 for option in ("epochs", "pretrain_epochs") if option in MODELS[name].options}


def build_small_model(name):
    return MODELS[name].build("default", get_short_settings(name), random_state=0)


@pytest.fixture(scope="module")
def manual_cross_validation():
    """Shuffled labels, on which the scores depend on the exact rows, and each fold's score."""
    y = np.random.default_rng(0).permutation(DATA.labels)
    scores = []
    for train_rows, test_rows in StratifiedKFold(3).split(y, y):
        model = build_small_model("pdmf")
        model.fit([view[train_rows] for view in DATA.views.values()], y[train_rows])
        predicted = model.predict([view[test_rows] for view in DATA.views.values()])
        scores.append(np.mean(predicted == y[test_rows]))
    return y, scores


@pytest.mark.parametrize("X", INPUT_FORMS.values(), ids=INPUT_FORMS)
def test_cross_val_score_matches_a_manual_loop(X, manual_cross_validation):
    y, expected = manual_cross_validation
    actual = cross_val_score(build_small_model("pdmf"), X, y, cv=3, error_score="raise")
    assert actual.tolist() == expected


def test_grid_search_selects_the_effective_setting():
    model = vl.PDMF(epochs=10, kernel=False, random_state=0)
    search = GridSearchCV(model, {"task_weight": [0.0, 1.0]}, cv=2)
    assert search.fit(DATA, DATA.labels).best_params_ == {"task_weight": 1.0}
    assert search.score(DATA, DATA.labels) > 0.9


def test_grid_search_tunes_dua_nets_in_a_pipeline():
    pipeline = make_pipeline(vl.DUANets(epochs=5, random_state=0), LogisticRegression())
    search = GridSearchCV(
        pipeline, {"duanets__latent_dim": [4, 8]}, cv=2, error_score="raise", refit=False
    )
    assert search.fit(DATA.views, DATA.labels).best_score_ > 0.9


def test_cross_val_predict_accepts_a_dataset():
    assert np.mean(cross_val_predict(SVM(), DATA, DATA.labels, cv=3) == DATA.labels) > 0.9


@given(rows=st.lists(st.integers(-90, 89), min_size=1, max_size=20))
def test_dataset_indexing_keeps_all_sample_metadata(rows):
    annotations = {"index": np.arange(90)}
    data = vl.add_noise(make_blobs(90, sample_ids=DATA.sample_ids, annotations=annotations))
    subset = data[rows]
    expected_rows = np.arange(90)[rows]
    assert len(subset) == len(rows)
    assert subset.annotations["index"].tolist() == expected_rows.tolist()
    assert subset.sample_ids.tolist() == [f"s{row}" for row in expected_rows]
    assert (subset.labels == expected_rows % 3).all()
    np.testing.assert_array_equal(subset.corrupted, data.corrupted[expected_rows])
    np.testing.assert_array_equal(subset.views["b"], data.views["b"][expected_rows])


def test_dataset_supports_train_test_split_and_an_unknown_view_raises_key_error():
    train, test = train_test_split(DATA, test_size=30, random_state=0)
    assert sorted([*train.sample_ids, *test.sample_ids]) == sorted(DATA.sample_ids)
    for key in ("c", 0):
        with pytest.raises(KeyError):
            DATA.views[key]


@for_each_model
def test_model_is_cloneable_and_has_correct_tags(name):
    model = build_small_model(name)
    assert clone(model).get_params() == model.get_params()
    estimator_checks.check_no_attributes_set_in_init(name, model)
    estimator_checks.check_get_params_invariance(name, model)
    estimator_checks.check_estimator_repr(name, model)
    tags = get_tags(model)
    assert tags.input_tags.allow_nan
    assert tags.target_tags.required == MODELS[name].uses_labels
    assert is_classifier(model) == (Output.PREDICTIONS in model.outputs)


@for_each_model
def test_unfitted_model_raises_not_fitted_error(name):
    model = build_small_model(name)
    for method in ("transform", "inverse_transform", "predict", "predict_proba"):
        if hasattr(model, method):
            with pytest.raises(NotFittedError):
                getattr(model, method)(DATA.views)


@pytest.mark.parametrize("name", ["dua-nets", "pdmf", "pca", "svm", "cca"])
def test_set_output_returns_data_frames(name):
    model = build_small_model(name)
    expected = model.fit_transform(DATA, DATA.labels)
    pipeline = clone(make_pipeline(model, LogisticRegression()).set_output(transform="pandas"))
    frame = pipeline[:-1].fit_transform(DATA, DATA.labels)
    np.testing.assert_array_equal(frame, expected)
    assert frame.index.tolist() == DATA.sample_ids.tolist()
    assert frame.columns.tolist() == pipeline[:-1].get_feature_names_out().tolist()
    assert len(pipeline.fit(DATA, DATA.labels).predict(DATA)) == 90
    with sklearn.config_context(transform_output="pandas"):
        assert isinstance(model.fit(DATA, DATA.labels).transform(views=DATA), pd.DataFrame)
        result = vl.train(DATA, name, settings=get_short_settings(name)).result()
        assert result.arrays["embedding"].dtype == np.float32


@pytest.mark.parametrize("estimator", [vl.PDMF(epochs=10, random_state=0), SVM()], ids=repr)
@pytest.mark.parametrize("label_type", ["number", "string"])
def test_score_skips_unlabeled_samples(estimator, label_type):
    is_labeled = np.arange(90) % 4 > 0
    if label_type == "string":
        y = np.where(is_labeled, np.array(["ash", "elm", "oak"], object)[DATA.labels], None)
    else:
        y = np.where(is_labeled, DATA.labels, np.nan)
    model = clone(estimator).fit(DATA, y)
    y[1] = y[2]  # makes one prediction wrong
    assert model.score(DATA, y) == np.mean(model.predict(DATA)[is_labeled] == y[is_labeled]) < 1
    assert cross_val_score(model, DATA, y, cv=KFold(2), error_score="raise").min() > 0.8
    with pytest.raises(vl.DataError, match="No sample has a label"):
        model.score(DATA[~is_labeled], y[~is_labeled])


@for_each_model
def test_model_uses_the_shared_scaler(name):
    skewed_views = {view_name: np.exp(view / 4) for view_name, view in DATA.views.items()}
    noisy = vl.add_noise(vl.Dataset(skewed_views), ["a"], strength=8, fraction=0.3)
    model = build_small_model(name)
    if "evidence" in model.get_params():  # with it, the scaler omits the flagged rows
        model.set_params(evidence=False)
    actual = model.fit(noisy, DATA.labels).scaler_.transform(noisy)
    expected = vl.Scaler().fit_transform(noisy)
    for view_name in ("a", "b"):
        np.testing.assert_array_equal(actual[view_name], expected[view_name])
    assert not np.allclose(expected["a"], vl.Scaler(scaling="standard").fit_transform(noisy)["a"])


def test_standard_scaling_matches_sklearn_and_imputes_the_mean():
    x = DATA.views["a"].copy()
    x[::7] = np.nan
    x[1, 2] = np.nan
    expected = StandardScaler().fit(x[:60]).transform(x[60:])
    actual = vl.Scaler(scaling="standard").fit([x[:60]]).transform([x[60:]])["view-1"]
    np.testing.assert_allclose(actual, np.nan_to_num(expected), atol=1e-5)
