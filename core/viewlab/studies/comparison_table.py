"""A study as a table for a paper: one row per model or published method, one column per dataset."""

import html
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from viewlab.analysis.metrics import METRICS, Metric
from viewlab.studies import aggregation
from viewlab.studies.definition import Study, get_label
from viewlab.studies.paired_tests import SIGNIFICANCE_LEVEL, compute_paired_differences
from viewlab.studies.sweep import format_axis_title
from viewlab.text import escape_labels, escape_latex

MAX_COLUMNS = 8  # a table with more is transposed
MAX_COLUMN_NAME_LENGTH = 200
TEST_DESCRIPTION = "in a paired t-test at 5%, corrected for the number of comparisons of that score"


@dataclass(frozen=True)
class Cell:
    """One formatted score."""

    mean: str
    sd: str  # empty if there is one seed, or none was published
    is_best: bool  # among the measured scores at its point
    differs_from: str  # the title of the reference model if the difference is significant, else ""


@dataclass(frozen=True)
class ComparisonTable:
    """A formatted table of scores.

    Attributes
    ----------
    title, caption : str
    row_header : str
        The heading of the first column: "model", or the swept axis if the table is transposed.
    sections : dict
        The cells, by section heading, row name and column name. A sole section's heading is empty.
    """

    title: str
    caption: str
    row_header: str
    sections: dict[str, dict[str, dict[str, Cell]]]

    @cached_property
    def columns(self) -> list[str]:
        """The column names, in order of first appearance."""
        rows = [cells for section in self.sections.values() for cells in section.values()]
        return list(dict.fromkeys(column for cells in rows for column in cells))

    def to_frame(self) -> pd.DataFrame:
        """Return the table as strings, for a page or a terminal."""
        rows = [
            [heading, row_name, *(_format_text_cell(cells.get(column)) for column in self.columns)]
            for heading, section in self.sections.items()
            for row_name, cells in section.items()
        ]
        # `escape_labels` makes the names unique. Its HTML escapes are not needed here.
        names = escape_labels(["where", self.row_header, *self.columns], MAX_COLUMN_NAME_LENGTH)
        frame = pd.DataFrame(rows, columns=list(map(html.unescape, names)))
        return frame if any(self.sections) else frame.iloc[:, 1:]

    def to_latex(self) -> str:
        """Return the table as a LaTeX `table*` environment that uses `booktabs`."""
        column_count = len(self.columns)
        body = []
        for heading, section in self.sections.items():
            body.append(r"    \midrule")
            if heading:
                emphasized = rf"\emph{{{escape_latex(heading)}}}"
                spanning_cell = rf"\multicolumn{{{column_count + 1}}}{{l}}{{{emphasized}}}"
                body.append(_format_latex_row(spanning_cell))
            for row_name, cells in section.items():
                scores = [_format_latex_cell(cells.get(column)) for column in self.columns]
                body.append(_format_latex_row(escape_latex(row_name), *scores))
        caption = f"{escape_latex(self.title)}. {escape_latex(self.caption)}"
        lines = [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table*}",
            r"  \centering\small",
            rf"  \caption{{{caption} Bold: the best measured.}}",
            rf"  \begin{{tabular}}{{l{'c' * column_count}}}",
            r"    \toprule",
            _format_latex_row(*map(escape_latex, [self.row_header.capitalize(), *self.columns])),
            *body,
            r"    \bottomrule",
            r"  \end{tabular}",
            r"\end{table*}",
        ]
        return "\n".join(lines) + "\n"


def build_comparison_table(study: Study, table: pd.DataFrame, metric: str) -> ComparisonTable:
    """Arrange a study's scores, and any published scores, as a table for a paper.

    The columns are the datasets or, if there is one dataset, the values of the first swept axis.
    With more than `MAX_COLUMNS` of them, the table is transposed, so the columns are the models.
    Each combination of the other coordinates is a section.

    Parameters
    ----------
    study : Study
    table : pandas.DataFrame
        The tidy table of `StoredStudy.load_scores`.
    metric : str
        The metric to show. If the published table has it, all of that table's metrics are shown.

    Returns
    -------
    ComparisonTable
    """
    metrics = aggregation.list_comparison_metrics(study, table, metric)
    has_one_dataset = table["dataset"].nunique() == 1
    column_axis = next(iter(study.sweep)) if study.sweep and has_one_dataset else "dataset"
    other_axes = [axis for axis in ("dataset", *study.sweep) if axis != column_axis]
    section_axes = [axis for axis in other_axes if table[axis].nunique() > 1]
    is_transposed = table[column_axis].nunique() > MAX_COLUMNS
    dataset_titles = {
        get_label(entry): entry.published or get_label(entry) for entry in study.datasets
    }

    def format_coordinate(axis: str, row: dict[str, Any]) -> str:
        if axis == "dataset":
            return dataset_titles[row[axis]]
        value = aggregation.format_axis_value(row[axis])
        is_row_header = is_transposed and axis == column_axis
        return value if is_row_header else f"{format_axis_title(axis)} {value}"

    sections: dict[str, dict[str, dict[str, Cell]]] = {}
    footnotes = set()
    for name in metrics:
        metric_heading = [METRICS[name].title] if len(metrics) > 1 else []
        for row, cell in _iterate_cells(study, table, name):
            heading = metric_heading + [format_coordinate(axis, row) for axis in section_axes]
            row_name, column_name = row["title"], format_coordinate(column_axis, row)
            if is_transposed:
                row_name, column_name = column_name, row_name
            sections.setdefault(", ".join(heading), {}).setdefault(row_name, {})[column_name] = cell
            if cell.differs_from:
                footnotes.add(f"*: differs from {cell.differs_from} {TEST_DESCRIPTION}.")
            if row["source"] == "published":
                footnotes.add(aggregation.PUBLISHED_SCORES_NOTE)

    constant_coordinates = [
        format_coordinate(axis, table.iloc[0].to_dict())
        for axis in other_axes
        if axis not in section_axes
    ]
    caption = _format_caption(table, metrics, constant_coordinates, sorted(footnotes))
    row_header = format_axis_title(column_axis) if is_transposed else "model"
    return ComparisonTable(study.title, caption, row_header, sections)


def _iterate_cells(
    study: Study, table: pd.DataFrame, metric: str
) -> Iterator[tuple[dict[str, Any], Cell]]:
    """Yield each row of `aggregation.aggregate_with_published`, with its cell."""
    metric_spec = METRICS[metric]
    summary = aggregation.aggregate_with_published(study, table, metric)
    point_columns = ["dataset", *study.sweep]
    differences = compute_paired_differences(table, metric)
    significant = differences[differences["p"] < SIGNIFICANCE_LEVEL]
    references = {
        tuple(key): reference
        for *key, reference in significant[[*point_columns, "model", "against"]].to_numpy()
    }
    # Larger is better after this multiplication. A metric without a direction has no best score.
    signed_means = metric_spec.direction * summary["mean"].where(summary["source"] == "measured")
    maxima = signed_means.groupby([summary[column] for column in point_columns]).transform("max")
    best_mask = (signed_means == maxima) & bool(metric_spec.direction)
    for row, is_best in zip(summary.to_dict("records"), best_mask, strict=True):
        reference = references.get(tuple(row[column] for column in (*point_columns, "title")), "")
        mean, sd = _format_score(row["mean"], metric_spec), _format_score(row["sd"], metric_spec)
        yield row, Cell(mean, sd, is_best, reference)


def _format_caption(
    table: pd.DataFrame, metrics: list[str], constant_coordinates: list[str], footnotes: list[str]
) -> str:
    first_metric = METRICS[metrics[0]]
    subject = "Scores" if len(metrics) > 1 else first_metric.title
    if first_metric.is_percentage:
        subject += " in percent"
    seeds = aggregation.describe_seed_count(aggregation.aggregate_over_seeds(table, metrics[0]))
    sentences = [
        f"{', '.join([subject, *constant_coordinates])}: mean and standard deviation over {seeds}.",
        aggregation.describe_splits(table, metrics[0]),
        *footnotes,
    ]
    return " ".join(filter(None, sentences))


def _format_score(value: float, metric: Metric) -> str:
    if pd.isna(value):
        return ""
    return f"{100 * value:.2f}" if metric.is_percentage else f"{value:.3f}"


def _format_text_cell(cell: Cell | None) -> str:
    if cell is None:
        return "–"
    sd = f" ± {cell.sd}" if cell.sd else ""
    star = "*" if cell.differs_from else ""
    return f"{cell.mean}{sd}{star}"


def _format_latex_cell(cell: Cell | None) -> str:
    if cell is None:
        return "--"
    mean = rf"\mathbf{{{cell.mean}}}" if cell.is_best else cell.mean
    sd = rf" \pm {cell.sd}" if cell.sd else ""
    star = "^{*}" if cell.differs_from else ""
    return f"${mean}{sd}{star}$"


def _format_latex_row(*cells: str) -> str:
    return "    " + " & ".join(cells) + r" \\"
