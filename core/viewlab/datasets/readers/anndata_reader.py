"""The reader for AnnData and MuData, as `.h5ad` and `.h5mu` files or as objects.

The matrix `X` of each modality becomes a view, or one view for each of its feature types.
"""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from viewlab.datasets import limits
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.readers.name_heuristics import deduplicate_names
from viewlab.datasets.readers.read_options import OptionChoices, ReadOptions, resolve_name
from viewlab.datasets.readers.sample_join import SampleBlock, ViewMatrix, join_blocks
from viewlab.datasets.readers.source_files import SourceFiles, translate_parse_errors
from viewlab.errors import DataError

FORMAT_NOTE = "Each view is the X of a modality; raw, layers and obsm are not read."


class Modality(NamedTuple):
    """The elements of an `AnnData` that are used. `X` is None if only the metadata was read."""

    X: Any
    obs: pd.DataFrame
    var: pd.DataFrame


def list_choices(files: SourceFiles) -> OptionChoices:
    """Return the values that each option accepts for `files`."""
    modalities, shared_obs = _read_modalities(files.paths, read_matrices=False)
    frames = [*shared_obs, *(modality.obs for modality in modalities.values())]
    columns = list(dict.fromkeys(str(name) for frame in frames for name in frame))
    views = [
        view
        for name, modality in modalities.items()
        for view in split_by_feature_type(name, modality.var)
    ]
    return OptionChoices("annotated", views=views, labels=columns, annotations=columns)


def read_files(files: SourceFiles, options: ReadOptions) -> Dataset:
    """Read the modalities of all `files` as one dataset."""
    modalities, shared_obs = _read_modalities(files.paths, read_matrices=True)
    return join_modalities(modalities, shared_obs, options, [FORMAT_NOTE])


def is_anndata_object(source: object) -> bool:
    """Return whether `source` is an `AnnData` or a `MuData`, without importing either library."""
    return hasattr(source, "obs") and hasattr(source, "var")


def read_anndata_object(source: Any, options: ReadOptions) -> Dataset:
    """Convert an `AnnData` or a `MuData`. A file-backed object is read into memory."""
    is_mudata = hasattr(source, "mod")
    modalities = {}
    for name, adata in (source.mod if is_mudata else {"X": source}).items():
        in_memory = adata.to_memory() if adata.isbacked else adata
        if in_memory.X is not None:
            modalities[name] = Modality(in_memory.X, in_memory.obs, in_memory.var)
    return join_modalities(modalities, [source.obs] if is_mudata else [], options, [FORMAT_NOTE])


def split_by_feature_type(name: str, var: pd.DataFrame) -> dict[str, Any]:
    """Map each Cell Ranger feature type in `var` to its column indices.

    With fewer than two types, `name` is mapped to a slice of all columns.
    """
    if "feature_types" not in var or var["feature_types"].nunique() < 2:
        return {name: slice(None)}
    feature_types = var["feature_types"].astype(str).to_numpy()
    return {value: np.flatnonzero(feature_types == value) for value in pd.unique(feature_types)}


def join_modalities(
    modalities: Mapping[str, Modality],
    shared_obs: list[pd.DataFrame],
    options: ReadOptions,
    notes: list[str],
) -> Dataset:
    """Join `modalities` by sample name, with the columns of the sample tables `shared_obs`."""
    if not modalities:
        raise DataError("No modality has a matrix X. Store the features in X.")
    names, selections = [], []
    for modality_name, modality in modalities.items():
        for name, columns in split_by_feature_type(modality_name, modality.var).items():
            names.append(name)
            selections.append((modality, columns))
    available = dict(zip(deduplicate_names(names), selections, strict=True))
    requested = [resolve_name(name, available, "modality") for name in options.views or available]
    blocks = []
    for name in dict.fromkeys(requested):
        modality, columns = available[name]
        if modality.X.shape != (len(modality.obs), len(modality.var)):
            raise DataError(
                f"In {name}, X has shape {modality.X.shape}, but obs has {len(modality.obs):,} "
                f"rows and var has {len(modality.var):,}. Save it again."
            )
        values = modality.X if isinstance(columns, slice) else modality.X[:, columns]
        feature_names = deduplicate_names(_convert_to_strings(modality.var.index[columns]))
        block = _convert_obs(modality.obs, f"modality {name}")
        block.views[name] = ViewMatrix(values, feature_names)
        blocks.append(block)
    blocks += [_convert_obs(frame, "obs") for frame in shared_obs if len(frame.columns)]
    return join_blocks(blocks, options, notes)


def _read_modalities(
    paths: list[Path], read_matrices: bool
) -> tuple[dict[str, Modality], list[pd.DataFrame]]:
    """Return the modalities in `paths` by name, and the global `obs` table of each MuData file.

    Only `X`, `obs` and `var` are read, because the layers and raw counts are often larger.
    """
    import h5py
    from anndata.io import read_elem

    def read_element(element: Any, path: Path) -> Any:
        _check_element_size(element, path)
        return read_elem(element)

    names, modalities, shared_obs = [], [], []
    for path in paths:
        with (
            translate_parse_errors(path, "AnnData or MuData"),
            h5py.File(path) as file,
            warnings.catch_warnings(action="ignore"),
        ):
            groups = {path.stem: file}
            if "mod" in file:
                order = [*file["mod"].attrs.get("mod-order", []), *file["mod"]]
                groups = {name: file["mod"][name] for name in order if name in file["mod"]}
                shared_obs.append(read_element(file["obs"], path))
            for name, group in groups.items():
                if "X" in group and group["X"].attrs.get("encoding-type") != "null":
                    obs, var = read_element(group["obs"], path), read_element(group["var"], path)
                    matrix = read_element(group["X"], path) if read_matrices else None
                    names.append(name)
                    modalities.append(Modality(matrix, obs, var))
    return dict(zip(deduplicate_names(names), modalities, strict=True)), shared_obs


def _check_element_size(element: Any, path: Path) -> None:
    """Check the size limit for an HDF5 dataset, or for each dataset under an HDF5 group."""
    if hasattr(element, "size"):
        limits.check_cell_count(element.size or 0, path.name)
    else:
        for member in element.values():
            _check_element_size(member, path)


def _convert_obs(obs: pd.DataFrame, origin: str) -> SampleBlock:
    sample_ids = np.array(_convert_to_strings(obs.index), object)
    columns = {str(name): _convert_column(column) for name, column in obs.items()}
    return SampleBlock(origin, len(obs), sample_ids, columns=columns)


def _convert_to_strings(index: pd.Index) -> list[str]:
    return list(map(str, index.tolist()))


def _convert_column(column: pd.Series) -> np.ndarray:
    """Return a numeric `column` as float64, and any other as strings with None if missing."""
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    if values.dtype.kind in "biuf":
        return column.astype("Float64").to_numpy(float, na_value=np.nan)
    return column.astype("str").to_numpy(object, na_value=None)
