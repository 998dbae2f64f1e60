"""The charts of each model output, which reports and run comparisons both show."""

from collections.abc import Callable
from functools import partial

from viewlab.models.protocols import Output
from viewlab.reporting import relation_charts, training_charts, uncertainty_charts
from viewlab.reporting.charts import Chart
from viewlab.runs.result import Result

type PlotFunction = Callable[[Result], Chart | None]

FULL_WIDTH_PLOTS: dict[Output, list[PlotFunction]] = {
    Output.UNCERTAINTY: [uncertainty_charts.plot_densities],
    Output.TRUST: [uncertainty_charts.plot_trust],
    Output.RELATIONS: [
        relation_charts.plot_dimension_usage,
        relation_charts.plot_relation_matrices,
    ],
    Output.SCALES: [relation_charts.plot_scales, relation_charts.plot_view_costs],
    Output.PREDICTIONS: [training_charts.plot_confusion_matrix],
    Output.PROBABILITIES: [training_charts.plot_reliability_diagram],
}
NARROW_PLOTS: dict[Output, list[PlotFunction]] = {
    Output.RELATIONS: [partial(relation_charts.plot_dimension_usage, height=330)],
    Output.SCALES: [partial(relation_charts.plot_scales, column_count=1)],
}


def plot_outputs(result: Result, is_narrow: bool = False) -> list[Chart]:
    """Plot the outputs of a run.

    Parameters
    ----------
    result : Result
        The run.
    is_narrow : bool
        Whether to return only the charts that fit one column of a comparison.

    Returns
    -------
    list of Chart
    """
    plots_by_output = NARROW_PLOTS if is_narrow else FULL_WIDTH_PLOTS
    charts = [
        plot(result)
        for output, plots in plots_by_output.items()
        if result.has_output(output)
        for plot in plots
    ]
    return [chart for chart in charts if chart is not None]
