"""A sparse view gives the results of its dense form, and is never densified entirely."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse

import viewlab as vl
from viewlab.datasets import limits, matrix_ops
from viewlab.errors import format_error

RNG = np.random.default_rng(0)
LABELS = np.arange(300) % 3
CLASS_RATES = 0.05 + (RNG.random((3, 200)) < 0.15)
VIEWS = {
    "rna": RNG.poisson(CLASS_RATES[LABELS]).astype(np.float32),
    "adt": RNG.normal(LABELS[:, None], 3, (300, 5)).astype(np.float32),
}
DENSE_DATA = vl.Dataset(VIEWS, LABELS)
SPARSE_DATA = vl.Dataset(VIEWS | {"rna": sparse.coo_matrix(VIEWS["rna"])}, LABELS)
FAST_SETTINGS = {
    "pdmf": {"epochs": 10, "pretrain_epochs": 5, "hidden": 32},
    "dua-nets": {"epochs": 10},
}


@pytest.mark.parametrize(("name", "model_class"), [("pdmf", vl.PDMF), ("dua-nets", vl.DUANets)])
@pytest.mark.parametrize("filters", [{}, {"log1p": ["rna"], "most_variable": {"rna": 50}}])
def test_fit_is_identical_on_dense_and_sparse_data(name, model_class, filters):
    def fit_and_transform(data):
        model = model_class(random_state=0, **FAST_SETTINGS[name], **filters)
        return model.fit(data, LABELS).transform(data)

    assert_array_equal(fit_and_transform(SPARSE_DATA), fit_and_transform(DENSE_DATA))


@pytest.mark.parametrize("model", ["pdmf", "dua-nets"])
def test_training_prediction_and_audit_need_no_dense_copy(model, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DENSIFIED_CELLS", 1000)
    monkeypatch.setattr(matrix_ops, "MAX_SUBSAMPLE_CELLS", 1000)
    monkeypatch.setattr(matrix_ops, "MIN_SUBSAMPLE_ROWS", 120)
    run = vl.train(SPARSE_DATA[:240], model, settings=FAST_SETTINGS[model])
    stored_view = vl.load(run.spec.dataset).views["rna"]
    assert sparse.issparse(stored_view)
    assert_array_equal(stored_view.toarray(), VIEWS["rna"][:240])
    predicted = vl.predict(run, SPARSE_DATA[240:]).samples["predicted"]
    assert (predicted == LABELS[240:]).mean() > 0.9
    assert vl.audit(SPARSE_DATA).flagged.mean() < 0.02
    with pytest.raises(vl.DataError, match="Corrupting rna needs all 300 × 200 values"):
        vl.train(SPARSE_DATA, model, corruptions=[vl.Corruption(views=["rna"])])


def test_corruption_and_markers_are_identical_on_dense_and_sparse_data():
    noise = [vl.Corruption(views=["rna"])]
    expected = vl.corrupt(DENSE_DATA, noise).views["rna"]
    assert_array_equal(vl.corrupt(SPARSE_DATA, noise).views["rna"], expected)
    assert vl.markers(SPARSE_DATA).equals(vl.markers(DENSE_DATA))


def test_estimator_rejects_a_matrix_over_the_training_limit():
    with pytest.raises(vl.DataError, match="1,000,000 × 1,000,000"):
        vl.DUANets().fit([sparse.eye_array(10**6, format="csr")])


def test_batch_over_the_memory_limit_is_rejected_before_training(monkeypatch):
    monkeypatch.setattr("viewlab.models.network_estimator.get_memory_limit", lambda: 2**20)
    with pytest.raises(vl.TrainingError, match="300 samples with hidden=4096 needs about"):
        vl.PDMF(hidden=4096, batch_size=1000, device="cpu").fit(DENSE_DATA, LABELS)


def test_failed_torch_allocation_on_the_cpu_is_reported_as_out_of_memory():
    with pytest.raises(RuntimeError) as exception_info:
        torch.empty(2**60, dtype=torch.uint8)
    assert "ran out of memory" in format_error(exception_info.value)
    assert "memory" not in format_error(RuntimeError("shapes differ"))
