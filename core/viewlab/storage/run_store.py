"""The directory of a run: its state, name, owner and result files.

Several processes may access a run at once. docs/architecture.md lists the files.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from viewlab.errors import NewerFormatError, RunError
from viewlab.storage.io import atomic_write, get_home_directory, remove_file
from viewlab.storage.ownership import ADMIN_ID, read_owner, record_owner
from viewlab.storage.process_lock import get_process_token, is_process_alive
from viewlab.storage.records import read_record, write_record

RUN_REPAIR = "To repair the run, train it again with the same data and settings."
ID_PATTERN = re.compile(r"[0-9a-f]{12}")
MAX_NAME_LENGTH = 100
MAX_UNPINNED_RUNS, MAX_UNPINNED_BYTES = 100, 2 * 2**30
MIN_RETAINED_RUNS = 2  # regardless of size, because the playground shows two runs

SPEC_FILE = "spec.json"
MODEL_FILE = "model.npz"
RESULT_FILE = "result.npz"
SUMMARY_FILE = "summary.json"
SCORES_FILE = "scores.json"
STATUS_FILE = "status.json"
PROGRESS_FILE = "progress.json"


class RunState(StrEnum):
    """The states of a run. The values are stored in `STATUS_FILE`, and shown to users."""

    QUEUED = "queued"
    RUNNING = "running"
    STOPPING = "stopping"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"  # the process that queued or ran it has exited
    PRUNED = "pruned"  # its results were deleted to free disk space
    CORRUPT = "damaged"
    NEWER_FORMAT = "newer"
    DELETED = "deleted"


ACTIVE_STATES = (RunState.QUEUED, RunState.RUNNING, RunState.STOPPING)


@dataclass(frozen=True)
class RunStatus:
    """A run's state, any error message, and the token of the process that set the state."""

    state: RunState
    message: str = ""
    process_token: str = ""

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE_STATES


# The statuses that could not be written, as on a full disk, by run directory.
_unsaved_statuses: dict[Path, RunStatus] = {}


class RunDirectory:
    """The files of one run. `viewlab.runs.run.Run` extends this class and parses their contents.

    Parameters
    ----------
    run_id : str
        Twelve hexadecimal digits. The directory need not exist.
    """

    def __init__(self, run_id: str) -> None:
        if not ID_PATTERN.fullmatch(run_id):
            raise RunError(f"There is no run {run_id[:40]!r}: an id is 12 hexadecimal digits.")
        self.id, self.directory = run_id, get_home_directory() / "runs" / run_id

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    @classmethod
    def open(cls, run_id: str) -> Self:
        """Return the run with this id, or raise a `RunError` if it does not exist."""
        run = cls(run_id)
        if not run.exists:
            raise RunError(
                f"There is no run {run_id}. It was deleted, or is in another home directory."
            )
        return run

    @classmethod
    def list_all(cls) -> list[Self]:
        """Return every run, the most recently requested first, without parsing any file."""
        entries = []
        for path in (get_home_directory() / "runs").glob(f"*/{SPEC_FILE}"):
            with contextlib.suppress(OSError, RunError):
                entries.append((path.stat().st_mtime, cls(path.parent.name)))
        return [run for _, run in sorted(entries, key=lambda entry: -entry[0])]

    @property
    def exists(self) -> bool:
        return (self.directory / SPEC_FILE).exists()

    @property
    def is_done(self) -> bool:
        """Whether the summary exists. It is written last, so the other results exist too."""
        return (self.directory / SUMMARY_FILE).exists()

    @property
    def is_pinned(self) -> bool:
        """Whether the run is exempt from pruning."""
        return (self.directory / "kept").exists()

    @property
    def name(self) -> str:
        """The name that a user gave the run, or an empty string."""
        with contextlib.suppress(RunError, KeyError):
            return str(self._read_record("name.json")["name"])
        return ""

    @property
    def owner(self) -> str:
        """The id of the user who owns the run."""
        return read_owner(self._owner_path)

    def rename(self, name: str, user_id: str = ADMIN_ID) -> None:
        """Set the run's name, and pin it."""
        self.pin(user_id)
        name = " ".join(name.split())[:MAX_NAME_LENGTH]
        write_record(self.directory / "name.json", {"name": name})

    def pin(self, user_id: str = ADMIN_ID) -> None:
        """Exempt the run from pruning. Raise a `RunError` if it has been deleted."""
        self.open(self.id)
        record_owner(self._owner_path, user_id, is_new=False)
        (self.directory / "kept").touch()

    def touch(self) -> None:
        """Mark the run as the most recently requested."""
        with contextlib.suppress(OSError):
            os.utime(self.directory / SPEC_FILE)

    def acquire_claim(self) -> FileLock | None:
        """Acquire the exclusive lock for computing the run. Return None if it is held."""
        lock = FileLock(self.directory / "claim.lock", blocking=False, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            return None
        return lock

    def get_status(self) -> RunStatus:
        """Return the run's current status. An unreadable run is a state, and raises no error."""
        try:
            self.read_header()
            if not self.is_done:
                status = _unsaved_statuses.get(self.directory) or self._read_status()
                if not status.is_active or is_process_alive(status.process_token):
                    return status
                if not self.is_done:  # its process may have finished it just before exiting
                    return RunStatus(RunState.INTERRUPTED)
            self.read_summary()
        except NewerFormatError as error:
            return RunStatus(RunState.NEWER_FORMAT, str(error))
        except RunError as error:
            return RunStatus(RunState.CORRUPT, str(error))
        return RunStatus(RunState.DONE)

    def set_status(self, state: RunState, message: str = "") -> None:
        """Record a state other than `DONE`.

        Only `RUNNING`, which requires the claim, overwrites an active state of another process.
        """
        status, previous = RunStatus(state, message, get_process_token()), self.get_status()
        is_active_elsewhere = previous.is_active and previous.process_token != status.process_token
        if not self.exists or (is_active_elsewhere and state != RunState.RUNNING):
            return
        self._remove_if_possible(PROGRESS_FILE)
        record = {"state": state, "message": message, "owner": status.process_token}
        try:
            write_record(self.directory / STATUS_FILE, record, durable=False)
            _unsaved_statuses.pop(self.directory, None)
        except OSError:
            _unsaved_statuses[self.directory] = status
            self._remove_if_possible(STATUS_FILE)

    def get_progress(self) -> dict[str, Any]:
        """Return the `stage`, the completed `fraction` and the loss `history` of an active run."""
        with contextlib.suppress(RunError):
            return self._read_record(PROGRESS_FILE)
        return {"stage": "starting", "fraction": 0.0, "history": {}}

    def write_progress(self, progress: Mapping[str, Any]) -> None:
        """Store the value for `get_progress`. A failed write is ignored."""
        with contextlib.suppress(OSError):
            if self.exists:
                write_record(self.directory / PROGRESS_FILE, progress, durable=False)

    def read_header(self) -> dict[str, Any]:
        """Return the run's `spec` and the time when it was `created`."""
        return self._read_record(SPEC_FILE)

    def read_summary(self) -> dict[str, Any]:
        """Return the summary with the scores that were computed when the run finished."""
        return self._read_record(SUMMARY_FILE)

    def write_results(self, files: Mapping[str, bytes]) -> None:
        """Write the result `files`, by name, unless the run was deleted while it was active."""
        if not self.exists:
            return
        try:
            for name in (MODEL_FILE, RESULT_FILE, SUMMARY_FILE):
                if name in files:
                    with atomic_write(self.directory / name) as file:
                        file.write(files[name])
        except OSError:
            with contextlib.suppress(OSError):
                self.discard_results()
            raise
        _unsaved_statuses.pop(self.directory, None)
        self._remove_if_possible(STATUS_FILE, PROGRESS_FILE)

    def discard_results(self) -> None:
        """Delete the results. The spec remains, so the run can be trained again."""
        for name in (SUMMARY_FILE, SCORES_FILE, RESULT_FILE, MODEL_FILE):
            remove_file(self.directory / name)
        for cache_name in ("projections", "audits"):
            shutil.rmtree(self.directory / cache_name, ignore_errors=True)

    def delete(self) -> None:
        """Delete the run's directory."""
        remove_file(self.directory / SPEC_FILE)
        shutil.rmtree(self.directory, ignore_errors=True)

    @property
    def _owner_path(self) -> Path:
        return self.directory / "maker"

    def _remove_if_possible(self, *file_names: str) -> None:
        for name in file_names:
            with contextlib.suppress(OSError):
                remove_file(self.directory / name)

    def _read_status(self) -> RunStatus:
        with contextlib.suppress(RunError, KeyError, ValueError):
            record = self._read_record(STATUS_FILE)
            return RunStatus(RunState(record["state"]), record["message"], record["owner"])
        return RunStatus(RunState.INTERRUPTED)

    def _read_record(self, file_name: str) -> dict[str, Any]:
        return read_record(
            self.directory / file_name, self._describe_file(file_name), RunError, RUN_REPAIR
        )

    def _describe_file(self, file_name: str) -> str:
        return f"The file {file_name} of run {self.id}"


def prune_runs() -> None:
    """Discard the results of the oldest unpinned runs that exceed the count or size limit."""
    total_bytes = 0
    unpinned = (run for run in RunDirectory.list_all() if not run.is_pinned and run.is_done)
    for index, run in enumerate(unpinned):
        with contextlib.suppress(OSError):
            total_bytes += sum(path.stat().st_size for path in run.directory.glob("*.npz"))
            exceeds_size = total_bytes > MAX_UNPINNED_BYTES and index >= MIN_RETAINED_RUNS
            if index >= MAX_UNPINNED_RUNS or exceeds_size:
                run.discard_results()
                run.set_status(RunState.PRUNED)
