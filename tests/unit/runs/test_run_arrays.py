"""The typed attributes of a run's arrays."""

import numpy as np
import pytest

import viewlab as vl
from viewlab.runs.arrays import RunArrays


def test_attributes_read_and_write_the_stored_keys():
    arrays = RunArrays()
    arrays.view_weights, arrays.guidance = np.ones((3, 2)), None
    arrays.relations = [np.zeros((4, 2)), np.zeros((5, 2))]
    assert list(arrays) == ["trust", "relation_0", "relation_1"]
    assert arrays.view_weights is arrays["trust"]
    assert [matrix.shape for matrix in arrays.relations] == [(4, 2), (5, 2)]


def test_absent_array_is_none_if_optional_and_otherwise_an_error():
    assert RunArrays().clusters is None
    with pytest.raises(vl.RunError, match="no array 'sigma'"):
        _ = RunArrays().sigma
