"""The effect of each kind of corruption on the data."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split

import viewlab as vl
from helpers import make_blobs
from viewlab.corruptions import KINDS

DATA = make_blobs(sample_count=2000)


def apply_corruption(data, kind, test_rows=None, **settings):
    return vl.corrupt(data, [vl.Corruption(kind=kind, **settings)], test_rows)


def get_corrupted_rows(kind, data=DATA, view="b", **settings):
    """Return the corrupted rows of `view`, before and after the corruption."""
    corrupted_data = apply_corruption(data, kind, views=[view], **settings)
    row_mask = corrupted_data.corrupted[:, data.get_view_index(view)]
    return data.views[view][row_mask], corrupted_data.views[view][row_mask]


def test_noise_has_requested_strength_and_fraction_and_preserves_input():
    original = DATA.views["b"].copy()
    noisy = vl.add_noise(DATA, views=["b"], strength=2.0, fraction=0.25, random_state=3)
    row_mask = noisy.corrupted[:, 1]
    assert noisy.corrupted.sum(axis=0).tolist() == [0, 500]
    noise = noisy.views["b"] - original
    assert not noise[~row_mask].any()
    np.testing.assert_allclose(noise[row_mask].std(axis=0) / original.std(axis=0), 2, rtol=0.12)
    np.testing.assert_array_equal(DATA.views["b"], original)
    assert not DATA.corrupted.any()


def test_absolute_noise_ignores_feature_std():
    noisy = vl.add_noise(DATA, ["a"], strength=0.3, fraction=1, absolute=True)
    assert np.std(noisy.views["a"] - DATA.views["a"]) == pytest.approx(0.3, rel=0.02)


def test_noise_is_paired_across_strengths_fractions_and_view_subsets():
    weak_noise = vl.add_noise(DATA, ["a"], strength=1).views["a"] - DATA.views["a"]
    strong_noise = vl.add_noise(DATA, ["a"], strength=3).views["a"] - DATA.views["a"]
    np.testing.assert_allclose(3 * weak_noise, strong_noise, atol=1e-4)
    small_mask = vl.add_noise(DATA, ["a"], fraction=0.2).corrupted
    large_mask = vl.add_noise(DATA, ["a"], fraction=0.6).corrupted
    assert large_mask[small_mask].all()
    single_view = vl.add_noise(replace(DATA, views={"b": DATA.views["b"]}), ["b"])
    np.testing.assert_array_equal(single_view.views["b"], vl.add_noise(DATA, ["b"]).views["b"])


def test_corrupted_rows_are_independent_of_permutation_and_split_with_same_seed():
    row_mask = vl.add_noise(DATA, ["a"], fraction=0.5, random_state=0).corrupted[:, 0]
    halves = (
        np.random.default_rng(0).permutation(2000)[:1000],
        train_test_split(np.arange(2000), test_size=0.5, random_state=0)[0],
    )
    assert all(abs(row_mask[half].mean() - 0.5) < 0.06 for half in halves)


@pytest.mark.parametrize("kind", ["swap", "shuffle"])
@pytest.mark.parametrize("rows", ["train", "test"])
def test_views_are_exchanged_only_within_row_subset(kind, rows):
    data = replace(DATA, views={"index": np.arange(2000)[:, None]})
    test_mask = np.arange(2000) >= 1500
    corrupted_data = apply_corruption(data, kind, test_mask, rows=rows)
    row_mask = corrupted_data.corrupted[:, 0]
    source_rows = corrupted_data.views["index"][:, 0].astype(int)
    assert row_mask.sum() == (250 if rows == "test" else 750)
    assert (test_mask[row_mask] == (rows == "test")).all()
    assert (test_mask[source_rows] == test_mask).all()
    np.testing.assert_array_equal(source_rows != np.arange(2000), row_mask)
    if kind == "swap":
        assert (data.labels[source_rows] != data.labels)[row_mask].all()
    else:
        assert sorted(source_rows) == list(range(2000))


def test_corruptions_compose():
    corruptions = [
        vl.Corruption(kind="missing", views=["a"]),
        vl.Corruption(kind="noise-view", width=7),
        vl.Corruption(views=["b"], fraction=0.1),
    ]
    corrupted_data = vl.corrupt(DATA, corruptions)
    assert corrupted_data.corrupted.sum(axis=0).tolist() == [1000, 200, 2000]
    assert corrupted_data.presence_mask.sum(axis=0).tolist() == [1000, 2000, 2000]
    assert corrupted_data.views["pure-noise"].shape == (2000, 7)


@given(
    kinds=st.lists(st.sampled_from(sorted(KINDS)), max_size=3),
    sample_count=st.integers(1, 12),
    fraction=st.floats(0, 1),
    scale=st.sampled_from([0, 1e-35, 1, 1e30]),
    has_missing_rows=st.booleans(),
)
def test_only_rows_in_corruption_mask_change(
    kinds, sample_count, fraction, scale, has_missing_rows
):
    data = make_blobs(sample_count=sample_count, widths=(1, 3))
    views = {name: view * np.float32(scale) for name, view in data.views.items()}
    if has_missing_rows:
        views["a"][: sample_count // 2] = np.nan
    data = replace(data, views=views)
    corruptions = [
        vl.Corruption.from_applicable_settings(kind=kind, fraction=fraction) for kind in kinds
    ]
    try:
        corrupted_data = vl.corrupt(data, corruptions)
    except vl.DataError:
        assert {"swap", "shuffle", "blur", "wrong-labels", "conflict"} & set(kinds)
        return
    assert corrupted_data.presence_mask.any(axis=1).all()
    removes_views = bool({"missing", "incomplete"} & set(kinds))
    for view_index, (name, view) in enumerate(data.views.items()):
        is_clean = ~corrupted_data.corrupted[:, view_index]
        np.testing.assert_array_equal(corrupted_data.views[name][is_clean], view[is_clean])
        was_present = data.presence_mask[:, view_index]
        is_present = corrupted_data.presence_mask[:, view_index]
        assert not (is_present & ~was_present).any()
        assert removes_views or (is_present == was_present).all()


def test_correlated_noise_has_view_covariance():
    before, after = get_corrupted_rows("correlated-noise", strength=2, fraction=1)
    expected, actual = 4 * np.cov(DATA.views["b"].T), np.cov((after - before).T)
    assert np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)


def test_zeros_sets_every_feature_to_zero():
    _, after = get_corrupted_rows("zeros")
    assert not after.any()


def test_mean_sets_every_feature_to_its_mean():
    _, after = get_corrupted_rows("mean")
    np.testing.assert_allclose(after - DATA.views["b"].mean(axis=0), 0, atol=1e-4)


def test_gain_multiplies_every_value():
    before, after = get_corrupted_rows("gain")
    np.testing.assert_allclose(after, 0.3 * before, rtol=1e-6)


def test_offset_adds_same_vector_to_every_corrupted_row():
    before, after = get_corrupted_rows("offset", strength=3)
    offsets = (after - before) / DATA.views["b"].std(axis=0)
    np.testing.assert_allclose(offsets - offsets[0], 0, atol=1e-4)
    assert offsets[0].std() == pytest.approx(3, rel=0.4)


def test_occlusion_zeroes_consecutive_features():
    _, after = get_corrupted_rows("occlusion")
    is_occluded = after == 0
    assert (is_occluded.sum(axis=1) == 10).all()
    assert (np.diff(is_occluded, prepend=False, append=False).sum(axis=1) == 2).all()
    assert len(np.unique(is_occluded, axis=0)) == 11


def test_occlusion_zeroes_block_of_image():
    data = vl.Dataset({"image": np.ones((50, 80))}, image_shapes={"image": (8, 10)})
    _, after = get_corrupted_rows("occlusion", data, "image", cover=0.25)
    is_occluded = after.reshape(-1, 8, 10) == 0
    assert (is_occluded.sum(axis=(1, 2)) == 20).all()
    assert (is_occluded.any(axis=2).sum(axis=1) == 4).all()


def test_blur_filters_each_image_separately_and_requires_image_view():
    images = np.zeros((4, 21, 15))
    images[0, 10, 7] = 1
    views = {"image": images.reshape(4, -1), "table": np.eye(4)}
    data = vl.Dataset(views, image_shapes={"image": (21, 15)})
    _, after = get_corrupted_rows("blur", data, "image", fraction=1, radius=2)
    blurred = after.reshape(images.shape)
    assert not blurred[1:].any()
    assert blurred[0].sum(axis=1) @ (np.arange(21) - 10) ** 2 == pytest.approx(4, rel=0.02)
    assert apply_corruption(data, "blur").corrupted.sum(axis=0).tolist() == [2, 0]
    with pytest.raises(vl.DataError, match="image view, but 'table' is not one"):
        get_corrupted_rows("blur", data, "table")


def test_one_view_is_uniform_over_present_views():
    data = apply_corruption(make_blobs(900, (3, 3, 3)), "missing", views="a")
    views = apply_corruption(data, "zeros", fraction=1, one_view=True).views
    is_zeroed = np.column_stack([(view == 0).all(axis=1) for view in views.values()])
    assert (is_zeroed.sum(axis=1) == 1).all()
    np.testing.assert_allclose(is_zeroed.mean(axis=0), [1 / 6, 5 / 12, 5 / 12], atol=0.05)


@pytest.mark.parametrize("kind", ["zeros", "gain"])
def test_signal_loss_selects_same_views_as_missing(kind):
    expected = apply_corruption(DATA, "missing", one_view=True).corrupted
    np.testing.assert_array_equal(apply_corruption(DATA, kind, one_view=True).corrupted, expected)


def test_missing_retains_one_view_of_each_sample():
    incomplete = apply_corruption(DATA, "missing", views=["a", "b"], fraction=0.3)
    assert np.bincount(incomplete.presence_mask.sum(axis=1)).tolist() == [0, 600, 1400]
    assert (incomplete.corrupted == ~incomplete.presence_mask).all()
    assert incomplete.corrupted.sum(axis=0).min() > 250
    with pytest.raises(vl.DataError, match="every sample must keep one"):
        apply_corruption(DATA.with_views(["a"]), "missing")


def test_wrong_labels_change_class_of_labeled_samples_only():
    class_names = np.array(["ash", "elm", "oak"], object)[DATA.labels]
    data = replace(DATA, labels=np.where(np.arange(2000) < 1000, class_names, None))
    mislabeled = apply_corruption(data, "wrong-labels", fraction=0.4)
    assert (mislabeled.labels != data.labels).sum() == 400
    assert (mislabeled.labeled_mask == data.labeled_mask).all()
    assert mislabeled.classes.tolist() == data.classes.tolist()
    assert not mislabeled.corrupted.any()


def test_incomplete_removes_uniform_number_of_views_at_missing_rate():
    data = make_blobs(sample_count=3000, widths=(2, 2, 2, 2))
    is_missing = ~apply_corruption(data, "incomplete", fraction=0.6).presence_mask
    histogram = np.bincount(is_missing.sum(axis=1), minlength=5)
    assert (histogram[0], histogram[4]) == (1200, 0)
    np.testing.assert_allclose(histogram[1:4], 600, rtol=0.1)
    np.testing.assert_allclose(is_missing.sum(axis=0), 900, rtol=0.1)


def test_conflict_follows_published_protocol():
    data, test_mask = make_blobs(sample_count=12_000, widths=(4, 4, 4)), np.arange(12_000) >= 2000
    conflicting = apply_corruption(data, "conflict", test_mask, fraction=0.4, rows="test")
    donor_rows = (data.labels + 1) % 3  # row k is the first sample of class k
    is_replaced = np.column_stack(
        [(conflicting.views[name] == view[donor_rows]).all(1) for name, view in data.views.items()]
    )
    assert not conflicting.corrupted[~test_mask].any()
    assert np.bincount(is_replaced.sum(axis=1)).tolist() == [8000, 4000]
    is_noisy = conflicting.corrupted & ~is_replaced
    noisy_view_counts = is_noisy[test_mask & ~is_replaced.any(axis=1)].sum(axis=1)
    frequencies = np.bincount(noisy_view_counts, minlength=4) / 6000
    np.testing.assert_allclose(frequencies, [0.9 + 0.1 / 3, 0.1 / 3, 0.1 / 3, 0], atol=0.007)
    noise = (conflicting.views["a"] - data.views["a"])[is_noisy[:, 0]]
    assert (noise / np.ptp(data.views["a"], axis=0)).std() == pytest.approx(0.5, rel=0.07)
