"""The process pool and the fork server: cancellation, crashes, and sharing runs with commands."""

import json
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

import viewlab as vl
from helpers import LONG_RUNNING_SETTINGS, has_exited, start_viewlab, wait_until
from preloaded_processes import run_command, start_process
from viewlab.execution import fork_server, process_pool
from viewlab.execution.job_queue import JobQueue
from viewlab.execution.jobs import ProjectionJob
from viewlab.runs.dataset_registration import ensure_registered
from viewlab.runs.projection_cache import Projection
from viewlab.runs.run import Run
from viewlab.runs.spec_builder import build_run_spec
from viewlab.storage.run_store import RunState

SHORT_SETTINGS = {"epochs": 5}


def get_state(run):
    return run.get_status().state


def is_training(run):
    """Return whether `run` is running and has reported a loss."""
    return run.exists and get_state(run) == RunState.RUNNING and run.get_progress()["history"]


def submit_long_run(queue, data, subscriber, seed=0, interactive=True):
    spec = build_run_spec(data, settings=LONG_RUNNING_SETTINGS, seed=seed)
    return queue.submit_run(spec, subscriber, pin=True, interactive=interactive)


def test_queue_continues_after_a_cancellation_a_crash_and_a_failure(queue, data, monkeypatch):
    monkeypatch.setattr(process_pool, "CANCEL_TIMEOUT_SECONDS", 60)  # the run must stop by itself
    cancelled_run = submit_long_run(queue, data, "user-1")
    wait_until(lambda: is_training(cancelled_run))
    worker = queue.executor.workers[0]
    queue.unsubscribe("user-1")
    wait_until(lambda: get_state(cancelled_run) == RunState.CANCELLED)

    killed_run = submit_long_run(queue, data, "user-1", seed=1)
    invalid_run = queue.submit_run(build_run_spec(data, device="abacus"), "user-1", pin=True)
    last_run = queue.submit_run(build_run_spec(data, settings=SHORT_SETTINGS), "user-1", pin=True)
    wait_until(lambda: is_training(killed_run))
    assert queue.executor.workers == [worker]  # the worker survived the cancellation
    worker.process.kill()
    wait_until(lambda: not queue.list_active_jobs())
    assert [get_state(killed_run), get_state(invalid_run)] == [RunState.FAILED] * 2
    assert "worker process" in killed_run.get_status().message
    assert "device must be" in invalid_run.get_status().message

    worker_embedding = last_run.result().arrays.embedding
    last_run.delete()
    in_process_run = vl.train(data, settings=SHORT_SETTINGS)
    if in_process_run.load_summary()["device"] == "cpu":
        np.testing.assert_array_equal(in_process_run.result().arrays.embedding, worker_embedding)


def test_long_study_does_not_block_an_interactive_run(queue, data):
    study_runs = [submit_long_run(queue, data, "study", seed, interactive=False) for seed in (0, 1)]
    wait_until(lambda: is_training(study_runs[0]))
    interactive_run = queue.submit_run(build_run_spec(data, "pca"), "user-1", pin=False)
    wait_until(lambda: interactive_run.is_done)
    assert list(map(get_state, study_runs)) == [RunState.RUNNING, RunState.QUEUED]


def test_worker_projection_equals_in_process_projection(queue, data):
    run = vl.train(data, "pdmf", settings={"epochs": 2, "pretrain_epochs": 2})
    projections = [Projection(run.id, source) for source in ("fused", "pretrained", "view-2")]
    invalid_job = ProjectionJob(Projection(run.id, "view-9"))
    expected = projections[0].load_or_compute()
    projections[0].path.unlink(missing_ok=True)  # so that the worker computes it again
    for job in (*map(ProjectionJob, projections), invalid_job):
        queue.submit_job(job, "user-1")
    wait_until(lambda: not queue.list_active_jobs())
    assert [len(projection.load().rows) for projection in projections] == [180, 180, 180]
    assert "no projection source 'view-9'" in queue.failures[invalid_job.key]
    np.testing.assert_allclose(projections[0].load().xy, expected.xy, atol=1e-3)


def test_unresponsive_worker_is_killed_and_its_run_is_cancelled(queue, data, monkeypatch):
    monkeypatch.setattr(process_pool, "CANCEL_TIMEOUT_SECONDS", 0.1)
    run = submit_long_run(queue, data, "user-1")
    wait_until(lambda: is_training(run))
    psutil.Process(queue.executor.workers[0].process.pid).suspend()
    queue.unsubscribe("user-1")
    wait_until(lambda: not run.get_status().is_active)
    assert (get_state(run), run.get_status().message) == (RunState.CANCELLED, "")


@pytest.mark.parametrize("use_fork_server", sorted({fork_server.IS_SUPPORTED, False}))
def test_worker_inherits_the_current_directory_and_environment(
    use_fork_server, data, tmp_path, monkeypatch
):
    monkeypatch.setattr(fork_server, "IS_SUPPORTED", use_fork_server)
    monkeypatch.chdir(tmp_path)
    for relative_home in ("first", "second"):
        monkeypatch.setenv("VIEWLAB_HOME", relative_home)
        with JobQueue(process_pool.LocalExecutor(1)) as queue:
            spec = build_run_spec(ensure_registered(data), "pca")
            run = queue.submit_run(spec, "user-1", pin=True)
            wait_until(lambda: not queue.list_active_jobs())
            assert run.is_done


@pytest.mark.skipif(not fork_server.IS_SUPPORTED, reason="this platform has no fork server")
def test_workers_survive_a_killed_fork_server_which_is_replaced(queue, data):
    long_run = submit_long_run(queue, data, "user-1", interactive=False)
    wait_until(lambda: is_training(long_run))
    worker = psutil.Process(queue.executor.workers[0].process.pid)
    server = worker.parent()
    server.kill()
    wait_until(lambda: has_exited(server) and server.num_threads() == 1)
    worker.suspend()  # so that it does not train while the new server imports its libraries
    later_run = queue.submit_run(build_run_spec(data, "pca"), "user-2", pin=True)
    wait_until(lambda: later_run.is_done)
    progress = long_run.get_progress()
    worker.resume()
    wait_until(lambda: long_run.get_progress()["fraction"] > progress["fraction"])
    assert get_state(long_run) == RunState.RUNNING


def test_detach_stdin_leaves_the_null_device_on_descriptor_0():
    script = (
        "import os; from viewlab.system.subprocesses import detach_stdin; pipe = detach_stdin();"
        "print(os.path.samestat(os.fstat(0), os.stat(os.devnull)), pipe.read())"
    )
    process = subprocess.run([sys.executable, "-c", script], input=b"work", capture_output=True)
    assert process.stdout.strip() == b"True b'work'"


def test_queue_waits_for_a_run_of_another_process_and_takes_over_if_it_dies(queue, data, tmp_path):
    run = Run(build_run_spec(data, settings=LONG_RUNNING_SETTINGS).id)
    arguments = ["train", data.name, "--set", "epochs=100000"]
    with start_process(run_command, arguments, tmp_path / "stdout"):
        wait_until(lambda: is_training(run))
        command_token = run.get_status().process_token
        queue.submit_run(run.spec, "user-1", pin=True)
        assert not queue.wait_for_any({run.id}, timeout=0.6)
        assert (run.get_status().process_token, queue.executor.workers) == (command_token, [])
    wait_until(lambda: is_training(run) and run.get_status().process_token != command_token)


@pytest.mark.parametrize(
    ("signal_number", "exit_code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)]
)
def test_stopped_study_keeps_finished_runs_and_leaves_no_process(data, signal_number, exit_code):
    arguments = f"study {data.name} --models dua-nets --seeds 1 --workers 1".split()
    runs = [Run(build_run_spec(data, settings={"epochs": count}).id) for count in (5, 100_000, 6)]
    with start_viewlab(
        *arguments, "--sweep", "epochs=5,100000,6", stderr=subprocess.DEVNULL
    ) as command:
        try:
            wait_until(lambda: is_training(runs[1]))
            descendants = psutil.Process(command.pid).children(recursive=True)
        finally:
            command.send_signal(signal_number)
    assert command.returncode == exit_code
    wait_until(lambda: descendants and all(map(has_exited, descendants)))
    assert list(map(get_state, runs)) == [RunState.DONE, RunState.INTERRUPTED, RunState.INTERRUPTED]


def test_concurrent_commands_share_one_computation(data, tmp_path):
    arguments = ["train", data.name, "--json"]
    paths = [tmp_path / "first.json", tmp_path / "second.json"]
    with (
        start_process(run_command, arguments, paths[0]) as first_process,
        start_process(run_command, arguments, paths[1]) as second_process,
    ):
        first_process.join()
        second_process.join()
    first_output, second_output = (json.loads(path.read_text()) for path in paths)
    assert first_output == second_output  # including the measured durations
