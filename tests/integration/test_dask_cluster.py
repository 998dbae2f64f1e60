"""Studies on a Dask cluster. The tests share one scheduler, and each starts its own workers."""

import contextlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from unittest import mock

import dask
import psutil
import pytest
from distributed import Client, LocalCluster

import viewlab as vl
from helpers import LONG_RUNNING_SETTINGS, wait_until
from preloaded_processes import DASK_CONFIG, run_dask_worker, start_process, use_preloaded_server
from viewlab.cli.main import main
from viewlab.execution import dask_executor
from viewlab.execution.dask_executor import ClusterExecutor
from viewlab.execution.job_queue import JobQueue
from viewlab.models.registry import MODELS
from viewlab.runs.run import list_runs
from viewlab.runs.spec_builder import build_run_spec
from viewlab.storage.run_store import RunState


@pytest.fixture(scope="module")
def cluster():
    """A scheduler without workers. `scale` adds workers that have a nanny."""
    with (
        use_preloaded_server(),
        dask.config.set(DASK_CONFIG),
        LocalCluster(
            n_workers=0,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
        ) as local_cluster,
    ):
        yield local_cluster


@pytest.fixture
def client(cluster):
    with Client(cluster.scheduler_address, set_as_default=False) as connected_client:
        yield connected_client
        wait_until(lambda: not connected_client.nthreads())  # so the next test finds no worker


@pytest.fixture
def worker_environment(tmp_path):
    return {"VIEWLAB_HOME": str(tmp_path / "worker-home"), "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def add_worker(cluster, client, worker_environment):
    """A function that starts a worker without a nanny, and returns its address and process."""
    with contextlib.ExitStack() as stack:

        def start_worker(pca_version=None):
            previous_addresses = client.nthreads().keys()
            process = stack.enter_context(
                start_process(
                    run_dask_worker, cluster.scheduler_address, pca_version, **worker_environment
                )
            )
            (address,) = wait_until(lambda: client.nthreads().keys() - previous_addresses)
            return address, process

        yield start_worker


@pytest.fixture
def restartable_worker(cluster, client, worker_environment):
    """One worker with a nanny, which `Client.restart` requires."""
    cluster.new_spec["options"]["env"] = worker_environment
    with mock.patch.dict(os.environ):  # a nanny sets thread limits in this process's environment
        cluster.scale(1)
        client.wait_for_workers(1, timeout=90)
        yield
        cluster.scale(0)


def count_finished_runs():
    return sum(run.is_done for run in list_runs())


def test_unreachable_scheduler_exits_with_code_3(data, capsys, monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unconnectable:  # it reserves a port, but does not listen
        unconnectable.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unconnectable.getsockname()[1]}"
        assert main(["study", "blobs", "--scheduler", address]) == 3
    assert f"scheduler at {address} cannot be reached" in capsys.readouterr().err


def test_cluster_table_equals_local_table_after_a_worker_is_killed(
    data, cluster, client, add_worker, tmp_path
):
    models = ["--models", "dua-nets,custom_estimators:Linear", "--set", "epochs=5"]
    sweep = ["--noise-view", "b", "--strengths", "0,2,5", "--seeds", "3"]
    arguments = ["study", "blobs", *models, *sweep, "--device", "cpu", "--out"]
    assert main([*arguments, str(tmp_path / "local.csv")]) == 0
    for run in list_runs():
        run.delete()
    _, killed_process = add_worker()
    add_worker()
    assert not any(client.run(lambda: bool(find_spec("custom_estimators"))).values())

    def kill_worker_during_study():
        wait_until(lambda: count_finished_runs() >= 3)
        killed_process.kill()
        return count_finished_runs()

    with ThreadPoolExecutor(1) as threads:
        finished_at_kill = threads.submit(kill_worker_during_study)
        scheduler = ["--scheduler", cluster.scheduler_address]
        assert main([*arguments, str(tmp_path / "cluster.csv"), *scheduler]) == 0
    assert finished_at_kill.result() < 18
    assert (tmp_path / "cluster.csv").read_text() == (tmp_path / "local.csv").read_text()
    assert not (tmp_path / "worker-home").exists()


def test_cancellation_frees_the_worker_and_restart_loses_no_run(
    data, cluster, client, restartable_worker
):
    def has_running_task():
        return any(client.run(lambda dask_worker: dask_worker.state.executing_count).values())

    with JobQueue(ClusterExecutor(cluster.scheduler_address, warn=pytest.fail)) as queue:

        def train_to_completion(seed):
            spec = build_run_spec(data, settings={"epochs": 5}, seed=seed)
            run = queue.submit_run(spec, "user-1", pin=True)
            wait_until(lambda: not run.get_status().is_active)
            return run.get_status()

        long_spec = build_run_spec(data, settings=LONG_RUNNING_SETTINGS)
        long_run = queue.submit_run(long_spec, "user-2", pin=True)
        wait_until(has_running_task)
        queue.unsubscribe("user-2")
        status = train_to_completion(seed=0)  # needs the cluster's only thread
        assert status.state == RunState.DONE, status.message
        assert long_run.get_status().state == RunState.CANCELLED

        client.restart()
        status = train_to_completion(seed=1)
        assert status.state == RunState.DONE, status.message


def test_worker_with_another_model_version_is_reported_and_gets_no_run(data, cluster, add_worker):
    address, _ = add_worker(pca_version=MODELS["pca"].version + 1)
    keys = {"datasets": ["blobs"], "models": ["pca"], "scheduler": cluster.scheduler_address}
    with pytest.warns(
        UserWarning, match=f"2 runs failed: Every worker has a different .*{address}"
    ):
        vl.study(**keys, seeds=2, progress=False)

    add_worker()
    with pytest.warns(UserWarning, match=f"worker {address} has a different version"):
        study = vl.study(**keys, seeds=24, progress=False)
    assert study.table()["seed"].nunique() == 24


def test_cluster_listens_on_loopback_only(client, add_worker, restartable_worker):
    add_worker()
    process_ids = [os.getpid(), *client.run(os.getpid).values()]
    hosts = {
        connection.laddr.ip
        for process_id in process_ids
        for connection in psutil.Process(process_id).net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    }
    assert hosts == {"127.0.0.1"}
