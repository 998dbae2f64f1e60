"""The background work that the server starts."""

import shutil
import threading

import viewlab as vl
from helpers import ROOT, make_blobs, wait_until
from viewlab.runs.run import list_runs
from viewlab.storage.run_store import SCORES_FILE
from viewlab.ui import services


def test_startup_stores_scores_of_only_the_outdated_runs(home, monkeypatch):
    monkeypatch.setattr(services.LocalExecutor, "prestart_workers", lambda executor: None)
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", home)
    outdated_runs = [run for run in list_runs() if run.is_done]
    current_run = vl.train(make_blobs(), "pca")
    assert outdated_runs
    assert not list(home.rglob(SCORES_FILE))

    services.start_services()

    wait_until(lambda: "update-scores" not in [thread.name for thread in threading.enumerate()])
    assert all((run.directory / SCORES_FILE).exists() for run in outdated_runs)
    assert not (current_run.directory / SCORES_FILE).exists()
