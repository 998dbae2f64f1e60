"""The audit's detection of corrupted views, compared with scikit-learn's outlier detectors."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor

import viewlab as vl
from benchmarks.audit_cases import KINDS, OTHER_FAULTS, inject_fault
from benchmarks.common import (
    SEEDS,
    corrupt_view,
    find_widest_view,
    load_dataset,
    make_synthetic_dataset,
    measure_seconds,
    print_table,
)
from viewlab.analysis.uncertainty import compute_auroc
from viewlab.datasets.catalogue import CATALOGUE

DATASET_NAMES = ["handwritten", "cub", "leaves", "landuse"]


def _score_with_audit(data: vl.Dataset, view: str, seed: int) -> np.ndarray:
    audit = vl.audit(replace(data, labels=None), seed=seed)
    return -audit.p_values[:, data.get_view_index(view)]


def _score_with_sigma(data: vl.Dataset, view: str, seed: int) -> np.ndarray:
    return vl.DUANets(random_state=seed).fit(data).uncertainty_[:, data.get_view_index(view)]


def _score_with_isolation_forest(data: vl.Dataset, view: str, seed: int) -> np.ndarray:
    x = vl.Scaler(random_state=seed).fit_transform(data)[view]
    return -IsolationForest(random_state=seed).fit(x).score_samples(x)


def _score_with_local_outlier_factor(data: vl.Dataset, view: str, seed: int) -> np.ndarray:
    x = vl.Scaler(random_state=seed).fit_transform(data)[view]
    with warnings.catch_warnings(action="ignore"):  # `zeros` and `mean` produce duplicate rows
        return -LocalOutlierFactor().fit(x).negative_outlier_factor_


DETECTORS = {  # each returns an anomaly score for every sample of a view
    "the audit": _score_with_audit,
    "sigma": _score_with_sigma,
    "isolation forest": _score_with_isolation_forest,
    "local outlier factor": _score_with_local_outlier_factor,
}


def report_detection() -> None:
    """Print each detector's AUROC, and the audit's true and false discoveries."""
    columns = ["", *DETECTORS, "flagged (%)"]
    print_table("AUROC of detecting corruption", columns, _iterate_auroc_rows())
    print_table("The audit", ["", "result"], _iterate_audit_rows())


def _compute_mean_aurocs(datasets: Sequence[vl.Dataset], view: str) -> np.ndarray:
    """Return each detector's AUROC, averaged over `datasets`, whose indices are the seeds."""
    aurocs = []
    for seed, data in enumerate(datasets):
        mask = data.corrupted[:, data.get_view_index(view)]
        aurocs.append(
            [compute_auroc(detect(data, view, seed), mask) for detect in DETECTORS.values()]
        )
    return np.mean(np.array(aurocs, float), axis=0)


def _format_flag_rates(datasets: Sequence[vl.Dataset]) -> tuple[str, str]:
    """Format the recall and the false positive rate of the audit without labels, in percent."""
    audits = (vl.audit(replace(data, labels=None), seed=seed) for seed, data in enumerate(datasets))
    flagged = np.concatenate([audit.flagged.ravel() for audit in audits])
    corrupted = np.concatenate([data.corrupted.ravel() for data in datasets])
    return f"{100 * flagged[corrupted].mean():.0f}", f"{100 * flagged[~corrupted].mean():.1f}"


def _build_auroc_row(title: str, cases: Sequence[tuple[list[vl.Dataset], str]]) -> list[str]:
    """Return each detector's lowest AUROC over `cases`, and the audit's recall in each case.

    A case is a dataset for each seed, and the name of the corrupted view.
    """
    aurocs = np.min([_compute_mean_aurocs(datasets, view) for datasets, view in cases], axis=0)
    recalls = [_format_flag_rates(datasets)[0] for datasets, _ in cases]
    return [title, *(f"{auroc:.3f}" for auroc in aurocs), ", ".join(recalls)]


def _iterate_auroc_rows() -> Iterator[list[str]]:
    for kind in [*KINDS, *OTHER_FAULTS]:
        cases = [
            ([inject_fault(data, kind, 0.1, seed) for seed in SEEDS], find_widest_view(data))
            for data in map(load_dataset, DATASET_NAMES)
        ]
        yield _build_auroc_row(f"`{kind}`", cases)

    faces_path = Path(os.environ.get("VIEWLAB_DATA", ""), "orl-faces.zip")
    if faces_path.exists():
        faces = vl.load(faces_path)
        datasets = [corrupt_view(faces, "blur", 0.2, seed, "intensity") for seed in SEEDS]
        yield _build_auroc_row("`blur` on 20% of the ORL faces", [(datasets, "intensity")])

    tumors = load_dataset("tcga-breast")
    tumors = tumors[tumors.annotations["split"] == "train"]
    for view in ("mrna", "protein"):
        datasets = [corrupt_view(tumors, "shuffle", 0.05, seed, view) for seed in range(20)]
        yield _build_auroc_row(f"`shuffle` on 5% of the tumours' {view}", [(datasets, view)])


def _iterate_audit_rows() -> Iterator[list[Any]]:
    yield from _iterate_sample_swap_rows()

    digits = load_dataset("handwritten")
    datasets = [corrupt_view(digits, "noise", 0.3, seed) for seed in SEEDS]
    top_ten_counts = [
        data.corrupted[vl.audit(data).table().index[:10]].any(axis=1).sum() for data in datasets
    ]
    yield [
        "noise 1 on 30% of `pixels`: corrupted among the first ten",
        ", ".join(map(str, top_ten_counts)),
    ]
    yield [
        "flagged (%): of the corrupted views, and of the other views",
        ", ".join(_format_flag_rates(datasets)),
    ]

    scores = np.mean([_score_label_noise_detection(digits, seed) for seed in SEEDS], axis=0)
    yield [
        "100 wrong labels on Handwritten: AUROC; wrong and right ones flagged",
        "{:.4f}; {:.0f} and {:.0f}".format(*scores),
    ]

    mixtures = map(_make_gaussian_mixture, range(1000, 1100))
    false_alarm_count = sum(vl.audit(data).flagged.any() for data in mixtures)
    yield ["clean Gaussian mixtures with any flag, of 100", false_alarm_count]
    yield [
        "correct labels of a class of 20 in 2,020 that are flagged, for ten seeds",
        ", ".join(str(_count_rare_class_flags(seed)) for seed in range(10)),
    ]


def _count_rare_class_flags(seed: int) -> int:
    rng = np.random.default_rng(seed)
    labels = np.r_[np.full(20, 2), rng.integers(2, size=2000)]
    views = [rng.normal(size=(3, d))[labels] + rng.normal(size=(2020, d)) for d in (20, 10)]
    return vl.audit(vl.Dataset(views, labels)).label_flagged[:20].sum()


def _iterate_sample_swap_rows() -> Iterator[list[Any]]:
    known_swaps = CATALOGUE["mice"].known_swaps
    table = vl.audit("mice").table().reset_index(drop=True)
    is_swapped = table["sample"].isin(known_swaps)
    swapped = table[is_swapped]
    yield ["`mice`: ranks of the five real sample swaps", ", ".join(map(str, swapped.index + 1))]
    has_correct_partner = swapped["partner"] == swapped["sample"].map(known_swaps)
    yield ["their partners named correctly", has_correct_partner.sum()]
    issue_counts = table[table["flagged"] & ~is_swapped]["problem"].value_counts()
    issues = ", ".join(f"{count} {issue}" for issue, count in issue_counts.items())
    yield ["other mice flagged", issues or "none"]


def _score_label_noise_detection(data: vl.Dataset, seed: int) -> list[Any]:
    """Return the AUROC, and the counts of true and false discoveries, with 5% of wrong labels."""
    label_noise = vl.Corruption(kind="wrong-labels", fraction=0.05, seed=seed)
    mislabeled_data = vl.corrupt(data, [label_noise])
    is_mislabeled = mislabeled_data.labels != data.labels
    audit = vl.audit(mislabeled_data, seed=seed)
    return [
        compute_auroc(-audit.label_p_values, is_mislabeled),
        audit.label_flagged[is_mislabeled].sum(),
        audit.label_flagged[~is_mislabeled].sum(),
    ]


def _make_gaussian_mixture(seed: int) -> vl.Dataset:
    """Return clean Gaussian classes with a random sample count, separation and view widths."""
    rng = np.random.default_rng(seed)
    sample_count, class_count = rng.choice([150, 400, 1000]), rng.integers(1, 7)
    labels = rng.integers(class_count, size=sample_count)
    separation = rng.choice([0.5, 1, 3])
    views = []
    for width in rng.choice([5, 20, 60, 300], rng.integers(2, 5)):
        class_means = separation * rng.normal(size=(class_count, width))
        views.append(class_means[labels] + rng.normal(size=(sample_count, width)))
    return vl.Dataset(views)


def report_audit_time() -> None:
    """Print the seconds of an audit, and its ratio to a fit of DUA-Nets."""

    def build_row(data: vl.Dataset) -> list[str]:
        audit_seconds = measure_seconds(lambda: vl.audit(data), 3)
        fit_seconds = measure_seconds(lambda: vl.DUANets(random_state=0).fit(data), 3)
        ratio = audit_seconds / fit_seconds
        return [data.name, f"{audit_seconds:.2f}", f"{fit_seconds:.2f}", f"{ratio:.2f}"]

    datasets = [load_dataset(name) for name in ("handwritten", "cub", "scene15")]
    datasets += [make_synthetic_dataset(count, [200, 200, 100]) for count in (2000, 20_000)]
    columns = ["dataset", "audit", "a fit of DUA-Nets", "ratio"]
    print_table("Seconds of an audit", columns, map(build_row, datasets))
