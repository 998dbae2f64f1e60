"""The scheduling rules of `JobQueue`, against a fake executor."""

import pytest

from helpers import wait_until
from viewlab.errors import QueueFullError
from viewlab.execution import job_queue
from viewlab.execution.ipc import EventKind
from viewlab.execution.job_queue import JobQueue
from viewlab.execution.jobs import Event
from viewlab.runs.pipeline import execute_run
from viewlab.runs.spec_builder import build_run_spec
from viewlab.storage.run_store import RESULT_FILE, SUMMARY_FILE, RunState


class FakeExecutor:
    """An executor for one job at a time, which ends only when the test calls `end_job`."""

    def __init__(self):
        self.job = None
        self.started_seeds = []
        self.cancelled_seeds = []

    def has_capacity(self, job):
        return self.job is None

    def start_job(self, job):
        self.started_seeds.append(job.spec.seed)
        self.job = job

    def cancel_job(self, job):
        self.cancelled_seeds.append(job.spec.seed)

    def close(self):
        pass

    def end_job(self, kind, **event_fields):
        job = wait_until(lambda: self.job)
        self.job = None
        self.post_event(Event(kind, job, **event_fields))


@pytest.fixture
def executor():
    return FakeExecutor()


@pytest.fixture
def queue(executor):
    with JobQueue(executor) as running_queue:
        yield running_queue


@pytest.fixture
def submit_run(queue, data, executor):
    """A function that submits the PCA run of a seed, and returns once the executor is busy."""

    def submit_seed(seed, subscriber, interactive=True):
        spec = build_run_spec(data, "pca", seed=seed)
        run = queue.submit_run(spec, subscriber, pin=False, interactive=interactive)
        wait_until(lambda: executor.job)
        return run

    return submit_seed


def test_run_with_many_subscribers_is_computed_once(submit_run, executor, data, queue):
    runs = [submit_run(0, f"user {index}") for index in range(20)]
    files = execute_run(runs[0].spec, data, lambda progress: None)
    executor.end_job(EventKind.DONE, files=files)
    wait_until(lambda: not queue.list_active_jobs())
    queue.submit_run(runs[0].spec, "late user", pin=False)
    assert executor.started_seeds == [0]
    assert queue.list_active_jobs() == []
    assert runs[-1].get_status().state == RunState.DONE


def test_run_is_cancelled_when_its_last_subscriber_leaves(submit_run, executor, queue):
    shared_run = submit_run(0, "user-1")
    submit_run(0, "user-2")
    pending_run = submit_run(1, "user-1")
    queue.unsubscribe("user-1")
    assert executor.cancelled_seeds == []
    assert shared_run.get_status().state == RunState.RUNNING
    assert pending_run.get_status().state == RunState.CANCELLED

    queue.unsubscribe("user-2")
    assert executor.cancelled_seeds == [0]
    assert shared_run.get_status().state == RunState.STOPPING
    executor.end_job(EventKind.CANCELLED)
    wait_until(lambda: shared_run.get_status().state == RunState.CANCELLED)


def test_run_that_is_resubmitted_while_stopping_restarts(submit_run, executor, queue):
    submit_run(0, "user-1")
    queue.unsubscribe("user-1")
    assert submit_run(0, "user-2").get_status().state == RunState.QUEUED
    executor.end_job(EventKind.CANCELLED)
    wait_until(lambda: executor.started_seeds == [0, 0])


def test_interactive_run_precedes_pending_study_runs(submit_run, executor, queue):
    study_runs = [submit_run(seed, "study", interactive=False) for seed in range(3)]
    interactive_run = submit_run(9, "user-1")
    assert [queue.get_position(run.id) for run in (*study_runs, interactive_run)] == [0, 2, 3, 1]
    executor.end_job(EventKind.FAILED, payload={"message": "the cause"})
    wait_until(lambda: executor.started_seeds == [0, 9])
    wait_until(lambda: study_runs[0].id not in queue.list_active_jobs())
    status = study_runs[0].get_status()
    assert (status.state, status.message) == (RunState.FAILED, "the cause")


def test_full_queue_rejects_new_runs_but_accepts_new_subscribers(submit_run, monkeypatch):
    monkeypatch.setattr(job_queue, "MAX_PENDING_JOBS", 2)
    for seed in range(3):
        submit_run(seed, "user-1")
    with pytest.raises(QueueFullError, match="2 pending"):
        submit_run(3, "user-2")
    assert submit_run(2, "user-2").get_status().state == RunState.QUEUED


def test_storage_error_fails_only_its_run(submit_run, executor, queue):
    first_run = submit_run(0, "user-1")
    submit_run(1, "user-1")
    (first_run.directory / RESULT_FILE).mkdir()
    executor.end_job(EventKind.DONE, files={RESULT_FILE: b"", SUMMARY_FILE: b""})
    wait_until(lambda: executor.started_seeds == [0, 1])
    wait_until(lambda: first_run.id not in queue.list_active_jobs())
    assert first_run.get_status().state == RunState.FAILED
