"""Invalid settings and invalid data raise errors that name the cause."""

import numpy as np
import pytest

import viewlab as vl
from helpers import make_blobs

DATA = make_blobs()


@pytest.mark.parametrize("model_class", [vl.DUANets, vl.PDMF])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"latent_dim": 0}, "latent_dim must be an integer from 2 to 1,024, not 0"),
        ({"epochs": 2.5}, "epochs must be an integer"),
        ({"scaling": "none"}, "one of 'adaptive', 'standard'"),
        ({"device": "tpu"}, "device must be one of auto"),
        ({"random_state": -1}, "random_state must be"),
        ({"log1p": ["z"]}, "no view 'z'"),
    ],
)
def test_invalid_setting_error_names_the_setting_and_its_constraint(model_class, settings, message):
    with pytest.raises(vl.SettingError, match=message):
        model_class(**settings).fit(DATA.views, DATA.labels)


@pytest.mark.parametrize(
    ("views", "labels", "message"),
    [
        (DATA.views, None, "needs labels"),
        (DATA.views, np.zeros(180), "at least two classes"),
        (DATA.views, DATA.labels[:9], "180 samples but 9 labels"),
        (DATA.views, np.linspace(0, 1, 180), "like IDs or measurements"),
        ([np.ones((180, 3))], DATA.labels, "Every feature is constant"),
        ([DATA.views["a"], np.full((180, 2), np.nan)], DATA.labels, "missing from every"),
        ([np.full((180, 2), np.inf)], DATA.labels, "infinity"),
    ],
)
def test_invalid_data_error_names_the_cause(views, labels, message):
    with pytest.raises(vl.DataError, match=message):
        vl.PDMF().fit(views, labels)
