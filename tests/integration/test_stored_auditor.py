"""A model file holds its auditor and that auditor's constants."""

import numpy as np
import pytest

import viewlab as vl
from helpers import make_blobs
from viewlab.audit.config import AuditConfig
from viewlab.models import network_estimator

DATA = make_blobs()


@pytest.fixture
def model_path(tmp_path, monkeypatch):
    """The file of a model whose auditor flags half of all sound views."""
    with monkeypatch.context() as context:
        context.setattr(network_estimator, "AuditConfig", lambda: AuditConfig(new_sample_level=0.5))
        model = vl.PDMF(epochs=2, random_state=0).fit(DATA, DATA.labels)
    vl.save_model(model, tmp_path / "model.npz")
    np.save(tmp_path / "trust.npy", model.trust(DATA))
    return tmp_path / "model.npz"


def test_loaded_model_uses_the_constants_that_it_was_fitted_with(model_path):
    model = vl.load_model(model_path)
    assert model.auditor_.config == AuditConfig(new_sample_level=0.5)
    np.testing.assert_array_equal(model.trust(DATA), np.load(model_path.with_name("trust.npy")))


def test_file_without_an_array_of_its_auditor_is_rejected(model_path):
    arrays = dict(np.load(model_path))
    del arrays["auditor.mismatch.anchors"]
    np.savez(model_path, **arrays)
    with pytest.raises(vl.RunError, match="auditor are incomplete"):
        vl.load_model(model_path)
