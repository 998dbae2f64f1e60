"""Synthetic datasets with a known structure, or with none."""

import numpy as np
import pandas as pd

from viewlab.datasets.dataset import Dataset

ALL_VIEWS = (0, 1, 2)
FACTOR_PATTERNS = {  # the indices of the views that each factor loads on
    "none": [],
    "private": [(view_index,) for view_index in ALL_VIEWS] * 3,
    "shared and private": [ALL_VIEWS] * 3 + [(view_index,) for view_index in ALL_VIEWS] * 2,
    "pairs": [(0, 1), (1, 2), (0, 2), ALL_VIEWS, (0,), (2,)],
}


def make_factor_dataset(pattern, seed=0, sample_count=150, width=200, noise=None, class_count=3):
    """Return three views of the factors in `pattern`, with loadings N(0, 0.6²) and random labels.

    `noise(rng, shape)` samples the additive noise, which is standard normal by default.
    """
    rng = np.random.default_rng(seed)
    factors, views = rng.standard_normal((sample_count, len(pattern))), {}
    shape = (sample_count, width)
    for view_index, name in enumerate("abc"):
        support = np.array([view_index in factor_views for factor_views in pattern], float)[:, None]
        residual = noise(rng, shape) if noise else rng.standard_normal(shape)
        loadings = 0.6 * support * rng.standard_normal((len(pattern), width))
        views[name] = factors @ loadings + residual
    return Dataset(views, rng.permutation(sample_count) % class_count, name="factors")


def get_factor_pattern(strengths):
    """Return the indices of the non-zero rows of each non-zero column of `strengths`, sorted."""
    return sorted(tuple(np.flatnonzero(column).tolist()) for column in strengths.T if column.any())


def make_marker_dataset(seed=0, sample_count=150, class_count=2, shift=1.0, nuisance_scale=3.0):
    """Return 400 features with a nuisance factor, of which the first ten each mark one class."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(sample_count) % class_count
    x = rng.standard_normal((sample_count, 400))
    x += nuisance_scale * rng.standard_normal((sample_count, 1)) * rng.standard_normal(400)
    for j in range(10):
        x[:, j] += shift * (-1) ** (j // 5) * (y == j % class_count)
    table = pd.DataFrame(x).add_prefix("g")
    return Dataset({"rna": table.iloc[:, ::2], "protein": table.iloc[:, 1::2]}, y, name="marked")


def make_grouped_dataset(seed=0, subject_count=60, rows_per_subject=5, column="subject"):
    """Return rows whose features identify their subject. Each subject has a random binary label."""
    rng = np.random.default_rng(seed)
    subjects = rng.permutation(subject_count * rows_per_subject) % subject_count
    views = {}
    for name in "ab":
        subject_means = rng.standard_normal((subject_count, 30))
        views[name] = subject_means[subjects] + 0.3 * rng.standard_normal((len(subjects), 30))
    subject_names = np.array([f"P{subject}" for subject in subjects], object)
    labels = rng.integers(2, size=subject_count)[subjects]
    return Dataset(views, labels, "visits", annotations={column: subject_names})


def make_paired_dataset(seed=0, sample_count=400, width=20):
    """Return two views whose difference determines the class, though neither does alone."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(sample_count) % 2
    before = 5 * rng.standard_normal((sample_count, width))
    after = before + 0.3 * rng.standard_normal((sample_count, width)) + 0.5 * y[:, None]
    return Dataset({"before": before, "after": after}, y, name="paired")


def make_age_and_codes_dataset(code_count=99, seed=0, sample_count=600):
    """Return a view of an age and sparse binary codes, and one of noise. The label is age > 55."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 90, sample_count)
    clinic = np.c_[age, rng.random((sample_count, code_count)) < 0.03]
    views = {"clinic": clinic, "other": rng.standard_normal((sample_count, 10))}
    return Dataset(views, age > 55, "clinic")
