"""`Run`: access to the spec, scores, result and model of a stored run."""

import contextlib
import functools
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from viewlab.corruptions import KINDS
from viewlab.errors import DataError, NewerFormatError, RunError, SettingError
from viewlab.models.custom import discovery
from viewlab.models.protocols import Output
from viewlab.runs import scoring
from viewlab.runs.arrays import RunArrays
from viewlab.runs.result import Result
from viewlab.runs.spec import RunSpec
from viewlab.storage import migrations
from viewlab.storage.io import translate_read_errors
from viewlab.storage.ownership import ADMIN_ID, record_owner
from viewlab.storage.records import read_bundle, verify_bundle, write_record
from viewlab.storage.run_store import (
    MODEL_FILE,
    RESULT_FILE,
    RUN_REPAIR,
    SCORES_FILE,
    SPEC_FILE,
    SUMMARY_FILE,
    RunDirectory,
    RunState,
)

MAX_CACHED_SCORES = 10_000


class Run(RunDirectory):
    """A stored run, as `viewlab.train` and `viewlab.open_run` return it.

    Attributes
    ----------
    id : str
        The id that `viewlab.open_run` and the app's URLs take.
    """

    @classmethod
    def create(cls, spec: RunSpec, pin: bool, user_id: str = ADMIN_ID) -> Self:
        """Return the run of `spec`, and store the spec if it is new or its file is corrupt."""
        run = cls(spec.id)
        run.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(run.directory / "spec.lock"):
            record_owner(run._owner_path, user_id, is_new=not run.exists)
            status = run.get_status()
            if status.state == RunState.NEWER_FORMAT:
                raise NewerFormatError(status.message)
            if status.state == RunState.CORRUPT:  # which includes a run that does not exist yet
                run.discard_results()
                header = {"spec": spec.to_record(), "created": time.time()}
                write_record(run.directory / SPEC_FILE, header)
        run.touch()
        if pin:
            run.pin(user_id)
        return cls(run.id)

    @property
    def spec(self) -> RunSpec:
        return self._header["spec"]

    @property
    def created(self) -> float:
        """The time of creation, in seconds since the epoch."""
        return self._header["created"]

    @property
    def is_outdated(self) -> bool:
        """Whether the same spec now has a different id, because a version in it has changed."""
        spec = self.spec
        with contextlib.suppress(SettingError):  # a custom estimator that no longer imports
            if spec.custom_model and (current := discovery.find_custom_model(spec.model)):
                spec = replace(spec, custom_model=current)
        return spec.id != self.id

    @property
    def is_model_intact(self) -> bool:
        return verify_bundle(self.directory / MODEL_FILE)

    def result(self) -> Result:
        """Load the run's scores and arrays. Raise a `RunError` if it has not finished."""
        if (status := self.get_status()).state != RunState.DONE:
            raise RunError(status.message or f"Run {self.id} has no result: it is {status.state}.")
        summary = self.load_summary()
        return Result(self.id, self.spec, summary, *self._read_result(summary))

    def model(self, device: str = "auto") -> Any:
        """Load the run's fitted `DUANets` or `PDMF` onto `device`.

        A model of release 0.2.0 gets a new auditor, which is fitted to the run's dataset. If that
        is gone, the model is loaded as `load_model` loads it, with a warning.
        """
        from viewlab.models import persistence
        from viewlab.runs.training_data import refit_auditor

        if Output.MODEL_FILE not in self.spec.outputs:
            raise RunError(
                f"Run {self.id} is of {self.spec.model_spec.title}, which is not stored."
            )
        model = persistence.read_model(
            self.directory / MODEL_FILE, device, self._describe_file(MODEL_FILE), RUN_REPAIR
        )
        if model.lacks_auditor:
            try:
                refit_auditor(model, self.spec, self.result().arrays.split_codes)
            except DataError:
                persistence.warn_about_missing_auditor(f"The model of run {self.id}")
        return model

    def read_header(self) -> dict[str, Any]:
        """Return the run's `spec`, as a `RunSpec`, and the time when it was `created`."""
        return self._header

    def read_summary(self) -> dict[str, Any]:
        return migrations.migrate_summary(self._read_scores(SUMMARY_FILE), self.spec.test_share)

    def load_summary(self) -> dict[str, Any]:
        """Return the run's device, timings and scores under the current metrics.

        This method writes no file. Scores of an earlier scoring version are recomputed in memory
        until `update_scores` stores them.
        """
        summary = self.read_summary()
        return summary | (self._find_current_scores(summary) or self._recompute_scores())

    def update_scores(self) -> None:
        """Store the scores under the current metrics, if the run has finished and lacks them."""
        with contextlib.suppress(RunError, OSError):
            if self._find_current_scores(self.read_summary()):
                return
            if (scores := self._recompute_scores()) and self.is_done:
                write_record(self.directory / SCORES_FILE, scores, durable=False)

    def discard_corrupt_results(self) -> None:
        """Discard the results of a finished run if its arrays or its model are unreadable."""
        if not self.is_done or self.get_status().state == RunState.NEWER_FORMAT:
            return
        with contextlib.suppress(RunError):
            if not self.result().has_output(Output.MODEL_FILE) or self.is_model_intact:
                return
        self.discard_results()

    @cached_property
    def _header(self) -> dict[str, Any]:
        header = super().read_header()
        corruption_fields = {kind: cls.get_field_names() for kind, cls in KINDS.items()}
        with translate_read_errors(f"Run {self.id}", RunError):
            record = migrations.migrate_run_spec(header["spec"], corruption_fields)
            return {"spec": RunSpec.from_record(record), "created": float(header["created"])}

    def _read_scores(self, file_name: str) -> dict[str, Any]:
        record = self._read_record(file_name)
        with translate_read_errors(f"Run {self.id}", RunError):
            record["metrics"] = {name: float(value) for name, value in record["metrics"].items()}
        return record

    def _read_result(self, summary: dict[str, Any]) -> tuple[dict[str, Any], RunArrays]:
        record, arrays = read_bundle(
            self.directory / RESULT_FILE, self._describe_file(RESULT_FILE), RunError, RUN_REPAIR
        )
        record, arrays = migrations.migrate_result(
            record, arrays, self.spec.outputs, summary["split"]
        )
        return record, RunArrays(arrays)

    def _find_current_scores(self, summary: dict[str, Any]) -> dict[str, Any] | None:
        """Return `summary` or the contents of `SCORES_FILE`, whichever has the current version."""
        version = scoring.get_scoring_version()
        if summary["scoring"] == version:
            return summary
        with contextlib.suppress(RunError):
            scores = migrations.migrate_scores(self._read_scores(SCORES_FILE))
            if scores["scoring"] == version:
                return scores
        return None

    def _recompute_scores(self) -> dict[str, Any]:
        """Return the scores under the current metrics, or `{}` if the arrays are unreadable."""
        with contextlib.suppress(RunError, OSError):
            path = self.directory / RESULT_FILE
            return _rescore_file(path, path.stat().st_mtime_ns, scoring.get_scoring_version())
        return {}


@functools.lru_cache(maxsize=MAX_CACHED_SCORES)
def _rescore_file(path: Path, modification_time: int, scoring_version: str) -> dict[str, Any]:
    """Score the result file `path`. The other parameters are part of the cache key."""
    run = Run(path.parent.name)
    summary = run.read_summary()
    record, arrays = run._read_result(summary)
    outputs = frozenset(map(Output, record["outputs"]))
    return scoring.recompute_scores(outputs, arrays, summary["metrics"], run.spec.seed)


def open_run(run_id: str) -> Run:
    """Open a stored run.

    Parameters
    ----------
    run_id : str
        The run's id, which is 12 hexadecimal digits.

    Returns
    -------
    Run
        Its `result()` loads the scores and arrays, and its `model()` the fitted estimator.

    Raises
    ------
    RunError
        If the home directory has no such run.
    """
    return Run.open(run_id)


def list_runs() -> list[Run]:
    """Return every stored run, the most recently requested first."""
    return Run.list_all()


def list_visible_runs() -> list[Run]:
    """Return the runs that are pinned or finished. Only a URL leads to any other run."""
    return [run for run in list_runs() if run.is_pinned or run.is_done]
