"""`LabelNoiseDetector`, on Gaussian classes."""

import numpy as np
import pytest
import torch

from viewlab.audit import label_noise
from viewlab.audit.config import AuditConfig
from viewlab.audit.findings import reject_benjamini_hochberg
from viewlab.nn.trainer import Trainer


def score_labels(true_codes, given_codes, separation=1.0, seed=0):
    rng = np.random.default_rng(seed)
    means = separation * rng.normal(size=(2, true_codes.max() + 1, 12))
    x = means[:, true_codes] + rng.normal(size=(2, len(true_codes), 12))
    embeddings = torch.tensor(x - x.mean(axis=1, keepdims=True)).float()
    trainer = Trainer(torch.device("cpu"), seed)
    return label_noise.score_labels(embeddings, torch.tensor(given_codes), AuditConfig(), trainer)


def flag_labels(scores):
    return reject_benjamini_hochberg(scores.p_values.numpy(), 0.05)


def test_wrong_labels_are_flagged_at_the_false_discovery_rate():
    true_codes, is_wrong = np.arange(800) % 4, np.arange(800) < 80
    proportions = []
    for seed in range(5):
        shifts = np.random.default_rng(seed).integers(1, 4, 800) * is_wrong
        scores = score_labels(true_codes, (true_codes + shifts) % 4, seed=seed)
        flagged = flag_labels(scores)
        proportions.append(flagged[~is_wrong].sum() / flagged.sum())
        assert flagged[is_wrong].mean() > 0.8
        assert (scores.suggested_codes.numpy() == true_codes).mean() > 0.97
    assert np.mean(proportions) <= 0.05


@pytest.mark.parametrize("separation", [0, 0.15, 0.4])
@pytest.mark.parametrize("class_count", [2, 40])
def test_correct_labels_of_overlapping_classes_are_not_flagged(separation, class_count):
    codes = np.arange(600) % class_count
    assert flag_labels(score_labels(codes, codes, separation)).sum() <= 1


@pytest.mark.parametrize("separation", [0.3, 1])
@pytest.mark.parametrize("seed", range(3))
def test_correct_labels_of_a_rare_class_are_not_flagged(separation, seed):
    codes = np.r_[np.full(20, 2), np.arange(2000) % 2]
    assert flag_labels(score_labels(codes, codes, separation, seed))[:20].sum() <= 1


def test_unlabeled_rows_and_tiny_classes_are_not_tested():
    true_codes = np.arange(100) % 2
    scores = score_labels(true_codes, np.r_[-1, 2, true_codes[2:]])
    assert scores.p_values[0].isnan()
    assert scores.p_values[1] == 1
    assert score_labels(true_codes, np.arange(100) // 2) is None
