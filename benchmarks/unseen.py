"""Both models beside plain methods, on datasets outside the catalogue, and without labels."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score

import viewlab as vl
from benchmarks.audit_cases import load_case, select_available
from benchmarks.common import (
    CLUSTERING_SEEDS,
    SEEDS,
    format_mean_percent,
    format_percent,
    iterate_datasets,
    print_table,
    score_classifiers,
    score_kmeans,
    use_temporary_home,
)
from viewlab.analysis import probes
from viewlab.models.baselines import ConcatenatedPCA, KernelRidge, Spectral

# No setting was chosen on the first group. The second was used in development.
HELD_OUT_DATASETS = ["MNIST-10k", "Movies", "NGs", "WebKB"]
DEVELOPMENT_DATASETS = [
    *("BBC4view", "Caltech101-7", "CCV", "CiteSeer", "ProteinFold", "Reuters-1200", "Wikipedia")
]
EMBEDDING_MODELS = {"DUA-Nets": vl.DUANets, "PCA": ConcatenatedPCA, "spectral": Spectral}
CLASSIFIERS = {"PDMF": vl.PDMF, "kernel ridge": KernelRidge}


def report_unseen_datasets() -> None:
    """Print the k-means accuracy of each embedding, and the test accuracy of each classifier."""

    def iterate_rows() -> Iterator[list[str]]:
        means = []
        for name in select_available([*HELD_OUT_DATASETS, *DEVELOPMENT_DATASETS]):
            data = load_case(name)
            scores = [_score_embeddings(data, model) for model in EMBEDDING_MODELS.values()]
            scores += [score_classifiers(data, model) for model in CLASSIFIERS.values()]
            means.append([np.mean(values) for values in scores])
            yield [name, *map(format_percent, scores)]
        yield ["mean", *map(format_mean_percent, zip(*means, strict=True))]

    columns = ["dataset", *EMBEDDING_MODELS, *CLASSIFIERS]
    print_table("Datasets outside the catalogue (%)", columns, iterate_rows())


def report_clusters() -> None:
    """Print the clusters of runs without labels, beside k-means with the true number."""

    def iterate_rows() -> Iterator[list[Any]]:
        indices = []
        for data in iterate_datasets():
            arrays = vl.train(replace(data, labels=None, name="unlabelled")).result().arrays
            reference = probes.cluster_embedding(arrays.embedding, data.class_codes, 0)
            indices.append(
                [adjusted_rand_score(data.class_codes, c) for c in (arrays.clusters, reference)]
            )
            counts = [len(data.classes), arrays.clusters.max() + 1]
            yield [data.name, *counts, *(f"{index:.2f}" for index in indices[-1])]
        yield ["mean", "", "", *(f"{index:.2f}" for index in np.mean(indices, axis=0))]

    columns = ["dataset", "classes", "clusters", "adjusted Rand index", "that of k-means"]
    with use_temporary_home():
        print_table("Clusters without labels", columns, iterate_rows())


def report_rare_class() -> None:
    """Print how many of 50 new samples of a class of 20 in 2,020 are found, for ten seeds."""
    counts = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        labels = np.r_[np.arange(2000) % 2, np.full(70, 2)]
        x = 0.7 * rng.normal(size=(3, 30))[labels] + rng.normal(size=(len(labels), 30))
        model = vl.PDMF(random_state=seed).fit(np.hsplit(x[:2020], [20]), labels[:2020])
        reference = LogisticRegression().fit(x[:2020], labels[:2020])
        predictions = model.predict(np.hsplit(x[2020:], [20])), reference.predict(x[2020:])
        counts.append([np.sum(predicted == 2) for predicted in predictions])
    rows = zip(("PDMF", "logistic regression"), np.transpose(counts), strict=True)
    print_table("A rare class", ["model", "found"], ([n, ", ".join(map(str, c))] for n, c in rows))


def _score_embeddings(data: vl.Dataset, make_model: Callable[..., Any]) -> list[float]:
    seeds = CLUSTERING_SEEDS if make_model is vl.DUANets else SEEDS
    embeddings = (make_model(random_state=seed).fit_transform(data) for seed in seeds)
    return [score_kmeans(embedding, data, seed) for seed, embedding in enumerate(embeddings)]
