"""The built-in datasets of the catalogue, and their summaries."""

import numpy as np
import pytest

import viewlab as vl
from viewlab.datasets.dataset_summary import is_count_data
from viewlab.errors import Argument


def test_handwritten_has_six_float32_views_in_order():
    data = vl.load("handwritten")
    assert [(name, view.shape[1]) for name, view in data.views.items()] == [
        ("profile", 216), ("fourier", 76), ("karhunen-loeve", 64),
        ("morphology", 6), ("pixels", 240), ("zernike", 47),
    ]  # fmt: skip
    assert {view.dtype for view in data.views.values()} == {np.dtype("float32")}
    assert np.bincount(data.labels).tolist() == [200] * 10


def test_toy_is_generated_by_its_true_relations():
    toy = vl.load("toy")
    zero_columns = [np.flatnonzero(~matrix.any(axis=0)).tolist() for matrix in toy.true_relations]
    assert zero_columns == [[0, 3], [2, 5]]
    features, relations = np.hstack(list(toy.views.values())).T, np.vstack(toy.true_relations)
    residuals = features - relations @ np.linalg.lstsq(relations, features)[0]
    expected_std = 0.1 * (10 / 16) ** 0.5  # the fit absorbs 6 of the 16 dimensions of the noise
    assert np.std(residuals) == pytest.approx(expected_std, rel=0.05)


def test_unknown_name_error_lists_the_valid_names():
    with pytest.raises(vl.DataError, match=r"'hand'.*handwritten, toy"):
        vl.load("hand")
    with pytest.raises(vl.DataError, match=r"no view 'pixel'.*pixels"):
        vl.load("handwritten", views=["pixel"])


@pytest.mark.parametrize(("parameter", "value"), [("decimal", ","), ("labels", "y")])
def test_file_option_is_rejected_for_a_named_dataset(parameter, value):
    with pytest.raises(vl.DataError, match="toy is a stored dataset") as exception_info:
        vl.load("toy", **{parameter: value})
    expected = [Argument(parameter, value), Argument("views"), Argument("labels", False)]
    assert exception_info.value.arguments == expected


def test_count_data_is_distinguished_from_measurements_and_pixels():
    rng = np.random.default_rng(0)
    assert is_count_data(rng.poisson(np.exp(rng.normal(3, 2, (30, 500)))).astype(np.float32))
    assert not any(map(is_count_data, vl.load("handwritten").views.values()))
