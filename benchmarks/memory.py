"""The peak memory of a run on wide data, which includes reading, storing, fitting and scoring."""

import os
import resource
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

import viewlab as vl
from benchmarks.common import (
    call_in_subprocess,
    make_synthetic_dataset,
    measure_call,
    print_table,
)


class RunMeasurement(NamedTuple):
    seconds: float
    baseline_bytes: int  # the peak after the imports and a warm-up run
    peak_bytes: int
    accuracy: float


def read_peak_memory() -> int:
    """Return the peak resident memory of this process, in bytes."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage returns the parent's peak if that is higher.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def make_counts(cell_count: int, gene_count: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Return Poisson counts of density 2%, and five cell types that double some genes' rates."""
    rng, cell_types = np.random.default_rng(0), np.arange(cell_count) % 5
    rates = 0.0185 * (1 + (rng.random((5, gene_count)) < 0.1))
    blocks = [
        sparse.csr_array(rng.poisson(rates[block_types]), dtype=np.float32)
        for block_types in np.array_split(cell_types, cell_count // 100)
    ]
    return sparse.vstack(blocks), cell_types


def write_h5ad(path: Path, cell_count: int, gene_count: int) -> None:
    import anndata

    counts, cell_types = make_counts(cell_count, gene_count)
    with pd.option_context("future.infer_string", False):
        obs = pd.DataFrame({"cell_type": cell_types}, index=[f"c{i}" for i in range(cell_count)])
        anndata.AnnData(counts, obs).write_h5ad(path)


def write_npz(path: Path, sample_count: int, feature_count: int) -> None:
    data = make_synthetic_dataset(sample_count, [feature_count // 2] * 2)
    np.savez(path, labels=data.labels, **data.views)


def measure_run(path: Path, model: str, settings: dict[str, Any]) -> RunMeasurement:
    """Train `model` on the file `path`, in an empty home directory. Call this in a new process."""
    os.environ["VIEWLAB_HOME"] = str(path.with_name(f"{path.stem}-{model}-{len(settings)}"))
    vl.train(make_synthetic_dataset(300, [20, 20]), model)
    baseline_bytes = read_peak_memory()
    seconds, run = measure_call(lambda: vl.train(path, model, **settings))
    peak_bytes = read_peak_memory()
    accuracy = next(iter(run.result().metrics.values()))
    return RunMeasurement(seconds, baseline_bytes, peak_bytes, accuracy)


def report_peak_memory() -> None:
    """Print the peak memory of both models, on a dense and on a sparse file."""

    def build_row(title: str, path: Path, model: str, settings: dict[str, Any]) -> list[str]:
        measurement = call_in_subprocess(measure_run, path, model, settings)
        file_bytes = path.stat().st_size
        return [
            title,
            model,
            f"{file_bytes / 1e6:.0f}",
            f"{measurement.peak_bytes / 1e9:.2f}",
            f"{(measurement.peak_bytes - measurement.baseline_bytes) / file_bytes:.1f}×",
            f"{measurement.seconds:.0f}",
            f"{100 * measurement.accuracy:.1f}",
        ]

    with TemporaryDirectory() as directory:
        dense_path, sparse_path = Path(directory, "dense.npz"), Path(directory, "rna.h5ad")
        call_in_subprocess(write_npz, dense_path, 4000, 20_000)
        call_in_subprocess(write_h5ad, sparse_path, 20_000, 30_000)
        feature_selection = {"most_variable": dict.fromkeys(vl.load(dense_path).views, 2000)}
        cases = [
            ("4,000 × 20,000, dense", dense_path, {}),
            ("the same, keeping 4,000 features", dense_path, feature_selection),
            ("20,000 × 30,000 counts, 2% stored", sparse_path, {}),
        ]
        columns = [
            "data",
            "model",
            "MB",
            "peak (GB)",
            "above the imports, over the data",
            "seconds",
            "accuracy (%)",
        ]
        rows = (
            build_row(title, path, model, settings)
            for title, path, settings in cases
            for model in ("dua-nets", "pdmf")
        )
        print_table("Peak memory of a run", columns, rows)
