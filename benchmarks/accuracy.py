"""Accuracy, robustness to noise, and factor structure of the default models."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from sklearn.neighbors import KNeighborsClassifier

import viewlab as vl
from benchmarks.common import (
    CLUSTERING_SEEDS,
    SEEDS,
    SPLIT_SEEDS,
    compute_pca_residual,
    corrupt_view,
    fit_classifiers,
    format_percent,
    iterate_datasets,
    load_dataset,
    make_noisy_dataset,
    print_table,
    score_classifiers,
    score_kmeans,
    score_on_corrupted_rows,
    select_rows,
    split_rows,
)
from viewlab.analysis.factor_structure import compute_support, match_columns
from viewlab.analysis.uncertainty import compute_mean_auroc
from viewlab.models.baselines import SVM, ConcatenatedPCA


def compute_embedding(model_name: str, data: vl.Dataset, seed: int) -> np.ndarray:
    """Fit "DUA-Nets", "R-Nets", "PCA" or "plain PCA" (no unit lengths); return the embedding."""
    if model_name in ("PCA", "plain PCA"):
        model = ConcatenatedPCA(unit_length=model_name == "PCA", random_state=seed)
        return model.fit_transform(data)
    uncertainty = "residual" if model_name == "DUA-Nets" else None
    return vl.DUANets(uncertainty=uncertainty, random_state=seed).fit(data).embedding_


def score_knn(embedding: np.ndarray, data: vl.Dataset) -> float:
    """Return the test accuracy of 3 nearest neighbours on `embedding`, averaged over the splits."""
    labels, accuracies = data.class_codes, []
    for seed in SPLIT_SEEDS:
        train_rows, test_rows = split_rows(data, seed)
        classifier = KNeighborsClassifier(3).fit(embedding[train_rows], labels[train_rows])
        accuracies.append(classifier.score(embedding[test_rows], labels[test_rows]))
    return float(np.mean(accuracies))


def report_clustering() -> None:
    """Print the k-means and kNN accuracy of each embedding, on each dataset."""
    model_names = ("DUA-Nets", "PCA", "plain PCA")

    def build_row(data: vl.Dataset) -> list[str]:
        kmeans_cells, knn_cells = [], []
        for name in model_names:
            embeddings = {seed: compute_embedding(name, data, seed) for seed in CLUSTERING_SEEDS}
            kmeans_cells.append(
                format_percent(
                    score_kmeans(embeddings[seed], data, seed) for seed in CLUSTERING_SEEDS
                )
            )
            knn_cells.append(
                format_percent(score_knn(embeddings[seed], data) for seed in CLUSTERING_SEEDS)
            )
        return [data.name, *kmeans_cells, *knn_cells]

    columns = [f"{metric}, {name}" for metric in ("k-means", "kNN") for name in model_names]
    rows = map(build_row, iterate_datasets())
    print_table("Clustering and kNN accuracy (%)", ["dataset", *columns], rows)


def report_noise_robustness() -> None:
    """Print how noise affects the accuracy of both models, and how well sigma detects it."""
    _report_noisy_clustering()
    _report_sigma_auroc()
    _report_test_time_corruption()


def _report_noisy_clustering() -> None:
    strengths = (0, 2, 5, 10)

    def score_model(dataset_name: str, model_name: str, strength: float, seed: int) -> float:
        data = make_noisy_dataset(dataset_name, strength, seed)
        return score_kmeans(compute_embedding(model_name, data, seed), data, seed)

    def build_row(dataset_name: str, model_name: str) -> list[str]:
        cells = [
            format_percent(score_model(dataset_name, model_name, strength, seed) for seed in SEEDS)
            for strength in strengths
        ]
        return [dataset_name, model_name, *cells]

    print_table(
        "k-means accuracy (%) with noise on half of one view",
        ["dataset", "model", *(f"strength {strength}" for strength in strengths)],
        (
            build_row(dataset_name, model_name)
            for dataset_name in ("cub", "handwritten")
            for model_name in ("DUA-Nets", "R-Nets", "PCA")
        ),
    )


def _report_sigma_auroc() -> None:
    def build_row(title: str, datasets: list[vl.Dataset]) -> list[str]:
        scores = []
        for seed, data in enumerate(datasets):
            sigma = vl.DUANets(random_state=seed).fit(data).uncertainty_
            residual = compute_pca_residual(data, seed)
            aurocs = [compute_mean_auroc(values, data.corrupted) for values in (sigma, residual)]
            scores.append([*aurocs, np.median(sigma[data.corrupted])])
        return [title, *(f"{score:.3f}" for score in np.mean(np.array(scores), axis=0))]

    def iterate_rows() -> Iterator[list[str]]:
        for name in ("handwritten", "cub"):
            for strength in (0.5, 1, 2, 5):
                datasets = [make_noisy_dataset(name, strength, seed) for seed in SEEDS]
                yield build_row(f"{name}, strength {strength}", datasets)
        digits = load_dataset("handwritten")
        for view in ("pixels", "fourier"):
            datasets = [corrupt_view(digits, "shuffle", 0.1, seed, view) for seed in SEEDS]
            yield build_row(f"all six views, 10% of {view} shuffled", datasets)

    print_table(
        "Detection of corruption",
        ["case", "AUROC of sigma", "AUROC of PCA residual", "median sigma of the corrupted views"],
        iterate_rows(),
    )


def _report_test_time_corruption() -> None:
    digits = load_dataset("handwritten")
    models, _ = fit_classifiers(digits)

    def build_row(title: str, view_count: int, **settings: Any) -> list[str]:
        accuracies = {
            views: np.mean(score_on_corrupted_rows(models, digits, views=views, **settings))
            for views in combinations(digits.views, view_count)
        }
        worst_views = min(accuracies, key=accuracies.__getitem__)
        worst_cell = f"{format_percent([accuracies[worst_views]])} ({', '.join(worst_views)})"
        return [title, format_percent(accuracies.values()), worst_cell]

    print_table(
        "PDMF trained on clean Handwritten: test accuracy (%)",
        ["test samples", "over all choices of views", "worst choice"],
        [
            build_row("half have three views at strength 5", 3, strength=5),
            build_row("all lack two views", 2, kind="missing", fraction=1),
        ],
    )


def report_classification() -> None:
    """Print the test accuracy of PDMF and of the SVM, on each dataset."""

    def build_row(data: vl.Dataset) -> list[str]:
        row = [data.name]
        for make_model in (vl.PDMF, SVM):
            accuracies = score_classifiers(data, make_model)
            row.append(f"{100 * np.mean(accuracies):.2f} ± {100 * np.std(accuracies, ddof=1):.1f}")
        return row

    rows = map(build_row, iterate_datasets())
    print_table("Test accuracy (%)", ["dataset", "PDMF", "RBF SVM"], rows)


def report_structure() -> None:
    """Print the sparsity of PDMF's scales γ and relations W, and the recovery of the toy's W."""
    _report_sparsity()
    _report_toy_recovery()


def _report_sparsity() -> None:
    def build_row(name: str) -> list[str]:
        data = load_dataset(name)
        models, accuracies = fit_classifiers(data)
        noise_view_models, noise_view_accuracies = fit_classifiers(
            vl.corrupt(data, [vl.Corruption(kind="noise-view")])
        )
        correlations = [
            spearmanr(model.strength_.ravel(), np.abs(model.scales_).ravel()).statistic
            for model in models
        ]
        view_scales = [np.abs(model.scales_).mean(axis=1) for model in noise_view_models]
        noise_scale_ratios = [scales[-1] / scales[:-1].mean() for scales in view_scales]
        return [
            name,
            format_percent((model.scales_ == 0).mean() for model in models),
            format_percent((model.strength_ == 0).mean() for model in models),
            f"{np.mean(correlations):.2f}",
            f"{np.mean(noise_scale_ratios):.2f}",
            format_percent(np.subtract(accuracies, noise_view_accuracies)),
        ]

    columns = [
        "dataset",
        "zero scales (%)",
        "zero columns of W (%)",
        "rank correlation of γ and W",
        "a noise view's γ over the others'",
        "points it costs",
    ]
    print_table("Structure", columns, map(build_row, ["handwritten", "scene15"]))


def _report_toy_recovery() -> None:
    toy = load_dataset("toy")
    assert toy.true_relations
    true_support = np.stack([relation.any(axis=0) for relation in toy.true_relations])
    mean_cosines, exact_support_counts = [], np.zeros(2, int)  # of W, and of γ
    for seed in range(40):
        model = vl.PDMF(latent_dim=6, decoder="linear", nonnegative=True, random_state=seed)
        rows = split_rows(toy, seed)[0] if seed % 2 else np.arange(len(toy))
        model.fit(*select_rows(toy, rows))
        matched_columns, cosines = match_columns(model.relations_, toy.true_relations)
        mean_cosines.append(cosines.mean())
        exact_support_counts += [
            (compute_support(weights)[:, matched_columns] == true_support).all()
            for weights in (model.strength_, model.scales_)
        ]
    print_table(
        "The toy problem, 40 seeds: half on all rows, and half on 80%",
        ["mean cosine", "lowest", "seeds with W zero in just the true columns", "and γ"],
        [[f"{np.mean(mean_cosines):.3f}", f"{min(mean_cosines):.3f}", *exact_support_counts]],
    )
