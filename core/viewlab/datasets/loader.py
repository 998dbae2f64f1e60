"""The entry points of data: `load` for users, and `as_dataset` for viewlab's public functions.

`load` returns a dataset that the user may modify. The other functions return snapshots (see
`Dataset.is_snapshot`), which cache their fingerprint and pass that behaviour on to derived data.
"""

import functools
import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from viewlab.datasets.catalogue import CATALOGUE, PACKAGE_DIRECTORY, CatalogueEntry
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.dataset_import import find_catalogue_entry, get_stored_dataset
from viewlab.datasets.download import ProgressCallback, fetch_file
from viewlab.datasets.image_features import compute_image_views
from viewlab.datasets.readers import read_source
from viewlab.datasets.readers.anndata_reader import is_anndata_object
from viewlab.datasets.readers.source_files import Source
from viewlab.datasets.serialization import read_dataset
from viewlab.datasets.toy_problem import make_toy
from viewlab.datasets.views import Views
from viewlab.errors import Argument, DataError


def load(source: Source, *, views: Any = None, labels: Any = None, **options: Any) -> Dataset:
    """Load a catalogue or imported dataset by name, or read a dataset from files.

    Parameters
    ----------
    source : str, path, list of paths, AnnData or MuData
        The name of a dataset, a file, a directory, a zip archive or several files.
    views : list of str, or dict of str to list of str, optional
        The views to use, in order. It is required if a file is ambiguous. For one wide table, a
        dict maps the name of each view to its columns.
    labels : str or False, optional
        The variable, table or column that holds the labels, or False for no labels.
    **options
        `id_column`, `samples_in`, `annotations` and `decimal`, which apply only to files. See
        `viewlab.datasets.readers.read_source`.

    Returns
    -------
    Dataset
        Its arrays are writable, and its `notes` describe how the files were read.

    Raises
    ------
    DataError
        If the source does not exist, or is corrupt, too large, inconsistent or ambiguous.
    """
    if not (isinstance(source, str) and is_dataset_name(source)):
        return read_source(source, views=views, labels=labels, **options)
    entry = find_catalogue_entry(source)
    data = (
        load_catalogue_entry(entry)
        if entry
        else read_dataset(get_stored_dataset(source).path, source)
    )
    if labels not in (None, False) or options:
        parameter, value = next(iter(options.items()), ("labels", labels))
        raise DataError(
            f"{source} is a stored dataset, so ",
            Argument(parameter, value if isinstance(value, str) else None),
            " does not apply. Only ",
            Argument("views"),
            " and ",
            Argument("labels", False),
            " are supported.",
        )
    data = data.with_snapshot_flag(False)
    data = data if views is None else data.with_views(views)
    return replace(data, labels=None) if labels is False else data


def as_dataset(data: Any) -> Dataset:
    """Convert the `data` argument of a public function to a snapshot, without copying its arrays.

    Parameters
    ----------
    data : Dataset, dict or list of views, or a source that `load` accepts
        It is not modified.

    Returns
    -------
    Dataset
        A snapshot. If `data` belongs to the user, who may modify it after the public function
        returns, the snapshot must be neither retained nor returned.
    """
    if _is_source(data):
        data = load(data)
    elif not isinstance(data, Dataset):
        data = Dataset(data)
    return data.with_snapshot_flag(True)


def is_dataset_name(source: Source) -> bool:
    """Return whether `source` names a dataset rather than a path.

    A catalogue name takes precedence over a path, and a path over the name of an imported dataset.
    """
    if not isinstance(source, str):
        return False
    return source in CATALOGUE or not Path(source).expanduser().exists()


def load_catalogue_entry(
    entry: CatalogueEntry, on_progress: ProgressCallback | None = None
) -> Dataset:
    """Return a snapshot of the dataset of `entry`, and download its file first if necessary."""
    if entry.generated:
        return as_dataset(make_toy())
    if entry.packaged:
        return read_dataset(PACKAGE_DIRECTORY / entry.packaged)
    read_file = functools.partial(_read_verified_file, entry)
    data = as_dataset(fetch_file(entry.file, entry.url, read_file, on_progress))
    matrices, image_shapes = list(data.views.values()), {}
    if entry.images:
        height, width = entry.images["shape"]
        images = matrices[0].reshape(-1, height, width, order=entry.images["order"])
        matrices = list(compute_image_views(images, list(entry.views)).values())
        image_shapes = {"intensity": (height, width)}
    views = Views(zip(entry.views, matrices, strict=True))
    return replace(data, name=entry.name, views=views, image_shapes=image_shapes, notes=())


def _is_source(data: Any) -> bool:
    """Return whether `data` is an argument for `load`, rather than a dataset or its views."""
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(member, str | os.PathLike) for member in data)
    return isinstance(data, str | os.PathLike) or is_anndata_object(data)


def _read_verified_file(entry: CatalogueEntry, path: Path) -> Dataset:
    """Read `path`, or raise a `DataError` if it is not the file that `entry` describes."""
    if not entry.view_sums:
        _verify_checksum(entry, path.read_bytes())
        return read_source(path)
    data = read_source(path)
    view_sums = [view.sum(dtype=float) for view in data.views.values()]
    if (len(data), len(view_sums)) != (entry.n_samples, len(entry.views)):
        raise DataError(
            f"It has {len(data):,} samples in {len(view_sums)} views; expected "
            f"{entry.n_samples:,} samples in {len(entry.views)} views."
        )
    if not np.allclose(view_sums, entry.view_sums, rtol=1e-5):
        raise DataError("The sums of its views differ from those in the catalogue.")
    return data


def _verify_checksum(entry: CatalogueEntry, content: bytes) -> None:
    if hashlib.sha256(content).hexdigest() != entry.sha256:
        raise DataError("It has the wrong checksum.")
