"""The datasets and faults on which the audit is measured."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import viewlab as vl
from benchmarks import ROOT
from benchmarks.common import corrupt_view, find_widest_view, load_dataset
from viewlab.datasets.catalogue import CATALOGUE
from viewlab.datasets.matrix_ops import get_dense_rows

MAX_SAMPLES = 4000
# The audit was developed on the first group. The second was only measured.
DEVELOPMENT_DATASETS = [
    *("handwritten", "cub", "leaves", "landuse", "bbcsport", "msrcv1", "digit halves"),
    *("CCV", "CiteSeer", "ProteinFold", "WebKB"),
]
HELD_OUT_DATASETS = [
    *("orl", "coil20", "scene15", "tcga-breast", "BBC4view", "Caltech101-7", "MNIST-10k"),
    *("Movies", "NGs", "Reuters-1200", "Wikipedia"),
]
KINDS = ["noise", "correlated-noise", "zeros", "mean", "gain", "occlusion", "offset", "swap"]
OTHER_FAULTS = ["spikes", "reordered"]  # `inject_fault` defines them


def select_available(names: Sequence[str]) -> Iterator[str]:
    """Yield the `names` whose dataset is on this machine."""
    for name in names:
        is_catalogued = name in CATALOGUE and CATALOGUE[name].is_available
        if is_catalogued or name == "digit halves" or _find_file(name):
            yield name


@functools.cache
def load_case(name: str) -> vl.Dataset:
    """Return a dense dataset of at most `MAX_SAMPLES` rows."""
    if name == "digit halves":
        pixels, labels = load_digits(return_X_y=True)
        return vl.Dataset(np.split(pixels, 2, axis=1), labels)
    data = load_dataset(name if name in CATALOGUE else _find_file(name))
    rows = np.sort(np.random.default_rng(0).permutation(len(data))[:MAX_SAMPLES])
    views = {view: get_dense_rows(values, rows) for view, values in data.views.items()}
    return vl.Dataset(views, data[rows].labels)


def inject_fault(
    data: vl.Dataset, kind: str, fraction: float, seed: int, **settings: Any
) -> vl.Dataset:
    """Corrupt the widest view with one of `KINDS` or `OTHER_FAULTS`, and remove the labels."""
    if kind not in OTHER_FAULTS:
        return replace(corrupt_view(data, kind, fraction, seed, **settings), labels=None)
    rng, view = np.random.default_rng(seed), find_widest_view(data)
    values, corrupted = np.array(data.views[view], np.float32), np.zeros_like(data.corrupted)
    rows = rng.permutation(len(data))[: round(fraction * len(data))]
    corrupted[rows, data.get_view_index(view)] = True
    if kind == "spikes":  # of 4 standard deviations, in 2% of the features
        signs = rng.choice([-1, 0, 1], values[rows].shape, p=[0.01, 0.98, 0.01])
        values[rows] += 4 * np.nanstd(values, axis=0) * signs
    else:
        values[rows] = values[rows][:, rng.permutation(values.shape[1])]
    return vl.Dataset({**data.views, view: values}, corrupted=corrupted & data.presence_mask)


def make_discrete_cases(seed: int) -> dict[str, vl.Dataset]:
    """Return Gaussian classes in two views, each time with another clean third view."""
    rng, n = np.random.default_rng(seed), 1000
    labels = rng.integers(4, size=n)
    views = [
        rng.normal(size=(4, width))[labels] + rng.normal(size=(n, width)) for width in (40, 20)
    ]
    third_views = {
        "30 binary features at 3%": rng.random((n, 30)) < 0.03,
        "one yes/no column": rng.random((n, 1)) < 0.3,
        "a one-hot category": np.eye(6)[rng.choice(6, n, p=[0.55, 0.2, 0.1, 0.1, 0.04, 0.01])],
        "Poisson(0.1) counts": rng.poisson(0.1, (n, 30)),
        "age, sex and smoker": np.c_[rng.integers(20, 90, n), rng.random((n, 2)) < [0.5, 0.14]],
        "Cauchy features": rng.standard_cauchy((n, 20)),
    }
    return {name: vl.Dataset([*views, view], labels) for name, view in third_views.items()}


def compute_false_discovery_proportion(
    flagged: np.ndarray, clean_flagged: np.ndarray, corrupted: np.ndarray
) -> float:
    """Return the fraction of the flags that are false, apart from those of the clean data."""
    discoveries = flagged & ~clean_flagged
    return (discoveries & ~corrupted).sum() / max(1, discoveries.sum())


def _find_file(name: str) -> Any:
    return next((ROOT.parent / "shared").glob(f"*/{name}.mat"), None)
