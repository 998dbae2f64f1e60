"""The charts of a study, according to its `chart` key."""

import contextlib
from collections.abc import Callable

import pandas as pd

from viewlab.analysis.projection import Embedding2D
from viewlab.errors import RunError
from viewlab.models.protocols import Output
from viewlab.reporting.charts import Chart
from viewlab.reporting.embedding_charts import plot_projection
from viewlab.reporting.relation_charts import plot_relation_matrices, plot_scales
from viewlab.reporting.score_charts import MAX_PANELS, plot_score_curves, plot_score_heatmap
from viewlab.reporting.training_charts import plot_losses
from viewlab.reporting.uncertainty_charts import DensityPanel, plot_density_panels
from viewlab.runs.projection_cache import Projection, get_main_projection
from viewlab.runs.result import Result
from viewlab.runs.run import Run
from viewlab.studies import aggregation
from viewlab.studies.study_store import StoredStudy

type ProjectionLoader = Callable[[Projection], Embedding2D | None]
type TitledResults = list[tuple[str, Result]]

SCORE_PLOTS = {"curves": plot_score_curves, "heatmap": plot_score_heatmap}


def plot_study(
    stored_study: StoredStudy, table: pd.DataFrame, metric: str, load_projection: ProjectionLoader
) -> list[Chart]:
    """Plot the finished runs of a study.

    Parameters
    ----------
    stored_study : StoredStudy
        The study.
    table : DataFrame
        Its scores, from `stored_study.load_scores()`.
    metric : str
        The metric to plot. An empty string selects the study's default.
    load_projection : callable
        Returns the coordinates of a `Projection`, or None if they are not computed yet.

    Returns
    -------
    list of Chart
        It is empty if no run has the required output.
    """
    study = stored_study.study
    if study.chart in SCORE_PLOTS:
        metrics = aggregation.list_metrics(table, metric or study.metric)
        return [SCORE_PLOTS[study.chart](study, table, metrics[0])] if metrics else []
    results = _load_first_seed_results(stored_study)
    match study.chart:
        case "densities":
            return _plot_densities(results)
        case "convergence":
            return _plot_convergence(results)
        case "relations":
            return _plot_relations([result for _, result in results])
        case _:
            return _plot_embeddings(results, load_projection)


def _load_first_seed_results(stored_study: StoredStudy) -> TitledResults:
    """Return the title and result of each finished run among the first panels with seed 0."""
    points = [point for point in stored_study.points if point["seed"] == 0]
    results = []
    for point in points[:MAX_PANELS]:
        swept_values = [
            f"{axis} {aggregation.format_axis_value(point[axis])}"
            for axis in stored_study.study.sweep
        ]
        title = ", ".join([point["dataset"], *swept_values])
        with contextlib.suppress(RunError):
            results.append((title, Run(point["run"]).result()))
    return results


def _plot_densities(results: TitledResults) -> list[Chart]:
    panels = [
        DensityPanel(title, result, result.first_corrupted_view_index or 0)
        for title, result in results
        if result.has_output(Output.UNCERTAINTY)
    ]
    return [plot_density_panels(panels, panels[0].result.spec.model_title, 2)] if panels else []


def _plot_convergence(results: TitledResults) -> list[Chart]:
    return [
        plot_losses(result.history, f"{result.spec.model_title} on {title}", 400)
        for title, result in results
        if result.history
    ]


def _plot_relations(results: list[Result]) -> list[Chart]:
    matrix_charts = [
        plot_relation_matrices(result) for result in results if result.has_output(Output.RELATIONS)
    ]
    scale_charts = [plot_scales(result) for result in results if result.has_output(Output.SCALES)]
    return matrix_charts + scale_charts


def _plot_embeddings(results: TitledResults, load_projection: ProjectionLoader) -> list[Chart]:
    return [
        plot_projection(result, projection, "class", title=title, height=380, force_svg=True)
        for title, result in results
        if (projection := load_projection(get_main_projection(result)))
    ]
