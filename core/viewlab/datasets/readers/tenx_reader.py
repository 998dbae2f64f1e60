"""The reader for 10x Genomics' Cell Ranger output: `matrix.mtx`, its barcodes and its features."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from viewlab.datasets import limits
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.readers.anndata_reader import (
    Modality,
    join_modalities,
    split_by_feature_type,
)
from viewlab.datasets.readers.name_heuristics import format_names
from viewlab.datasets.readers.read_options import OptionChoices, ReadOptions
from viewlab.datasets.readers.source_files import SourceFiles, translate_parse_errors
from viewlab.errors import DataError

DEFAULT_VIEW_NAME = "counts"  # used if there is only one feature type


class CellRangerPaths(NamedTuple):
    """The three files of a Cell Ranger matrix, and any other tables beside them."""

    matrix: Path
    barcodes: Path
    features: Path
    sample_sheets: list[Path]


def list_choices(files: SourceFiles) -> OptionChoices:
    """Return the values that each option accepts for `files`."""
    paths = _classify_files(files)
    columns = [str(name) for path in paths.sample_sheets for name in _read_sample_sheet(path)]
    views = list(split_by_feature_type(DEFAULT_VIEW_NAME, _read_features(paths.features)))
    return OptionChoices("tenx", views=views, labels=columns, annotations=columns)


def read_files(files: SourceFiles, options: ReadOptions) -> Dataset:
    """Read each feature type as a view, with the labels and annotations of any sample sheets."""
    from scipy.io import mminfo, mmread

    paths = _classify_files(files)
    file_name = paths.matrix.name
    with translate_parse_errors(paths.matrix, "a Matrix Market file"):
        feature_count, barcode_count, stored_count = mminfo(paths.matrix)[:3]
        limits.check_sparse_size((feature_count, barcode_count), stored_count, file_name)
        matrix = mmread(paths.matrix).T
        matrix = matrix.tocsr() if hasattr(matrix, "tocsr") else matrix
    barcodes, features = _read_tsv(paths.barcodes), _read_features(paths.features)
    if matrix.shape != (len(barcodes), len(features)):
        raise DataError(
            f"{file_name} has {feature_count:,} features and {barcode_count:,} barcodes, but the "
            f"lists have {len(features):,} and {len(barcodes):,}. Use three files from the same "
            "directory."
        )
    modality = Modality(matrix, pd.DataFrame(index=barcodes[0]), features)
    sample_sheets = [_read_sample_sheet(path) for path in paths.sample_sheets]
    notes = [f"{file_name} is a Cell Ranger matrix: each feature type is a view."]
    return join_modalities({DEFAULT_VIEW_NAME: modality}, sample_sheets, options, notes)


def _classify_files(files: SourceFiles) -> CellRangerPaths:
    matrix_paths = [path for path in files.paths if path.suffix.lower() == ".mtx"]
    if len(matrix_paths) > 1:
        names = format_names(f"{path.parent.name}/{path.name}" for path in matrix_paths)
        raise DataError(f"There are several matrices ({names}). Pass the files of only one.")
    matrix = matrix_paths[0]

    def find_list_file(*stem_suffixes: str) -> Path:
        for path in files.paths:
            if path.stem.lower().endswith(stem_suffixes):
                return path
        raise DataError(f"{matrix.name} needs its {stem_suffixes[0]}.tsv beside it. Add that file.")

    barcodes, features = find_list_file("barcodes"), find_list_file("features", "genes", "peaks")
    sample_sheets = [path for path in files.paths if path not in (matrix, barcodes, features)]
    return CellRangerPaths(matrix, barcodes, features, sample_sheets)


def _read_tsv(path: Path) -> pd.DataFrame:
    with translate_parse_errors(path, "a Cell Ranger list"):
        return pd.read_csv(path, sep="\t", header=None, dtype=str, keep_default_na=False)


def _read_features(path: Path) -> pd.DataFrame:
    """Read the feature list, whose columns are an ID, a symbol and, since Cell Ranger 3, a type."""
    table = _read_tsv(path)
    names = table[1] if 1 in table else table[0]
    return table.rename(columns={2: "feature_types"}).set_axis(names)


def _read_sample_sheet(path: Path) -> pd.DataFrame:
    """Read a table that has the barcodes in its first column."""
    with translate_parse_errors(path, "a table of barcodes"):
        return pd.read_csv(path, sep=None, engine="python", index_col=0)
