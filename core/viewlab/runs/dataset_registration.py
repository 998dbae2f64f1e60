"""The import of a run's dataset, so that workers can load it, and its removal after a refusal."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from viewlab.datasets.dataset import Dataset
from viewlab.datasets.dataset_import import save_dataset
from viewlab.errors import DataError, RunError, SettingError
from viewlab.runs.dataset_lookup import is_in_catalogue
from viewlab.runs.run import list_runs
from viewlab.storage.dataset_store import StoredDataset, find_stored_dataset, get_dataset_path

_new_fingerprints = ContextVar[list[str]]("new_fingerprints")


def ensure_registered(data: Dataset) -> Dataset:
    """Return `data` under a name by which workers can load it, and import it if necessary."""
    if is_in_catalogue(data.name, data.fingerprint):
        return data
    if not get_dataset_path(data.fingerprint).exists():
        _new_fingerprints.get([]).append(data.fingerprint)
    return data.with_name(save_dataset(data).name)


@contextlib.contextmanager
def discard_imports_on_refusal() -> Iterator[None]:
    """Delete what `ensure_registered` imports in the block, if the block refuses its input.

    An import stays if it has a run that is active or finished, such as another process's.
    """
    fingerprints: list[str] = []
    token = _new_fingerprints.set(fingerprints)
    try:
        yield
    except (DataError, SettingError):
        for stored in filter(None, map(find_stored_dataset, fingerprints)):
            _delete_unless_used(stored)
        raise
    finally:
        _new_fingerprints.reset(token)


def _delete_unless_used(stored: StoredDataset) -> None:
    runs = []
    for run in list_runs():
        with contextlib.suppress(RunError):
            if run.spec.fingerprint == stored.fingerprint:
                runs.append(run)
    if not any(run.is_done or run.get_status().is_active for run in runs):
        for run in runs:
            run.delete()
        stored.delete()
