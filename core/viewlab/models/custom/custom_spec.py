"""The description of a custom estimator. Reading one runs none of the estimator's code."""

import ast
import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Self

from viewlab.errors import RunError, SettingError
from viewlab.models.protocols import ModelSpec, Output
from viewlab.settings import Setting

ADAPTER_VERSION = 1  # increment it when a change to the adapter alters a run's outputs

SCALING_SETTING = Setting(
    "none",
    "none: the views are not scaled. Any other value applies viewlab's scaling, and imputes "
    "missing values with the mean.",
    choices=("none", "adaptive", "standard", "robust"),
)


def to_literal(value: Any) -> Any:
    """Convert `value` to None, a bool, a finite number, a string or a tuple of those.

    Raises
    ------
    ValueError
        If `value` has no such representation.
    """
    if value is None or isinstance(value, bool) or type(value) is str:
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    if isinstance(value, tuple | list):
        return tuple(map(to_literal, value))
    raise ValueError(value)


@dataclass(frozen=True)
class EstimatorParameter(Setting):
    """A parameter of a custom estimator. Any literal is accepted; the estimator validates it."""

    @property
    def rule(self) -> str:
        return "a number, text, True, False, None or a tuple of those"

    def validate(self, name: str, value: Any) -> Any:
        try:
            return to_literal(value)
        except ValueError:
            raise SettingError(f"{name} must be {self.rule}, not {value!r}.") from None

    def parse(self, name: str, text: str) -> Any:
        if text == self.default:  # a string default, such as "1", stays a string
            return text
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return to_literal(ast.literal_eval(text))
        return {"true": True, "false": False}.get(text, text)


@dataclass(frozen=True, kw_only=True)
class CustomModelSpec(ModelSpec):
    """The description of a custom estimator.

    Each run stores `to_record()`, so it can be opened where the estimator's code is unavailable.

    Attributes
    ----------
    output_names : tuple of str
        The values of the `Output` members that the estimator provides.
    parameters : dict
        The default of each parameter whose value is a literal.
    digest : str
        The hash of the estimator's code and parameters.
    get_estimator : callable or None
        Returns the unfitted estimator. It is None if this process cannot train the model.
    get_payload : callable or None
        Returns the estimator, serialised for another process.
    """

    output_names: tuple[str, ...]
    parameters: dict[str, Any]
    digest: str
    get_estimator: Callable[[], Any] | None = field(default=None, compare=False, repr=False)
    get_payload: Callable[[], str] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_record(cls, record: Mapping[str, Any], payload: str | None = None) -> Self:
        """Invert `to_record`. Training requires `payload`, which is deserialised on first use."""

        @functools.cache
        def load_estimator() -> Any:
            from viewlab.models.custom.pickling import deserialize_estimator

            return deserialize_estimator(str(payload))

        return cls(
            title=record["title"],
            summary=record["summary"],
            uses_labels=record["uses_labels"],
            output_names=tuple(record["gives"]),
            parameters={name: to_literal(value) for name, value in record["parameters"].items()},
            digest=record["digest"],
            get_estimator=None if payload is None else load_estimator,
            get_payload=None if payload is None else lambda: payload,
        )

    def to_record(self) -> dict[str, Any]:
        """Return the JSON-serialisable dict that is stored with a run."""
        return {
            "title": self.title,
            "summary": self.summary,
            "uses_labels": self.uses_labels,
            "gives": self.output_names,
            "parameters": self.parameters,
            "digest": self.digest,
        }

    @functools.cached_property
    def options(self) -> dict[str, Setting]:
        options: dict[str, Setting] = {
            name: EstimatorParameter(default, f"A parameter of {self.title}.")
            for name, default in self.parameters.items()
        }
        options.setdefault("scaling", SCALING_SETTING)
        return options

    def get_outputs(self, preset: str, settings: Mapping[str, Any]) -> frozenset[Output]:
        return frozenset(map(Output, self.output_names))

    def get_version(self) -> str:
        return f"{self.digest} {ADAPTER_VERSION}"

    def build(self, preset: str, settings: Mapping[str, Any], **run_parameters: Any) -> Any:
        from viewlab.models.custom.adapter import adapt_estimator

        if self.get_estimator is None:
            raise RunError(f"The code of {self.title} is not stored with its runs.")
        parameters = {name: value for name, value in settings.items() if name in self.parameters}
        # If the estimator has a parameter called `scaling`, the setting refers to that parameter.
        scaling = "none" if "scaling" in self.parameters else settings.get("scaling", "none")
        return adapt_estimator(self.get_estimator(), parameters, scaling, **run_parameters)
