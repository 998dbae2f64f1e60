"""The accuracy of each model with a corrupted view, compared with a missing view."""

from collections.abc import Iterator

import numpy as np
from sklearn.metrics import balanced_accuracy_score

import viewlab as vl
from benchmarks.common import (
    SPLIT_SEEDS,
    corrupt_view,
    fit_classifiers,
    format_mean_percent,
    format_percent,
    load_dataset,
    print_table,
    score_kmeans,
    score_on_corrupted_rows,
    select_rows,
    split_rows,
)
from viewlab.analysis.uncertainty import compute_calibration_error
from viewlab.datasets.catalogue import CATALOGUE

DATASET_NAMES = ["handwritten", "cub", "leaves", "scene15"]
CORRUPTION_SETTINGS = {  # by kind
    "missing": {},
    "zeros": {},
    "mean": {},
    "gain": {},
    "swap": {},
    "noise": {"strength": 2},
    "correlated-noise": {"strength": 2},
}
SEEDS = range(5)


def report_corruption_robustness() -> None:
    """Print the accuracy under each kind of corruption, and the calibration on clean data."""
    columns = ["dataset", *(f"`{kind}`" for kind in CORRUPTION_SETTINGS)]
    rows = map(_build_dua_nets_row, DATASET_NAMES)
    print_table("DUA-Nets: k-means accuracy (%)", [*columns, "`swap`, the rest"], rows)
    rows = map(_build_pdmf_row, DATASET_NAMES)
    print_table("PDMF: test accuracy (%)", [*columns, "40% wrong labels"], rows)
    names = [name for name, entry in CATALOGUE.items() if entry.n_classes and entry.is_available]
    errors = [f"{_measure_calibration_error(load_dataset(name)):.3f}" for name in names]
    print_table("PDMF: calibration error", names, [errors])
    print_table("Atypical and new samples", ["", "result"], _iterate_generalization_rows())


def _build_dua_nets_row(name: str) -> list[str]:
    data = load_dataset(name)
    if name == "handwritten":
        data = data.with_views(["pixels", "fourier"])
    cells, unswapped_accuracies = [], []
    for kind, settings in CORRUPTION_SETTINGS.items():
        accuracies = []
        for seed in SEEDS:
            corrupted_data = corrupt_view(data, kind, 0.3, seed, **settings)
            embedding = vl.DUANets(random_state=seed).fit(corrupted_data).embedding_
            accuracies.append(score_kmeans(embedding, data, seed))
            if kind == "swap":
                clean_mask = ~corrupted_data.corrupted.any(axis=1)
                unswapped_accuracies.append(score_kmeans(embedding, data, seed, clean_mask))
        cells.append(format_mean_percent(accuracies))
    return [name, *cells, format_mean_percent(unswapped_accuracies)]


def _build_pdmf_row(name: str) -> list[str]:
    data = load_dataset(name)
    models, _ = fit_classifiers(data)
    cells = [
        format_mean_percent(
            score_on_corrupted_rows(models, data, kind=kind, one_view=True, fraction=1, **settings)
        )
        for kind, settings in CORRUPTION_SETTINGS.items()
    ]
    label_noise_accuracies = []
    for seed in SPLIT_SEEDS:
        train_rows, test_rows = split_rows(data, seed)
        label_noise = vl.Corruption(kind="wrong-labels", fraction=0.4, rows="train", seed=seed)
        mislabeled_data = vl.corrupt(data, [label_noise], test_rows)
        model = vl.PDMF(random_state=seed).fit(*select_rows(mislabeled_data, train_rows))
        label_noise_accuracies.append(model.score(*select_rows(data, test_rows)))
    return [name, *cells, format_mean_percent(label_noise_accuracies)]


def _measure_calibration_error(data: vl.Dataset) -> float:
    """Return PDMF's expected calibration error, with the test rows of all splits pooled."""
    models, _ = fit_classifiers(data)
    confidences, is_correct = [], []
    for seed, model in enumerate(models):
        views, labels = select_rows(data, split_rows(data, seed)[1])
        probabilities = model.predict_proba(views)
        confidences.extend(probabilities.max(axis=1))
        is_correct.extend(probabilities.argmax(axis=1) == labels)
    return compute_calibration_error(np.array(confidences), np.array(is_correct))


def _score_rare_class(seed: int) -> float:
    """Return the balanced accuracy if 3% of the samples form a class with five times the std."""
    rng = np.random.default_rng(seed)
    labels = (np.arange(2000) < 60).astype(int)
    views = [rng.normal(size=(2000, width)) * (1 + 4 * labels[:, None]) for width in (40, 30, 20)]
    data = vl.Dataset(views, labels)
    train_rows, test_rows = split_rows(data, seed)
    model = vl.PDMF(random_state=seed).fit(*select_rows(data, train_rows))
    return balanced_accuracy_score(labels[test_rows], model.predict(data[test_rows]))


def _measure_sigma_exceedance(data: vl.Dataset, seed: int) -> np.ndarray:
    """Return, by view, the fraction of test rows above the training 95th percentile of sigma."""
    train_rows, test_rows = split_rows(data, seed)
    model = vl.DUANets(random_state=seed).fit(data[train_rows])
    _, sigma = model.transform(data[test_rows], return_uncertainty=True)
    return (sigma > np.quantile(model.uncertainty_, 0.95, axis=0)).mean(axis=0)


def _iterate_generalization_rows() -> Iterator[list[str]]:
    accuracies = map(_score_rare_class, SEEDS)
    yield ["balanced accuracy (%) with a rare, diverse class", format_percent(accuracies)]
    for name in ("msrcv1", "cub", "bbcsport"):
        data = load_dataset(name)
        fractions = np.mean([_measure_sigma_exceedance(data, seed) for seed in SPLIT_SEEDS], axis=0)
        title = f"{name}: new rows (%) past the training rows' 95th percentile of sigma, by view"
        yield [title, ", ".join(f"{100 * fraction:.0f}" for fraction in fractions)]
