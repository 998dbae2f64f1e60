"""The statistical behaviour of the baselines on data with a known answer."""

import numpy as np
import pytest

import viewlab as vl
from baseline_helpers import BASELINE_NAMES, build_baseline
from helpers import make_blobs
from viewlab.models.protocols import Output


@pytest.mark.parametrize("name", BASELINE_NAMES)
def test_score_on_random_labels_is_not_above_chance(name):
    data = make_blobs(labels=np.random.default_rng(0).permutation(180) % 3)
    assert vl.train(data, build_baseline(name, epochs=20)).result().luck


@pytest.mark.parametrize("name", ["tmc", "ecml", "qmf"])
def test_uninformative_view_has_the_larger_uncertainty(name):
    blobs = make_blobs(sample_count=300)
    noise = np.random.default_rng(0).standard_normal((300, 12))
    noise[:10] = np.nan
    data = vl.Dataset([blobs.views["a"], noise], blobs.labels)
    result = vl.train(data, name, settings={"epochs": 100}).result()
    sigma = result.arrays["sigma"]
    assert result.has_output(Output.UNCERTAINTY)
    assert np.isnan(sigma).sum(axis=0).tolist() == [0, 10]
    assert np.mean(sigma[10:, 1] > sigma[10:, 0]) > 0.9
