"""Lookup of the dataset of a run by its name and fingerprint, with an in-memory cache."""

import functools

from viewlab.datasets.catalogue import CATALOGUE
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.dataset_import import find_catalogue_entry, get_stored_dataset
from viewlab.datasets.loader import load_catalogue_entry
from viewlab.datasets.serialization import read_dataset
from viewlab.errors import DataError
from viewlab.runs.spec import RunSpec
from viewlab.storage.dataset_store import StoredDataset, find_stored_dataset


def load_run_dataset(spec: RunSpec) -> Dataset:
    """Load the clean dataset of `spec`, with all its views."""
    if is_in_catalogue(spec.dataset, spec.fingerprint):
        return _load_catalogue_dataset(spec.dataset)
    if stored_dataset := find_stored_dataset(spec.fingerprint):
        return _load_imported_dataset(stored_dataset)
    if (entry := CATALOGUE.get(spec.dataset)) and not entry.is_available:
        raise DataError(f"The dataset {entry.name} of this run is not here. Download it again.")
    raise DataError(
        f"The dataset {spec.dataset!r} of this run has been deleted or has changed. "
        "Import the same files again to restore it."
    )


def load_named_dataset(name: str) -> Dataset:
    """Load a catalogue or imported dataset. `name` is never treated as a path."""
    if entry := find_catalogue_entry(name):
        return _load_catalogue_dataset(entry.name)
    return _load_imported_dataset(get_stored_dataset(name))


def is_in_catalogue(name: str, fingerprint: str) -> bool:
    """Return whether the catalogue's dataset `name` is on disk and has `fingerprint`."""
    entry = CATALOGUE.get(name)
    if entry is None or not entry.is_available:
        return False
    return _load_catalogue_dataset(name).fingerprint == fingerprint


@functools.cache
def _load_catalogue_dataset(name: str) -> Dataset:
    return load_catalogue_entry(CATALOGUE[name])


@functools.lru_cache(maxsize=2)
def _load_imported_dataset(stored_dataset: StoredDataset) -> Dataset:
    return read_dataset(stored_dataset.path, stored_dataset.name)
