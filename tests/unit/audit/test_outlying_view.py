"""The statistics of `OutlyingViewDetector`, on the features of a `ViewEncoder`."""

import numpy as np
import pytest
import torch
from scipy import sparse

from viewlab.audit.config import AuditConfig
from viewlab.audit.findings import STATISTIC_NAMES
from viewlab.audit.outlying_view import OutlyingViewDetector
from viewlab.audit.view_encoder import ViewEncoder
from viewlab.nn.trainer import Trainer


def draw_view(row_count, width, seed=0):
    rng = np.random.default_rng(seed)
    loadings = np.random.default_rng(99).normal(size=(8, width))
    view = 10 + rng.normal(size=(row_count, 8)) @ loadings + rng.normal(size=(row_count, width))
    return view.astype(np.float32)


def fit_scorer(view):
    """Return a function from rows to their z-scores, by the name of the statistic."""
    rows = np.arange(view.shape[0])
    encoder = ViewEncoder(view.shape[1], AuditConfig()).fit(
        view, rows, Trainer(torch.device("cpu"), 0)
    )
    measures = encoder.transform(view, rows).measures[None]
    detector = OutlyingViewDetector().fit(measures, ~measures[..., 0].isnan(), torch.tensor(0.1))

    def score_rows(x):
        z = detector.score_samples(encoder.transform(x, np.arange(x.shape[0])).measures[None])[0]
        return dict(zip(STATISTIC_NAMES, z.T.numpy(), strict=False))

    return score_rows


@pytest.mark.parametrize(
    ("corrupt", "statistic", "sign"),
    [
        (lambda x, noise: 0.3 * x, "size", -1),
        (lambda x, noise: x.mean(0) + 0 * x, "spread", -1),
        (lambda x, noise: x + 3 * noise, "detail", 1),
        (lambda x, noise: x + 12 * (noise > 2.2), "roughness", 1),
    ],
)
def test_each_fault_moves_its_statistic(corrupt, statistic, sign):
    new = draw_view(200, 100, seed=1)
    noise = np.random.default_rng(2).normal(size=new.shape)
    score_rows = fit_scorer(draw_view(400, 100))
    assert abs(np.median(score_rows(new)[statistic])) < 0.5
    assert sign * np.median(score_rows(corrupt(new, noise).astype("f4"))[statistic]) > 4


def test_training_rows_of_a_wide_view_score_like_new_rows():
    view = draw_view(60, 1000)
    score_rows = fit_scorer(view)
    for name, z in score_rows(draw_view(200, 1000, seed=1)).items():
        assert abs(np.median(z) - np.median(score_rows(view)[name])) < 0.7, name


def test_scores_depend_neither_on_the_batch_nor_on_sparse_storage():
    view = np.random.default_rng(0).poisson(0.1, (200, 150)).astype("f4")
    score_rows = fit_scorer(view)
    expected = score_rows(view)["detail"][7:9]
    np.testing.assert_allclose(
        score_rows(sparse.csr_array(view[7:9]))["detail"], expected, atol=1e-3
    )
    assert np.isnan(score_rows(np.full((1, 150), np.nan, "f4"))["detail"]).all()
