"""Settings declared once, as dataclass fields, for validation, forms and command-line flags."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from viewlab.errors import SettingError

MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Setting:
    """The specification of one setting.

    Attributes
    ----------
    default : object
        The default value. For a number, its type decides between int and float.
    help : str
        The description in forms and in command-line help.
    low, high : float
        The inclusive range of a number. Ignored if `choices` is given.
    choices : tuple
        The allowed values of a categorical setting.
    label : str
        The label of its widget in a form.
    slider_range : tuple of (maximum, step), optional
        If given, forms show a slider instead of a number input.
    advanced : bool
        Whether compact forms omit the setting.
    """

    default: Any
    help: str
    low: float = 0
    high: float = 0
    choices: tuple[Any, ...] = ()
    label: str = ""
    slider_range: tuple[float, float] | None = None
    advanced: bool = False

    @property
    def rule(self) -> str:
        """The allowed values, as a phrase for messages."""
        if self.choices:
            return "one of " + ", ".join(map(repr, self.choices))
        type_name = "an integer" if isinstance(self.default, int) else "a number"
        return f"{type_name} from {self.low:,} to {self.high:,}"

    def validate(self, name: str, value: Any) -> Any:
        """Return `value` as a built-in type, or raise a `SettingError` that states the rule."""
        if self.choices:
            if value in self.choices:
                return self.choices[self.choices.index(value)]
        else:
            number_type = Integral if isinstance(self.default, int) else Real
            is_number = isinstance(value, number_type) and not isinstance(value, bool)
            if is_number and self.low <= value <= self.high:
                return type(self.default)(value)
        raise SettingError(f"{name} must be {self.rule}, not {value!r}.")

    def parse(self, name: str, text: str) -> Any:
        """Convert `text`, from a command line or a URL, to a validated value."""
        value: Any
        if self.choices:
            value = {str(choice).lower(): choice for choice in self.choices}.get(text.lower(), text)
        else:
            try:
                value = type(self.default)(text)
            except ValueError:
                value = text
        return self.validate(name, value)

    def coerce(self, name: str, value: Any) -> Any:
        """Parse `value` if it is a string, and validate it otherwise."""
        if isinstance(value, str):
            return self.parse(name, value.strip())
        return self.validate(name, value)


SEED = Setting(0, "The random seed. The same seed reproduces a run.", 0, MAX_SEED)


def define_setting(default: Any, help: str, low: float = 0, high: float = 0, **options: Any) -> Any:
    """Return a dataclass field whose metadata is a `Setting` with these arguments."""
    if isinstance(default, bool):
        options["choices"] = (True, False)
    setting = Setting(default, help, low, high, **options)
    return field(default=default, metadata={"setting": setting})


def get_setting_specs(owner: Any) -> dict[str, Setting]:
    """Return the settings that the dataclass, or dataclass instance, `owner` declares."""
    return {f.name: f.metadata["setting"] for f in fields(owner) if "setting" in f.metadata}


def get_setting_spec(owner: Any, name: str) -> Setting:
    """Return the setting `name` of `owner`, or raise a `SettingError` that lists valid names."""
    specs = get_setting_specs(owner)
    if name not in specs:
        raise SettingError(f"There is no setting {name!r}. Choose from: {', '.join(specs)}.")
    return specs[name]


def validate_settings(owner: Any, values: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Validate `values`, by default the attributes of `owner`, against the specs of `owner`."""
    if values is None:
        values = {name: getattr(owner, name) for name in get_setting_specs(owner)}
    return {name: get_setting_spec(owner, name).validate(name, v) for name, v in values.items()}


def get_non_default_values(
    values: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the items of `values` that differ from `defaults` in value or in type.

    Types are compared because scikit-learn treats 1 and 1.0 differently.
    """
    return {
        name: value
        for name, value in values.items()
        if name not in defaults or (type(value), value) != (type(defaults[name]), defaults[name])
    }


def normalize_settings(instance: Any) -> None:
    """Validate a frozen dataclass's settings and cast them in place, so 2 and 2.0 hash equally."""
    for name, value in validate_settings(instance).items():
        object.__setattr__(instance, name, value)
