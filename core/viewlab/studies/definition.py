"""`Study`: the datasets, models, swept values and seeds of a study, and its TOML format.

This module validates only the structure of a definition, so a stored study opens even where its
models or data are unavailable. `sweep.py` validates it against its models and corruptions, and
`planning.py` against its data.
"""

import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self, get_origin

from viewlab.analysis.metrics import METRICS
from viewlab.corruptions import KINDS, get_all_setting_specs, get_kind_setting
from viewlab.datasets.dataset import Dataset
from viewlab.errors import SettingError
from viewlab.models.protocols import PRESETS
from viewlab.models.registry import find_model
from viewlab.settings import define_setting, normalize_settings

PRESET_DIRECTORY = Path(__file__).with_name("presets")
# The values of the `table` column of published.csv.
PUBLISHED_TABLES = ("DUA-Nets 1", "DUA-Nets 2", "PDMF 2", "Conflict", "Missing rates")
CHARTS = ("curves", "heatmap", "densities", "convergence", "embeddings", "relations")
PROTOCOL_FIELDS = ("test_share", "unused_share", "knn")  # the fields of `RunSpec` that a study sets
DEFAULT_MODELS = ("dua-nets", "r-nets")
NO_CORRUPTION = "none"  # as a swept kind, omits the first corruption
_TOML_TYPE_NAMES = {list: "a list", dict: "a table", str: "a string"}


@dataclass(frozen=True, kw_only=True)
class StudyDataset:
    """A dataset of a study, and its preprocessing.

    Attributes
    ----------
    name : str
        The name of a catalogue dataset or an imported one.
    label : str
        Its name in tables and figures. Empty means `name`.
    views : list of str or int
        The views to use, each as a name or as a position from 1. Empty means all.
    log1p, most_variable
        As in `RunSpec`.
    split, groups : str
        The name of a column, or "none". Empty means that the column is detected.
    published : str
        Its name in the published table.
    fingerprint : str
        If set, data of the same name with a different fingerprint is rejected.
    """

    name: str
    label: str = ""
    views: list[str | int] = field(default_factory=list)
    log1p: list[str] = field(default_factory=list)
    most_variable: dict[str, int] = field(default_factory=dict)
    split: str = ""
    groups: str = ""
    published: str = ""
    fingerprint: str = ""


@dataclass(frozen=True, kw_only=True)
class StudyModel:
    """A model of a study. Its `preset` and `settings` override the study's, but not its sweep."""

    name: str
    label: str = ""  # its name in tables and figures; empty means `name`
    preset: str = ""
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Study:
    """The definition of a study: datasets × models × swept values × seeds.

    The fields are the keys of a study file, which docs/studies.md describes.

    Attributes
    ----------
    title : str
        If it is empty, planning derives one from the datasets and the sweep.
    datasets : list of StudyDataset
        The constructor also accepts names, and mappings of the fields.
    models : list of StudyModel
        The constructor also accepts names, and mappings of the fields.
    settings : dict
        Model settings. Each applies to the models that have it.
    protocol : dict
        Values of `PROTOCOL_FIELDS`.
    corruptions : list of dict
        The keyword arguments of each `Corruption`. Swept values modify the first.
    sweep : dict of str to list
        The values of each axis. The study runs their Cartesian product.
    """

    title: str = ""
    note: str = ""
    datasets: list[Any]
    skip_absent: bool = define_setting(False, "Skip the datasets and models that are unavailable.")
    models: list[Any] = field(default_factory=lambda: list(DEFAULT_MODELS))
    preset: str = define_setting("default", "The preset of the models.", choices=PRESETS)
    seeds: int = define_setting(
        3, "The runs at each point. All models share a seed's corruptions and split.", 1, 100
    )
    settings: dict[str, Any] = field(default_factory=dict)
    protocol: dict[str, Any] = field(default_factory=dict)
    corruptions: list[dict[str, Any]] = field(default_factory=list)
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    chart: str = define_setting("curves", "The type of figure.", choices=CHARTS)
    metric: str = define_setting("", "The score that is shown first.", choices=("", *METRICS))
    published: str = define_setting(
        "", "The published table to compare with.", choices=("", *PUBLISHED_TABLES)
    )

    def __post_init__(self) -> None:
        normalize_settings(self)
        datasets = [_parse_entry(StudyDataset, entry, "a dataset") for entry in self.datasets]
        models = [_parse_entry(StudyModel, entry, "a model") for entry in self.models]
        if not datasets or not models:
            raise SettingError("A study needs at least one dataset and one model.")
        ((label, count),) = Counter(map(get_label, datasets)).most_common(1)
        if count > 1:
            raise SettingError(
                f"{count} datasets have the same name, {label!r}. Give each a label."
            )
        if unknown := set(self.protocol).difference(PROTOCOL_FIELDS):
            raise SettingError(
                f"There is no {min(unknown)!r} in 'protocol'. Use: {', '.join(PROTOCOL_FIELDS)}."
            )
        for record in self.corruptions:
            if not isinstance(record, Mapping):
                raise SettingError(f"Each of 'corruptions' must be a table, not {record!r}.")
        for axis, values in self.sweep.items():
            if not isinstance(values, list) or not values:
                raise SettingError(f"The sweep of {axis} needs a list of values, not {values!r}.")
        object.__setattr__(self, "datasets", datasets)
        object.__setattr__(self, "models", _assign_unique_labels(models))

    @classmethod
    def from_dataset(cls, data: Dataset, dataset_fields: Mapping[str, Any], **keys: Any) -> Self:
        """Return a study of one dataset, as a form or the command line describes it.

        `dataset_fields` are fields of `StudyDataset`, and `keys` are fields of `Study`. On
        synthetic data, each model gets the settings that make it comparable with the ground truth,
        as it does in a single run.
        """
        study = cls(datasets=[{"name": data.name, **dataset_fields}], **keys)
        models = []
        for model in study.models:
            defaults = find_model(model.name).get_ground_truth_settings(data.true_relations)
            settings = {name: defaults[name] for name in defaults if name not in study.settings}
            models.append(replace(model, settings=settings))
        return study.replace(models=models)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Invert `to_record`. Raise a `SettingError` for an unknown key or an invalid value."""
        try:
            return cls(**_validate_record(cls, record, "a study"))
        except (TypeError, AttributeError) as error:
            raise SettingError(f"The study has a value of the wrong type ({error}).") from error

    @classmethod
    def from_toml(cls, content: bytes, file_name: str) -> Self:
        """Parse a study file. `file_name` prefixes any error message."""
        try:
            return cls.from_record(tomllib.loads(content.decode("utf-8-sig")))
        except ValueError as error:
            raise SettingError(f"{file_name}: {error}") from error

    def to_record(self) -> dict[str, Any]:
        """Return the study as the JSON-serialisable dict that is stored."""
        models = [
            model.name if model == StudyModel(name=model.name) else asdict(model)
            for model in self.models
        ]
        return asdict(self) | {"models": models}

    def to_toml(self) -> str:
        """Return the study file that repeats this study.

        A stored study may hold corruption settings that none of its kinds has. They have no effect
        and are invalid in a file, so they are omitted.
        """
        import tomli_w

        record = self.to_record()
        for index, corruption in enumerate(record["corruptions"]):
            for name in find_unused_settings(corruption, self.list_corruption_kinds(index)):
                del corruption[name]
        return tomli_w.dumps(_convert_for_toml(record))

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes`."""
        return replace(self, **changes)

    def list_corruption_kinds(self, index: int) -> list[str]:
        """Return the named kind of corruption `index` and any swept kinds, or else the default."""
        record = self.corruptions[index] if self.corruptions else {}
        named_kinds = [record["kind"]] if "kind" in record else []
        swept_kinds = self.sweep.get("kind", []) if index == 0 else []
        return [*named_kinds, *swept_kinds] or [get_kind_setting().default]


def find_unused_settings(record: Mapping[str, Any], kinds: list[str]) -> list[str]:
    """Return the names in `record` of the corruption settings that none of `kinds` has.

    An unknown kind or setting is not reported here. Creating the `Corruption` reports it.
    """
    kinds = [kind for kind in kinds if kind != NO_CORRUPTION]
    if not all(isinstance(kind, str) and kind in KINDS for kind in kinds):
        return []
    used_names = {name for kind in kinds for name in KINDS[kind].get_field_names()}
    unused_names = {"views", *get_all_setting_specs()} - used_names
    # An empty `views` is the default, and so is not a request for any view.
    return [name for name in record if name in unused_names and record[name] not in ([], ())]


def get_label(entry: StudyDataset | StudyModel) -> str:
    """Return the name of a dataset or model in tables and figures."""
    return entry.label or entry.name


def format_label_with_settings(label: str, settings: Mapping[str, Any]) -> str:
    """Return `label(name=value, …)`, or `label` if `settings` is empty."""
    assignments = ", ".join(f"{name}={value}" for name, value in settings.items())
    return f"{label}({assignments})" if assignments else label


def load_presets() -> dict[str, Study]:
    """Return the built-in studies, which follow the papers and standard protocols, by name."""
    paths = sorted(PRESET_DIRECTORY.glob("*.toml"))
    return {path.stem: Study.from_toml(path.read_bytes(), path.name) for path in paths}


def _parse_entry(entry_class: Any, entry: Any, description: str) -> Any:
    """Convert a name, or a mapping of fields, to an instance of `entry_class`."""
    if isinstance(entry, entry_class):
        return entry
    record = {"name": entry} if isinstance(entry, str) else entry
    return entry_class(**_validate_record(entry_class, record, description))


def _assign_unique_labels(models: list[StudyModel]) -> list[StudyModel]:
    """Drop duplicate models, and extend equal labels with their settings, or else a number."""
    models = [model for index, model in enumerate(models) if model not in models[:index]]
    label_counts = Counter(map(get_label, models))
    models_by_label: dict[str, StudyModel] = {}
    for model in models:
        base_label = get_label(model)
        if label_counts[base_label] > 1:
            preset = {"preset": model.preset} if model.preset else {}
            base_label = format_label_with_settings(base_label, preset | model.settings)
        label, number = base_label, 1
        while label in models_by_label:
            number += 1
            label = f"{base_label} no. {number}"
        models_by_label[label] = replace(model, label="" if label == model.name else label)
    return list(models_by_label.values())


def _validate_record(
    record_class: Any, record: Mapping[str, Any], description: str
) -> dict[str, Any]:
    """Check the keys and types of `record` against `record_class`, and convert tuples to lists."""
    field_names = [declared.name for declared in fields(record_class)]
    if unknown := set(record).difference(field_names):
        raise SettingError(
            f"There is no {min(unknown)!r} in {description}. Use: {', '.join(field_names)}."
        )
    values = {
        name: list(value) if isinstance(value, tuple) else value for name, value in record.items()
    }
    for declared in fields(record_class):
        name = declared.name
        if name not in values:
            if declared.default is MISSING and declared.default_factory is MISSING:
                raise SettingError(f"{description.capitalize()} needs {name!r}.")
            continue
        field_type: Any = get_origin(declared.type) or declared.type
        if field_type in _TOML_TYPE_NAMES and not isinstance(values[name], field_type):
            type_name = _TOML_TYPE_NAMES[field_type]
            raise SettingError(f"{name!r} must be {type_name}, not {values[name]!r}.")
    return values


def _convert_for_toml(value: Any, keep_empty: bool = False) -> Any:
    """Drop empty fields, and write None, which TOML lacks, as the string that a setting parses."""
    if isinstance(value, dict):
        return {
            key: _convert_for_toml(item, keep_empty=key == "settings")
            for key, item in value.items()
            if keep_empty or item not in ("", [], {}, ())
        }
    if isinstance(value, list | tuple):
        return [_convert_for_toml(item) for item in value]
    return "None" if value is None else value
