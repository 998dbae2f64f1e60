"""Fixtures that let the page tests of one module share the app's queue and its workers."""

import shutil

import pytest
from streamlit.components.v2 import manifest_scanner

from helpers import use_home_directory
from viewlab.ui import services


@pytest.fixture(scope="module")
def shared_home_path(tmp_path_factory):
    """The home directory of a whole module, because a worker keeps its initial `VIEWLAB_HOME`."""
    yield tmp_path_factory.mktemp("pages") / "home"
    services.stop_services()


@pytest.fixture(autouse=True)
def home(shared_home_path):
    """An empty home directory. The workers are reused unless a test leaves a job or a failure."""
    with use_home_directory(shared_home_path):
        yield shared_home_path
        if any(queue.list_active_jobs() or queue.failures for queue in services.list_queues()):
            services.stop_services()
        shutil.rmtree(shared_home_path, ignore_errors=True)


@pytest.fixture(autouse=True)
def disable_background_work(monkeypatch):
    """Start no idle worker, and skip the scan for third-party components in each `AppTest`.

    The scan parses the metadata of every installed package, and takes longer than most pages.
    """
    monkeypatch.setattr(services, "prestart_workers", lambda: None)
    monkeypatch.setattr(manifest_scanner, "scan_component_manifests", list)
