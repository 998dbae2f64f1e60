"""The axes that a study can sweep, and the settings and corruptions of a run at each point.

An axis is a setting of the first corruption, a field of the protocol, or a model setting. A point
maps each swept axis to one of its values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from viewlab.corruptions import Corruption, get_all_setting_specs, get_kind_setting
from viewlab.errors import SettingError
from viewlab.models.registry import find_model
from viewlab.runs.spec import RunSpec
from viewlab.settings import Setting, get_setting_spec
from viewlab.studies.definition import (
    NO_CORRUPTION,
    PROTOCOL_FIELDS,
    Study,
    StudyModel,
    find_unused_settings,
    get_label,
)

# An axis becomes a column of the tidy table and of its summary, so it cannot have these names.
TABLE_COLUMNS = ("dataset", "model", "preset", "seed", "metric", "value", "run", "split")
SUMMARY_COLUMNS = ("title", "mean", "sd", "seeds", "low", "high", "source", "score", "against")
MODEL_AXIS_PREFIX = "model."  # marks a model setting whose name is also a column or another axis
VIEW_SETTING = Setting("", "The view that is corrupted.", label="Corrupted view")


def get_corruption_axes() -> dict[str, Setting]:
    """Return the axes that modify a study's first corruption, by name."""
    settings = {name: spec for name, spec in get_all_setting_specs().items() if name != "seed"}
    kind_setting = get_kind_setting()
    kind_setting = replace(kind_setting, choices=(*kind_setting.choices, NO_CORRUPTION))
    return {"kind": kind_setting, "view": VIEW_SETTING, **settings}


def get_sweep_axes(model_names: Sequence[str]) -> dict[str, Setting]:
    """Return every axis that a study of these models can sweep, by name."""
    protocol_axes = {name: get_setting_spec(RunSpec, name) for name in PROTOCOL_FIELDS}
    axes = get_corruption_axes() | protocol_axes
    reserved_names = {*axes, *TABLE_COLUMNS, *SUMMARY_COLUMNS}
    for name, setting in _collect_model_options(model_names).items():
        axes[MODEL_AXIS_PREFIX + name if name in reserved_names else name] = setting
    return axes


def format_axis_title(axis: str) -> str:
    """Return the name of `axis` in captions and chart labels."""
    setting = get_corruption_axes().get(axis)
    return setting.label.lower() if setting and setting.label else axis


def resolve_study(study: Study) -> Study:
    """Return `study` with a title, canonical axis names, and validated settings and values."""
    model_names = [model.name for model in study.models]
    model_options, axes = _collect_model_options(model_names), get_sweep_axes(model_names)
    sweep = {}
    for name, values in study.sweep.items():
        axis = _resolve_axis(name, study, axes)
        if axis != "view":  # planning validates views, against each dataset
            values = [_get_setting(axes, axis).coerce(axis, value) for value in values]
        sweep[axis] = list(dict.fromkeys(values))
    settings = {
        name: _get_setting(model_options, name).coerce(name, value)
        for name, value in study.settings.items()
    }
    dataset_labels = ", ".join(map(get_label, study.datasets))
    axis_titles = ", ".join(map(format_axis_title, sweep))
    return study.replace(
        title=study.title or f"{dataset_labels}: {axis_titles or 'models'}",
        sweep=sweep,
        settings=settings,
        models=list(map(_coerce_model_settings, study.models)),
    )


def check_corruption_settings(study: Study) -> None:
    """Raise a `SettingError` if a new study sets or sweeps a setting that none of its kinds has.

    Planning ignores such a setting, because a stored study may hold one and must remain
    extendable. So each entry point that creates a study from a user's input calls this function.
    """
    study = resolve_study(study)
    for index, record in enumerate(study.corruptions):
        kinds = study.list_corruption_kinds(index)
        _reject_unused_setting("sets", find_unused_settings(record, kinds), kinds)
    swept_settings = {
        "views" if axis == "view" else axis: values for axis, values in study.sweep.items()
    }
    kinds = study.sweep.get("kind") or study.list_corruption_kinds(0)
    _reject_unused_setting("sweeps", find_unused_settings(swept_settings, kinds), kinds)


def get_model_settings(study: Study, model: StudyModel, point: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of `model` at `point`, without those that the model lacks."""
    other_axes = {*get_corruption_axes(), *PROTOCOL_FIELDS}
    swept_settings = {
        axis.removeprefix(MODEL_AXIS_PREFIX): value
        for axis, value in point.items()
        if axis not in other_axes
    }
    settings = study.settings | model.settings | swept_settings
    options = find_model(model.name).options
    return {name: value for name, value in settings.items() if name in options}


def get_corruption_records(study: Study, point: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the keyword arguments of each corruption at `point`.

    If the study sweeps a corruption axis but lists no corruption, the default one is used.
    """
    swept_settings = {axis: value for axis, value in point.items() if axis in get_corruption_axes()}
    if not swept_settings:
        return study.corruptions
    if "view" in swept_settings:
        swept_settings["views"] = [swept_settings.pop("view")]
    first, *others = study.corruptions or [{}]
    if swept_settings.get("kind") == NO_CORRUPTION:
        return others
    return [first | swept_settings, *others]


def _collect_model_options(model_names: Sequence[str]) -> dict[str, Setting]:
    """Return the union of the models' settings. For a shared name, the first model's is used."""
    options: dict[str, Setting] = {}
    for model_name in model_names:
        for name, setting in find_model(model_name).options.items():
            options.setdefault(name, setting)
    return options


def _resolve_axis(name: str, study: Study, axes: Mapping[str, Setting]) -> str:
    """Return the key in `axes` of the swept `name`.

    An ambiguous name refers to the model setting, unless it is a field of the protocol or a setting
    of the study's first corruption.
    """
    bare_name = name.removeprefix(MODEL_AXIS_PREFIX)
    if MODEL_AXIS_PREFIX + bare_name not in axes:  # the name is not ambiguous
        return name if bare_name in (*get_corruption_axes(), *PROTOCOL_FIELDS) else bare_name
    preferred_axes = list(PROTOCOL_FIELDS)
    if study.corruptions:
        first = Corruption(kind=study.corruptions[0].get("kind", get_kind_setting().default))
        is_kind_swept = "kind" in study.sweep
        preferred_axes += get_corruption_axes() if is_kind_swept else [*first.to_record(), "view"]
    return name if name in preferred_axes and name != "seed" else MODEL_AXIS_PREFIX + bare_name


def _get_setting(settings: Mapping[str, Setting], name: str) -> Setting:
    if name not in settings:
        raise SettingError(
            f"None of these models has a setting {name!r}. Choose from: {', '.join(settings)}."
        )
    return settings[name]


def _coerce_model_settings(model: StudyModel) -> StudyModel:
    model_spec = find_model(model.name)
    settings = {
        name: model_spec.get_option(name).coerce(name, value)
        for name, value in model.settings.items()
    }
    return replace(model, settings=settings)


def _reject_unused_setting(verb: str, unused_names: list[str], kinds: list[str]) -> None:
    if unused_names:
        raise SettingError(
            f"The study {verb} {unused_names[0]!r}, but no corruption of kind "
            f"{' or '.join(map(repr, dict.fromkeys(kinds)))} has that setting. Remove it, or use "
            "a kind that has it; `viewlab corruptions` lists the settings of each kind."
        )
