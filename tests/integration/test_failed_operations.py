"""What a failed write, a refused dataset and a truncated file leave behind, and what they say."""

import os
import stat
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import viewlab as vl
from helpers import make_blobs
from viewlab.cli.main import main
from viewlab.datasets import grouping
from viewlab.datasets.dataset_import import save_dataset
from viewlab.runs.run import list_runs
from viewlab.storage.dataset_store import list_stored_datasets
from viewlab.storage.io import write_output


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("command", ["audit", "markers", "predict"])
def test_a_failed_write_keeps_the_previous_output_and_names_it(command, tmp_path, capsys):
    resource = pytest.importorskip("resource")
    run, path = vl.train(make_blobs(), "pdmf"), tmp_path / "out" / "result.csv"
    arguments = [command, *[run.id] * (command == "predict"), run.spec.dataset, "--out", str(path)]
    path.parent.mkdir()
    assert main(arguments) == 0
    content, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(content) // 2, limits[1]))
    try:
        exit_code = main(arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert exit_code == 1
    assert f"File too large ({path})" in capsys.readouterr().err
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs modes, links and pipes")
def test_an_output_keeps_its_mode_and_its_link_and_can_be_a_pipe(tmp_path):
    target, link, pipe = tmp_path / "target", tmp_path / "link", tmp_path / "pipe"
    target.touch(0o600)
    link.symlink_to(target)
    write_output(link, b"new")
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (b"new", 0o600)
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_output(pipe, b"streamed")
        assert reader.read() == b"streamed"


@pytest.fixture
def oversized_data():
    """30,000 × 1,000,000 values, of which ten in each row are stored. Two rows are equal."""
    columns = np.random.default_rng(0).integers(10**6, size=(30_000, 10))
    columns[1] = columns[0]
    buffers = np.ones(columns.size), columns.ravel(), np.arange(0, columns.size + 1, 10)
    return vl.Dataset([sparse.csr_array(buffers, (30_000, 10**6))], np.arange(30_000) % 2)


def test_data_past_the_limit_is_refused_before_it_is_imported(oversized_data):
    with pytest.raises(vl.DataError, match="30,000 × 1,000,000 values"):
        vl.train(oversized_data)
    assert not list_stored_datasets()


def test_the_search_for_duplicates_does_not_densify_a_sparse_view(oversized_data):
    tracemalloc.start()
    group_ids = grouping.compute_group_ids(oversized_data, None)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert group_ids[:3].tolist() == [0, 0, 1]
    assert peak_bytes < 50e6


def test_a_refusal_deletes_a_new_import_but_not_an_earlier_one():
    data = vl.Dataset([np.ones((30, 3))])
    with pytest.raises(vl.DataError, match="Every feature is constant"):
        vl.train(data)
    with pytest.raises(vl.DataError, match="needs labels"):
        vl.study(datasets=[data], models=["pdmf"])
    assert not list_stored_datasets()
    assert not list_runs()
    stored = save_dataset(data)
    with pytest.raises(vl.DataError, match="Every feature is constant"):
        vl.train(data)
    assert list_stored_datasets() == [stored]


def test_a_truncated_import_is_named_and_importing_it_again_repairs_it():
    data = make_blobs()
    truncate_file(save_dataset(data, "mine").path)
    with pytest.raises(vl.DataError, match=r"dataset 'mine' .* corrupt.* import the same files"):
        vl.load("mine")
    assert save_dataset(data).name == "mine"
    assert vl.load("mine").fingerprint == data.fingerprint


def test_a_truncated_import_whose_name_is_lost_is_mentioned():
    path = save_dataset(make_blobs(), "mine").path
    truncate_file(path)
    path.with_suffix(".json").unlink()
    with pytest.raises(vl.DataError, match=f"name is lost. The file {path.name} .* corrupt"):
        vl.load("mine")


@pytest.mark.parametrize("file_name", ["result.npz", "model.npz", "summary.json"])
def test_a_truncated_run_names_its_file_and_training_again_repairs_it(file_name):
    run = vl.train(make_blobs())
    expected = run.result().metrics
    truncate_file(run.directory / file_name)
    with pytest.raises(vl.RunError, match=f"{file_name} of run {run.id} .* corrupt.* train it"):
        vl.predict(run, make_blobs())
    assert vl.train(make_blobs()).result().metrics == expected
    assert len(vl.predict(run, make_blobs()).samples) == 180
