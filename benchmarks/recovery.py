"""Conclusions on null data, and the recovery of planted factors and markers."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import silhouette_score

import synthetic_data
import viewlab as vl
from benchmarks.common import (
    format_percent,
    load_dataset,
    make_synthetic_dataset,
    measure_seconds,
    print_table,
    score_classifiers,
    use_temporary_home,
)
from viewlab.analysis.factor_structure import classify_dimensions
from viewlab.models.baselines import SVM
from viewlab.runs.projection_cache import get_main_projection

SEEDS = range(10)
PERMUTATIONS_PER_SEED = 20


def report_recovery() -> None:
    """Print how often planted structure is recovered, and what is concluded from null data."""
    _report_factor_recovery()
    _report_marker_recovery()
    with use_temporary_home():
        rows = [*_iterate_null_data_rows(), *_iterate_accuracy_rows()]
    print_table("Conclusions", ["", "result"], rows)


def _report_factor_recovery() -> None:
    def build_row(name: str) -> list[Any]:
        pattern = synthetic_data.FACTOR_PATTERNS[name]
        shared_count = sum(len(views) > 1 for views in pattern)
        success_counts = np.zeros(3, int)
        for seed in SEEDS:
            data = synthetic_data.make_factor_dataset(pattern, seed)
            model = vl.PDMF(random_state=seed).fit(data, data.labels)
            success_counts += [
                (classify_dimensions(model.strength_) == "shared").sum() == shared_count,
                (classify_dimensions(model.scales_) == "shared").sum() == shared_count,
                synthetic_data.get_factor_pattern(model.strength_) == sorted(pattern),
            ]
        return [name, shared_count, *success_counts]

    print_table(
        "Planted factors: seeds of ten",
        ["planted", "shared factors", "that many in W", "and in γ", "every factor in its views"],
        map(build_row, synthetic_data.FACTOR_PATTERNS),
    )


def _report_marker_recovery() -> None:
    true_markers, rng = {f"g{j}" for j in range(10)}, np.random.default_rng(0)

    def build_row(class_count: int) -> list[Any]:
        datasets = [
            synthetic_data.make_marker_dataset(seed, class_count=class_count) for seed in SEEDS
        ]
        selections = [set(vl.markers(data).query("selected")["feature"]) for data in datasets]
        true_counts = [len(selection & true_markers) for selection in selections]
        false_counts = [len(selection - true_markers) for selection in selections]
        null_datasets = [
            replace(data, labels=rng.permutation(data.labels))
            for data in datasets
            for _ in range(PERMUTATIONS_PER_SEED)
        ]
        return [
            class_count,
            f"{np.mean(true_counts):.1f}; {min(true_counts)}",
            f"{np.mean(false_counts):.1f}; {max(false_counts)}",
            sum(vl.markers(data)["selected"].any() for data in null_datasets),
        ]

    columns = [
        "classes",
        "true positives: mean; minimum",
        "false positives: mean; maximum",
        "of 200 permutations, those with any",
    ]
    print_table("Ten planted markers", columns, map(build_row, (2, 3)))


def _iterate_null_data_rows() -> Iterator[tuple[str, Any]]:
    results = [
        vl.train(synthetic_data.make_factor_dataset([], seed), "pdmf").result()
        for seed in range(20)
    ]
    yield (
        "With random labels, the number of 20 runs that report being no better than chance",
        sum(bool(result.luck) for result in results),
    )

    silhouettes = []
    for result in results[:5]:
        xy, labels = get_main_projection(result).load_or_compute().xy, result.arrays.labels
        masks = [result.split_names == split for split in ("test", "train")]
        silhouettes.append([silhouette_score(xy[mask], labels[mask]) for mask in masks])
    test_silhouette, train_silhouette = np.mean(silhouettes, axis=0)
    yield "The silhouette of those runs' t-SNE, on held-out rows", f"{test_silhouette:.2f}"
    yield "The same silhouette, on training rows", f"{train_silhouette:.2f}"

    def format_subject_accuracy(**options: Any) -> str:
        datasets = map(synthetic_data.make_grouped_dataset, range(5))
        runs = (vl.train(data, "pdmf", **options) for data in datasets)
        return format_percent(run.result().metrics["accuracy"] for run in runs)

    yield (
        "Accuracy for 60 subjects with random labels and repeated rows, when the split keeps each "
        "subject on one side",
        format_subject_accuracy(),
    )
    yield (
        "The same accuracy, when the split ignores the subjects",
        format_subject_accuracy(groups=False),
    )


def _iterate_accuracy_rows() -> Iterator[tuple[str, str]]:
    def format_accuracy(data: vl.Dataset, make_model: Callable[..., Any] = vl.PDMF) -> str:
        return format_percent(score_classifiers(data, make_model))

    yield (
        "Accuracy when the informative feature is an age among 98 sparse codes",
        format_accuracy(synthetic_data.make_age_and_codes_dataset(98)),
    )
    yield (
        "The same accuracy with 99 codes, where the view is scaled as counts",
        format_accuracy(synthetic_data.make_age_and_codes_dataset(99)),
    )

    paired_data = synthetic_data.make_paired_dataset()
    yield (
        'PDMF\'s accuracy when the class is a small change between a "before" and an "after" view',
        format_accuracy(paired_data),
    )
    yield (
        "The same accuracy with `contrasts=False`",
        format_accuracy(paired_data, functools.partial(vl.PDMF, contrasts=False)),
    )
    yield "The same accuracy for the SVM", format_accuracy(paired_data, SVM)

    digits = load_dataset("handwritten").with_views(["fourier"])
    offset_data = replace(digits, views={"fourier": digits.views["fourier"].astype(float) + 1.7e9})
    yield "Accuracy on Handwritten's view `fourier`", format_accuracy(digits)
    yield "The same accuracy with 1.7e9 added to every value", format_accuracy(offset_data)


def report_marker_time() -> None:
    """Print the seconds of marker selection, and its ratio to a fit of PDMF."""

    def build_row(data: vl.Dataset) -> list[str]:
        marker_seconds = measure_seconds(lambda: vl.markers(data), 3)
        fit_seconds = measure_seconds(lambda: vl.PDMF(random_state=0).fit(data, data.labels))
        shape = f"{len(data):,} × {sum(view.shape[1] for view in data.views.values()):,}"
        ratio = marker_seconds / fit_seconds
        return [data.name, shape, f"{marker_seconds:.2f}", f"{fit_seconds:.2f}", f"{ratio:.2f}"]

    toy = load_dataset("toy")
    vl.PDMF().fit(toy, toy.labels)  # warm-up
    datasets = [
        load_dataset("handwritten"),
        make_synthetic_dataset(20_000, [250, 250]),
        make_synthetic_dataset(500, [20_000, 500]),
    ]
    columns = ["dataset", "shape", "markers", "a fit of PDMF", "ratio"]
    print_table("Markers, in seconds", columns, map(build_row, datasets))
