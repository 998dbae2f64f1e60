"""`MismatchDetector`, on embeddings with a known shared signal."""

import torch
from torch.nn import functional as F

from viewlab.audit.config import AuditConfig
from viewlab.audit.mismatch import MismatchDetector


def draw_embeddings(row_count, seed, signal=1.0):
    generator = torch.Generator().manual_seed(seed)
    shared = signal * torch.randn(row_count, 30, generator=generator)
    return F.normalize(shared + 0.7 * torch.randn(4, row_count, 30, generator=generator), dim=2)


def fit_detector(embeddings):
    return MismatchDetector(AuditConfig()).fit(embeddings, embeddings.any(2), torch.tensor(0.1))


def score_views(detector, embeddings):
    return detector.score_samples(embeddings, embeddings.any(2))[..., 0]


def test_anchors_and_new_samples_have_standard_scores_with_any_missing_views():
    reference, new = draw_embeddings(500, 0), draw_embeddings(500, 1)
    detector, incomplete = fit_detector(reference), new.clone()
    incomplete[2:] = 0
    for embeddings in (reference, new, incomplete):
        z = score_views(detector, embeddings)[:2]
        assert z.median().abs() < 0.25
        assert 0.8 < z.std() < 1.25


def test_missing_view_and_only_view_are_not_tested():
    embeddings = draw_embeddings(100, 0)
    detector = fit_detector(embeddings)
    embeddings[1:] = 0
    assert score_views(detector, embeddings).isnan().all()


def test_only_the_swapped_view_disagrees_and_its_source_is_the_best_match():
    new, rows = draw_embeddings(300, 1), torch.arange(20)
    new[0, rows] = new[0, rows.roll(1)]
    detector = fit_detector(draw_embeddings(500, 0))
    z = score_views(detector, new)
    assert z[0, rows].median() > 4
    assert z[1:, rows].median().abs() < 0.5
    matches, _ = detector.find_best_matches(new, 0, rows)
    assert (matches == rows.roll(1)).sum() >= 18


def test_power_is_zero_for_independent_views():
    assert fit_detector(draw_embeddings(500, 0)).permuted_z.median() > 4
    assert fit_detector(draw_embeddings(500, 0, signal=0)).permuted_z.median().abs() < 0.5
