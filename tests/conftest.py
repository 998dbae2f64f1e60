"""Fixtures and markers for the whole suite."""

import pytest

from helpers import ROOT, make_blobs, use_home_directory
from viewlab.execution.job_queue import JobQueue
from viewlab.execution.process_pool import LocalExecutor
from viewlab.runs.dataset_registration import ensure_registered

try:
    from hypothesis import HealthCheck, settings
except ImportError:  # the GPU tests also run on a node without the development dependencies
    pass
else:
    settings.register_profile(
        "viewlab",
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=40,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("viewlab")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test with its directory under `tests/`, and assign it to an xdist group.

    A group runs in one process, so its tests can share a server or a trained model. The browser
    tests are one group, and each other module is one.
    """
    for item in items:
        directory = item.path.relative_to(ROOT / "tests").parts[0]
        item.add_marker(directory)
        item.add_marker(
            pytest.mark.xdist_group("browser" if directory == "browser" else item.path.stem)
        )


@pytest.fixture(autouse=True)
def home(tmp_path):
    """An empty home directory. A module that shares runs overrides this with a wider scope."""
    with use_home_directory(tmp_path / "home") as directory:
        yield directory


@pytest.fixture
def data(home):
    """A small labelled dataset that is stored in the home directory."""
    return ensure_registered(make_blobs())


@pytest.fixture
def queue(home):
    """A queue with one local worker."""
    with JobQueue(LocalExecutor(1)) as running_queue:
        yield running_queue
