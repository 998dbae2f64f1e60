"""Exports a study's table or figure. The library, the command line and the app share this code."""

from collections.abc import Sequence
from pathlib import Path

from viewlab.errors import RunError, SettingError
from viewlab.reporting.study_charts import ProjectionLoader, plot_study
from viewlab.runs.projection_cache import Projection
from viewlab.storage.io import write_output
from viewlab.studies import aggregation
from viewlab.studies.comparison_table import build_comparison_table
from viewlab.studies.study_store import StoredStudy
from viewlab.text import encode_csv

TABLE_FORMATS = ("csv", "tex")
FIGURE_FORMATS = ("pdf", "svg", "png", "html")


def get_file_format(path: str | Path, formats: Sequence[str]) -> str:
    """Return the lower-case extension of `path`, or raise a `SettingError` if not in `formats`."""
    extension = Path(path).suffix.lower().removeprefix(".")
    if extension not in formats:
        extensions = ", ".join(f".{file_format}" for file_format in formats)
        raise SettingError(
            f"{Path(path).name} cannot be written: its name must end in one of {extensions}."
        )
    return extension


def render_study(
    stored_study: StoredStudy,
    file_format: str,
    metric: str = "",
    load_projection: ProjectionLoader = Projection.load_or_compute,
) -> bytes:
    """Return the contents of the file that `export_study` writes for `file_format`.

    `load_projection` is passed to `plot_study`.
    """
    if file_format == "csv":
        return encode_csv(stored_study.table())
    study, table = stored_study.study, stored_study.load_scores()
    if file_format == "tex":
        metric = stored_study.select_metric(table, metric)
        return build_comparison_table(study, table, metric).to_latex().encode()
    if metric:
        metric = stored_study.select_metric(table, metric)
    charts = plot_study(stored_study, table, metric, load_projection)
    if not charts:
        reason = aggregation.NO_SCORES_MESSAGE if table.empty else ""
        raise RunError(f"There is nothing to draw. {reason}".strip())
    if file_format == "html":
        from viewlab.reporting.html_report import render_page

        return render_page(study.title, [study.note], charts).encode()
    from viewlab.reporting.matplotlib_export import render_charts

    return render_charts(charts, file_format)


def export_study(study: StoredStudy, path: str | Path, metric: str = "") -> None:
    """Write a study's table or figure to a file.

    Parameters
    ----------
    study : StoredStudy
        A study that `viewlab.study` or `viewlab.open_study` returned.
    path : str or Path
        The output file, which is overwritten. Its extension selects the content: `.csv` is the
        long-format table of all scores, `.tex` is a LaTeX table that compares the models, and
        `.pdf`, `.svg`, `.png` and `.html` are the figure.
    metric : str, optional
        The score in the LaTeX table or the figure. The default is the study's first score.

    Raises
    ------
    SettingError
        If the extension is not supported, or the study has no such metric.
    RunError
        If a figure is requested and there is nothing to draw.

    Examples
    --------
    >>> study = vl.study(datasets=["handwritten"], models=["pdmf", "svm"], seeds=3)
    >>> vl.export_study(study, "table.tex", metric="macro_f1")
    """
    file_format = get_file_format(path, (*TABLE_FORMATS, *FIGURE_FORMATS))
    write_output(path, render_study(study, file_format, metric))
