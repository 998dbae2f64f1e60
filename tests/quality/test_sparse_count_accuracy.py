"""The accuracy of PDMF on views of sparse counts."""

import numpy as np
import pytest
from scipy import sparse

import viewlab as vl
from synthetic_data import make_age_and_codes_dataset
from viewlab.datasets import matrix_ops


@pytest.mark.parametrize("code_count", [98, 99, 400])
def test_age_among_rare_binary_codes_predicts_the_label(code_count):
    result = vl.train(make_age_and_codes_dataset(code_count), "pdmf").result()
    assert result.metrics["accuracy"] >= (0.9 if code_count < 100 else 0.8)
    assert ("tf-idf, but for 1 feature" in result.scaling["clinic"]) == (code_count > 98)
    assert result.scaling["other"] == "robust z-scores"


def test_principal_components_use_all_rows_when_few_are_dense_at_once(monkeypatch):
    labels, rng = np.arange(2000) % 4, np.random.default_rng(1)
    class_rates = 0.03 * (1 + 4 * (rng.random((4, 1500)) < 0.1))
    counts = sparse.csr_array(rng.poisson(class_rates[labels]))
    monkeypatch.setattr(matrix_ops, "MAX_SUBSAMPLE_CELLS", 1000)
    monkeypatch.setattr(matrix_ops, "MIN_SUBSAMPLE_ROWS", 60)
    model = vl.PDMF(components=8, epochs=5, pretrain_epochs=5, hidden=32, random_state=0)
    model.fit([counts[:1500]], labels[:1500])
    assert model.score([counts[1500:]], labels[1500:]) > 0.95
