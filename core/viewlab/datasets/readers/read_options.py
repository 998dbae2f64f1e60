"""The options that override a reader's heuristics, and the values that a form can offer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from viewlab.datasets.readers.name_heuristics import format_names
from viewlab.errors import Argument, DataError


@dataclass(frozen=True)
class ReadOptions:
    """The validated keyword arguments of `read_source`, which documents them."""

    views: Sequence[str] | Mapping[str, Sequence[str]] | None = None
    labels: str | Literal[False] | None = None
    id_column: str | Literal[False] | None = None
    samples_in: str | Mapping[str, str] | None = None
    annotations: Sequence[str] = ()
    decimal: str | None = None

    def __post_init__(self) -> None:
        for parameter in ("views", "annotations"):
            if isinstance(value := getattr(self, parameter), str):
                object.__setattr__(self, parameter, [value])
        samples_in = self.samples_in
        for orientation in samples_in.values() if isinstance(samples_in, Mapping) else [samples_in]:
            if orientation not in (None, "rows", "columns"):
                raise _make_value_error("samples_in", "'rows' or 'columns'", orientation)
        if self.decimal not in (None, ".", ","):
            raise _make_value_error("decimal", "'.' or ','", self.decimal)
        for parameter in ("labels", "id_column"):
            value = getattr(self, parameter)
            if not isinstance(value, str | None) and value is not False:
                raise _make_value_error(parameter, "a name or False", type(value))

    @cached_property
    def non_feature_names(self) -> set[str]:
        """The names in `labels` and `annotations`, in lower case."""
        return {name.lower() for name in (self.labels, *self.annotations) if name}

    def get_orientation(self, name: str) -> str | None:
        """Return the value of `samples_in` for the table or variable `name`, if it has one."""
        if isinstance(self.samples_in, Mapping):
            return self.samples_in.get(name)
        return self.samples_in


@dataclass(frozen=True)
class OptionChoices:
    """The values that the keyword arguments of `read_source` accept for one source.

    Attributes
    ----------
    kind : {"arrays", "tables", "annotated", "tenx", "activities", "images"}
        The kind of source.
    views : list of str
        The names that `views` accepts in a list.
    labels : list of str
        The names that `labels` accepts.
    columns : list of str
        The columns of a single wide table, which `views` accepts in a dict.
    tables : list of str
        The tables or variables, which `samples_in` accepts as the keys of a dict.
    id_columns : list of str
        The names that `id_column` accepts.
    annotations : list of str
        The names that `annotations` accepts.
    """

    kind: str
    views: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    id_columns: list[str] = field(default_factory=list)
    annotations: list[str] = field(default_factory=list)


def resolve_name(requested: str, names: Iterable[str], description: str) -> str:
    """Return the entry of `names` that matches `requested`, exactly or else in any letter case.

    Raises
    ------
    DataError
        If there is no such entry. `description` is the noun for an entry in the message.
    """
    names = list(names)
    if requested in names:
        return requested
    for name in names:
        if name.lower() == str(requested).lower():
            return name
    raise DataError(
        f"There is no {description} {requested!r}. Choose from: {format_names(names, 20)}."
    )


def _make_value_error(parameter: str, expected: str, actual: object) -> DataError:
    """Return the error for an invalid value of `parameter`."""
    return DataError("The value of ", Argument(parameter), f" must be {expected}, not {actual!r}.")
