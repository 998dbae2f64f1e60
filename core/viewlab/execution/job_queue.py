"""`JobQueue`: deduplicates jobs, schedules them by priority, and cancels those nobody needs."""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Iterator
from queue import Empty, SimpleQueue
from typing import Self

from viewlab.errors import QueueFullError
from viewlab.execution.ipc import EventKind
from viewlab.execution.jobs import Event, Executor, Job, TrainingJob, classify_error
from viewlab.runs.run import Run
from viewlab.runs.spec import RunSpec
from viewlab.storage.ownership import ADMIN_ID
from viewlab.storage.run_store import RunState

MAX_PENDING_JOBS = 200  # counts interactive jobs only; planning limits the size of a study
MAX_RECORDED_FAILURES = 200
POLL_INTERVAL_SECONDS = 0.25  # no event reports that another process has released a run's claim


class JobQueue:
    """A queue of jobs, and a scheduler thread that starts them on an executor.

    Interactive jobs precede the others, and jobs of equal priority start in order of submission.
    A job is computed once however many subscribers request it, and is cancelled when the last one
    unsubscribes. The methods are thread-safe.

    Parameters
    ----------
    executor : Executor
        Runs the jobs. Closing the queue closes it.

    Attributes
    ----------
    failures : OrderedDict of str to str
        The error messages of the most recently failed jobs, by key.
    """

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.failures: OrderedDict[str, str] = OrderedDict()
        self._jobs: dict[str, Job] = {}  # pending and started, by key
        self._condition = threading.Condition()  # guards `_jobs`; notified when a job ends
        self._events: SimpleQueue[Event] = SimpleQueue()
        executor.post_event = self._events.put
        self._thread = threading.Thread(
            target=self._run_event_loop, name="viewlab-queue", daemon=True
        )
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def submit_run(
        self,
        spec: RunSpec,
        subscriber: str,
        *,
        pin: bool,
        interactive: bool = True,
        user_id: str = ADMIN_ID,
    ) -> Run:
        """Queue the run of `spec`, unless it is finished or already queued, and return it.

        Parameters
        ----------
        spec : RunSpec
        subscriber : str
            Identifies the requester to `unsubscribe`.
        pin : bool
            Whether to exempt the run from pruning.
        interactive : bool, default=True
            Whether a user is waiting for the result, which gives the run priority.
        user_id : str, optional
            The user who owns the run if it is new.

        Raises
        ------
        QueueFullError
            If the run is interactive, and `MAX_PENDING_JOBS` such jobs are pending.
        """
        with self._condition:
            if interactive and spec.id not in self._jobs and not Run(spec.id).is_done:
                self._check_capacity()  # before `TrainingJob` creates the run's directory
            job = TrainingJob(spec, pin, user_id)
            self.submit_job(job, subscriber, interactive)
        return job.run

    def submit_job(self, job: Job, subscriber: str, interactive: bool = True) -> None:
        """Subscribe `subscriber` to `job`, and queue it unless it is finished or already queued."""
        with self._condition:
            if job.key not in self._jobs:
                if job.is_done:
                    return
                if interactive:
                    self._check_capacity()
                self._jobs[job.key] = job
                self.failures.pop(job.key, None)
                job.set_status(RunState.QUEUED)
            job = self._jobs[job.key]
            if job.is_stopping:  # it restarts as soon as it has stopped
                job.set_status(RunState.QUEUED)
            job.subscribers[subscriber] = interactive
        self._events.put(Event(EventKind.WAKEUP))

    def unsubscribe(
        self, subscriber: str, keys: set[str] | None = None, exclude: set[str] | None = None
    ) -> None:
        """Remove `subscriber` from the jobs `keys`, by default all, except those in `exclude`.

        A job that loses its last subscriber is cancelled.
        """
        with self._condition:
            for key, job in list(self._jobs.items()):
                is_selected = (keys is None or key in keys) and key not in (exclude or ())
                if is_selected and subscriber in job.subscribers:
                    del job.subscribers[subscriber]
                    if not job.subscribers:
                        self._cancel_job(job)

    def get_subscribers(self, key: str) -> set[str]:
        """Return the subscribers of the job `key`, which are none if it is not in the queue."""
        with self._condition:
            return set(self._jobs[key].subscribers) if key in self._jobs else set()

    def get_position(self, key: str) -> int | None:
        """Return the job's position, from 1, among the pending jobs of its type.

        The position is 0 if the job has started, and None if it is not in the queue.
        """
        with self._condition:
            job = self._jobs.get(key)
            if job is None:
                return None
            if job.is_started:
                return 0
            pending = [other for other in self._list_pending() if other.job_type == job.job_type]
            return pending.index(job) + 1

    def list_active_jobs(self, subscriber: str | None = None) -> list[str]:
        """Return the keys of the started and then the pending jobs, optionally of `subscriber`."""
        with self._condition:
            jobs = [job for job in self._jobs.values() if job.is_started] + self._list_pending()
            return [job.key for job in jobs if subscriber is None or subscriber in job.subscribers]

    def wait_for_any(self, keys: set[str], timeout: float) -> bool:
        """Block until one of the jobs `keys` has ended. Return False after `timeout` seconds."""
        with self._condition:
            return self._condition.wait_for(lambda: not keys <= self._jobs.keys(), timeout)

    def close(self) -> None:
        """Close the executor, and mark the unfinished jobs as interrupted."""
        self._events.put(Event(EventKind.SHUTDOWN))
        self._thread.join()
        self.executor.close()
        with self._condition:
            for job in list(self._jobs.values()):
                self._remove_job(job, RunState.INTERRUPTED)

    def _check_capacity(self) -> None:
        if sum(job.is_interactive for job in self._list_pending()) >= MAX_PENDING_JOBS:
            raise QueueFullError(
                f"The queue is full, with {MAX_PENDING_JOBS} pending jobs. Try again shortly."
            )

    def _list_pending(self) -> list[Job]:
        """Return the jobs that have not started, in scheduling order."""
        pending = [job for job in self._jobs.values() if not job.is_started]
        return sorted(pending, key=lambda job: not job.is_interactive)

    def _run_event_loop(self) -> None:
        while True:
            try:
                event = self._events.get(timeout=POLL_INTERVAL_SECONDS if self._jobs else None)
            except Empty:
                event = Event(EventKind.WAKEUP)
            if event.kind == EventKind.SHUTDOWN:
                return
            if event.job is not None:
                with self._fail_job_on_error(event.job):
                    self._handle_event(event, event.job)
            if self._events.empty():
                with self._condition:
                    self._dispatch_jobs()

    def _handle_event(self, event: Event, job: Job) -> None:
        if event.kind == EventKind.PROGRESS:
            job.write_progress(event.payload)
            return
        if event.kind == EventKind.DONE:
            job.store_output(event.files)
        with self._condition:
            # A cancelled job has subscribers if it was resubmitted, or if the cluster lost it.
            if event.kind == EventKind.CANCELLED and job.subscribers:
                job.end(RunState.QUEUED)
            else:
                self._remove_job(job, RunState(event.kind), event.payload.get("message", ""))

    def _dispatch_jobs(self) -> None:
        """Start every pending job for which the executor has capacity."""
        full_categories = set()
        for job in self._list_pending():
            with self._fail_job_on_error(job):
                category = (job.job_type, job.is_interactive)
                if category in full_categories or job.is_blocked:
                    continue
                if job.is_done:
                    self._remove_job(job, RunState.DONE)
                elif not self.executor.has_capacity(job):
                    full_categories.add(category)
                elif job.begin():
                    self.executor.start_job(job)

    def _cancel_job(self, job: Job) -> None:
        if not job.is_started:
            self._remove_job(job, RunState.CANCELLED)
            return
        job.set_status(RunState.STOPPING)
        if not job.is_stopping:
            job.is_stopping = True
            self.executor.cancel_job(job)

    def _remove_job(self, job: Job, state: RunState, message: str = "") -> None:
        """End `job` in `state`, and wake the threads that wait for it."""
        if state == RunState.FAILED:
            self.failures[job.key] = message
            while len(self.failures) > MAX_RECORDED_FAILURES:
                self.failures.popitem(last=False)
        job.end(state, message)
        self._jobs.pop(job.key, None)
        self._condition.notify_all()

    @contextlib.contextmanager
    def _fail_job_on_error(self, job: Job) -> Iterator[None]:
        """Convert an exception to a failure of `job`, so that the scheduler thread survives."""
        try:
            yield
        except Exception as error:
            with self._condition:
                self._remove_job(job, *classify_error(error))
