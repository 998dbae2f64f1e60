"""Datasets, evaluation protocols, timing and table output that several sections share."""

import contextlib
import functools
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

import viewlab as vl
from viewlab.analysis import metrics, probes

SEEDS, SPLIT_SEEDS, CLUSTERING_SEEDS = range(3), range(5), range(10)
DATASET_NAMES = [
    "handwritten",
    "cub",
    "msrcv1",
    "orl",
    "coil20",
    "scene15",
    "leaves",
    "landuse",
    "bbcsport",
]
HANDWRITTEN_WIDTHS = [216, 76, 64, 6, 240, 47]  # for synthetic data of the same shape

load_dataset = functools.cache(vl.load)


def iterate_datasets() -> Iterator[vl.Dataset]:
    """Yield the datasets of `DATASET_NAMES`, skipping any that is unavailable on this machine."""
    for name in DATASET_NAMES:
        try:
            yield load_dataset(name)
        except (vl.DataError, ModuleNotFoundError) as error:
            print(f"Skipping the dataset {name}: {error}", file=sys.stderr)


def make_synthetic_dataset(
    sample_count: int, widths: Sequence[int], class_count: int = 10
) -> vl.Dataset:
    """Return overlapping classes in 16 latent dimensions, with a tanh layer for each view."""
    rng = np.random.default_rng(0)
    labels = rng.integers(class_count, size=sample_count)
    class_means = rng.standard_normal((class_count, 16))
    z = (class_means[labels] + rng.standard_normal((sample_count, 16))).astype("f4")
    views = {}
    for number, width in enumerate(widths, start=1):
        view = z @ (rng.standard_normal((16, width), "f4") / 4)
        np.tanh(view, out=view)
        view += rng.random(view.shape, "f4")
        views[f"view-{number}"] = view
    return vl.Dataset(views, labels, name=f"synthetic-{sample_count}")


def make_noisy_dataset(name: str, strength: float, seed: int) -> vl.Dataset:
    """Add noise to half of the samples of the first view. Handwritten is reduced to two views."""
    if name == "handwritten":
        data = vl.load(name, views=["pixels", "fourier"])
    else:
        data = load_dataset(name)
    return vl.add_noise(data, list(data.views)[:1], strength, 0.5, seed)


def find_widest_view(data: vl.Dataset) -> str:
    return max(data.views, key=lambda name: data.views[name].shape[1])


def corrupt_view(
    data: vl.Dataset, kind: str, fraction: float, seed: int, view: str = "", **settings: Any
) -> vl.Dataset:
    """Corrupt `fraction` of the samples of `view`, which is by default the widest."""
    views = [view or find_widest_view(data)]
    corruption = vl.Corruption(kind=kind, views=views, fraction=fraction, seed=seed, **settings)
    return vl.corrupt(data, [corruption])


def split_rows(data: vl.Dataset, seed: int) -> list[np.ndarray]:
    """Return the training and the test indices of a stratified 80:20 split."""
    rows = np.arange(data.n_samples)
    return train_test_split(rows, test_size=0.2, stratify=data.labels, random_state=seed)


def select_rows(data: vl.Dataset, rows: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the views and the class codes of `rows`."""
    return data.views[rows], data.class_codes[rows]


def score_kmeans(
    embedding: np.ndarray, data: vl.Dataset, seed: int, scored_rows: Any = slice(None)
) -> float:
    """Cluster all rows of `embedding`, and return the clustering accuracy of `scored_rows`."""
    codes = data.class_codes
    clusters = probes.cluster_embedding(embedding, codes, seed)
    return float(metrics.compute_clustering_accuracy(codes[scored_rows], clusters[scored_rows]))


def compute_pca_residual(data: vl.Dataset, seed: int) -> np.ndarray:
    """Return the PCA residual of each sample and view, with all samples as the training set."""
    scaler = vl.Scaler(random_state=seed).fit(data)
    training_mask = np.ones(len(data), bool)
    views = list(data.views.values())
    return probes.compute_pca_residual(views, scaler.transform_arrays, training_mask, seed)


def fit_classifiers(
    data: vl.Dataset, make_model: Callable[..., Any] = vl.PDMF
) -> tuple[list[Any], list[float]]:
    """Fit a classifier on each split, and return the models and their test accuracies."""
    models, accuracies = [], []
    for seed in SPLIT_SEEDS:
        train_rows, test_rows = split_rows(data, seed)
        model = make_model(random_state=seed).fit(*select_rows(data, train_rows))
        views, labels = select_rows(data, test_rows)
        models.append(model)
        accuracies.append(float(np.mean(model.predict(views) == labels)))
    return models, accuracies


def score_classifiers(data: vl.Dataset, make_model: Callable[..., Any] = vl.PDMF) -> list[float]:
    """Fit a classifier on each split, and return the test accuracies."""
    return fit_classifiers(data, make_model)[1]


def score_on_corrupted_rows(
    models: Sequence[Any], data: vl.Dataset, **settings: Any
) -> list[float]:
    """Return the accuracy of each split's model on test rows that are corrupted with `settings`."""
    accuracies = []
    for seed, model in enumerate(models):
        test_rows = split_rows(data, seed)[1]
        corruption = vl.Corruption(rows="test", seed=seed, **settings)
        corrupted_data = vl.corrupt(data, [corruption], test_rows)
        accuracies.append(model.score(*select_rows(corrupted_data, test_rows)))
    return accuracies


@contextlib.contextmanager
def use_temporary_home() -> Iterator[Path]:
    """Set `VIEWLAB_HOME` to an empty directory, and restore the environment afterwards."""
    saved_environment = dict(os.environ)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["VIEWLAB_HOME"] = directory
        try:
            yield Path(directory)
        finally:
            os.environ.clear()
            os.environ.update(saved_environment)


def call_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` in a new interpreter, which inherits no imports and no peak memory."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def measure_call[T](function: Callable[[], T], repeat_count: int = 1) -> tuple[float, T]:
    """Return the median seconds of `repeat_count` calls of `function`, and the last result."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return float(np.median(durations)), result


def measure_seconds(function: Callable[[], Any], repeat_count: int = 1) -> float:
    """Return the median seconds of `repeat_count` calls of `function`."""
    return measure_call(function, repeat_count)[0]


def format_percent(fractions: Iterable[float]) -> str:
    """Format the mean of `fractions` in percent, with the standard deviation of two or more."""
    percentages = 100 * np.array(list(fractions))
    if len(percentages) == 1:
        return f"{percentages.mean():.1f}"
    return f"{percentages.mean():.1f} ± {percentages.std(ddof=1):.1f}"


def format_mean_percent(fractions: Iterable[float]) -> str:
    return format_percent([float(np.mean(list(fractions)))])


def print_table(title: str, columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Print a Markdown table, flushing each row as soon as it has been computed."""
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
