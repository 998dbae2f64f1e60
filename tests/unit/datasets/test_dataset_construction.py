"""Validation of views, index alignment and label handling in the `Dataset` constructor."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import viewlab as vl
from helpers import make_blobs
from viewlab.datasets.labels import is_categorical_target

DATA = make_blobs()
SAMPLE_IDS = [f"s{row}" for row in range(180)]


def make_frames(index=None):
    return {name: pd.DataFrame(view, index).add_prefix(name) for name, view in DATA.views.items()}


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ({"a": [[1.0, np.inf]]}, r"'a' holds an infinity.*row 1, column 2"),
        ({"a": [[1e60]]}, "beyond"),
        ({"a": [["x"]]}, "real numbers"),
        ({"a": [[1j]]}, "complex"),
        ({"a": [1, 2]}, r"shape is \(2,\)"),
        ({"a": [[1]], "b": [[1], [2]]}, "'a' has 1, 'b' has 2"),
        ({}, "no views"),
        ([sparse.coo_array((10**12, 10))], "the limit for each dimension"),
    ],
)
def test_invalid_views_are_rejected_with_the_cause(views, message):
    with pytest.raises(vl.DataError, match=message):
        vl.Dataset(views)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        pytest.param(np.arange(80) // 2, True, id="pairs"),
        pytest.param(np.r_[np.arange(200) % 40, 40, 41], True, id="rare classes"),
        pytest.param(np.tile([0.5, 1.0, 2.5], 9), True, id="doses"),
        pytest.param(np.tile(np.arange(101, 131), 4), True, id="numbered from 101"),
        pytest.param(np.random.default_rng(0).normal(55, 12, 300).round(), False, id="ages"),
        pytest.param(np.array(SAMPLE_IDS), False, id="names"),
    ],
)
def test_classes_are_distinguished_from_measurements_and_ids(labels, expected):
    assert is_categorical_target(labels) == expected


@given(st.sampled_from([None, SAMPLE_IDS, list(range(500, 680))]), st.integers(0, 9))
def test_tables_and_columns_are_aligned_by_index(index, seed):
    tables, labels = make_frames(index), pd.Series(DATA.labels, index)
    tables["b"] = tables["b"].sample(frac=1, random_state=seed)
    shuffled_labels = labels.sample(frac=1, random_state=seed + 1)
    data = vl.Dataset(tables, shuffled_labels, annotations={"copy": labels[::-1]})
    assert_array_equal(data.views["b"], DATA.views["b"])
    assert data.labels.tolist() == data.annotations["copy"].tolist() == DATA.labels.tolist()
    assert data.feature_names["a"][0] == "a0"
    assert index is None or data.sample_ids.tolist() == list(map(str, index))


def test_sample_absent_from_a_table_has_a_missing_view_or_label():
    tables, labels = make_frames(SAMPLE_IDS), pd.Series(DATA.labels, SAMPLE_IDS)
    data = vl.Dataset({"a": tables["a"][10:], "b": tables["b"]}, labels[:-5])
    assert data.sample_ids.tolist() == SAMPLE_IDS[10:] + SAMPLE_IDS[:10]
    assert (~data.presence_mask).sum(axis=0).tolist() == [10, 0]
    assert data.sample_ids[~data.labeled_mask].tolist() == SAMPLE_IDS[-5:]


def test_default_index_is_aligned_by_position():
    indexed, unindexed = make_frames(SAMPLE_IDS), make_frames()
    data = vl.Dataset({"a": unindexed["a"], "b": indexed["b"]}, pd.Series(DATA.labels))
    assert (data.sample_ids.tolist(), data.labels.tolist()) == (SAMPLE_IDS, DATA.labels.tolist())
    concatenated_labels = pd.Series(DATA.labels, np.arange(180) % 90)  # as from pd.concat
    assert vl.Dataset(unindexed, concatenated_labels).labels.tolist() == DATA.labels.tolist()


def test_disjoint_or_duplicate_indexes_are_rejected():
    tables = make_frames(SAMPLE_IDS)
    with pytest.raises(vl.DataError, match="0 of its 180 samples in common"):
        vl.Dataset({"a": tables["a"], "b": tables["b"].add_prefix("x", axis=0)})
    with pytest.raises(vl.DataError, match="duplicate names"):
        vl.Dataset({"a": tables["a"], "b": tables["b"].set_axis(SAMPLE_IDS[:90] * 2)})
