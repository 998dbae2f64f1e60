"""The speed of viewlab's readers, compared with each format's reference library."""

import gzip
import timeit
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from scipy import io

from benchmarks.common import print_table
from benchmarks.memory import make_counts, write_h5ad
from viewlab.datasets.readers import read_source

CSV_FILE_BYTES = 100e6
BYTES_PER_CELL = 7.4


class CsvCase(NamedTuple):
    row_count: int
    column_count: int
    has_samples_in_columns: bool = False
    decimal: str = "."


class FormatCase(NamedTuple):
    reference_name: str
    path: Path
    read_with_reference: Callable[[], object]


def measure_min_seconds(function: Callable[[], object], repeat_count: int = 5) -> float:
    return min(timeit.repeat(function, number=1, repeat=repeat_count))


def write_csv(path: Path, case: CsvCase) -> None:
    """Write normally distributed values, with an ID column."""
    columns = np.random.default_rng(0).normal(size=(case.column_count, case.row_count)).round(4)
    if case.has_samples_in_columns:
        id_name, row_prefix, column_prefix = "gene", "G", "S"
    else:
        id_name, row_prefix, column_prefix = "id", "S", "G"
    table = pa.table(
        {id_name: [f"{row_prefix}{i}" for i in range(case.row_count)]}
        | {f"{column_prefix}{j}": column for j, column in enumerate(columns)}
    )
    csv.write_csv(table, path, csv.WriteOptions(batch_size=case.row_count))
    if case.decimal == ",":
        path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))


def report_csv_time() -> None:
    """Print the seconds of reading 100 MB of CSV in five layouts, compared with pandas."""
    cell_count = int(CSV_FILE_BYTES / BYTES_PER_CELL)
    cases = {
        "200 columns": CsvCase(cell_count // 200, 200),
        "10 columns": CsvCase(cell_count // 11, 10),
        "decimal commas": CsvCase(cell_count // 200, 200, decimal=","),
        "wide": CsvCase(675, 20_000),
        "samples in columns": CsvCase(20_000, 675, has_samples_in_columns=True),
    }
    with TemporaryDirectory() as directory:
        path = Path(directory, "a.csv")
        print_table(
            "Reading a CSV file, in seconds",
            ["table", "shape", "MB", "viewlab", "pandas", "ratio"],
            (_build_csv_row(title, case, path) for title, case in cases.items()),
        )


def _build_csv_row(title: str, case: CsvCase, path: Path) -> list[str]:
    write_csv(path, case)
    separator = ";" if case.decimal == "," else ","
    seconds = measure_min_seconds(partial(read_source, path))
    pandas_seconds = measure_min_seconds(
        partial(pd.read_csv, path, sep=separator, decimal=case.decimal)
    )
    return [
        title,
        f"{case.row_count:,} × {case.column_count:,}",
        f"{path.stat().st_size / 1e6:.0f}",
        f"{seconds:.2f}",
        f"{pandas_seconds:.2f}",
        f"{seconds / pandas_seconds:.2f}×",
    ]


def write_single_cell_files(
    directory: Path, cell_count: int, gene_count: int
) -> Iterator[FormatCase]:
    """Write the same counts as AnnData, MuData and 10x files, and yield a case for each."""
    import anndata
    import mudata

    h5ad_path = directory / "rna.h5ad"
    write_h5ad(h5ad_path, cell_count, gene_count)
    yield FormatCase("`anndata.read_h5ad`", h5ad_path, partial(anndata.read_h5ad, h5ad_path))

    h5mu_path = directory / "cells.h5mu"
    with pd.option_context("future.infer_string", False):
        rna = anndata.read_h5ad(h5ad_path)
        mudata.MuData({"rna": rna[:, 100:].copy(), "adt": rna[:, :100].copy()}).write(h5mu_path)
    yield FormatCase("`mudata.read_h5mu`", h5mu_path, partial(mudata.read_h5mu, h5mu_path))

    tenx_directory = directory / "tenx"
    tenx_directory.mkdir()
    matrix_path = tenx_directory / "matrix.mtx.gz"
    with gzip.open(matrix_path, "wb", compresslevel=1) as file:
        io.mmwrite(file, make_counts(cell_count, gene_count)[0].T.astype(int))
    barcodes = "".join(f"c{i}\n" for i in range(cell_count))
    features = "".join(f"E{j}\tG{j}\n" for j in range(gene_count))
    (tenx_directory / "barcodes.tsv").write_text(barcodes)
    (tenx_directory / "features.tsv").write_text(features)
    yield FormatCase(
        "10x: `scipy.io.mmread`, to CSR", tenx_directory, lambda: io.mmread(matrix_path).T.tocsr()
    )


def write_export_files(directory: Path, sample_count: int, gene_count: int) -> Iterator[FormatCase]:
    """Write the same expression matrix in five export formats, and yield a case for each."""
    import rdata

    values = np.random.default_rng(0).lognormal(size=(gene_count, sample_count)).round(4)
    frame = pd.DataFrame(values).add_prefix("G", axis=0).add_prefix("GSM")
    read_tsv = partial(pd.read_csv, sep="\t", comment="!")

    geo_path = directory / "GSE1_series_matrix.txt"
    lines = [
        "!Series_title\tA study",
        "\t".join(["!Sample_geo_accession", *frame]),
        "!series_matrix_table_begin",
        frame.to_csv(sep="\t", index_label="ID_REF"),
    ]
    geo_path.write_text("\n".join(lines) + "!series_matrix_table_end\n")
    yield FormatCase("GEO: `pandas.read_csv`", geo_path, partial(read_tsv, geo_path))

    portal_path = directory / "data_mrna.txt"
    frame.to_csv(portal_path, sep="\t", index_label="Hugo_Symbol")
    yield FormatCase("cBioPortal: `pandas.read_csv`", portal_path, partial(read_tsv, portal_path))

    maxquant_path = directory / "proteinGroups.txt"
    proteins = frame.add_prefix("LFQ intensity ").assign(Reverse="")
    proteins.insert(0, "Majority protein IDs", frame.index)
    proteins.to_csv(maxquant_path, sep="\t", index_label="Protein IDs")
    yield FormatCase("MaxQuant: `pandas.read_csv`", maxquant_path, partial(read_tsv, maxquant_path))

    long_path = directory / "long.tsv"
    long_table = frame.rename_axis(index="feature", columns="sample").stack().rename("value")
    long_table.reset_index().assign(view="rna").to_csv(long_path, sep="\t", index=False)
    yield FormatCase(
        "a long table: `pandas.read_csv` and `pivot`",
        long_path,
        lambda: read_tsv(long_path).pivot(index="sample", columns="feature", values="value"),
    )

    rds_path = directory / "views.rds"
    rdata.write_rds(rds_path, {"rna": values.T})
    yield FormatCase("`rdata.read_rds`", rds_path, partial(rdata.read_rds, rds_path))


def _measure_formats(
    write_files: Callable[..., Iterator[FormatCase]], *shape: int
) -> dict[str, list[str]]:
    """Return viewlab's seconds and their ratio to the reference's, by the reference's name."""
    cells = {}
    with TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        for case in write_files(Path(directory), *shape):
            seconds = measure_min_seconds(partial(read_source, case.path), 3)
            reference_seconds = measure_min_seconds(case.read_with_reference, 3)
            cells[case.reference_name] = [f"{seconds:.3f}", f"{seconds / reference_seconds:.2f}×"]
    return cells


def report_other_format_time() -> None:
    """Print the seconds of reading a small and a large file in each format other than CSV."""
    small_cells = _measure_formats(write_single_cell_files, 1000, 2000)
    small_cells |= _measure_formats(write_export_files, 50, 1000)
    large_cells = _measure_formats(write_single_cell_files, 20_000, 30_000)
    large_cells |= _measure_formats(write_export_files, 300, 20_000)
    print_table(
        "Other formats",
        ["against", "small (s)", "ratio", "large (s)", "ratio"],
        ([name, *small_cells[name], *large_cells[name]] for name in small_cells),
    )
