"""The audit's error rates, on clean data and on data with known corruptions."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import viewlab as vl
from benchmarks.audit_cases import inject_fault, load_case, make_discrete_cases
from helpers import make_blobs, require_shared_path
from viewlab.analysis.uncertainty import compute_auroc
from viewlab.audit import view_auditor
from viewlab.audit.findings import ISSUE_TYPES
from viewlab.datasets.catalogue import CATALOGUE

DIGITS = vl.load("handwritten")
HALF_DIGITS = DIGITS[::2]  # shortens the parametrised tests
PIXELS_INDEX = DIGITS.get_view_index("pixels")


def corrupt_view(data, kind, fraction=0.1, view="pixels", **settings):
    return vl.corrupt(data, [vl.Corruption(kind=kind, views=[view], fraction=fraction, **settings)])


def compute_false_discovery_proportion(audit, data):
    return (audit.flagged & ~data.corrupted).sum() / max(1, audit.flagged.sum())


def make_gaussian_mixture(seed, class_count=4):
    rng = np.random.default_rng(seed)
    y = rng.integers(class_count, size=400)
    views = [
        rng.normal(size=(class_count, width))[y] + rng.normal(size=(400, width))
        for width in (40, 15, 150)
    ]
    return vl.Dataset(views, y)


@pytest.mark.parametrize("class_count", [1, 2, 5])
def test_clean_mixtures_have_few_flags_and_valid_p_values(class_count):
    audits = [vl.audit(make_gaussian_mixture(seed, class_count)) for seed in range(20)]
    assert (
        sum(audit.table()["flagged"].any() for audit in audits) <= 2
    )  # 5% each for views and labels
    p_values = np.concatenate([audit.p_values for audit in audits])
    assert (p_values < 0.05).mean() < 0.055


def test_clean_digits_have_no_flags():
    audit = vl.audit(DIGITS)
    assert audit.summary().startswith("Nothing suspect in 2,000 samples")
    assert set(audit.table()["problem"]) == {"nothing suspect"}


@pytest.mark.parametrize("name", list(make_discrete_cases(0)))
def test_clean_discrete_and_heavy_tailed_views_have_few_flags(name):
    for seed in range(2):
        assert vl.audit(make_discrete_cases(seed)[name]).flagged.any(axis=1).mean() <= 0.01


@pytest.mark.parametrize("name", ["digit halves", "CCV", "ProteinFold", "WebKB"])
def test_natural_subgroups_of_real_data_have_few_flags(name):
    if name != "digit halves":
        require_shared_path(f"corpus/{name}.mat")
    assert vl.audit(load_case(name)).flagged.any(axis=1).mean() <= 0.02


@pytest.mark.parametrize(("width", "class_count"), [(2, 2), (10, 5), (20, 3), (30, 4)])
def test_unlabeled_classes_on_a_line_are_neither_flat_nor_swapped(width, class_count):
    rng = np.random.default_rng(width)
    positions = 4 * rng.integers(class_count, size=(600, 1)) + 0.5 * rng.normal(size=(600, 1))
    views = positions * rng.normal(size=(3, 1, width)) + rng.normal(size=(3, 600, width))
    audit = vl.audit(list(views))
    assert audit.flagged.any(axis=1).mean() <= 0.01
    assert not audit.swap_fraction.any()


def test_mean_false_discovery_proportion_is_within_the_rate():
    proportions = []
    for seed in range(15):
        kind = ["noise", "zeros", "mean"][seed % 3]
        data = corrupt_view(make_gaussian_mixture(seed), kind, 0.2, "view-3", seed=seed)
        audit = vl.audit(data, seed=seed)
        assert audit.flagged[data.corrupted].mean() >= 0.9
        proportions.append(compute_false_discovery_proportion(audit, data))
    assert np.mean(proportions) <= 0.05
    assert max(proportions) <= 0.15


@pytest.mark.parametrize(("kind", "expected"), [("gain", "too flat"), ("noise", "too noisy")])
def test_reference_gives_the_issue_type_of_a_fault_in_every_row(kind, expected):
    table = vl.audit(corrupt_view(DIGITS[1::4], kind, 1), reference=HALF_DIGITS).table()
    assert (table["problem"] == expected).mean() > 0.9
    assert table["partner"].notna().mean() < 0.02


def test_p_values_against_a_reference_are_uniform():
    p_values = vl.audit(DIGITS[1::2], reference=HALF_DIGITS).p_values
    for level in (0.01, 0.05, 0.5):
        assert (p_values <= level).mean() == pytest.approx(level, abs=0.005 + level / 5)


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.9, 0.99])
@pytest.mark.parametrize(("kind", "settings"), [("zeros", {}), ("noise", {"strength": 6})])
def test_faulty_group_is_flagged_whatever_its_size(kind, settings, fraction):
    data = corrupt_view(
        DIGITS.with_views(["pixels", "fourier", "profile"]), kind, fraction, **settings
    )
    audit = vl.audit(data)
    assert audit.flagged[data.corrupted].mean() >= 0.95
    assert compute_false_discovery_proportion(audit, data) <= 0.06


@pytest.mark.parametrize("kind", ["spikes", "reordered"])
def test_fault_that_no_corruption_implements_is_ranked_first(kind):
    data = inject_fault(HALF_DIGITS, kind, 0.1, seed=0)
    p_values = vl.audit(data).p_values[:, PIXELS_INDEX]
    assert compute_auroc(-p_values, data.corrupted[:, PIXELS_INDEX]) >= 0.97


def test_missing_views_have_nan_p_values_and_cause_few_flags():
    data = vl.corrupt(DIGITS, [vl.Corruption(kind="missing", one_view=True)])
    audit = vl.audit(data)
    assert (np.isnan(audit.p_values) == ~data.presence_mask).all()
    assert audit.flagged.sum() <= 5


def test_permuted_labels_are_not_flagged():
    data = replace(DIGITS, labels=np.random.default_rng(0).permutation(DIGITS.labels))
    assert not vl.audit(data).label_flagged.any()


@pytest.mark.parametrize(
    ("kind", "expected_issue_type"),
    [
        ("noise", "too noisy"),
        ("zeros", "too flat"),
        ("mean", "too flat"),
        ("gain", "too flat"),
        ("swap", "not this sample's"),
    ],
)
@pytest.mark.parametrize("fraction", [0.05, 0.3])
def test_corruption_is_flagged_with_correct_issue_type(kind, expected_issue_type, fraction):
    data = corrupt_view(HALF_DIGITS, kind, fraction)
    audit = vl.audit(replace(data, labels=None))
    assert audit.flagged[data.corrupted].mean() >= 0.9
    assert compute_false_discovery_proportion(audit, data) <= 0.08
    issue_types = np.array(ISSUE_TYPES)[audit.problems[audit.flagged & data.corrupted]]
    assert (issue_types == expected_issue_type).mean() >= 0.97
    assert data.corrupted[audit.table().index[:10], PIXELS_INDEX].sum() >= 9


@pytest.mark.parametrize(
    ("kind", "min_auroc"),
    [("correlated-noise", 0.97), ("occlusion", 0.99), ("blur", 0.97), ("offset", 0.85)],
)
def test_weak_corruption_is_ranked_first(kind, min_auroc):
    data = corrupt_view(HALF_DIGITS, kind)
    p_values = vl.audit(data).p_values[:, PIXELS_INDEX]
    assert compute_auroc(-p_values, data.corrupted[:, PIXELS_INDEX]) >= min_auroc


@pytest.mark.parametrize(
    "corruption",
    [
        pytest.param(vl.Corruption(views=["pixels"], fraction=0.75, strength=3), id="most samples"),
        pytest.param(vl.Corruption(fraction=0.05, strength=2), id="every view"),
    ],
)
def test_noise_is_flagged_without_a_clean_majority_or_a_clean_view(corruption):
    data = vl.corrupt(HALF_DIGITS, [corruption])
    flagged = vl.audit(data).flagged
    assert flagged[data.corrupted].mean() > 0.8  # noise in all views is missed in the narrowest
    assert flagged[~data.corrupted].mean() < 0.01


def test_summary_estimates_the_fraction_of_a_view_that_is_mostly_swapped():
    audit = vl.audit(corrupt_view(HALF_DIGITS, "shuffle", 0.7))
    assert audit.swap_fraction[PIXELS_INDEX] == pytest.approx(0.7, abs=0.05)
    assert "of pixels disagrees with its samples" in audit.summary()
    assert "Nothing suspect" not in audit.summary()


def test_best_match_of_shuffled_view_is_its_source_sample():
    data = corrupt_view(DIGITS, "shuffle", 0.05)
    table = vl.audit(data).table().dropna(subset="partner")
    assert len(table) >= 80
    source_pixels = DIGITS.views["pixels"][table["partner"].astype(int)]
    assert (source_pixels == data.views["pixels"][table.index]).all(axis=1).mean() > 0.97


def test_wrong_labels_are_flagged_with_their_true_class():
    data = vl.corrupt(DIGITS, [vl.Corruption(kind="wrong-labels", fraction=0.05)])
    audit, is_mislabeled = vl.audit(data), data.labels != DIGITS.labels
    assert compute_auroc(-audit.label_p_values, is_mislabeled) >= 0.99
    table = audit.table().query("flagged")
    assert set(table["problem"]) == {"wrong label"}
    assert is_mislabeled[table.index].sum() >= max(80, 0.9 * len(table))
    assert (table["likely class"].astype(int) == DIGITS.labels[table.index]).mean() > 0.9


def test_unlabeled_data_has_no_label_p_values():
    assert vl.audit(make_blobs(labels=None)).label_p_values is None


def test_audit_does_not_read_corruption_mask():
    data = corrupt_view(make_gaussian_mixture(0), "zeros", view="view-1")
    without_mask = vl.Dataset(data.views, data.labels)
    np.testing.assert_array_equal(vl.audit(data).p_values, vl.audit(without_mask).p_values)


@pytest.mark.parametrize("has_labels", [True, False])
def test_rare_high_variance_class_is_flagged_only_if_unlabeled_and_in_one_view(has_labels):
    rng, is_rare = np.random.default_rng(0), np.arange(1000) < 30
    labels, scales = is_rare if has_labels else None, np.where(is_rare, 5, 1)[:, None]
    views = [rng.normal(size=(1000, width)) * scales for width in (40, 30, 20)]
    assert not vl.audit(vl.Dataset(views, labels)).flagged.any()
    views[1:] = [rng.normal(size=view.shape) for view in views[1:]]
    assert vl.audit(vl.Dataset(views, labels)).flagged[is_rare, 0].all() != has_labels


def test_rare_class_with_extreme_shared_factors_is_not_flagged():
    rng, is_rare = np.random.default_rng(0), np.arange(1000) < 30
    factors = rng.normal(size=(1000, 6)) * np.where(is_rare, 5, 1)[:, None]
    views = [
        factors @ rng.normal(size=(6, width)) + rng.normal(size=(1000, width))
        for width in (40, 30, 20)
    ]
    assert vl.audit(views).flagged[is_rare].mean() < 0.1


def test_short_document_is_flagged_only_if_short_in_one_view():
    rng, is_short = np.random.default_rng(0), np.arange(800) < 24
    topics, lengths = rng.integers(4, size=800), np.where(is_short, 200, 2000)[:, None]
    word_probabilities = [rng.dirichlet(np.ones(width), 4)[topics] for width in (80, 60)]
    assert not vl.audit([rng.poisson(lengths * p) for p in word_probabilities]).flagged.any()
    views = [
        rng.poisson(lengths * word_probabilities[0]),
        rng.poisson(2000 * word_probabilities[1]),
    ]
    assert vl.audit(views).flagged[is_short, 0].all()


def test_samples_outside_fit_subsample_have_same_error_rates(monkeypatch):
    monkeypatch.setattr(view_auditor, "MAX_REFERENCE_ROWS", 600)
    data = corrupt_view(DIGITS, "swap")
    flagged = vl.audit(data).flagged
    assert flagged[data.corrupted].mean() >= 0.9
    assert flagged[~data.corrupted].mean() <= 0.01


def test_known_sample_swaps_in_mice_rank_first_with_best_matches(monkeypatch):
    monkeypatch.setenv("VIEWLAB_DATA", str(require_shared_path("datasets")))
    table = vl.audit("mice").table()
    top_rows = table.head(7).dropna(subset="partner")
    assert table["flagged"].sum() <= 10
    best_matches = dict(zip(top_rows["sample"], top_rows["partner"], strict=True))
    assert best_matches == CATALOGUE["mice"].known_swaps
    assert set(top_rows["problem"]) == {"not this sample's"}


@given(
    sample_count=st.integers(20, 90),
    widths=st.lists(st.sampled_from([1, 2, 7, 130]), min_size=1, max_size=4),
    scale=st.sampled_from([1e-30, 1, 1e30]),
    edge_case=st.sampled_from(
        ["none", "constant view", "binary", "duplicates", "missing values", "one present row"]
    ),
)
def test_degenerate_data_gets_valid_p_values_and_tables(sample_count, widths, scale, edge_case):
    # An edge case can make the last view unusable, so an informative view is added.
    data = make_blobs(sample_count, widths if edge_case == "none" else (9, *widths))
    views = [view * np.float32(scale) for view in data.views.values()]
    if edge_case == "constant view":
        views[-1][:] = 3
    elif edge_case == "binary":
        views = [view > 0 for view in views]
    elif edge_case == "duplicates":
        views = [view[np.arange(sample_count) % 3] for view in views]
    elif edge_case == "missing values":
        views[-1][np.random.default_rng(sample_count).random(views[-1].shape) < 0.4] = np.nan
    elif edge_case == "one present row":
        views[-1][1:] = np.nan
    data = vl.Dataset(views, data.labels)
    audit = vl.audit(data)
    assert (((audit.p_values > 0) & (audit.p_values <= 1)) == data.presence_mask).all()
    assert np.isfinite(audit.z_scores).all()
    assert sorted(audit.table().index) == list(range(sample_count))
    assert len(audit.evidence(0)) == len(views)
