"""The search for near duplicates."""

import numpy as np
import pytest

import viewlab as vl
from helpers import make_blobs
from viewlab.audit import near_duplicates
from viewlab.audit.config import AuditConfig


def find_pairs(x):
    x, mask, rng = x.astype(np.float32), np.ones((len(x), 1), bool), np.random.default_rng(0)
    table = near_duplicates.find_duplicate_pairs([x], [x], mask, 0.05, AuditConfig(), rng)
    return set(zip(table["row"], table["other"], strict=True))


@pytest.mark.parametrize(("row_count", "jitter"), [(100, 0.05), (20_000, 0), (20_000, 0.02)])
def test_copies_are_found_and_nothing_else(row_count, jitter):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, 20))
    x[50:100] = x[:50] + jitter * rng.normal(size=(50, 20))
    actual = find_pairs(x)
    assert actual <= {(row, row + 50) for row in range(50)}
    assert len(actual) >= 48


def test_every_row_can_have_several_copies():
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(100, 20)), 4, axis=0) + 0.02 * rng.normal(size=(400, 20))
    actual = find_pairs(x)
    assert all(row // 4 == other // 4 for row, other in actual)
    assert len(actual) >= 0.95 * 600


@pytest.mark.parametrize("width", [1, 2, 3, 30])
@pytest.mark.parametrize("is_binary", [False, True])
def test_chance_neighbors_and_chance_ties_are_not_duplicates(width, is_binary):
    x = np.random.default_rng(0).random((3000, width))
    assert not find_pairs(1.0 * (x < 0.03) if is_binary else x)


def test_audit_names_the_samples_and_the_view_of_each_pair():
    data = make_blobs(sample_ids=np.array([f"s{row}" for row in range(180)], object))
    views = {name: view.copy() for name, view in data.views.items()}
    for view in views.values():
        view[9] = view[3]
    views["b"][30] = views["b"][60] + 0.05
    audit = vl.audit(vl.Dataset(views, sample_ids=data.sample_ids))
    table = audit.duplicates()
    assert table.to_numpy()[:, :3].tolist() == [["s3", "s9", "(all)"], ["s30", "s60", "b"]]
    assert 0.99 < table["similarity"][1] < table["similarity"][0] == 1
    assert "2 pairs of near duplicates" in audit.summary()
    assert list(vl.audit(data).duplicates()) == ["sample", "other", "view", "similarity"]
