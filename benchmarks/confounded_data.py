"""Datasets in which a naive analysis finds an effect that is not there.

In each, `effect` is the size of a real difference between the classes, in the first `MARKER_COUNT`
features. The tests and the benchmarks share them.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter

import viewlab as vl

MARKER_COUNT = 10


def make_counts(
    seed: int,
    effect: float = 0.0,
    depth_ratio: float = 1.5,
    depth_sd: float = 0.2,
    log_mean: float = 3.0,
    row_count: int = 60,
) -> vl.Dataset:
    """Return negative binomial counts. `effect` is a log fold change; class 1 is deeper."""
    rng = np.random.default_rng(seed)
    labels = np.arange(row_count) % 2
    means = np.exp(rng.normal(log_mean, 1.2, 300) + rng.normal(0, depth_sd, (row_count, 1)))
    means *= depth_ratio ** labels[:, None]
    means[:, :MARKER_COUNT] *= np.exp(effect * labels[:, None])
    return vl.Dataset({"rna": rng.poisson(means * rng.gamma(10, 0.1, means.shape))}, labels)


def make_batches(
    seed: int, effect: float = 0.0, agreement: float = 0.95, row_count: int = 300
) -> vl.Dataset:
    """Return features with an offset for the annotation `batch`, which mostly equals the label."""
    rng = np.random.default_rng(seed)
    labels = np.arange(row_count) % 2
    batch = np.where(rng.permutation(row_count) < agreement * row_count, labels, 1 - labels)
    x = rng.normal(size=(row_count, 70)) + batch[:, None] * rng.normal(size=70)
    return _build_dataset(x, labels, effect, annotations={"batch": batch})


def make_time_series(seed: int, effect: float = 0.0, row_count: int = 1000) -> vl.Dataset:
    """Return autoregressive noise with a coefficient of 0.95, and labels in random runs."""
    rng = np.random.default_rng(seed)
    x = lfilter([(1 - 0.95**2) ** 0.5], [1, -0.95], rng.normal(size=(row_count + 100, 50)), axis=0)
    return _build_dataset(x[100:], _draw_label_runs(row_count, rng), effect)


def make_windows(seed: int, effect: float = 0.0, row_count: int = 1000) -> vl.Dataset:
    """Return windows of 60 values of white noise that start 3 values apart, and their spectra."""
    rng = np.random.default_rng(seed)
    windows = sliding_window_view(rng.normal(size=3 * row_count + 60), 60)[::3][:row_count]
    x = np.hstack([windows, np.log(np.abs(np.fft.rfft(windows)))])
    return _build_dataset(x, _draw_label_runs(row_count, rng), effect)


def make_near_duplicates(seed: int, effect: float = 0.0) -> vl.Dataset:
    """Return four jittered copies each of 100 random rows with random labels, in random order."""
    rng = np.random.default_rng(seed)
    originals = rng.permutation(400) // 4
    x = rng.normal(size=(100, 40))[originals] + 0.05 * rng.normal(size=(400, 40))
    return _build_dataset(x, originals % 2, effect)


def make_noise(
    seed: int, effect: float = 0.0, row_count: int = 200, has_split: bool = False
) -> vl.Dataset:
    """Return independent Gaussian rows. With `has_split`, 30% are the dataset's own test set."""
    rng = np.random.default_rng(seed)
    split = np.where(np.arange(row_count) < 0.3 * row_count, "test", "train")
    x, labels = rng.normal(size=(row_count, 20)), np.arange(row_count) % 2
    return _build_dataset(x, labels, effect, annotations={"split": split} if has_split else {})


def _draw_label_runs(row_count: int, rng: np.random.Generator) -> np.ndarray:
    return np.repeat(rng.permutation(row_count // 50) % 2, 50)


def _build_dataset(x: np.ndarray, labels: np.ndarray, effect: float, **fields: Any) -> vl.Dataset:
    x = x + effect * np.outer(labels, np.arange(x.shape[1]) < MARKER_COUNT)
    return vl.Dataset(
        dict(zip("ab", np.hsplit(x, [x.shape[1] // 2]), strict=True)), labels, **fields
    )
