"""Results that update with the widgets. A result stays visible until the next one is ready."""

from dataclasses import dataclass, field

import streamlit as st

from viewlab.analysis.projection import Embedding2D
from viewlab.reporting import embedding_charts
from viewlab.runs.projection_cache import Projection
from viewlab.runs.result import Result
from viewlab.runs.spec import RunSpec
from viewlab.text import escape_markdown
from viewlab.ui import components, plotly_component, polling

CHART_HEIGHT = 370


@dataclass(frozen=True)
class CachedPlot:
    """The inputs of a scatter plot that has been displayed."""

    title: str
    result: Result
    embedding: Embedding2D


@dataclass
class DisplayState:
    """The results and plots that `page` displayed last, by key."""

    page: str
    results: dict[str, list[Result]] = field(default_factory=dict)
    plots: dict[str, CachedPlot] = field(default_factory=dict)


class LiveResults:
    """The runs that one page trains on demand. The page must end with `start_polling`.

    The constructor renders the container for the progress bar.

    Parameters
    ----------
    page : str
        Identifies the page. The cached results are discarded when it changes.
    """

    def __init__(self, page: str) -> None:
        self.poller = polling.JobPoller()
        self._is_stale = False
        self._status = st.container(height=48, border=False, vertical_alignment="center")
        if getattr(st.session_state.get("display_state"), "page", None) != page:
            st.session_state["display_state"] = DisplayState(page)
        self._display: DisplayState = st.session_state["display_state"]

    def request_results(
        self, *specs: RunSpec, key: str = "", prefetch_projections: bool = False
    ) -> list[Result]:
        """Return the results of `specs`, and submit the runs that have none.

        Parameters
        ----------
        *specs : RunSpec
            The runs, which are displayed together.
        key : str
            Distinguishes several calls on one page.
        prefetch_projections : bool
            Whether to queue the t-SNE of each submitted run directly after it.

        Returns
        -------
        list of Result
            One result for each spec or, until all are ready, the previous results for `key`. It is
            empty if there are none.
        """
        previous_count = len(self.poller.pending_runs)
        results = [result for spec in specs if (result := self.poller.request_result(spec))]
        submitted_runs = self.poller.pending_runs[previous_count:]
        if prefetch_projections:
            for run in submitted_runs:
                self.poller.request_projection(Projection(run.id))
        if len(results) == len(specs):
            self._display.results[key] = results
        elif submitted_runs:
            self._is_stale |= key in self._display.results
        else:  # a run failed, so the previous results would be misleading
            self._display.results.pop(key, None)
        return self._display.results.get(key, [])

    def render_scatter(self, key: str, result: Result | None, color_by: str, title: str) -> None:
        """Render the t-SNE of `result` or, until it is ready, the previous plot for `key`."""
        if result and (embedding := self.poller.request_projection(Projection(result.id))):
            self._display.plots[key] = CachedPlot(title, result, embedding)
        plot = self._display.plots.get(key)
        if plot is None:
            message = "Computing the embedding…" if self.poller.is_waiting else ""
            components.render_placeholder(message, CHART_HEIGHT)
            return
        spec = plot.result.spec
        chart = embedding_charts.plot_projection(
            plot.result,
            plot.embedding,
            color_by,
            title=plot.title,
            subtitle=f"{spec.preset} recipe, {spec.corruption_title}",
            height=CHART_HEIGHT,
            force_svg=components.get_image_format() == "svg",
        )
        plotly_component.render_updating_chart(chart, f"live:{key}")

    def start_polling(self, idle_message: str = "") -> None:
        """Show the progress of the pending jobs or, if there are none, the text `idle_message`."""
        with self._status:
            if idle_message and not self.poller.is_waiting:
                st.caption(escape_markdown(idle_message))
            self.poller.start_polling(self._render_progress)

    def _render_progress(self) -> None:
        if self.poller.pending_runs:
            suffix = " The previous result is shown." if self._is_stale else ""
            polling.render_progress_bar(self.poller.pending_runs[0], suffix)
        else:
            st.progress(1.0, "Computing t-SNE…")
