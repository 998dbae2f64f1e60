"""The arguments of `viewlab.audit`, its flags, and what its summary admits it cannot detect."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import viewlab as vl
from helpers import make_blobs
from viewlab.audit.findings import reject_benjamini_hochberg


def make_related_views(row_count=300, seed=0):
    rng, loadings = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(3, 20, 40))
    views = rng.normal(size=(row_count, 20)) @ loadings + rng.normal(size=(3, row_count, 40))
    return dict(zip("abc", views, strict=True))


def test_audit_rejects_too_few_samples_and_invalid_rate():
    with pytest.raises(vl.DataError, match=r"at least 20 samples .* data has n_samples=12"):
        vl.audit(make_blobs(12))
    with pytest.raises(vl.DataError, match="reference has n_samples=12"):
        vl.audit(make_blobs(), reference=make_blobs(12))
    with pytest.raises(vl.SettingError, match="rate must be"):
        vl.audit(make_blobs(), rate=5)


def test_benjamini_hochberg_steps_up_and_ignores_nan():
    p_values = np.array([0.02, np.nan, 0.024, 0.5, 0.039])
    assert reject_benjamini_hochberg(p_values, 0.05).tolist() == [True, False, True, False, False]
    assert not reject_benjamini_hochberg(np.full(2, np.nan), 0.05).any()


def test_summary_is_unqualified_if_every_fault_could_be_detected():
    summary = vl.audit(make_related_views()).summary()
    assert summary == "Nothing suspect in 300 samples, at a false discovery rate of 5%."


@pytest.mark.parametrize(
    ("view_count", "row_count", "cause"),
    [(2, 300, "too weakly"), (2, 20, "too few"), (1, 300, "one view")],
)
def test_summary_says_that_mismatches_cannot_be_detected(view_count, row_count, cause):
    views = list(np.random.default_rng(0).normal(size=(view_count, row_count, 20)))
    summary = vl.audit(views).summary()
    assert "Mismatches cannot be detected" in summary
    assert cause in summary
    assert "nothing suspect" not in summary.lower()


def test_constant_view_is_reported_and_the_others_are_still_tested():
    views = make_related_views()
    views["a"][:], views["b"][0] = 0, 0
    audit = vl.audit(views)
    assert "The values of a are constant" in audit.summary()
    assert np.argwhere(audit.flagged).tolist() == [[0, 1]]
    assert audit.evidence(1)["problem"].tolist() == ["not audited", *["nothing suspect"] * 2]


def test_reference_finds_a_fault_in_every_row_of_a_small_batch():
    batch = make_related_views(8, seed=1)
    audit = vl.audit(batch | {"b": 4 * batch["b"]}, reference=make_related_views())
    assert audit.flagged.tolist() == [[False, True, False]] * 8
    assert set(audit.table()["problem"]) == {"too noisy"}


def test_reference_is_matched_by_view_and_feature_names():
    data, reference = (
        {
            name: pd.DataFrame(x).add_prefix(name)
            for name, x in make_related_views(seed=seed).items()
        }
        for seed in range(2)
    )
    reordered = {name: reference[name].iloc[:, ::-1] for name in "cab"}
    expected = vl.audit(data, reference=reference).p_values
    np.testing.assert_allclose(vl.audit(data, reference=reordered).p_values, expected, rtol=0.2)
    with pytest.raises(vl.DataError, match=r"reference must have .* It has a \(40 features\)\."):
        vl.audit(data, reference={"a": reference["a"]})


def test_labels_of_a_small_batch_are_tested_against_the_reference():
    data = make_blobs(310)
    batch = replace(data[:10], labels=np.r_[1, data.labels[1:10]])
    audit = vl.audit(batch, reference=data[10:])
    assert audit.label_flagged.tolist() == [True] + [False] * 9
    assert audit.table()["likely class"][0] == "0"
