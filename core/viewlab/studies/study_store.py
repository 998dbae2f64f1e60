"""Stored studies. A study's record holds the ids of its runs, and the scores are read from them."""

import contextlib
import time
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from viewlab.errors import RunError, SettingError
from viewlab.execution.job_queue import JobQueue
from viewlab.runs.run import Run
from viewlab.runs.spec import compute_digest
from viewlab.storage.io import get_home_directory, remove_file, translate_read_errors
from viewlab.storage.ownership import ADMIN_ID, read_owner, record_owner
from viewlab.storage.records import read_record, write_record
from viewlab.storage.run_store import ID_PATTERN, RunState, RunStatus
from viewlab.studies.aggregation import NO_SCORES_MESSAGE, aggregate_with_published, list_metrics
from viewlab.studies.definition import Study
from viewlab.studies.paired_tests import compute_paired_differences
from viewlab.studies.planning import StudyPlan
from viewlab.studies.standard_errors import SAMPLING_ERROR_COLUMN

OWNER_FILE_SUFFIX = ".maker"


class StoredStudy:
    """A stored study, as `viewlab.study` and `viewlab.open_study` return it.

    Parameters
    ----------
    study_id : str
        Twelve hexadecimal digits. A `RunError` is raised if there is no such study.

    Attributes
    ----------
    id : str
        The id that `viewlab.open_study` and the app's URLs take.
    """

    def __init__(self, study_id: str) -> None:
        self.id = study_id
        self.path = _get_study_directory() / f"{study_id}.json"
        if not ID_PATTERN.fullmatch(study_id) or not self.path.exists():
            raise RunError(f"There is no study {study_id[:40]!r}.")

    def __repr__(self) -> str:
        return f"StoredStudy({self.id!r})"

    @classmethod
    def submit(cls, plan: StudyPlan, queue: JobQueue, user_id: str = ADMIN_ID) -> Self:
        """Store the study of `plan`, and queue its unfinished runs. This also resumes a study."""
        record = {"study": plan.study.to_record(), "points": plan.points}
        study_id = compute_digest(record)
        path = _get_study_directory() / f"{study_id}.json"
        record_owner(path.with_suffix(OWNER_FILE_SUFFIX), user_id, is_new=not path.exists())
        write_record(path, {**record, "created": time.time()})
        stored = cls(study_id)
        for spec in plan.specs.values():
            queue.submit_run(
                spec, stored.subscriber_id, pin=True, interactive=False, user_id=user_id
            )
        return stored

    @property
    def subscriber_id(self) -> str:
        """The name under which the study subscribes to its runs in a `JobQueue`."""
        return f"study:{self.id}"

    @property
    def owner(self) -> str:
        """The id of the user who owns the study."""
        return read_owner(self.path.with_suffix(OWNER_FILE_SUFFIX))

    @property
    def study(self) -> Study:
        """The study's definition."""
        return self._content[0]

    @property
    def points(self) -> list[dict[str, Any]]:
        """The coordinates and the id of each run, as in `StudyPlan.points`."""
        return self._content[1]

    @cached_property
    def outdated(self) -> bool:
        """Whether the version of any code that the study's runs used has changed.

        An outdated study is not modified: it lists the runs with which it was planned. Extending it
        plans every run again, so no study mixes two versions.
        """
        checked_coordinates = set()
        for point in self.points:
            # Runs that differ only in their seed use the same code, so one of them is checked.
            coordinates = str([point[name] for name in point if name not in ("seed", "run")])
            with contextlib.suppress(RunError):
                if coordinates not in checked_coordinates and Run(point["run"]).is_outdated:
                    return True
                checked_coordinates.add(coordinates)
        return False

    def table(self) -> pd.DataFrame:
        """Return the scores of the finished runs as a tidy table.

        Returns
        -------
        pandas.DataFrame
            One row per run and metric, with the columns `dataset`, `model`, `preset`, one for each
            swept axis, `seed`, `metric`, `value`, `run` (the id) and `split`. The order of the rows
            does not depend on the order in which the runs finished.
        """
        return self.load_scores().drop(columns=SAMPLING_ERROR_COLUMN)

    def load_scores(self) -> pd.DataFrame:
        """Return `table` with each score's sampling error, from which intervals are computed."""
        coordinate_names = [name for name in self.points[0] if name != "run"]
        rows = []
        for point in self._sort_points(coordinate_names):
            try:
                summary = Run(point["run"]).load_summary()
            except RunError:  # the run has no results
                continue
            # pandas would treat None, a valid value of some settings, as a missing value.
            row = {name: "None" if value is None else value for name, value in point.items()}
            for metric, value in summary["metrics"].items():
                score = {"metric": metric, "value": value, "split": summary["split"]}
                rows.append(
                    row | score | {SAMPLING_ERROR_COLUMN: summary["sampling_errors"].get(metric)}
                )
        columns = [*coordinate_names, "metric", "value", "run", "split", SAMPLING_ERROR_COLUMN]
        return pd.DataFrame(rows, columns=columns)

    def summary(self, metric: str = "") -> pd.DataFrame:
        """Aggregate one metric over the seeds.

        Parameters
        ----------
        metric : str, optional
            The name of a metric, such as "accuracy". The default is the study's first.

        Returns
        -------
        pandas.DataFrame
            One row per dataset, model and point of the sweep, with the model's `title`, the `mean`,
            the standard deviation `sd`, the number of `seeds`, and the 95% interval from `low` to
            `high`. Any published scores follow. `source` is "measured" or "published".

        Raises
        ------
        SettingError
            If the runs lack `metric`.
        RunError
            If the runs have no scores.
        """
        table = self.load_scores()
        return aggregate_with_published(self.study, table, self.select_metric(table, metric))

    def differences(self, metric: str = "", against: str = "") -> pd.DataFrame:
        """Compare each model with a reference model, by a t-test paired by seed and by sample.

        Parameters
        ----------
        metric : str, optional
            The name of a metric. The default is the study's first.
        against : str, optional
            The reference model, as in the `model` column of `table()`. The default is the first.

        Returns
        -------
        pandas.DataFrame
            One row per dataset, point of the sweep and `model`, with the reference (`against`), the
            `mean` difference, the number of `seeds`, the 95% interval from `low` to `high`, and
            the p-value `p`. Intervals and p-values are Bonferroni-corrected for the number of rows.

        Raises
        ------
        SettingError
            If the runs lack `metric`, or the model `against` lacks it.
        RunError
            If the runs have no scores.
        """
        table = self.load_scores()
        metric = self.select_metric(table, metric)
        return compute_paired_differences(table, metric, against)

    def problems(self) -> Counter[str]:
        """Return the causes of the runs that failed or are corrupt.

        Returns
        -------
        collections.Counter
            The number of runs, by error message. It is empty if no run failed.
        """
        return Counter(
            status.message
            for status in self.get_run_statuses().values()
            if status.state in (RunState.FAILED, RunState.CORRUPT)
        )

    def get_run_statuses(self) -> dict[str, RunStatus]:
        """Return the status of each distinct run, by id."""
        runs = [Run(run_id) for run_id in dict.fromkeys(point["run"] for point in self.points)]
        deleted_status = RunStatus(RunState.DELETED)
        return {run.id: run.get_status() if run.exists else deleted_status for run in runs}

    def select_metric(self, table: pd.DataFrame, requested: str = "") -> str:
        """Return `requested`, or else the study's first metric. Raise if `table` lacks it."""
        metrics = list_metrics(table, requested or self.study.metric)
        if not metrics:
            raise RunError(NO_SCORES_MESSAGE)
        if requested and requested not in metrics:
            raise SettingError(
                f"These runs have no {requested!r}. Choose from: {', '.join(metrics)}."
            )
        return metrics[0]

    def delete(self) -> None:
        """Delete the study's record, but not its runs."""
        remove_file(self.path)
        remove_file(self.path.with_suffix(OWNER_FILE_SUFFIX))

    @cached_property
    def _content(self) -> tuple[Study, list[dict[str, Any]]]:
        record = read_record(
            self.path, f"Study {self.id}", RunError, "To repair it, start the same study again."
        )
        with translate_read_errors(f"Study {self.id}", RunError):
            return Study.from_record(record["study"]), record["points"]

    def _sort_points(self, coordinate_names: list[str]) -> list[dict[str, Any]]:
        """Sort the points by each coordinate in turn, with values in order of first appearance."""
        ordered_values = {
            name: list(dict.fromkeys(point[name] for point in self.points))
            for name in coordinate_names
        }
        return sorted(
            self.points,
            key=lambda point: [
                ordered_values[name].index(point[name]) for name in coordinate_names
            ],
        )


def list_studies() -> list[StoredStudy]:
    """Return every stored study, the most recently submitted first."""
    entries = []
    for path in _get_study_directory().glob("*.json"):
        with contextlib.suppress(OSError, RunError):
            entries.append((path.stat().st_mtime, StoredStudy(path.stem)))
    return [study for _, study in sorted(entries, key=lambda entry: -entry[0])]


def _get_study_directory() -> Path:
    return get_home_directory() / "studies"
