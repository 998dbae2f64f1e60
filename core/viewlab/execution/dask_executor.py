"""`ClusterExecutor`: runs training jobs on a Dask cluster that shares no disk with the client."""

import contextlib
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from viewlab.datasets.dataset import Dataset
from viewlab.errors import Cancelled, ClusterError, ViewlabError, format_error
from viewlab.execution.ipc import EventKind
from viewlab.execution.jobs import Event, EventCallback, Job, TrainingJob
from viewlab.runs.dataset_lookup import load_run_dataset
from viewlab.runs.spec import RunSpec

CONNECT_TIMEOUT_SECONDS = 5
WORKER_TIMEOUT_SECONDS = 60  # runs fail after the cluster has had no worker for this long
MONITOR_INTERVAL_SECONDS = 1
# Further runs stay in the local queue, so that a worker that joins later also receives some.
MAX_TASKS_PER_WORKER = 3
MAX_ATTEMPTS = 5  # of one run that the cluster loses to restarts or crashed workers

# A worker trains one run at a time, because thread limits and CUDA graph capture are process-wide.
_training_lock = threading.Lock()


def verify_versions(request: dict[str, Any]) -> None:
    """On a worker, raise an error unless it computes the same run id as the client."""
    RunSpec.from_request(request)


def train_on_worker(request: dict[str, Any], data: Dataset) -> dict[str, bytes] | str:
    """On a worker, return a run's files or an error message. The task is idempotent."""
    from distributed import get_worker

    from viewlab.runs.pipeline import execute_run

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def raise_if_cancelled(progress: object = None) -> None:
        if task.state == "cancelled":  # Dask marks a released task, but does not interrupt it
            raise Cancelled

    try:
        with _training_lock:
            raise_if_cancelled()
            return execute_run(RunSpec.from_request(request), data, raise_if_cancelled)
    except Exception as error:
        return format_error(error)


@dataclass(frozen=True)
class SubmittedTask:
    """The Dask future of a job, and the addresses of the workers that may run it."""

    future: Any
    worker_addresses: list[str]


class ClusterExecutor:
    """Sends each run to the Dask workers that have the same versions of its code.

    A run that the cluster loses ends with a `CANCELLED` event, so the queue starts it again.

    Parameters
    ----------
    address : str
        The address of the Dask scheduler.
    warn : callable
        Receives one message for each worker that has a different version.

    Raises
    ------
    ClusterError
        If `distributed` is not installed, or the scheduler is unreachable.
    """

    post_event: EventCallback

    def __init__(self, address: str, warn: Callable[[str], None]) -> None:
        self.address = address
        self.client = _connect_client(address)
        self._warn = warn
        self._dataset_futures: dict[str, Any] = {}  # by fingerprint
        self._tasks: dict[Job, SubmittedTask] = {}
        self._loss_counts = Counter[str]()  # by job key
        # By address, whether each live worker supports each `RunSpec.versions` checked so far.
        self._workers: dict[str, dict[tuple[str, ...], bool]] = {}
        self._reported_workers: set[str] = set()
        self._waiting_since: float | None = None  # when a run first found no worker
        self._closed = threading.Event()
        self._refresh_workers()
        threading.Thread(target=self._monitor_workers, name="viewlab-cluster", daemon=True).start()

    @property
    def is_connected(self) -> bool:
        return self.client.status == "running"

    def has_capacity(self, job: Job) -> bool:
        if self._workers:
            worker_count = len(self._find_compatible_workers(job))
            return len(self._tasks) < MAX_TASKS_PER_WORKER * worker_count
        self._waiting_since = self._waiting_since or time.monotonic()
        if time.monotonic() < self._waiting_since + WORKER_TIMEOUT_SECONDS:
            return False
        if not self.is_connected:
            raise ClusterError(f"The connection to the Dask scheduler at {self.address} was lost.")
        raise ClusterError(f"The cluster at {self.address} has no workers. Start `dask worker`.")

    def start_job(self, job: Job) -> None:
        assert isinstance(job, TrainingJob)
        addresses = self._find_compatible_workers(job)
        task_key = f"run-{job.key}-{uuid.uuid4().hex}"
        try:
            dataset_future = self._scatter_dataset(job.spec, addresses)
            future = self.client.submit(
                train_on_worker, job.to_request(), dataset_future, key=task_key, workers=addresses
            )
        except Exception as error:  # the cluster can restart, or a worker crash, at any moment
            self.post_event(self._record_loss(job, error))
            return
        self._tasks[job] = SubmittedTask(future, addresses)
        future.add_done_callback(lambda future: self._collect_result(job, future))

    def cancel_job(self, job: Job) -> None:
        self._release_task(job, Event(EventKind.CANCELLED, job))

    def close(self) -> None:
        self._closed.set()
        self._tasks.clear()
        with contextlib.suppress(OSError):
            self.client.close(timeout=CONNECT_TIMEOUT_SECONDS)

    def _find_compatible_workers(self, job: Job) -> list[str]:
        """Return the addresses of the workers that have the job's versions, and report the rest."""
        assert isinstance(job, TrainingJob)
        workers, versions = self._workers, job.spec.versions  # the monitor replaces `_workers`
        if unchecked := [address for address in workers if versions not in workers[address]]:
            with contextlib.suppress(OSError):  # the scheduler is restarting
                errors = self.client.run(
                    verify_versions, job.to_request(), workers=unchecked, on_error="return"
                )
                for address, error in errors.items():
                    if not isinstance(error, OSError):  # which means that the worker has exited
                        workers[address][versions] = error is None
        incompatible = [address for address in workers if workers[address].get(versions) is False]
        advice = "Install the same versions of viewlab and Python there, and restart the worker."
        if incompatible and len(incompatible) == len(workers):
            raise ClusterError(
                "Every worker has a different version of the training code: "
                f"{', '.join(incompatible)}. {advice}"
            )
        for address in set(incompatible) - self._reported_workers:
            self._reported_workers.add(address)
            self._warn(
                f"The worker {address} has a different version of the training code, so it "
                f"receives no runs that use that code. {advice}"
            )
        return [address for address in workers if workers[address].get(versions)]

    def _scatter_dataset(self, spec: RunSpec, addresses: list[str]) -> Any:
        """Return the future of the run's dataset. It is sent again only if the cluster lost it."""
        future = self._dataset_futures.get(spec.fingerprint)
        if future is None or future.status != "finished":
            data = load_run_dataset(spec)
            (future,) = self.client.scatter([data], addresses, hash=False, direct=False)
            self._dataset_futures[spec.fingerprint] = future
        return future

    def _collect_result(self, job: Job, future: Any) -> None:
        task = self._tasks.get(job)
        if task is None or task.future is not future:  # the job was cancelled or resubmitted
            return
        try:
            result = future.result()
        except BaseException as error:  # Dask's `CancelledError` is not an `Exception`
            self._release_task(job, self._record_loss(job, error))
            return
        if isinstance(result, str):
            self._release_task(job, Event(EventKind.FAILED, job, {"message": result}))
        else:
            self._release_task(job, Event(EventKind.DONE, job, files=result))

    def _record_loss(self, job: Job, error: BaseException) -> Event:
        """Count a lost attempt, and return the event that either retries `job` or fails it."""
        self._loss_counts[job.key] += 1
        is_permanent = isinstance(error, ViewlabError) or type(error).__name__ == "KilledWorker"
        if self._loss_counts[job.key] < MAX_ATTEMPTS and not is_permanent:
            self._refresh_workers()
            return Event(EventKind.CANCELLED, job)
        del self._loss_counts[job.key]
        message = f"The cluster could not finish this run: {type(error).__name__}: {error}"
        return Event(EventKind.FAILED, job, {"message": message})

    def _release_task(self, job: Job, event: Event) -> None:
        """Release the job's future and post its final `event`, unless it has already ended."""
        if task := self._tasks.pop(job, None):
            task.future.release()
            self.post_event(event)

    def _refresh_workers(self) -> None:
        """Update `_workers` to the workers that the scheduler lists."""
        addresses: list[str] = []
        with contextlib.suppress(Exception):
            addresses = self.client.nthreads() if self.is_connected else []
        self._workers = {address: self._workers.get(address, {}) for address in addresses}
        if addresses:
            self._waiting_since = None

    def _monitor_workers(self) -> None:
        """Retry each task whose permitted workers have all exited, as Dask would wait for ever."""
        while not self._closed.wait(MONITOR_INTERVAL_SECONDS):
            tasks = dict(self._tasks)  # a task submitted after the refresh may use a newer worker
            self._refresh_workers()
            for job, task in tasks.items():
                has_no_worker = self._workers.keys().isdisjoint(task.worker_addresses)
                if has_no_worker and self._tasks.get(job) is task:
                    error = OSError("all of its workers have exited")
                    self._release_task(job, self._record_loss(job, error))


def _connect_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise ClusterError(
            "A cluster needs viewlab's `dask` extra: pip install distributed"
        ) from error
    try:
        return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"The Dask scheduler at {address} cannot be reached ({error}). Check the address, "
            "and that `dask scheduler` is running there."
        ) from error
