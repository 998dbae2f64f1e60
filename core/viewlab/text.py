"""Escaping of user-supplied text for pages, charts and files, and formatting of quantities."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

# Streamlit converts these to links, emoji or arrows even when their characters are escaped.
_AUTOFORMATTED = re.compile(r":\S|www\.|\S@\S|--|->|<-|[<>~]=", re.IGNORECASE)
_FORMULA = re.compile(r"[\s]*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+\.?\d*(e[+-]?\d+)?", re.IGNORECASE)
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*`'"}  # else parsed as arguments of `\\`
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def escape_markdown(text: object) -> str:
    """Escape `text` for any Streamlit element that renders Markdown."""

    def escape_word(word: str) -> str:
        if not _AUTOFORMATTED.search(word):
            return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", word)
        fence = "`" * (1 + max(map(len, re.findall("`+", word)), default=0))
        return f"{fence} {word} {fence}"

    return " ".join(map(escape_word, str(text).split()))


def escape_label(text: object, max_length: int = 200) -> str:
    """Truncate and escape `text` for a Plotly title, tick or legend, which render some HTML."""
    text = str(text)
    text = text if len(text) <= max_length else text[: max_length - 1] + "…"
    return html.escape(text, quote=False).replace("%{", "&#37;{").replace("$", "&#36;")


def escape_labels(names: Iterable[object], max_length: int) -> list[str]:
    """Apply `escape_label` to each name, and keep the labels unique, as Plotly merges equal ones.

    Names with a common prefix are truncated in the middle. Remaining duplicates get a number.
    """
    texts = list(map(str, names))
    prefix_counts = Counter(text[: max_length - 1] for text in texts)
    label_counts, labels = Counter[str](), []
    for text in texts:
        if len(text) > max_length and prefix_counts[text[: max_length - 1]] > 1:
            text = f"{text[: max_length // 2]}…{text[max_length // 2 + 1 - max_length :]}"
        label = escape_label(text, max_length)
        label_counts[label] += 1
        labels.append(label if label_counts[label] == 1 else f"{label} ({label_counts[label]})")
    return labels


def escape_latex(text: object) -> str:
    """Escape `text` for a LaTeX document."""
    printable = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    escaped = printable.translate(_LATEX_ESCAPES)
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # prevents the ligatures -- and ,,


def sanitize_file_name(text: str) -> str:
    """Convert `text` to a safe file name stem. A long one is truncated in the middle."""
    name = re.sub(r"[^\w-]+", "-", text).strip("-") or "viewlab"
    return name if len(name) <= 60 else f"{name[:34]}-{name[-25:]}"


def encode_csv(table: "pd.DataFrame") -> bytes:
    """Encode `table` as CSV. Text that a spreadsheet would evaluate gets a leading apostrophe."""

    def escape_cell(value: object) -> object:
        if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
            return f"'{value}"
        return value

    escaped = table.copy()
    for index, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biuf":
            escaped.isetitem(index, table.iloc[:, index].astype(object).map(escape_cell))
    return escaped.rename(columns=escape_cell).to_csv(index=False, lineterminator="\n").encode()


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return a phrase such as "1 sample" or "2,000 samples"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_feature_name(names: Sequence[str] | None, index: int) -> str:
    """Return `names[index]`, or a name such as "feature 1" if a view has no feature names."""
    return names[index] if names else f"feature {index + 1}"


def format_list(names: Iterable[str], noun: str, max_count: int = 4) -> str:
    """Return a phrase such as "a and b", or "a, b, c and 5 other views" for many `names`."""
    items = list(names)
    if len(items) > max_count:
        items[max_count - 1 :] = [f"{len(items) - max_count + 1} other {noun}s"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def format_duration(seconds: float) -> str:
    """Return `seconds` rounded to seconds, minutes or hours, with its unit."""
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
