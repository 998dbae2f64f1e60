"""The adaptive scaler preserves features that differ in kind from the rest of their view."""

import numpy as np
import pytest

import viewlab as vl
from helpers import make_blobs


def scale_view(view):
    return vl.Scaler().fit_transform([view])["view-1"]


@pytest.mark.parametrize(
    "draw_column",
    [
        lambda rng: rng.uniform(20, 90, 500),
        lambda rng: rng.normal(0, 1, 500),
        lambda rng: rng.random(500) < 0.9,
        lambda rng: rng.uniform(5, 100, 500) * (rng.random(500) < 0.3),
        lambda rng: rng.uniform(0, 1e-3, 500) * (rng.random(500) < 0.3),
    ],
    ids=["dense", "signed", "common flag", "dose", "small units"],
)
def test_measurement_among_sparse_counts_is_scaled_linearly_to_unit_variance(draw_column):
    rng = np.random.default_rng(0)
    view = np.c_[draw_column(rng), rng.random((500, 150)) < 0.03]
    scaled = scale_view(view)
    assert np.corrcoef(view[:, 0], scaled[:, 0])[0, 1] > 0.999
    assert 0.7 < scaled[:, 0].std() < 1.5


@pytest.mark.parametrize("width", [1, 2])
def test_narrow_signed_view_is_scaled_linearly(width):
    view = np.random.default_rng(0).normal(0.1, 1, (400, width))
    assert np.corrcoef(view[:, 0], scale_view(view)[:, 0])[0, 1] > 0.9999


def test_term_that_occurs_in_every_document_retains_its_signal():
    rng = np.random.default_rng(0)
    labels, rates = np.arange(400) % 2, np.full((400, 500), 0.1)
    rates[:, 0] = 10 + 30 * labels
    scaled = scale_view(rng.poisson(rates * rng.uniform(0.5, 1.5, (400, 1))))
    assert scaled[labels == 1, 0].mean() - scaled[labels == 0, 0].mean() > 1


@pytest.mark.parametrize("offset", [1e5, 1.7e9, -1.7e12])
def test_large_offset_does_not_change_the_scaled_values(offset):
    view = make_blobs().views["a"].astype(float)
    reference_scaler = vl.Scaler(random_state=0).fit([view])
    for first_shifted_column in range(12):
        shifted = view + offset * (np.arange(12) >= first_shifted_column)
        scaler = vl.Scaler(random_state=0).fit(vl.Dataset([shifted]))
        for rows in (slice(None), slice(1)):
            expected = reference_scaler.transform([view[rows]])["view-1"]
            actual = scaler.transform([shifted[rows]])["view-1"]
            np.testing.assert_allclose(actual, expected, atol=0.01)
