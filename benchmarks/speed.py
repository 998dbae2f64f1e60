"""Fit time compared with the published recipes, and the scaling of time and memory."""

import runpy
from pathlib import Path

import numpy as np
import torch

import viewlab as vl
from benchmarks.common import (
    call_in_subprocess,
    iterate_datasets,
    make_synthetic_dataset,
    measure_seconds,
    print_table,
    score_kmeans,
    select_rows,
    split_rows,
)
from benchmarks.memory import read_peak_memory

HAS_GPU = torch.cuda.is_available()


def report_fit_time(recipes_path: Path | None = None) -> None:
    """Print the seconds of a warm fit, and of the recipes in `recipes_path` or of `paper()`."""
    recipes = runpy.run_path(str(recipes_path)) if recipes_path else None

    def build_row(data: vl.Dataset) -> list[str]:
        views, labels = select_rows(data, split_rows(data, 0)[0])
        default_times = [
            measure_seconds(lambda: vl.DUANets(random_state=0).fit(data), 5),
            measure_seconds(lambda: vl.PDMF(random_state=0).fit(views, labels), 5),
        ]
        if recipes:
            widths = [view.shape[1] for view in views.values()]
            device = "cuda" if HAS_GPU else "cpu"
            reference_times = [
                recipes["dua_nets_seconds"](data.n_samples, widths, device),
                recipes["pdmf_seconds"](len(labels), len(data.classes), widths, device),
            ]
        else:
            reference_times = [
                measure_seconds(lambda: vl.DUANets.paper().fit(data)),
                measure_seconds(lambda: vl.PDMF.paper().fit(views, labels)),
            ]
        row = [data.name]
        for seconds, reference_seconds in zip(default_times, reference_times, strict=True):
            speedup = reference_seconds / seconds
            row += [f"{seconds:.2f}", f"{reference_seconds:.1f}", f"{speedup:.1f}×"]
        return row

    reference = "published recipe" if recipes else "paper()"
    columns = ["dataset", "DUA-Nets", reference, "ratio", "PDMF", reference, "ratio"]
    print_table("Seconds of a warm fit", columns, map(build_row, iterate_datasets()))


def build_scaling_row(class_name: str, sample_count: int, widths: list[int]) -> list[str]:
    """Measure one fit. Call this in a new process, so that the peak memory is that of the fit."""
    model_class, warmup_data = getattr(vl, class_name), make_synthetic_dataset(500, [20, 20])
    model_class().fit(warmup_data, warmup_data.labels)

    data = make_synthetic_dataset(sample_count + sample_count // 10, widths)
    train_views = {name: view[:sample_count] for name, view in data.views.items()}
    test_views, test_labels = select_rows(data, np.arange(sample_count, data.n_samples))
    model = model_class(random_state=0)
    fit_seconds = measure_seconds(lambda: model.fit(train_views, data.class_codes[:sample_count]))
    peak_host_bytes = read_peak_memory()
    if class_name == "PDMF":
        inference_seconds = measure_seconds(lambda: model.predict(test_views))
        accuracy = model.score(test_views, test_labels)
    else:
        inference_seconds = measure_seconds(lambda: model.transform(test_views))
        accuracy = score_kmeans(model.transform(test_views), vl.Dataset(test_views, test_labels), 0)
    peak_bytes = torch.cuda.max_memory_allocated() if HAS_GPU else peak_host_bytes
    return [
        class_name,
        f"{sample_count:,} × {sum(widths):,}",
        f"{fit_seconds:.2f}",
        f"{peak_bytes / 1e9:.2f}",
        f"{inference_seconds:.2f}",
        f"{100 * accuracy:.1f}",
    ]


def report_scaling() -> None:
    """Print the time and the peak memory of both models, on tall and on wide synthetic data."""
    sample_counts = (10_000, 100_000, 1_000_000) if HAS_GPU else (10_000, 100_000)
    shapes = [(count, [200, 200, 100]) for count in sample_counts] + [(200, [10_000, 10_000])]
    columns = [
        "model",
        "samples × features",
        "fit (s)",
        "peak GPU memory (GB)" if HAS_GPU else "peak memory, data included (GB)",
        "a tenth as many new samples (s)",
        "their accuracy (%)",
    ]
    rows = (
        call_in_subprocess(build_scaling_row, class_name, sample_count, widths)
        for class_name in ("DUANets", "PDMF")
        for sample_count, widths in shapes
    )
    print_table("Scale, on synthetic data", columns, rows)
