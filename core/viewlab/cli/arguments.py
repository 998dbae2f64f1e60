"""Conversion of the flags that several commands share to datasets, settings and corruptions."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from viewlab.cli.parser import format_flag
from viewlab.corruptions import KINDS, Corruption, get_all_setting_specs, get_kind_setting
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.loader import as_dataset, is_dataset_name, load
from viewlab.errors import SettingError
from viewlab.preprocessing.settings import TOP_FEATURE_COUNT
from viewlab.settings import get_setting_spec

READER_OPTIONS = ("labels", "id_column", "samples_in", "annotations", "decimal")
CORRUPTION_OPTIONS = ("rows", "absolute", "one_view")  # apply to every kind that has the setting

CorruptionRecord = dict[str, Any]  # the keyword arguments of `Corruption`


def load_dataset(arguments: Namespace, select_views: bool = True) -> Dataset:
    """Load the dataset that the command names, with its reader options.

    If `select_views` is false, `--views` is not applied to a stored or catalogue dataset. The run
    selects the views instead, so that no second copy of the dataset is stored.
    """
    options: dict[str, Any] = {
        name: False if str(value).lower() == "none" else value
        for name in READER_OPTIONS
        if (value := getattr(arguments, name))
    }
    source = arguments.data[0] if len(arguments.data) == 1 else arguments.data
    views = arguments.views if select_views or not is_dataset_name(source) else None
    return as_dataset(load(source, views=views, **options))


def check_writable(*paths: str | None) -> None:
    """Raise a `SettingError` if an output path is a directory, or its parent does not exist."""
    for path in filter(None, paths):
        if Path(path).is_dir() or not Path(path).absolute().parent.is_dir():
            raise SettingError(f"{path} cannot be written. Name a file in an existing directory.")


def parse_assignments(assignments: list[str], flag: str) -> dict[str, str]:
    """Return the values of the `NAME=VALUE` arguments of `flag`, by name."""
    for assignment in assignments:
        if "=" not in assignment:
            raise SettingError(f"{flag} takes NAME=VALUE, not {assignment!r}.")
    return dict(assignment.rsplit("=", 1) for assignment in assignments)


def parse_preprocessing(arguments: Namespace) -> dict[str, Any]:
    """Return a run's `views`, `log1p` and `most_variable`. See `load_dataset` for the views."""
    is_stored = len(arguments.data) == 1 and is_dataset_name(arguments.data[0])
    feature_counts = {
        view: TOP_FEATURE_COUNT.parse("--keep", count)
        for view, count in parse_assignments(arguments.keep, "--keep").items()
    }
    return {
        "views": tuple(arguments.views or ()) if is_stored else (),
        "log1p": arguments.log1p,
        "most_variable": feature_counts,
    }


def build_corruptions(arguments: Namespace, data: Dataset) -> list[Corruption]:
    """Return the command's corruptions. Those without a `seed` setting use `--seed`."""
    records = apply_corruption_options(arguments, parse_corruptions(arguments, data))
    return [Corruption(**{"seed": arguments.seed} | record) for record in records]


def parse_corruptions(arguments: Namespace, data: Dataset) -> list[CorruptionRecord]:
    """Return one record for each `--noise` and each `--corrupt`."""
    raw_records = [*map(_split_noise, arguments.noise), *map(_split_corrupt, arguments.corrupt)]
    return [
        {name: _parse_corruption_value(name, text, data) for name, text in record.items()}
        for record in raw_records
    ]


def apply_corruption_options(
    arguments: Namespace, records: list[CorruptionRecord], swept_kinds: Sequence[str] = ()
) -> list[CorruptionRecord]:
    """Return `records` with each of `CORRUPTION_OPTIONS` added to those whose kind has it.

    `swept_kinds` are the kinds that a study substitutes in the first record. A `SettingError` is
    raised for an option that no kind has, because it would have no effect.
    """
    options = {name: value for name in CORRUPTION_OPTIONS if (value := getattr(arguments, name))}
    unused_options = set(options)
    all_kinds: list[str] = []
    updated_records = []
    for index, record in enumerate(records):
        kinds = swept_kinds if index == 0 and swept_kinds else [record.get("kind", "noise")]
        field_names = {name for kind in kinds for name in KINDS[kind].get_field_names()}
        applicable = {name: value for name, value in options.items() if name in field_names}
        updated_records.append(applicable | record)
        unused_options -= applicable.keys()
        all_kinds += kinds
    if unused_options:
        name = min(unused_options)
        reason = (
            f"none of the corruptions ({', '.join(dict.fromkeys(all_kinds))}) has the setting "
            f"{name!r}. Remove it"
            if records
            else "the command has no corruption. Remove it, or add --noise or --corrupt"
        )
        raise SettingError(f"{format_flag(name)} has no effect, because {reason}.")
    return updated_records


def format_corrupt_usage(corruption_class: type[Corruption]) -> str:
    """Return the syntax of `--corrupt` for one kind, such as `swap:VIEW:FRACTION[:NAME=VALUE…]`."""
    placeholders = [
        "VIEW" if name == "views" else name.upper() for name in corruption_class.positional_settings
    ]
    return ":".join([corruption_class.kind, *placeholders]) + "[:NAME=VALUE…]"


def _split_noise(text: str) -> dict[str, str]:
    """Split `VIEW:STRENGTH:FRACTION` into unparsed values, by setting."""
    if text.count(":") < 2:
        raise SettingError(
            f"--noise takes VIEW:STRENGTH:FRACTION, as in pixels:2:0.5, not {text!r}."
        )
    views, strength, fraction = text.rsplit(":", 2)
    return {"kind": "noise", "views": views, "strength": strength, "fraction": fraction}


def _split_corrupt(text: str) -> dict[str, str]:
    """Split `KIND:VIEW:FRACTION:NAME=VALUE` into unparsed values. A view may contain colons."""
    kind, *parts = text.split(":")
    corruption_class = KINDS[get_kind_setting().parse("kind", kind)]
    keyword_values = {}
    while parts and "=" in parts[-1]:
        name, _, value = parts.pop().partition("=")
        get_setting_spec(corruption_class, name)  # raises if the kind lacks the setting
        keyword_values[name] = value
    names = corruption_class.positional_settings
    values = ":".join(parts).rsplit(":", len(names) - 1) if parts else []
    if len(values) < len(names) and (values or "views" in names):
        usage = format_corrupt_usage(corruption_class)
        raise SettingError(f"--corrupt takes {usage}, not {text!r}.")
    positional_values = dict(zip(names, values, strict=False))
    return {"kind": corruption_class.kind, **positional_values, **keyword_values}


def _parse_corruption_value(name: str, text: str, data: Dataset) -> Any:
    if name == "kind":
        return text
    if name != "views":
        return get_all_setting_specs()[name].parse(name, text)
    if text in data.views:  # a view may be named "all", or have a comma in its name
        return [text]
    return [] if text == "all" else text.split(",")
