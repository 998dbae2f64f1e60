"""`Variable`: one array of a file, extracted from the cell arrays and structs that contain it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from viewlab.datasets.matrix_ops import is_sparse
from viewlab.datasets.readers.name_heuristics import make_natural_sort_key


@dataclass(frozen=True, eq=False)
class Variable:
    """A named array. Variables compare and hash by identity.

    Attributes
    ----------
    name : str
        The path in the file, such as `data.X1` for MATLAB's `data.X{1}`.
    values : ndarray or sparse array
        The array, without dimensions of size 1. Text has dtype object.
    cell_name : str
        The name of the cell array that contained it, or an empty string.
    """

    name: str
    values: Any
    cell_name: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind == "O"

    @property
    def is_matrix(self) -> bool:
        """Whether it is numeric and has at least two dimensions."""
        return len(self.shape) > 1 and not self.is_text

    @property
    def field_name(self) -> str:
        """The last component of `name`, without the enclosing structs."""
        return self.name.rpartition(".")[2]

    @property
    def series_key(self) -> str:
        """A key common to the members of a cell array, or to numbered variables such as X1, X2."""
        return self.cell_name or re.sub(r"\d+", "#", self.name)

    def __str__(self) -> str:
        return f"{self.name} ({'×'.join(map(str, self.shape))})"


def flatten_variables(name: str, value: Any, cell_name: str = "") -> Iterator[Variable]:
    """Yield each array in `value`, which may nest structs (dicts) and cell arrays (lists)."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from flatten_variables(f"{name}.{key}" if name else key, member, cell_name)
    elif isinstance(value, list) and (vector := _convert_scalar_cells(value)) is not None:
        yield from flatten_variables(name, vector, cell_name)
    elif isinstance(value, list):
        separator = "_" if name[-1].isdigit() else ""
        for number, member in enumerate(value, 1):
            yield from flatten_variables(f"{name}{separator}{number}", member, cell_name or name)
    elif is_sparse(value):
        if min(value.shape) > 1:
            yield Variable(name, value, cell_name)
        else:
            yield from flatten_variables(name, value.toarray(), cell_name)
    elif isinstance(value, np.ndarray) and value.size > 1:
        value = value.squeeze()
        if value.dtype.kind in "US":
            value = np.char.strip(value.astype(str)).astype(object)
            value[value == ""] = None
            yield Variable(name, value, cell_name)
        elif value.dtype.kind in "biufc":
            yield Variable(name, value, cell_name)


def sort_variables(variables: list[Variable]) -> list[Variable]:
    """Return `variables` in file order, except that numbered variables are sorted by number."""
    first_indices: dict[str, int] = {}
    for index, variable in enumerate(variables):
        first_indices.setdefault(variable.series_key, index)

    def make_sort_key(variable: Variable) -> tuple[int, list[str | int]]:
        name_key = [] if variable.cell_name else make_natural_sort_key(variable.name)
        return first_indices[variable.series_key], name_key

    return sorted(variables, key=make_sort_key)


def _convert_scalar_cells(cells: list[Any]) -> np.ndarray | None:
    """Return a cell array of scalars as a vector, or else None. An empty cell is missing."""
    if not any(map(np.isscalar, cells)):
        return None
    if not all(np.isscalar(cell) or getattr(cell, "size", 1) == 0 for cell in cells):
        return None
    missing_value = "" if any(isinstance(cell, str) for cell in cells) else np.nan
    return np.array([cell if np.isscalar(cell) else missing_value for cell in cells])
