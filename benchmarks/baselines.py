"""The baselines and the study presets, compared with their published results."""

import os
from typing import Any

import numpy as np
import pandas as pd

import viewlab as vl
from benchmarks.common import (
    SEEDS,
    format_percent,
    load_dataset,
    print_table,
    score_kmeans,
    use_temporary_home,
)
from viewlab.models.baselines import ConcatenatedPCA
from viewlab.studies.comparison_table import build_comparison_table
from viewlab.studies.definition import load_presets

BASELINES = {  # by the preset that has their published results
    "conflict": ["late-fusion", "tmc", "ecml", "qmf"],
    "pdmf-table-2": ["cen", "ae2-nets", "dimc"],
    "dua-nets-table-1": ["mdcr", "dmf-mvc", "rmsl"],
}
CALTECH101_7_CLASS_SIZES = (798, 435, 64, 56, 52, 35, 34)


def run_preset(preset: str, **overrides: Any) -> Any:
    """Run the study `preset` with `overrides` on all CPU cores, and return its result."""
    arguments = load_presets()[preset].replace(**overrides).to_record()
    return vl.study(**arguments, device="cpu", workers=os.cpu_count(), progress=False)


def report_baselines() -> None:
    """Print the measured and the published accuracy of each baseline on clean Handwritten."""
    with use_temporary_home():
        rows = [row for preset in BASELINES for row in _build_baseline_rows(preset)]
    print_table("On Handwritten", ["model", "protocol", "measured", "published", "seconds"], rows)


def _build_baseline_rows(preset: str) -> list[list[str]]:
    overrides = {"sweep": {"fraction": [0]}} if preset == "conflict" else {}
    datasets = load_presets()[preset].datasets[:1]
    study = run_preset(preset, datasets=datasets, models=BASELINES[preset], **overrides)
    summary, points = study.summary(), pd.DataFrame(study.points)
    published_scores = {
        entry.title.removesuffix(", published").lower(): format_percent([entry.mean])
        for entry in summary.query("source == 'published'").itertuples()
    }
    rows = []
    for entry in summary.query("source == 'measured'").itertuples():
        run_ids = points["run"][points["model"] == entry.model]
        seconds = np.median([vl.open_run(run_id).load_summary()["seconds"] for run_id in run_ids])
        measured_score = f"{100 * entry.mean:.1f} ± {100 * entry.sd:.1f}"
        published_score = published_scores.get(entry.model, "")
        rows.append([entry.title, f"`{preset}`", measured_score, published_score, f"{seconds:.1f}"])
    return rows


def report_protocols() -> None:
    """Print the comparison tables of the conflict and the missing-rate protocols."""
    with use_temporary_home():
        for preset, fractions in [("conflict", [0.4]), ("missing-rates", [0, 0.5])]:
            result = run_preset(preset, sweep={"fraction": fractions})
            study = result.study
            frame = build_comparison_table(study, result.table(), study.metric).to_frame()
            print_table(study.title, frame.columns, frame.to_numpy())


def report_confidence_intervals() -> None:
    """Print means over 20 seeds. With five, an interval exceeds the distance to the papers'."""
    cases = [("conflict", "pdmf", 0.4), ("missing-rates", "dua-nets", 0.5)]
    rows = []
    with use_temporary_home():
        for preset, model, fraction in cases:
            study = run_preset(preset, models=[model], seeds=20, sweep={"fraction": [fraction]})
            for entry in study.summary().query("source == 'measured'").itertuples():
                interval = f"{100 * entry.low:.2f} to {100 * entry.high:.2f}"
                rows.append([f"`{preset}`", entry.dataset, f"{100 * entry.mean:.2f}", interval])
    print_table("Over twenty seeds", ["protocol", "dataset", "mean", "95% interval"], rows)


def report_class_imbalance() -> None:
    """Print the k-means accuracy on seven digits with the class proportions of Caltech101-7."""
    digits, accuracies = load_dataset("handwritten"), []
    for seed in SEEDS:
        labels = np.random.default_rng(seed).permutation(10)
        class_rows = [
            np.flatnonzero(digits.labels == label)[: size // 4]
            for label, size in zip(labels, CALTECH101_7_CLASS_SIZES, strict=False)
        ]
        subset = digits[np.concatenate(class_rows)]
        models = vl.DUANets(random_state=seed), ConcatenatedPCA(random_state=seed)
        accuracies.append(
            [score_kmeans(model.fit_transform(subset), subset, seed) for model in models]
        )
    row = map(format_percent, np.transpose(accuracies))
    print_table("Seven digits with imbalanced classes", ["DUA-Nets", "PCA"], [row])
