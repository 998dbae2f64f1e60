"""The audit's false alarms and detection on many datasets, and the ablation of its constants."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import viewlab as vl
from benchmarks import audit_cases
from benchmarks.audit_cases import KINDS, OTHER_FAULTS, inject_fault, load_case, select_available
from benchmarks.common import SEEDS, find_widest_view, print_table
from viewlab.analysis.uncertainty import compute_auroc
from viewlab.audit.api import audit_dataset
from viewlab.audit.config import AuditConfig
from viewlab.audit.findings import Audit

FRACTIONS = [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99]
ABLATION_DATASETS = ["handwritten", "cub", "leaves", "landuse", "msrcv1", "digit halves"]
ABLATION_FAULTS = ["noise", "correlated-noise", "gain", "occlusion", "swap", "spikes"]
ABLATION_ROWS = 1000
ABLATIONS: dict[str, tuple[float, ...]] = {  # for each constant, a value on either side
    "component_count": (16, 96),
    "leading_variance": (0.4, 1),
    "soft_clip": (1, 100),
    "min_scale": (0.001, 0.3),
    "neighbor_sharpness": (0, 8),
    "outlier_z": (2.5, 5),
    "valley_width": (0.15, 0.5),
    "valley_ratio": (0.1, 1),
    "predictable_auroc": (0.55, 1),
    "tail_scale": (0.3, 1),
}


def report_false_discoveries() -> None:
    """Print the flags on clean data, and the detection of each fault, for every dataset."""
    faults = [*KINDS, *OTHER_FAULTS]
    columns = ["dataset", "clean (%)", "labels (%)", "p < 0.05 (%)", "FDP (%)", *faults]
    for title, names in {
        "Development datasets": audit_cases.DEVELOPMENT_DATASETS,
        "Held-out datasets": audit_cases.HELD_OUT_DATASETS,
    }.items():
        print_table(title, columns, (_build_row(name, faults) for name in select_available(names)))
    cases = [audit_cases.make_discrete_cases(seed) for seed in range(10)]
    rows = (
        [name, f"{100 * max(vl.audit(case[name]).flagged.any(1).mean() for case in cases):.1f}"]
        for name in cases[0]
    )
    print_table("Gaussian classes and a third view", ["view", "most flagged of 10 (%)"], rows)
    print_table(
        "Handwritten by corrupted fraction", ["", *map(str, FRACTIONS)], _iterate_fractions()
    )


def _build_row(name: str, faults: list[str]) -> list[str]:
    """Return the flags on the clean data, and for each fault the AUROC and the recall."""
    data = load_case(name)
    clean_audit, unlabeled_audit = vl.audit(data), vl.audit(replace(data, labels=None))
    is_new = np.random.default_rng(0).random(len(data)) < 0.3
    new_p_values = vl.audit(data[is_new], reference=data[~is_new]).p_values
    scores = {}
    for kind in faults:
        corrupted_data = inject_fault(data, kind, 0.1, seed=0)
        scores[kind] = _score(vl.audit(corrupted_data), unlabeled_audit, corrupted_data)
    percentages = [
        clean_audit.flagged.any(axis=1).mean(),
        clean_audit.label_flagged.mean(),
        (new_p_values < 0.05).sum() / np.isfinite(new_p_values).sum(),
        np.mean([scores[kind]["FDP"] for kind in faults]),
    ]
    cells = (f"{score['AUROC']:.3f} ({100 * score['recall']:.0f})" for score in scores.values())
    return [name, *(f"{100 * value:.1f}" for value in percentages), *cells]


def _score(audit: Audit, clean_audit: Audit, data: vl.Dataset) -> dict[str, Any]:
    view_index = data.get_view_index(find_widest_view(data))
    return {
        "AUROC": compute_auroc(-audit.p_values[:, view_index], data.corrupted[:, view_index]),
        "recall": audit.flagged[data.corrupted].mean(),
        "FDP": audit_cases.compute_false_discovery_proportion(
            audit.flagged, clean_audit.flagged, data.corrupted
        ),
    }


def _iterate_fractions() -> Iterator[list[str]]:
    data = load_case("handwritten")
    clean_audit = vl.audit(data)
    for title, kind, settings in [
        ("`zeros`", "zeros", {}),
        ("`noise` at strength 6", "noise", {"strength": 6}),
        ("`noise` at strength 1", "noise", {}),
        ("`swap`", "swap", {}),
        ("`gain`", "gain", {}),
    ]:
        cells = []
        for fraction in FRACTIONS:
            datasets = [inject_fault(data, kind, fraction, seed, **settings) for seed in SEEDS]
            scores = pd.DataFrame(_score(vl.audit(x), clean_audit, x) for x in datasets).min()
            cells.append(f"{scores['AUROC']:.2f} ({100 * scores['recall']:.0f})")
        yield [title, *cells]


def report_audit_ablations() -> None:
    """Print the change of each score with each constant; `*` marks over two standard errors."""
    defaults = _score_config(AuditConfig())

    def build_row(name: str, value: float) -> list[str]:
        config: Any = {name: value}
        differences = _score_config(AuditConfig(**config)) - defaults
        cells = (
            f"{100 * column.mean():+.1f}{'*' * bool(abs(column.mean()) > 2 * column.sem())}"
            for _, column in differences.items()
        )
        return [f"`{name}`", f"{getattr(AuditConfig(), name):.2g}", f"{value:g}", *cells]

    columns = ["constant", "default", "tried", *defaults.columns]
    first_row = ["the defaults", "", "", *(f"{100 * value:.1f}" for value in defaults.mean())]
    variants = [(name, value) for name, values in ABLATIONS.items() for value in values]
    print_table("The view tests (%)", columns, [first_row])
    print_table("The view tests (points)", columns, (build_row(*variant) for variant in variants))
    print_table("The other constants", ["constant", "value", "result"], _iterate_other_constants())


def _audit(data: vl.Dataset, config: AuditConfig, reference: vl.Dataset | None = None) -> Audit:
    return audit_dataset(data, reference, config=config)


def _load_ablation_datasets() -> list[vl.Dataset]:
    datasets = map(load_case, select_available(ABLATION_DATASETS))
    rng = np.random.default_rng(0)
    return [data[np.sort(rng.permutation(len(data))[:ABLATION_ROWS])] for data in datasets]


def _score_config(config: AuditConfig) -> pd.DataFrame:
    """Return a row of scores for each fault of each dataset, and for each clean dataset."""
    rows, datasets = [], _load_ablation_datasets()
    for data in datasets:
        clean_audit = _audit(replace(data, labels=None), config)
        rows.append({"clean flagged": clean_audit.flagged.any(axis=1).mean()})
        for kind in ABLATION_FAULTS:
            corrupted_data = inject_fault(data, kind, 0.1, seed=100)
            rows.append(_score(_audit(corrupted_data, config), clean_audit, corrupted_data))
    other_datasets = [load_case(name) for name in select_available(["CCV", "ProteinFold"])]
    for data in [*other_datasets, *audit_cases.make_discrete_cases(100).values()]:
        flagged = _audit(replace(data[:ABLATION_ROWS], labels=None), config).flagged
        rows.append({"clean flagged": flagged.any(axis=1).mean()})
    return pd.DataFrame(rows)


def _iterate_other_constants() -> Iterator[list[Any]]:
    datasets = _load_ablation_datasets()
    noisy_datasets = [vl.add_noise(data, list(data.views), 2, 0.05, 100) for data in datasets]
    for auroc in (0.6, 0.85, 1):
        audits = (_audit(data, AuditConfig(dominant_auroc=auroc)) for data in noisy_datasets)
        recalls = [
            x.flagged[data.corrupted].mean() for x, data in zip(audits, noisy_datasets, strict=True)
        ]
        yield [
            "`dominant_auroc`",
            auroc,
            f"{np.mean(recalls):.0%} of noise in all views is flagged",
        ]

    swapped_datasets = [inject_fault(data, "swap", 0.3, seed=100) for data in datasets]
    for fraction in (0.01, 0.1, 0.5):
        config = AuditConfig(min_swap_fraction=fraction)
        report_counts = (
            sum(np.count_nonzero(_audit(data, config).swap_fraction) > 0 for data in group)
            for group in (swapped_datasets, datasets)
        )
        result = "swaps are reported in {} datasets with 30% of them, and in {} clean ones"
        yield ["`min_swap_fraction`", fraction, result.format(*report_counts)]

    label_noise = [vl.Corruption(kind="wrong-labels", fraction=0.05, seed=100)]
    for floor in (0.03, 0.3, 3):
        counts = np.zeros(3)
        for data in datasets:
            noisy_data = vl.corrupt(data, label_noise)
            is_wrong = noisy_data.labels != data.labels
            flagged = _audit(noisy_data, AuditConfig(label_vote_floor=floor)).label_flagged
            counts += is_wrong.sum(), flagged[is_wrong].sum(), flagged[~is_wrong].sum()
        result = "of {:.0f} wrong labels, {:.0f} are flagged, and {:.0f} others".format(*counts)
        yield ["`label_vote_floor`", floor, result]

    for ratio in (0.1, 0.25, 0.5):
        counts = np.zeros(2)
        for (
            data
        ) in datasets:  # the last 50 rows are copies of the first, with noise of strength 0.1
            copies = vl.add_noise(data, list(data.views), 0.1, 1, 100)[:50]
            views = [
                np.vstack(pair)
                for pair in zip(data.views.values(), copies.views.values(), strict=True)
            ]
            pairs = _audit(vl.Dataset(views), AuditConfig(duplicate_ratio=ratio)).duplicates()
            pairs = pairs.drop_duplicates(["sample", "other"])
            is_copy = pairs["other"] - pairs["sample"] == len(data)
            counts += is_copy.sum(), (~is_copy).sum()
        result = "of {} noisy copies, {:.0f} are found, and {:.0f} other pairs"
        result = result.format(50 * len(datasets), *counts)
        yield ["`duplicate_ratio`", ratio, result]

    clean_p_values, corrupted_p_values = [], []
    for data in datasets:
        for kind in ("noise", "gain", "occlusion"):
            new_data = inject_fault(data[::3], kind, 0.1, seed=100)
            reference = data[np.arange(len(data)) % 3 > 0]
            p_values = _audit(new_data, AuditConfig(), reference).p_values
            clean_p_values += [*p_values[~new_data.corrupted.any(axis=1)].min(axis=1)]
            corrupted_p_values += [*p_values[new_data.corrupted]]
    for level in (0.0001, 0.001, 0.01):
        rates = (100 * np.mean(np.array(p) <= level) for p in (corrupted_p_values, clean_p_values))
        result = "{:.0f}% of the corrupted views are flagged, and {:.1f}% of the clean samples"
        yield ["`new_sample_level`", level, result.format(*rates)]
