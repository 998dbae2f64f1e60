"""Group the columns of a wide table into views by the prefixes of their names."""

import re

from viewlab.datasets.readers.read_options import resolve_name

MAX_VIEW_COUNT = 20

_DELIMITED_NAME = re.compile(r"([^\W\d_]+(?=\.)|[^\W_]+(?=[-_:/| ])).+")
_NUMBERED_NAME = re.compile(r"([^\W\d_]+)\d+")


def parse_prefix(name: str) -> str:
    """Return `"rna"` for `rna_TP53`, `rna.1` and `rna12`, and `""` for a name without a prefix."""
    match = _DELIMITED_NAME.fullmatch(name) or _NUMBERED_NAME.fullmatch(name)
    return match[1] if match else ""


def is_feature_like_name(name: str) -> bool:
    """Return whether `name` is one character or has a prefix, as `x`, `f1` and `rna_TP53` do."""
    return len(name) == 1 or bool(parse_prefix(name))


def select_by_prefix(prefix: str, names: dict[int, str]) -> list[int]:
    """Return the indices of the `names` that have `prefix`, or else of those that start with it."""
    groups = _group_by_prefix(names)
    matching_columns = [j for j, name in names.items() if name.lower().startswith(prefix.lower())]
    if matching_columns and prefix.lower() not in map(str.lower, groups):
        return matching_columns
    return groups[resolve_name(prefix, groups, "table or column prefix")]


def infer_prefix_groups(names: dict[int, str]) -> dict[str, list[int]]:
    """Map each prefix to its column indices, or return `{}` if the prefixes do not denote views.

    A group of one column counts only if there are at most three groups, of which exactly one is
    larger. There must be from 2 to `MAX_VIEW_COUNT` groups. The ungrouped columns must not
    outnumber the grouped ones, and must be at most 5 or a tenth of all columns. These conditions
    reject gene symbols, whose stems resemble prefixes.
    """
    groups = _group_by_prefix(names)
    multi_column_groups = {prefix: group for prefix, group in groups.items() if len(group) > 1}
    if len(multi_column_groups) != 1 or len(groups) > 3:
        groups = multi_column_groups
    grouped_count = sum(map(len, groups.values()))
    max_ungrouped_count = min(grouped_count, max(5, len(names) // 10))
    covers_table = len(names) - grouped_count <= max_ungrouped_count
    return groups if 1 < len(groups) <= MAX_VIEW_COUNT and covers_table else {}


def _group_by_prefix(names: dict[int, str]) -> dict[str, list[int]]:
    """Map the first spelling of each case-insensitive prefix to its column indices."""
    spellings: dict[str, str] = {}
    groups: dict[str, list[int]] = {}
    for j, name in names.items():
        if prefix := parse_prefix(name):
            groups.setdefault(spellings.setdefault(prefix.lower(), prefix), []).append(j)
    return groups
