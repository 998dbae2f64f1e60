"""Non-blocking job submission, and the fragment that reruns a page when one of its jobs ends."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import streamlit as st

from viewlab.analysis.projection import Embedding2D
from viewlab.errors import RunError
from viewlab.execution.jobs import Job, ProjectionJob
from viewlab.runs.projection_cache import Projection
from viewlab.runs.result import Result
from viewlab.runs.run import Run
from viewlab.runs.spec import RunSpec
from viewlab.storage.run_store import RESULT_FILE, RunState
from viewlab.text import escape_markdown
from viewlab.ui import permissions, query_params, services

POLL_SECONDS = 0.5
# Each poll takes CPU time from the workers, so the interval backs off: it is the elapsed time
# divided by BACKOFF_DIVISOR, up to MAX_POLL_SECONDS.
MAX_POLL_SECONDS = 2.0
BACKOFF_DIVISOR = 10
DEBOUNCE_SECONDS = 1.0  # jobs that end within this time of the first cause a single rerun


def load_cached_result(run: Run) -> Result:
    """Return the result of a finished `run`, which is cached until its file changes."""
    try:
        modification_time = (run.directory / RESULT_FILE).stat().st_mtime_ns
    except OSError as error:
        raise RunError(f"The result file of run {run.id} is missing.") from error
    return _load_result(run.directory, modification_time)


@functools.lru_cache(maxsize=12)
def _load_result(run_directory: Path, modification_time: int) -> Result:
    """Load the result in `run_directory`. `modification_time` is part of the cache key."""
    return Run(run_directory.name).result()


def render_progress_bar(run: Run, suffix: str = "") -> None:
    """Render the progress of an active `run`. `suffix` is appended to the bar's text."""
    st.progress(
        run.get_progress()["fraction"],
        f"{escape_markdown(run.spec.model_title)}: {_describe_progress(run)}…{suffix}",
    )


def _describe_progress(run: Run) -> str:
    """Return the queue position or the training stage of an active `run`."""
    queues = services.list_queues()
    for queue in queues:
        if position := queue.get_position(run.id):
            return f"Waiting: number {position} in the queue"
    state = run.get_status().state
    if state == RunState.STOPPING:
        return "Stopping"
    if state == RunState.QUEUED:
        is_subscribed = any(queue.get_subscribers(run.id) for queue in queues)
        return "Restarting" if is_subscribed else "Waiting in the queue of another process"
    stage = run.get_progress()["stage"]
    return "Starting a worker" if stage == "starting" else stage.capitalize()


def _confirm_retry(job_key: str, error_message: str) -> bool:
    """Show the error of a failed job, and return whether the user clicked its retry button."""
    st.error(escape_markdown(error_message), icon=":material/error:")
    return st.button("Try again", key=f"retry:{job_key}")


@dataclass
class JobPoller:
    """The jobs that one script run is waiting for. The page must end with `start_polling`.

    Attributes
    ----------
    requested_keys : set of str
        The keys of the jobs that this script run has submitted.
    watched_run_ids : set of str
        The runs whose end causes a rerun, whoever submitted them.
    rerun_conditions : list of callable
        The page reruns as soon as one of these returns True.
    pending_runs : list of Run
        The runs that `request_result` has submitted, in order.
    has_started : bool
        Whether `start_polling` has been called.
    """

    requested_keys: set[str] = field(default_factory=set)
    watched_run_ids: set[str] = field(default_factory=set)
    rerun_conditions: list[Callable[[], bool]] = field(default_factory=list)
    pending_runs: list[Run] = field(default_factory=list)
    has_started: bool = False

    @property
    def is_waiting(self) -> bool:
        """Whether the page is waiting for any job."""
        return bool(self.rerun_conditions)

    def watch_run(self, run: Run) -> None:
        """Rerun the page when `run` ends."""
        self.watched_run_ids.add(run.id)
        self.rerun_conditions.append(lambda: not run.get_status().is_active)

    def request_result(self, spec: RunSpec) -> Result | None:
        """Return the result of `spec` if it exists. Otherwise submit the run, and return None.

        The run is cancelled if a later script run in this tab does not request it. A failed run is
        submitted again only when the user clicks its retry button.
        """
        run = Run(spec.id)
        status = run.get_status() if run.exists else None
        if status and status.state == RunState.DONE:
            try:
                return load_cached_result(run)
            except RunError:
                run.discard_corrupt_results()
        elif status and status.state == RunState.FAILED:
            message = f"{spec.model_title}: {status.message}"
            if not _confirm_retry(run.id, message):
                return None
        run = services.get_local_queue().submit_run(
            spec, permissions.get_tab_subscriber_id(), pin=False, user_id=permissions.get_user_id()
        )
        self.requested_keys.add(run.id)
        self.pending_runs.append(run)
        self.watch_run(run)
        return None

    def request_projection(self, projection: Projection) -> Embedding2D | None:
        """Return the coordinates of `projection` if they are cached. Otherwise submit its job."""
        if embedding := projection.load():
            return embedding
        return projection.load() if self.request_job(ProjectionJob(projection)) else None

    def request_job(self, job: Job) -> bool:
        """Return whether `job` is done, and submit it if it is not."""
        if job.is_done:
            return True
        queue = services.get_local_queue()
        if (message := queue.failures.get(job.key)) and not _confirm_retry(job.key, message):
            return False
        queue.submit_job(job, permissions.get_tab_subscriber_id())
        self.requested_keys.add(job.key)
        self.rerun_conditions.append(lambda: queue.get_position(job.key) is None)
        return False

    def start_polling(
        self, render_progress: Callable[[], None] | None = None, interval: float = POLL_SECONDS
    ) -> None:
        """Unsubscribe from the tab's other jobs, and poll until a rerun condition is true.

        Only the first call has an effect, because several polling fragments on a page interfere.

        Parameters
        ----------
        render_progress : callable, optional
            Called inside the fragment at every poll.
        interval : float
            The initial number of seconds between polls.
        """
        if self.has_started:
            return
        self.has_started = True
        services.get_local_queue().unsubscribe(
            permissions.get_tab_subscriber_id(), exclude=self.requested_keys
        )
        start_time = self._get_wait_start_time()
        if not self.is_waiting:
            services.prestart_workers()
            return

        def get_backoff_interval() -> float:
            return (time.monotonic() - start_time) / BACKOFF_DIVISOR

        interval = min(max(interval, get_backoff_interval()), MAX_POLL_SECONDS)
        is_page_rendered = False

        @st.fragment(run_every=interval)
        def poll_jobs() -> None:
            if is_page_rendered and self.requested_keys:
                self._wait_for_jobs()
            # Only a full rerun can change the interval of a fragment.
            needs_backoff = interval < MAX_POLL_SECONDS and get_backoff_interval() > 2 * interval
            if needs_backoff or any(condition() for condition in self.rerun_conditions):
                st.rerun()
            if render_progress:
                render_progress()

        poll_jobs()
        is_page_rendered = True

    def _get_wait_start_time(self) -> float:
        """Return the monotonic time since which this page has been waiting for the same jobs."""
        page_state = query_params.get_page_state()
        awaited_jobs = (self.is_waiting, self.requested_keys | self.watched_run_ids)
        if page_state.get("awaited_jobs") != awaited_jobs:
            page_state["awaited_jobs"] = awaited_jobs
            page_state["wait_start_time"] = time.monotonic()
        return page_state["wait_start_time"]

    def _wait_for_jobs(self) -> None:
        """Block on the queue between two polls, so that the end of a job is detected at once."""
        queue = services.get_local_queue()
        if queue.wait_for_any(self.requested_keys, POLL_SECONDS):
            deadline = time.monotonic() + DEBOUNCE_SECONDS
            while active_keys := self.requested_keys.intersection(queue.list_active_jobs()):
                if not queue.wait_for_any(active_keys, deadline - time.monotonic()):
                    return
