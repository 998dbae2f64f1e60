"""Marker selection recovers known markers, and selects none in data without any."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import viewlab as vl
from synthetic_data import make_factor_dataset, make_grouped_dataset, make_marker_dataset
from viewlab.analysis.markers import MarkerResult

TRUE_MARKERS = {f"g{j}" for j in range(10)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("class_count", [2, 3])
def test_markers_are_recovered_despite_nuisance_factor(seed, class_count):
    table = vl.markers(make_marker_dataset(seed, class_count=class_count))
    assert list(table) == ["view", "feature", "class", "effect", "stability", "selected"]
    assert len(table) == 400 * class_count
    selected_features = set(table.query("selected")["feature"])
    assert len(selected_features & TRUE_MARKERS) >= 9
    assert len(selected_features - TRUE_MARKERS) <= 3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("class_count", [2, 3])
def test_permuted_labels_have_no_markers(seed, class_count):
    data = make_marker_dataset(seed, class_count=class_count)
    table = vl.markers(replace(data, labels=np.random.default_rng(seed).permutation(data.labels)))
    assert not table["selected"].any()
    assert MarkerResult(table, [], "").format_summary().startswith("None of the 400 features")


def test_marker_has_correct_view_class_and_effect_size():
    table = vl.markers(make_marker_dataset(sample_count=1500, class_count=3))
    selected = table.query("selected and feature in @TRUE_MARKERS").set_index("feature")
    assert len(selected) == 10
    for j in range(10):
        row = selected.loc[f"g{j}"]
        assert (row["view"], row["class"]) == (["rna", "protein"][j % 2], j % 3)
        assert row["effect"] == pytest.approx((-1) ** (j // 5), abs=0.2)
        assert row["stability"] == 1
    assert table.query("feature not in @TRUE_MARKERS")["stability"].mean() < 0.1


def test_class_related_factor_is_not_removed():
    rng = np.random.default_rng(0)
    y, x = np.arange(200) % 2, rng.standard_normal((200, 100))
    x[:, :50] += 1.5 * y[:, None]
    selected = vl.markers(vl.Dataset([x], y)).query("selected and `class` == 1")
    is_true_marker = selected["feature"].isin([f"feature {j + 1}" for j in range(50)])
    assert is_true_marker.sum() == 50
    assert (selected["effect"][is_true_marker] > 1).all()
    assert (~is_true_marker).sum() <= 6


def test_rows_of_one_subject_count_as_one_sample():
    data = make_grouped_dataset()
    assert not vl.markers(data)["selected"].any()
    assert vl.markers(data, groups=False)["selected"].any()


@pytest.mark.parametrize(
    "sample_noise",
    [
        lambda rng, shape: rng.lognormal(0, 2, shape),
        lambda rng, shape: rng.random(shape) < 0.02,
        lambda rng, shape: np.where(rng.random(shape) < 0.3, np.nan, rng.poisson(2, shape)),
    ],
    ids=["skewed", "sparse", "missing values"],
)
def test_non_gaussian_noise_has_no_markers(sample_noise):
    data = make_factor_dataset([], noise=sample_noise)
    labels = data.labels.copy()
    labels[:3] = 7  # a class of three samples
    assert not vl.markers(replace(data, labels=labels))["selected"].any()


def test_markers_handle_missing_views_missing_labels_constants_and_large_offsets():
    data = make_marker_dataset(sample_count=300, shift=1.5)
    views = {
        name: pd.DataFrame(view, columns=data.feature_names[name], dtype=float)
        for name, view in data.views.items()
    }
    views["rna"] += 1.7e9
    views["protein"].iloc[:100] = np.nan
    views["constant"] = pd.DataFrame({"one": np.ones(300)})
    labels = np.where(np.arange(300) % 10, np.array(["ill", "well"], object)[data.labels], None)
    table = vl.markers(vl.Dataset(views, labels))
    assert set(table.query("selected")["feature"]) >= TRUE_MARKERS
    assert np.isfinite(table[["effect", "stability"]]).all(axis=None)
    assert set(table["class"]) == {"ill", "well"}


def test_markers_reject_continuous_labels():
    data = replace(make_marker_dataset(), labels=np.random.default_rng(0).random(150))
    with pytest.raises(vl.DataError, match="two classes"):
        vl.markers(data)
