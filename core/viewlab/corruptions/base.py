"""The base class and the registry of corruptions.

Forms, command-line flags, study files and URL parameters are all generated from the subclasses.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from viewlab.datasets.dataset import Dataset
from viewlab.errors import SettingError
from viewlab.settings import MAX_SEED, Setting, define_setting, get_setting_specs

KINDS: dict[str, type["Corruption"]] = {}
DEFAULT_KIND = "noise"


@dataclass(frozen=True, init=False)
class Corruption:
    """An immutable, reproducible corruption of a dataset.

    `Corruption(kind=…)` returns an instance of the subclass that is registered for `kind`. A
    subclass declares its `kind`, `version`, `title` and settings, and implements `apply`.

    Parameters
    ----------
    kind : str, default="noise"
        The kind of corruption. `viewlab corruptions` lists the kinds and their settings.
    **settings
        The settings of that kind. Every kind has `seed`, and most have `views`, `fraction` and
        `rows`.

    Attributes
    ----------
    version : int
        Part of a run's id. Increment it when a change alters the corrupted data.
    title : str
        The name of the kind in forms.
    positional_settings : tuple of str
        The settings that follow the kind in `--corrupt KIND:…`.
    corrupts_labels : bool
        Whether the kind changes the labels instead of the views.

    Raises
    ------
    SettingError
        If `kind` lacks one of `settings`, or a value is invalid.

    Examples
    --------
    >>> str(Corruption(kind="gain", views=["pixels"], gain=0.1, fraction=0.3))
    'gain 0.1 on 30% of pixels'
    """

    kind: ClassVar[str]
    version: ClassVar[int]
    title: ClassVar[str]
    positional_settings: ClassVar[tuple[str, ...]]
    corrupts_labels: ClassVar[bool] = False

    seed: int = define_setting(
        0,
        "The seed for the choice of samples and for the noise.",
        0,
        MAX_SEED,
        label="Noise seed",
        advanced=True,
    )

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, init=False)(cls)
        if "kind" in vars(cls):
            if "version" not in vars(cls):
                raise TypeError(
                    f"{cls.__name__} declares kind={cls.kind!r} but no version, which is part of "
                    "a run's id. Add `version = 1` to the class."
                )
            KINDS[cls.kind] = cls

    def __new__(cls, *, kind: str = DEFAULT_KIND, **settings: Any) -> "Corruption":
        return super().__new__(cls._resolve_subclass(kind))

    def __init__(self, *, kind: str = DEFAULT_KIND, **settings: Any) -> None:
        field_names, specs = self.get_field_names(), get_setting_specs(self)
        for name, value in settings.items():
            if name not in field_names:
                raise SettingError(
                    f"A corruption of kind={self.kind!r} has no setting {name!r}. "
                    f"Choose from: {', '.join(field_names)}."
                )
            object.__setattr__(self, name, _validate_setting(name, value, specs))

    @classmethod
    def from_applicable_settings(cls, *, kind: str = DEFAULT_KIND, **settings: Any) -> "Corruption":
        """Create a corruption from `settings`, ignoring those that only other kinds have.

        A study that sweeps `kind`, a URL or a form holds the settings of several kinds at once.

        Parameters
        ----------
        kind : str, default="noise"
            The kind of corruption.
        **settings
            Settings of any kinds. All are validated, including those that are ignored.

        Returns
        -------
        Corruption
            An instance of the subclass that is registered for `kind`.

        Raises
        ------
        SettingError
            If no kind has one of `settings`, or a value is invalid.
        """
        subclass = cls._resolve_subclass(kind)
        specs = get_all_setting_specs() | get_setting_specs(subclass)
        values = {name: _validate_setting(name, value, specs) for name, value in settings.items()}
        field_names = subclass.get_field_names()
        return subclass(**{name: value for name, value in values.items() if name in field_names})

    @classmethod
    def _resolve_subclass(cls, kind: str) -> type["Corruption"]:
        """Return the class that is registered for `kind`, or `cls` if it is already a subclass."""
        return KINDS[get_kind_setting().validate("kind", kind)] if cls is Corruption else cls

    @classmethod
    def get_field_names(cls) -> list[str]:
        """Return the names of the kind's settings, including `views` if it has that."""
        return [field.name for field in fields(cls)]

    def to_record(self) -> dict[str, Any]:
        """Return the keyword arguments with which `Corruption` creates an equal instance."""
        return {"kind": self.kind} | {name: getattr(self, name) for name in self.get_field_names()}

    def apply(self, data: Dataset, clean: Dataset, test_rows: np.ndarray | None) -> Dataset:
        """Return a corrupted copy of `data`.

        Parameters
        ----------
        data : Dataset
            The data after any earlier corruptions.
        clean : Dataset
            The data before any corruption.
        test_rows : ndarray or None
            The test rows, as a boolean mask of shape (n_samples,) or as indices.
        """
        raise NotImplementedError

    @classmethod
    def get_supported_views(cls, data: Dataset) -> list[str]:
        """Return the names of the views of `data` that this kind can corrupt."""
        return list(data.views)

    def validate_data(self, data: Dataset) -> None:
        """Raise a `DataError` if this corruption cannot be applied to `data`."""

    @property
    def is_noop(self) -> bool:
        """Whether these settings leave the data unchanged."""
        return False

    @property
    def row_subset(self) -> str:
        """The rows that are eligible for corruption: "all", "train" or "test"."""
        return "all"

    @property
    def named_views(self) -> tuple[str, ...]:
        """The views that the settings name explicitly."""
        return ()

    def get_affected_views(self, views: Sequence[str]) -> list[str]:
        """Return the names in `views` of the views that this corruption changes."""
        return []

    def get_added_views(self, views: Sequence[str]) -> list[str]:
        """Return the names of the views that this corruption adds to a dataset with `views`."""
        return []

    def create_rng(self, *keys: str, kind: str = "") -> np.random.Generator:
        """Return a generator that is seeded by `seed`, `kind` (by default its own) and `keys`.

        It is independent of any split or permutation with the same seed. The keys are names, not
        indices, so other views and corruptions do not affect it. Changing a key changes the output.
        """
        spawn_key = [zlib.crc32(key.encode()) for key in (kind or self.kind, *keys)]
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=spawn_key))


def get_kind_setting() -> Setting:
    """Return the specification of `kind`. Its choices are the default, then the others by name."""
    kinds = sorted(KINDS, key=lambda kind: (kind != DEFAULT_KIND, kind))
    return Setting(
        DEFAULT_KIND, "The kind of corruption.", choices=tuple(kinds), label="Kind of corruption"
    )


def get_all_setting_specs() -> dict[str, Setting]:
    """Return the specification of every setting that at least one kind has."""
    return {
        name: spec
        for kind in sorted(KINDS)
        for name, spec in get_setting_specs(KINDS[kind]).items()
    }


def _validate_setting(name: str, value: Any, specs: dict[str, Setting]) -> Any:
    """Return `value` validated by `specs[name]`, or for `views`, as a tuple of unique names."""
    if name == "views":
        return tuple(dict.fromkeys([value] if isinstance(value, str) else value))
    if name not in specs:
        raise SettingError(
            f"There is no {name!r} in a corruption. Choose from: kind, views, {', '.join(specs)}."
        )
    return specs[name].validate(name, value)
