"""Infer whether the decimal mark of a table is a point or a comma."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from viewlab.errors import Argument, DataError

_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # `1,234` or `1.876`
_COMMA_GROUPED_INTEGER = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3}){2,}")  # `1,234,567`
_DECIMAL_NUMBER = re.compile(r"[-+−]?(?:[\d\s]*|[1-9][\d.,]*[.,]\d{3})([.,])\d+([eE].+)?")


@dataclass
class DecimalMarkResolver:
    """Resolves the decimal mark of each table of one source.

    The requested mark is intended for the tables that cannot be read without it, and never
    overrides a table whose numbers show only the other mark. If no table requires it, a second
    pass forces it on the tables whose numbers are all ambiguous, such as `1.876`. That pass only
    affects files with a delimiter in `consistent_delimiters`, unless the set is empty.

    Attributes
    ----------
    requested_mark : {".", ",", None}
        The user's value of `decimal`.
    is_forced : bool
        Whether this is the second pass.
    consistent_delimiters : set of str
        The delimiters of the tables that were found to use `requested_mark`.
    was_required : bool
        Whether a table could not have been read without `requested_mark`.
    was_ignored : bool
        Whether forcing `requested_mark` could change how a table is read.
    """

    requested_mark: str | None
    is_forced: bool = False
    consistent_delimiters: set[str] = field(default_factory=set)
    was_required: bool = False
    was_ignored: bool = False

    def resolve_mark(self, cells: Iterable[str], delimiter: str, origin: str) -> str:
        """Return the decimal mark of the table `origin`, from a sample of its `cells`.

        `delimiter` is "" if the table is not from a text file.
        """
        mark_counts, ambiguous_examples = _count_marks(cells)
        if self.requested_mark and mark_counts[self.requested_mark]:
            self.consistent_delimiters.add(delimiter)
            return self.requested_mark
        if any(mark_counts.values()) or not ambiguous_examples:
            return max(mark_counts, key=mark_counts.__getitem__)
        if "," in ambiguous_examples and delimiter != ";":
            if not self.requested_mark:
                raise DataError(
                    f"{origin}: {ambiguous_examples[',']} may have a decimal comma or a thousands "
                    "separator. Specify ",
                    Argument("decimal", ","),
                    " or ",
                    Argument("decimal", "."),
                    ".",
                )
            self.was_required = True
            return self.requested_mark
        default_mark = "," if "," in ambiguous_examples else "."
        is_point_certain = delimiter in ("", ",")
        if self.requested_mark == default_mark:
            self.consistent_delimiters.add(delimiter)
        elif self.requested_mark and not is_point_certain:
            self.was_ignored = True
            if self.is_forced and delimiter in (self.consistent_delimiters or {delimiter}):
                return self.requested_mark
        return default_mark


def _count_marks(cells: Iterable[str]) -> tuple[dict[str, int], dict[str, str]]:
    """Return, by mark, the number of cells that imply it and an ambiguous cell that contains it."""
    mark_counts, ambiguous_examples = {".": 0, ",": 0}, {}
    for cell in (cell.strip() for cell in cells if "." in cell or "," in cell):
        if match := _AMBIGUOUS_NUMBER.fullmatch(cell):
            ambiguous_examples[match[1]] = cell
        elif _COMMA_GROUPED_INTEGER.fullmatch(cell):
            mark_counts["."] += 1
        elif match := _DECIMAL_NUMBER.fullmatch(cell):
            mark_counts[match[1]] += 1
    return mark_counts, ambiguous_examples
