"""The dataset store after a process exits in the middle of an import."""

import os
import subprocess
import sys

import viewlab as vl
from helpers import make_blobs
from viewlab.datasets.dataset_import import save_dataset
from viewlab.storage.dataset_store import list_stored_datasets

CRASHING_SCRIPT = """
import os
from viewlab.datasets.dataset_import import save_dataset
from viewlab.datasets.toy_problem import make_toy

os.fsync = lambda descriptor: os._exit(9)
save_dataset(make_toy(), "interrupted")
"""


def test_interrupted_import_is_not_listed_and_its_partial_file_is_removed(home):
    complete = save_dataset(make_blobs(), "complete")
    assert subprocess.run([sys.executable, "-c", CRASHING_SCRIPT], check=False).returncode == 9
    assert list_stored_datasets() == [complete]
    [partial_path] = home.glob("datasets/.*.partial")
    unrelated_path = partial_path.with_name(".download.partial")
    unrelated_path.touch()
    for path in (partial_path, unrelated_path):
        os.utime(path, (0, 0))
    assert save_dataset(vl.load("toy"), "interrupted").name == "interrupted"
    assert (partial_path.exists(), unrelated_path.exists()) == (False, True)
