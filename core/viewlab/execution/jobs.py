"""The job types, their life cycle, and the interface of the executors that run them.

`JobQueue` and `viewlab.train` both call a job's `begin`, `store_output` and `end`, in that order.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock

from viewlab.errors import Cancelled, format_error
from viewlab.execution.ipc import EventKind, JobType
from viewlab.runs.projection_cache import Projection
from viewlab.runs.reference_audit import ReferenceAudit
from viewlab.runs.run import Run
from viewlab.runs.spec import RunSpec
from viewlab.storage.io import atomic_write
from viewlab.storage.ownership import ADMIN_ID
from viewlab.storage.run_store import RunState, prune_runs


def classify_error(error: BaseException) -> tuple[RunState, str]:
    """Return the final state of a job that raised `error`, and the message for the user."""
    if isinstance(error, Cancelled | KeyboardInterrupt):
        return RunState.CANCELLED, ""
    return RunState.FAILED, format_error(error)


@dataclass(eq=False, kw_only=True)
class Job:
    """Base class of a unit of work.

    Attributes
    ----------
    subscribers : dict of str to bool
        For each subscriber that needs the job, whether it is interactive. A page is; a study is
        not.
    is_started : bool
        Whether the job is between `begin` and `end`.
    is_stopping : bool
        Whether the executor has been asked to cancel the job.
    """

    subscribers: dict[str, bool] = field(default_factory=dict)
    is_started: bool = False
    is_stopping: bool = False

    @property
    def is_interactive(self) -> bool:
        return any(self.subscribers.values())

    @property
    def key(self) -> str:
        """The job's identifier. Jobs with equal keys produce the same output."""
        raise NotImplementedError

    @property
    def job_type(self) -> JobType:
        raise NotImplementedError

    @property
    def is_done(self) -> bool:
        """Whether nothing is left to compute, because the output exists or its run does not."""
        raise NotImplementedError

    @property
    def is_blocked(self) -> bool:
        """Whether the job needs the output of an unfinished job."""
        return False

    def to_request(self) -> dict[str, Any]:
        """Return the JSON-serialisable description of the job that a worker receives."""
        raise NotImplementedError

    def store_output(self, files: Mapping[str, bytes]) -> None:
        """Write the `files` that the worker returned."""
        raise NotImplementedError

    def begin(self) -> bool:
        """Mark the job as started. Return False if another process runs it, or has finished it."""
        self.is_started = True
        return True

    def end(self, state: RunState, message: str = "") -> None:
        """Release the job in `state`. It can begin again."""
        self.is_started = self.is_stopping = False

    def set_status(self, state: RunState) -> None:
        """Publish `state` to other processes. Only a run has a stored status."""

    def write_progress(self, progress: Mapping[str, Any]) -> None:
        """Publish `progress` to other processes. Only a run has stored progress."""


class TrainingJob(Job):
    """Trains and scores the run of `spec`. The constructor creates the run's directory."""

    def __init__(self, spec: RunSpec, pin: bool, user_id: str = ADMIN_ID) -> None:
        super().__init__()
        self.spec = spec
        self.run = Run.create(spec, pin, user_id)
        self._claim: FileLock | None = None

    @property
    def key(self) -> str:
        return self.run.id

    @property
    def job_type(self) -> JobType:
        return JobType.TRAIN

    @property
    def is_done(self) -> bool:
        return self.run.is_done or not self.run.exists

    def to_request(self) -> dict[str, Any]:
        return self.spec.to_request()

    def store_output(self, files: Mapping[str, bytes]) -> None:
        self.run.write_results(files)
        if not self.run.is_pinned:
            prune_runs()

    def begin(self) -> bool:
        self._claim = self.run.acquire_claim()
        if self._claim is None:
            return False
        if self.is_done:  # the previous holder of the claim finished the run
            self.end(RunState.DONE)
            return False
        self.set_status(RunState.RUNNING)
        return super().begin()

    def end(self, state: RunState, message: str = "") -> None:
        super().end(state)
        if state != RunState.DONE:
            self.run.set_status(state, message)
        if self._claim:
            self._claim.release()
        self._claim = None

    def set_status(self, state: RunState) -> None:
        self.run.set_status(state)

    def write_progress(self, progress: Mapping[str, Any]) -> None:
        self.run.write_progress(progress)


@dataclass(eq=False)
class ProjectionJob(Job):
    """Computes a 2D projection. It may be queued while its run trains, and is blocked till then."""

    projection: Projection

    @property
    def key(self) -> str:
        return f"{self.projection.run_id}/{self.projection.path.name}"

    @property
    def job_type(self) -> JobType:
        return JobType(self.projection.method)

    @property
    def is_done(self) -> bool:
        run = Run(self.projection.run_id)
        return self.projection.path.exists() or not (self.is_blocked or run.is_done)

    @property
    def is_blocked(self) -> bool:
        run = Run(self.projection.run_id)
        return not run.is_done and run.get_status().is_active

    def to_request(self) -> dict[str, Any]:
        return asdict(self.projection)

    def store_output(self, files: Mapping[str, bytes]) -> None:
        _write_cache_file(self.projection.run_id, self.projection.path, files["projection"])


@dataclass(eq=False)
class AuditJob(Job):
    """Audits the data of a finished run against a trusted dataset."""

    audit: ReferenceAudit

    @property
    def key(self) -> str:
        return str(self.audit.path)

    @property
    def job_type(self) -> JobType:
        return JobType.AUDIT

    @property
    def is_done(self) -> bool:
        return self.audit.path.exists() or not Run(self.audit.run_id).is_done

    def to_request(self) -> dict[str, Any]:
        return asdict(self.audit)

    def store_output(self, files: Mapping[str, bytes]) -> None:
        _write_cache_file(self.audit.run_id, self.audit.path, files["audit"])


@dataclass(eq=False)
class PredictionJob(Job):
    """Applies a run's model to the dataset file `batch_path`, and writes the output beside it."""

    run_id: str
    batch_path: Path

    @property
    def output_path(self) -> Path:
        return self.batch_path.with_name(f"{self.batch_path.stem}-{self.run_id}.npz")

    @property
    def key(self) -> str:
        return str(self.output_path)

    @property
    def job_type(self) -> JobType:
        return JobType.PREDICT

    @property
    def is_done(self) -> bool:
        return self.output_path.exists()

    def to_request(self) -> dict[str, Any]:
        return {"run_id": self.run_id, "batch_path": str(self.batch_path)}

    def store_output(self, files: Mapping[str, bytes]) -> None:
        if self.batch_path.exists():  # the upload may have been deleted while the job ran
            with atomic_write(self.output_path, durable=False) as file:
                file.write(files["prediction"])


@dataclass(frozen=True)
class Event:
    """A notification for the queue's scheduler thread.

    Attributes
    ----------
    kind : EventKind
    job : Job or None
        The job that the event concerns. Without one, the event only triggers a dispatch.
    payload : mapping
        The progress of a `PROGRESS` event, or the `message` of a `FAILED` event.
    files : mapping of str to bytes
        The output of a `DONE` event, by file name.
    """

    kind: EventKind
    job: Job | None = None
    payload: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)


EventCallback = Callable[[Event], None]


class Executor(Protocol):
    """Runs jobs. Each started job ends in exactly one `DONE`, `FAILED` or `CANCELLED` event."""

    post_event: EventCallback  # set by the queue that owns the executor

    def has_capacity(self, job: Job) -> bool:
        """Return whether `job` can start immediately."""

    def start_job(self, job: Job) -> None:
        """Start `job` without waiting for it."""

    def cancel_job(self, job: Job) -> None:
        """Request that the started `job` stop."""

    def close(self) -> None:
        """Abandon all jobs, and release the workers."""


def _write_cache_file(run_id: str, path: Path, content: bytes) -> None:
    """Write `content` to `path` in the run's directory, unless the run has been deleted."""
    if Run(run_id).is_done:
        with atomic_write(path, durable=False) as file:
            file.write(content)
