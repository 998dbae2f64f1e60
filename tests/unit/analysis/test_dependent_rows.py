"""The detection of near duplicates and of serial dependence, and the splits that follow from it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import viewlab as vl
from benchmarks import confounded_data
from helpers import make_blobs
from viewlab.analysis import splits
from viewlab.analysis.dependent_rows import find_dependent_rows
from viewlab.runs.spec_builder import build_run_spec
from viewlab.runs.split_policy import make_split


def split_dataset(data, **fields):
    return make_split(build_run_spec(data, "pdmf", **fields), data)


@pytest.mark.parametrize("seed", range(20))
def test_a_file_that_is_sorted_by_class_and_batch_has_no_blocks(seed):
    rng = np.random.default_rng(seed)
    class_count, class_size, width = (
        rng.choice([2, 20]),
        rng.choice([4, 24]),
        rng.choice([1, 3, 80]),
    )
    labels = np.repeat(np.arange(class_count), class_size)
    batch = np.arange(len(labels)) % class_size // (class_size // 2)
    x = rng.standard_t(3, (len(labels), width)) * (1 + labels[:, None] % 3)
    x += 5 * rng.normal(size=(class_count, width))[labels] + 4 * batch[:, None]
    data = vl.Dataset([x], labels, annotations={"batch": batch})
    assert find_dependent_rows(data, None).time_blocks is None


@pytest.mark.parametrize("test_share", [0.2, 0.9])
def test_no_training_row_is_within_the_gap_of_a_test_row(test_share):
    data = confounded_data.make_time_series(0)
    gap = find_dependent_rows(data, None).time_blocks.gap
    assert gap >= 20
    for split_codes in split_dataset(data, test_share=test_share).folds:
        train_rows, test_rows = (
            np.flatnonzero(split_codes == code) for code in (splits.TRAIN, splits.TEST)
        )
        assert np.abs(train_rows[:, None] - test_rows).min() > gap


def test_an_own_split_that_interleaves_a_time_series_is_kept_with_a_warning():
    data, rows = confounded_data.make_time_series(0), np.arange(1000)
    interleaved, chronological = (
        split_dataset(replace(data, annotations={"is_test": is_test}))
        for is_test in (rows % 5 == 0, rows >= 700)
    )
    assert "its scores are too high" in interleaved.description
    assert "its scores are too high" not in chronological.description
    assert (interleaved.folds[0] == splits.TEST).tolist() == (rows % 5 == 0).tolist()


def test_the_pairs_of_the_audit_are_on_one_side_of_the_split():
    data = confounded_data.make_near_duplicates(0)
    data.views["b"][:] = np.random.default_rng(0).normal(size=data.views["b"].shape)
    pairs = vl.audit(data).duplicates()
    assert len(pairs) > 500
    for split_codes in split_dataset(data).folds:
        assert (split_codes[pairs["sample"].tolist()] == split_codes[pairs["other"].tolist()]).all()


def test_a_class_whose_samples_are_all_alike_is_not_one_group():
    data = confounded_data.make_near_duplicates(0)
    originals = find_dependent_rows(data, None).group_ids
    assert originals.max() == 99
    assert find_dependent_rows(replace(data, labels=originals), None).group_ids.max() == 399


def test_a_sparse_view_has_the_groups_of_its_dense_form():
    data = confounded_data.make_near_duplicates(0)
    x = np.hstack(list(data.views.values())).clip(min=0)
    dense_ids, sparse_ids = (
        find_dependent_rows(vl.Dataset([view], data.labels), None).group_ids
        for view in (x, sparse.csr_array(x))
    )
    assert dense_ids.max() == 99
    np.testing.assert_array_equal(dense_ids, sparse_ids)


def test_the_description_counts_labelled_training_rows():
    data = make_blobs(sample_count=1000)
    data = replace(data, labels=np.where(np.arange(1000) < 50, data.labels, np.nan))
    assert "and 40 to train on each time, beside 950 without" in split_dataset(data).description


def test_near_duplicates_do_not_join_all_subjects_into_one_group():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 20))
    x[:40] = x[rng.permutation(np.arange(40, 400))[:40]] + 0.01 * rng.normal(size=(40, 20))
    data = vl.Dataset([x], np.arange(400) // 10 % 2, annotations={"donor": np.arange(400) % 10})
    split, duplicate_ids = split_dataset(data), find_dependent_rows(data, "donor").duplicate_ids
    assert (split.group_ids.max(), duplicate_ids.max()) == (9, 359)
    for codes in split.folds:
        train_ids, test_ids = (duplicate_ids[codes == code] for code in (splits.TRAIN, splits.TEST))
        assert not np.isin(train_ids, test_ids).any()
