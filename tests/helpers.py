"""Helpers that several test modules use."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from viewlab.analysis import metrics, probes
from viewlab.datasets.dataset import Dataset
from viewlab.models.custom import discovery

ROOT = Path(__file__).resolve().parents[1]
LONG_RUNNING_SETTINGS = {"epochs": 100_000}  # such a run ends only if it is cancelled or killed
INJECTION_STRINGS = [
    "<img src=x onerror=alert(1)>",
    "**bold** [link](http://x.invalid) :red[x] $a$ :smile:",
    "=cmd|' /C calc'!A0",
    "../../up",
    "quote\"s' %{x}\\",
]


@contextlib.contextmanager
def use_home_directory(directory):
    """Set `VIEWLAB_HOME`, hide the user's other settings, and register no custom estimator."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in [name for name in os.environ if name.startswith("VIEWLAB_")]:
            if name != "VIEWLAB_BROWSER":
                monkeypatch.delenv(name)
        monkeypatch.setenv("VIEWLAB_HOME", str(directory))
        monkeypatch.setattr(discovery, "registered_models", {})
        yield directory


def require_shared_path(name):
    """Return a path in the directory `shared` next to the checkout, or skip the test."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs the benchmark file {name}, which is not part of the repository")
    return path


def make_blobs(sample_count=180, widths=(12, 20), class_count=3, seed=0, name="blobs", **fields):
    """Return well-separated Gaussian classes, with a random linear map for each view."""
    rng = np.random.default_rng(seed)
    labels = np.arange(sample_count) % class_count
    z = 5 * np.eye(class_count)[labels] + rng.standard_normal((sample_count, class_count))
    views = {
        "abcdefgh"[v]: z @ rng.standard_normal((class_count, d))
        + 0.5 * rng.standard_normal((sample_count, d))
        for v, d in enumerate(widths)
    }
    return Dataset(views, **{"labels": labels, "name": name, **fields})


def make_injection_dataset():
    """Return a dataset in which every name is Markdown, HTML, a path or a formula."""
    data = make_blobs(widths=(5, 5))
    return Dataset(
        dict(zip(INJECTION_STRINGS, data.views.values(), strict=False)),
        labels=np.array(INJECTION_STRINGS, object)[data.labels],
        name=INJECTION_STRINGS[0] + INJECTION_STRINGS[3],
        sample_ids=np.array([f"{INJECTION_STRINGS[i % 5]}{i}" for i in range(180)], object),
        feature_names={INJECTION_STRINGS[0]: INJECTION_STRINGS},
        annotations={INJECTION_STRINGS[2]: np.array(INJECTION_STRINGS, object)[np.arange(180) % 5]},
    )


def select_rows(data, rows):
    return data.views[rows]


def score_kmeans(embedding, data, seed=0):
    codes = data.class_codes
    return metrics.compute_clustering_accuracy(
        codes, probes.cluster_embedding(embedding, codes, seed)
    )


def wait_until(condition, timeout=90):
    """Poll `condition` and return its first true value. `timeout` only prevents a hang."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.03)
    return value


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start_viewlab(*arguments, **options):
    """Start the `viewlab` command with `arguments`. `options` are passed to `Popen`."""
    # A child inherits an ignored SIGINT, which a background job of a shell has.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        command = [sys.executable, "-m", "viewlab.cli", *map(str, arguments)]
        return subprocess.Popen(command, **options)
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def has_exited(process):
    import psutil

    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
