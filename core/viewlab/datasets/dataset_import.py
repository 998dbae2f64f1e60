"""Importing a `Dataset` into the dataset store, whose names must not clash with the catalogue's."""

from viewlab.datasets.catalogue import CATALOGUE, CatalogueEntry
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.serialization import write_dataset
from viewlab.errors import DataError
from viewlab.storage.dataset_store import (
    StoredDataset,
    add_stored_dataset,
    find_stored_dataset,
    list_stored_datasets,
)
from viewlab.storage.ownership import ADMIN_ID


def save_dataset(data: Dataset, name: str | None = None, user_id: str = ADMIN_ID) -> StoredDataset:
    """Add `data` to the dataset store. An intact stored dataset is never overwritten.

    Parameters
    ----------
    data : Dataset
        If it is stored already, it retains its stored name, on which links depend.
    name : str, optional
        The requested name, which defaults to `data.name` and gets a numeric suffix if it is in
        use. If `data` is stored already, an explicit `name` becomes an alias.
    user_id : str, default=ADMIN_ID
        The user who imports the dataset.

    Returns
    -------
    StoredDataset
    """
    return add_stored_dataset(
        data.fingerprint,
        name or data.name,
        write_file=lambda stored: write_dataset(data.with_name(stored.name), stored.path),
        reserved_names=CATALOGUE,
        add_alias=bool(name),
        user_id=user_id,
    )


def find_catalogue_entry(name: str) -> CatalogueEntry | None:
    """Return the catalogue entry `name`, or None.

    A dataset that was imported under `name` before the catalogue had that entry takes precedence.
    """
    entry = CATALOGUE.get(name.lower())
    return None if entry and find_stored_dataset(name) else entry


def get_stored_dataset(name: str) -> StoredDataset:
    """Return the stored dataset `name`, or raise a `DataError` that lists all datasets."""
    if stored := find_stored_dataset(name):
        return stored
    imports = list_stored_datasets()
    names = ", ".join([*CATALOGUE, *(other.name for other in imports if not other.error_message)])
    # The name of a dataset that release 0.2.0 imported is only in its data file.
    errors = [other.error_message for other in imports if other.name == other.fingerprint]
    cause = f" It may be a dataset whose name is lost. {errors[0]}" if any(errors) else ""
    raise DataError(
        f"There is no dataset or file called {name!r}.{cause} The datasets are: {names}."
    )
