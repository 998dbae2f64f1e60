"""The operations on views give the same results for dense and sparse matrices."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from viewlab.datasets import matrix_ops


@given(
    arrays(
        np.float32,
        array_shapes(min_dims=2, max_dims=2),
        elements=st.sampled_from([0, 0, 1, -2.5, np.nan]),
    )
)
def test_sparse_and_dense_forms_have_equal_missing_values_and_variances(dense):
    csr = matrix_ops.convert_to_csr(sparse.csc_array(dense), "x")
    for view in (csr, dense):
        assert_array_equal(matrix_ops.count_missing(view), np.isnan(dense).sum(axis=1))
        assert_array_equal(matrix_ops.compute_presence_mask(view), ~np.isnan(dense).all(axis=1))
    expected_variances = matrix_ops.compute_variances(dense)
    assert_allclose(matrix_ops.compute_variances(csr), expected_variances, atol=1e-6)


def test_presence_mask_is_correct_across_row_blocks(monkeypatch):
    monkeypatch.setattr(matrix_ops, "BLOCK_CELLS", 21)
    view = np.where(np.random.default_rng(0).random((100, 3)) < 0.7, np.nan, 1.0)
    assert_array_equal(matrix_ops.compute_presence_mask(view), ~np.isnan(view).all(axis=1))
