"""Expansion of a study's definition into the specs of its runs."""

import itertools
import math
import re
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from viewlab.corruptions import Corruption
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.dataset_import import find_catalogue_entry
from viewlab.errors import DataError, SettingError
from viewlab.models.registry import find_model
from viewlab.runs.dataset_lookup import load_named_dataset
from viewlab.runs.run import Run
from viewlab.runs.spec import RunSpec
from viewlab.runs.spec_builder import build_run_spec
from viewlab.storage.dataset_store import StoredDataset, find_stored_dataset, list_stored_datasets
from viewlab.studies.definition import (
    NO_CORRUPTION,
    PROTOCOL_FIELDS,
    Study,
    StudyDataset,
    StudyModel,
    get_label,
)
from viewlab.studies.runtime_estimate import estimate_run_seconds
from viewlab.studies.sweep import get_corruption_records, get_model_settings, resolve_study

MAX_RUNS = 3000


@dataclass(frozen=True)
class StudyPlan:
    """The runs of a study.

    Attributes
    ----------
    study : Study
        The resolved definition, with each dataset's fingerprint and without the skipped entries.
    points : list of dict
        For each run, its `dataset`, `model`, `preset`, swept values, `seed` and id (`run`).
    specs : dict of str to RunSpec
        The distinct runs, by id. Several points may share one run.
    skipped : list of str
        The reasons why datasets, models or kinds of corruption were skipped.
    dataset_sizes : dict of str to int
        The number of samples times the number of views, by fingerprint.
    """

    study: Study
    points: list[dict[str, Any]]
    specs: dict[str, RunSpec]
    skipped: list[str]
    dataset_sizes: dict[str, int]

    def list_remaining_specs(self) -> list[RunSpec]:
        """Return the specs of the runs that have not finished."""
        return [spec for run_id, spec in self.specs.items() if not Run(run_id).is_done]

    def estimate_seconds(self, worker_count: int) -> float:
        """Estimate the wall time of the remaining runs on `worker_count` workers."""
        durations = list(estimate_run_seconds(self.list_remaining_specs(), self.dataset_sizes))
        return max([sum(durations) / worker_count, *durations])


def plan_study(study: Study, download: bool, device: str = "auto") -> StudyPlan:
    """Validate `study` against its data, and build the spec of each of its runs.

    Parameters
    ----------
    study : Study
    download : bool
        Whether to download missing catalogue datasets. If false, they count as unavailable.
    device : str, default="auto"
        The device of every run.

    Returns
    -------
    StudyPlan

    Raises
    ------
    SettingError
        If a setting is invalid, or the study has more than `MAX_RUNS` runs.
    DataError
        If a dataset is unavailable and `study.skip_absent` is false, or every run is skipped.
    """
    study = resolve_study(study)
    _check_run_count(study)
    datasets, skipped = _load_datasets(study, download)
    if study.skip_absent:
        study, reasons = _drop_unavailable_models(study)
        skipped += reasons

    points, specs = [], {}
    # The seed is the outermost loop, so every curve has a first estimate early in the study.
    for seed, (entry, data), values, model in itertools.product(
        range(study.seeds), datasets, itertools.product(*study.sweep.values()), study.models
    ):
        point = dict(zip(study.sweep, values, strict=True))
        if "view" in point:
            point["view"] = _resolve_view(point["view"], _list_views(entry, data))
        if "kind" in point and (reason := _explain_unsupported_kind(point["kind"], entry, data)):
            if reason not in skipped:
                skipped.append(reason)
            continue
        spec = _build_spec(study, entry, data, model, point, seed, device)
        specs[spec.id] = spec
        points.append(
            {
                "dataset": get_label(entry),
                "model": get_label(model),
                "preset": spec.preset,
                # JSON would turn a tuple into a list, which cannot be a grouping key.
                **{
                    axis: str(value) if isinstance(value, tuple) else value
                    for axis, value in point.items()
                },
                "seed": seed,
                "run": spec.id,
            }
        )
    if not points:
        raise DataError(" ".join(skipped))
    entries = [replace(entry, fingerprint=data.fingerprint) for entry, data in datasets]
    dataset_sizes = {data.fingerprint: data.n_samples * len(data.views) for _, data in datasets}
    study = study.replace(datasets=entries, skip_absent=False)
    return StudyPlan(study, points, specs, skipped, dataset_sizes)


def _check_run_count(study: Study) -> None:
    point_count = math.prod(map(len, study.sweep.values()))
    run_count = len(study.datasets) * len(study.models) * point_count * study.seeds
    if run_count > MAX_RUNS:
        raise SettingError(
            f"The study has {run_count:,} runs, and the maximum is {MAX_RUNS:,}. Use fewer "
            "datasets, models, swept values or seeds."
        )


def _load_datasets(
    study: Study, download: bool
) -> tuple[list[tuple[StudyDataset, Dataset]], list[str]]:
    """Return each available dataset with its entry, and the reasons why others were skipped."""
    datasets, reasons = [], []
    for entry in study.datasets:
        try:
            datasets.append((entry, _load_dataset(entry, download)))
        except DataError as error:
            if not study.skip_absent:
                raise
            reasons.append(str(error))
    return datasets, reasons


def _load_dataset(entry: StudyDataset, download: bool) -> Dataset:
    """Load a catalogue dataset if it is on disk, else a matching import, else download it."""
    name = entry.name
    catalogue_entry = find_catalogue_entry(name)
    is_on_disk = catalogue_entry is not None and catalogue_entry.is_available
    if not is_on_disk:
        if stored := _find_imported_dataset(entry):
            name = stored.name
        elif catalogue_entry is None:
            raise DataError(
                f"{name} is not in the catalogue, and has not been imported under that name."
            )
        elif not download:
            raise DataError(f"{name} is not downloaded yet.")
    data = load_named_dataset(name)
    if entry.fingerprint not in ("", data.fingerprint):
        raise DataError(
            f"{name} is not the data that this study was made with: its fingerprint is "
            f"{data.fingerprint!r}, not {entry.fingerprint!r}. To use it regardless, remove the "
            "fingerprint from the study file."
        )
    return data


def _find_imported_dataset(entry: StudyDataset) -> StoredDataset | None:
    """Return the import that has the entry's fingerprint, its name or its published name."""
    names = {_normalize_name(entry.name), _normalize_name(entry.published or entry.name)}
    return find_stored_dataset(entry.fingerprint or entry.name) or next(
        (stored for stored in list_stored_datasets() if _normalize_name(stored.name) in names), None
    )


def _normalize_name(name: str) -> str:
    """Return `name` in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.casefold())


def _drop_unavailable_models(study: Study) -> tuple[Study, list[str]]:
    """Remove the models whose package is not installed, unless that is all, and return why."""
    reasons = {}
    for model in study.models:
        model_spec = find_model(model.name)
        package = model_spec.required_package
        if package and not find_spec(package):
            reasons[model.name] = f"{model_spec.title} needs another package: pip install {package}"
    available_models = [model for model in study.models if model.name not in reasons]
    return study.replace(models=available_models or study.models), list(reasons.values())


def _explain_unsupported_kind(kind: str, entry: StudyDataset, data: Dataset) -> str:
    """Return why the corruption `kind` cannot be applied to the dataset, or an empty string."""
    selected_data = data.with_views(_list_views(entry, data))
    try:
        if kind != NO_CORRUPTION:
            Corruption(kind=kind).validate_data(selected_data)
    except DataError as error:
        return str(error)
    return ""


def _resolve_view(view: str | int, view_names: list[str]) -> str:
    """Return the name of `view`, which is a name or a position from 1 in `view_names`."""
    if isinstance(view, str):
        return view
    if not (isinstance(view, int) and 1 <= view <= len(view_names)):
        raise SettingError(f"There is no view number {view!r} among: {', '.join(view_names)}.")
    return view_names[view - 1]


def _list_views(entry: StudyDataset, data: Dataset) -> list[str]:
    """Return the names of the views of `data` that the study uses."""
    return [_resolve_view(view, list(data.views)) for view in entry.views] or list(data.views)


def _build_corruption(record: dict[str, Any], view_names: list[str], seed: int) -> Corruption:
    """Return the corruption of `record`, with the run's `seed` added to its own."""
    views = record.get("views", ())
    views = views if isinstance(views, list | tuple) else [views]
    settings: dict[str, Any] = record | {
        "views": [_resolve_view(view, view_names) for view in views]
    }
    corruption = Corruption.from_applicable_settings(**settings)
    return replace(corruption, seed=corruption.seed + seed)


def _build_spec(
    study: Study,
    entry: StudyDataset,
    data: Dataset,
    model: StudyModel,
    point: dict[str, Any],
    seed: int,
    device: str,
) -> RunSpec:
    view_names = _list_views(entry, data)
    corruptions = tuple(
        _build_corruption(record, view_names, seed)
        for record in get_corruption_records(study, point)
    )
    swept_protocol = {axis: value for axis, value in point.items() if axis in PROTOCOL_FIELDS}
    return build_run_spec(
        data,
        model=model.name,
        preset=model.preset or study.preset,
        settings=get_model_settings(study, model, point),
        corruptions=corruptions,
        views=tuple(view_names),
        log1p=tuple(entry.log1p),
        most_variable=entry.most_variable,
        split=entry.split,
        groups=entry.groups,
        seed=seed,
        device=device,
        **study.protocol | swept_protocol,
    )
