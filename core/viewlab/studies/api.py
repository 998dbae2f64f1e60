"""`study` and `open_study`: running a study to completion, and opening a stored one."""

import warnings
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from viewlab.corruptions import Corruption
from viewlab.datasets.loader import as_dataset, is_dataset_name
from viewlab.errors import SettingError
from viewlab.execution.dask_executor import ClusterExecutor
from viewlab.execution.job_queue import JobQueue
from viewlab.execution.process_pool import WORKER_COUNT_SETTING, LocalExecutor
from viewlab.models.custom.registration import register_model
from viewlab.models.registry import MODELS, find_model
from viewlab.runs.dataset_registration import discard_imports_on_refusal, ensure_registered
from viewlab.studies.definition import Study, format_label_with_settings
from viewlab.studies.planning import StudyPlan, plan_study
from viewlab.studies.study_store import StoredStudy
from viewlab.studies.sweep import check_corruption_settings
from viewlab.text import format_count


def study(
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    progress: bool = True,
    **keys: Any,
) -> StoredStudy:
    """Run a study of datasets × models × swept values × seeds, and store it.

    Only the runs that are not stored yet are trained. A run that fails causes a warning and is
    listed by `StoredStudy.problems`, and the other runs continue.

    Parameters
    ----------
    workers : int, optional
        The number of training processes. The default is one per GPU, or else one per core.
    scheduler : str, optional
        The address of a Dask scheduler. If it is given, the runs train on that cluster.
    device : str, default="auto"
        The device of every run: "auto", "cpu", "cuda", "cuda:N" or "mps".
    progress : bool, default=True
        Whether to show a progress bar.
    **keys
        The keys of a study file, such as `datasets`, `models`, `corruptions`, `sweep` and `seeds`.
        A dataset may also be a `Dataset` or a path, a model an estimator, and a corruption a
        `Corruption`. The study sets the seed and the device of a viewlab estimator.

    Returns
    -------
    StoredStudy
        The finished study. Its `table()` has one row per run and metric.

    Raises
    ------
    SettingError
        If a key or a value is invalid, or none of the study's kinds has a corruption setting.
    DataError
        If a dataset is unavailable, and `skip_absent` is false.
    ClusterError
        If `scheduler` is unreachable.

    Examples
    --------
    >>> study(  # doctest: +SKIP
    ...     datasets=["cub"],
    ...     models=["dua-nets", "pca"],
    ...     corruptions=[{"views": ["image"]}],
    ...     sweep={"strength": [0, 2, 5]},
    ... ).summary()
    """
    worker_count = None if workers is None else WORKER_COUNT_SETTING.validate("workers", workers)
    with discard_imports_on_refusal():
        definition = Study.from_record(_convert_keys(keys))
        register_study_models(definition)
        check_corruption_settings(definition)
        plan = plan_study(definition, download=True, device=device)
    for reason in plan.skipped:
        warnings.warn(f"Left out: {reason}", stacklevel=2)
    cluster_warnings: list[str] = []  # the scheduler thread appends them; the caller's emits them
    stored = execute_plan(plan, worker_count, scheduler, progress, cluster_warnings.append)
    for message in cluster_warnings:
        warnings.warn(message, stacklevel=2)
    for message, run_count in stored.problems().items():
        warnings.warn(f"{format_count(run_count, 'run')} failed: {message}", stacklevel=2)
    return stored


def open_study(study_id: str) -> StoredStudy:
    """Open a stored study.

    Parameters
    ----------
    study_id : str
        The study's `id`, which is 12 hexadecimal digits.

    Returns
    -------
    StoredStudy
        Its `table()`, `summary()` and `differences()` read the scores of the finished runs.

    Raises
    ------
    RunError
        If the home directory has no such study.
    """
    return StoredStudy(study_id)


def register_study_models(definition: Study) -> None:
    """Import the estimator classes that a study names. That runs code, so the app never does it."""
    for model in definition.models:
        register_model(model.name)


def execute_plan(
    plan: StudyPlan,
    worker_count: int | None,
    scheduler: str | None,
    show_progress: bool,
    warn: Callable[[str], None],
) -> StoredStudy:
    """Store the study, train its remaining runs, and return it when all of them have ended.

    The runs train on the Dask cluster at `scheduler`, whose warnings go to `warn`, or else on
    `worker_count` local workers.
    """
    executor = ClusterExecutor(scheduler, warn) if scheduler else LocalExecutor(worker_count)
    with JobQueue(executor) as queue:
        stored = StoredStudy.submit(plan, queue)
        run_count = len(plan.specs)
        finished_count = run_count - len(queue.list_active_jobs())
        with tqdm(
            total=run_count, initial=finished_count, unit="run", disable=not show_progress
        ) as bar:
            while active_keys := set(queue.list_active_jobs()):
                bar.update(run_count - len(active_keys) - bar.n)
                queue.wait_for_any(active_keys, timeout=1)
            bar.update(run_count - bar.n)
    return stored


def _convert_keys(keys: dict[str, Any]) -> dict[str, Any]:
    """Replace the Python objects in `keys` with the values that a study file would hold.

    The converters pass an invalid value through unchanged, so that `Study` reports it.
    """
    record = dict(keys)
    if isinstance(record.get("sweep"), Mapping):
        record["sweep"] = {axis: _convert_values(values) for axis, values in keys["sweep"].items()}
    converters: dict[str, Callable[[Any], Any]] = {
        "datasets": _convert_dataset,
        "models": lambda model: _convert_model(model, swept_axes=record.get("sweep") or ()),
        "corruptions": _convert_corruption,
    }
    for key, convert in converters.items():
        if isinstance(record.get(key), list | tuple):
            record[key] = list(map(convert, record[key]))
    return record


def _convert_dataset(dataset: Any) -> Any:
    """Import a `Dataset` or a path, and return the entry that refers to it by name."""
    entry = dict(dataset) if isinstance(dataset, Mapping) else {"name": dataset}
    if "name" not in entry or is_dataset_name(entry["name"]):
        return entry
    data = ensure_registered(as_dataset(entry["name"]))
    return entry | {"name": data.name, "fingerprint": data.fingerprint}


def _convert_model(model: Any, swept_axes: Container[str]) -> Any:
    """Register an estimator, and return the entry that holds its name and settings."""
    entry = dict(model) if isinstance(model, Mapping) else {"name": model}
    if isinstance(entry.get("name", ""), str):
        return entry
    name, settings, run_fields = register_model(entry["name"])
    if dataset_fields := run_fields.keys() & {"log1p", "most_variable"}:
        raise SettingError(
            f"In a study, {min(dataset_fields)} is set for a dataset and not for a model."
        )
    if name in MODELS:
        # The label lists the fixed settings, because the name alone would imply the defaults.
        preset = {"preset": "paper"} if run_fields["preset"] == "paper" else {}
        fixed_settings = {key: value for key, value in settings.items() if key not in swept_axes}
        label = format_label_with_settings(name, preset | fixed_settings) if fixed_settings else ""
        defaults = {"label": label, **preset}
    else:
        defaults = {"label": find_model(name).title}
    return defaults | entry | {"name": name, "settings": settings | entry.get("settings", {})}


def _convert_corruption(corruption: Any) -> Any:
    return corruption.to_record() if isinstance(corruption, Corruption) else corruption


def _convert_values(values: Any) -> Any:
    """Return an iterable of swept values, such as a NumPy array, as a list of Python scalars."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return values
    return [value.item() if isinstance(value, np.generic) else value for value in values]
