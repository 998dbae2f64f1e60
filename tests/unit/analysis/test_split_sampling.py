"""Splits have the requested size, follow the data's split column, and never divide a group."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split

import viewlab as vl
from helpers import make_blobs
from split_helpers import add_split_annotation, find_leaked_groups
from synthetic_data import make_grouped_dataset
from viewlab.analysis.splits import TEST, TRAIN, SplitConfig, sample_splits
from viewlab.datasets import grouping
from viewlab.runs.spec_builder import build_run_spec, rebuild_run_spec
from viewlab.runs.split_policy import make_split


def make_classifier_split(data, **fields):
    return make_split(build_run_spec(data, "pdmf", **fields), data)


def test_split_of_independent_rows_matches_scikit_learn():
    class_codes, rows = np.arange(200) % 4, np.arange(200)
    _, expected = train_test_split(rows, test_size=0.2, stratify=class_codes, random_state=3)
    [split_codes] = sample_splits(class_codes, rows, SplitConfig(0.2, 0, 3), repeat=True)
    assert set(np.flatnonzero(split_codes == TEST)) == set(expected)


def test_split_has_requested_test_and_unused_fractions():
    class_codes, rows = np.arange(200) % 4, np.arange(200)
    [split_codes] = sample_splits(class_codes, rows, SplitConfig(0.1, 0.1, 0), repeat=True)
    assert np.bincount(split_codes).tolist() == [160, 20, 20]


@given(
    rows=st.lists(st.tuples(st.integers(-1, 4), st.integers(0, 25)), min_size=2, max_size=60),
    test_fraction=st.floats(0.01, 0.9),
    repeat=st.booleans(),
)
def test_split_never_divides_group_or_tests_unlabeled_sample(rows, test_fraction, repeat):
    class_codes, groups = np.array(rows).T
    class_codes[0] = max(0, class_codes[0])
    group_ids, config = pd.factorize(groups)[0], SplitConfig(test_fraction, 0, 0)
    for split_codes in sample_splits(class_codes, group_ids, config, repeat):
        assert not find_leaked_groups(split_codes, group_ids)
        assert (class_codes[split_codes == TEST] >= 0).all()
        assert (class_codes[split_codes == TRAIN] >= 0).any()


@pytest.mark.parametrize(
    ("test_fraction", "fold_count"), [(0.1, 10), (0.2, 5), (0.3, 4), (0.5, 2), (0.8, 2)]
)
def test_folds_of_small_dataset_have_requested_size_and_cover_it(test_fraction, fold_count):
    folds = make_classifier_split(make_blobs(sample_count=120), test_share=test_fraction).folds
    assert len(folds) == fold_count
    test_masks = np.array(folds) == TEST
    assert test_masks.mean(axis=1).tolist() == pytest.approx([test_fraction] * fold_count)
    assert test_masks.any(axis=0).all()


@pytest.mark.parametrize(
    "name", ["Patient ID", "donor", "PatientID", "subj", "mouse_no", "case_id"]
)
def test_subject_column_is_detected_by_name(name):
    assert build_run_spec(make_grouped_dataset(column=name)).groups == name


def test_groups_accepts_any_column_and_names_unknown_column():
    data = make_grouped_dataset(column="cage")
    assert build_run_spec(data).groups is None
    split = make_classifier_split(data, groups="cage")
    assert not find_leaked_groups(split.folds[0], data.annotations["cage"])
    with pytest.raises(vl.SettingError, match=r"no column 'pen'.*cage"):
        make_classifier_split(data, groups="pen")


def test_repeated_sample_ids_define_groups():
    data = make_grouped_dataset()
    sample_ids = data.annotations["subject"]
    tables = {name: pd.DataFrame(view, sample_ids) for name, view in data.views.items()}
    split = make_classifier_split(vl.Dataset(tables, data.labels))
    assert not find_leaked_groups(split.folds[0], sample_ids)


def test_binary_column_and_column_equal_to_classes_do_not_define_groups():
    data = make_blobs()
    assert build_run_spec(replace(data, annotations={"donor": np.arange(180) % 2})).groups is None
    faces = replace(data, annotations={"person": data.labels + 5})
    assert "One person can lie on both sides" in make_classifier_split(faces).description
    with pytest.raises(vl.SettingError, match="No class has more than one person"):
        make_classifier_split(faces, groups="person")


@pytest.mark.parametrize("name", ["subject", "donor"])
@pytest.mark.parametrize(
    "format_subject", [str, lambda subject: int(subject[1:]) + 100], ids=["text", "integer"]
)
def test_subject_column_of_file_defines_groups_and_is_not_a_feature(tmp_path, name, format_subject):
    data = make_grouped_dataset(subject_count=30)
    subjects = list(map(format_subject, data.annotations["subject"]))
    table = pd.DataFrame(data.views["a"]).add_prefix("x").assign(label=data.labels)
    table.insert(0, name, subjects)
    table.to_csv(tmp_path / "visits.csv", index=False)
    loaded = vl.load(tmp_path / "visits.csv")
    assert [view.shape[1] for view in loaded.views.values()] == [30]
    assert not find_leaked_groups(make_classifier_split(loaded).folds[0], np.array(subjects))


def test_duplicate_rows_form_group_unless_equal_by_chance():
    source_rows = np.arange(400) % 200
    split = make_classifier_split(make_blobs(sample_count=200)[source_rows])
    assert not find_leaked_groups(split.folds[0], source_rows)
    assert "(200 found)" in split.description
    binary_data = vl.Dataset([np.random.default_rng(0).random((400, 5)) < 0.3])
    assert grouping.compute_group_ids(binary_data, None).tolist() == list(range(400))


@pytest.mark.parametrize("fields", [{"test_share": 0.2}, {"split": False}])
def test_explicit_random_split_overrides_split_column(fields):
    data = add_split_annotation(make_blobs())
    spec = build_run_spec(data, "pdmf", **fields)
    assert make_split(rebuild_run_spec(spec, data), data).title == "a random 20% held out"


def test_split_column_rejects_test_share_and_invalid_values():
    with pytest.raises(vl.SettingError, match="sets the split"):
        make_classifier_split(add_split_annotation(make_blobs()), split="split", test_share=0.5)
    with pytest.raises(vl.SettingError, match="must say train or test, not 'a'"):
        make_classifier_split(add_split_annotation(make_blobs(), ["a", "b"]), split="split")


def test_boolean_column_defines_split():
    test_mask = np.arange(180) >= 120
    split = make_classifier_split(replace(make_blobs(), annotations={"is_test": test_mask}))
    assert ((split.folds[0] == TEST) == test_mask).all()


def test_split_column_with_unlabeled_test_rows_is_ignored():
    data = add_split_annotation(make_blobs())
    data = replace(data, labels=np.where(np.arange(180) < 90, data.labels, np.nan))
    assert build_run_spec(data, "pdmf").split is None


def test_training_rows_of_subject_in_test_split_are_excluded():
    data = add_split_annotation(replace(make_blobs(), annotations={"patient": np.arange(180) // 4}))
    split = make_classifier_split(data)
    assert not find_leaked_groups(split.folds[0], data.annotations["patient"])
    assert "2 training samples had to be left out" in split.description


def test_split_column_that_leaks_most_subjects_is_ignored_or_rejected():
    data = add_split_annotation(make_grouped_dataset())
    split = make_classifier_split(data)
    assert split.title == "5-fold cross-validation by subject"
    assert "own split is not used" in split.description
    with pytest.raises(vl.SettingError, match="most training samples are of a subject"):
        make_classifier_split(data, split="split")
