"""The playground: a model and its ablation baseline, retrained whenever a widget changes."""

from dataclasses import dataclass
from typing import Any

import streamlit as st

from viewlab.corruptions import KINDS, Corruption
from viewlab.datasets.catalogue import CATALOGUE
from viewlab.datasets.dataset import Dataset
from viewlab.errors import DataError
from viewlab.models.protocols import Output
from viewlab.models.registry import MODELS
from viewlab.reporting import embedding_charts, relation_charts, uncertainty_charts
from viewlab.reporting.charts import Chart
from viewlab.runs.result import Result
from viewlab.runs.run import Run
from viewlab.runs.spec import RunSpec
from viewlab.runs.spec_builder import build_run_spec, rebuild_run_spec
from viewlab.settings import get_setting_spec
from viewlab.ui import active_run, components, navigation, permissions, run_forms
from viewlab.ui.live_results import CHART_HEIGHT, LiveResults
from viewlab.ui.url_widgets import UrlBoundWidgets


@dataclass(frozen=True)
class AblationBaseline:
    """A variant of a model that gives every view of every sample the same weight."""

    title: str
    model: str
    settings: dict[str, Any]


BASELINES = {
    "dua-nets": AblationBaseline("R-Nets", "r-nets", {}),
    "pdmf": AblationBaseline(
        "Plain average",
        "pdmf",
        {"fusion": "average", "evidence": False, "doubt_labels": False, "calibrate": False},
    ),
}
RANDOM_VIEW = "*"
CORRUPTION_DEFAULTS = {"strength": 6.0}  # large enough to separate a model from its baseline
METRIC_NAMES = [
    "kmeans_accuracy",
    "knn_accuracy",
    "accuracy",
    "balanced_accuracy",
    "audit_auroc",
    "label_auroc",
    "sigma_auroc",
    "pca_auroc",
]


def select_corrupted_view(widgets: UrlBoundWidgets, data: Dataset, kind: str) -> str:
    """Return the view to corrupt, or `RANDOM_VIEW`. A kind without `views` has no selector."""
    if "views" not in KINDS[kind].get_field_names():
        return RANDOM_VIEW
    titles = {name: name for name in KINDS[kind].get_supported_views(data)}
    if len(titles) > 1:
        titles[RANDOM_VIEW] = "One at random in each sample"
    return widgets.render_select(
        "view", "View to corrupt", titles, run_forms.get_default_view(data)
    )


def select_other_views(widgets: UrlBoundWidgets, data: Dataset, corrupted_view: str) -> list[str]:
    """Return the views to train on in addition to `corrupted_view`.

    If `corrupted_view` was one of them, the previously corrupted view replaces it.
    """
    state_key = f"{widgets.scope}:previous_corrupted_view"
    previous_view = st.session_state.get(state_key, corrupted_view)
    st.session_state[state_key] = corrupted_view
    if corrupted_view in (selected := widgets.get_value("with") or []):
        swapped = [previous_view if name == corrupted_view else name for name in selected]
        widgets.set_value("with", swapped)
    options = [name for name in data.views if name != corrupted_view]
    demo_views = CATALOGUE[data.name].demo_views if data.name in CATALOGUE else []
    default = [name for name in demo_views if name in options][:1]
    return widgets.render_multiselect("with", "Other views", options, default, placeholder="All")


def build_corruption(
    data: Dataset, model: str, kind: str, view: str, settings: dict[str, Any]
) -> Corruption:
    """Return the corruption of `view`, applied to the rows that suit `model`."""
    rows = "all"
    if MODELS[model].uses_labels:
        # A classifier would adapt to corrupted training rows, so its views are corrupted at test
        # time.
        rows = "train" if KINDS[kind].corrupts_labels else "test"
    if kind == "missing" and settings["fraction"] == 1 and view in data.views and rows != "test":
        raise DataError(
            f"With {view} missing from every sample, there is nothing to learn it from. Lower the "
            "share of samples, or corrupt one view at random in each."
        )
    target: dict[str, Any] = {"views": (view,)} if view in data.views else {"one_view": True}
    return Corruption.from_applicable_settings(kind=kind, rows=rows, **target, **settings)


def plot_view_reliability(result: Result, view: str) -> Chart:
    """Return the sigma density of the corrupted view or, without sigma, a chart of view weights."""
    view_index = result.first_corrupted_view_index
    if result.has_output(Output.UNCERTAINTY):
        if view_index is None:
            view_index = result.views.index(view) if view in result.views else 0
        return uncertainty_charts.plot_densities(result, [view_index], height=CHART_HEIGHT)
    if view_index is not None:
        return uncertainty_charts.plot_trust(result, CHART_HEIGHT)
    return relation_charts.plot_dimension_usage(result, height=CHART_HEIGHT)


def render_footer(result: Result) -> None:
    """Render the links to other pages, and a button that pins the run."""
    with st.container(horizontal=True, vertical_alignment="center"):
        navigation.render_page_link(result.pages[0], "Look closer", "zoom_in", run=result.id)
        navigation.render_page_link(
            "embeddings", "Pick samples on the plot", "lasso_select", run=result.id
        )
        navigation.render_page_link("lessons", "Why does it work?", "school")
        if (run := Run(result.id)).exists and not run.is_pinned:
            st.button(
                "Keep this run",
                on_click=run.pin,
                args=[permissions.get_user_id()],
                type="tertiary",
                icon=":material/bookmark:",
                help="Only the newest playground runs keep their results.",
            )


title_column, status_column = st.columns([3, 2], vertical_alignment="center")
title_column.title("What does bad data do to a model?", anchor=False)
widgets = UrlBoundWidgets("playground")
with st.sidebar:
    data = run_forms.select_dataset(widgets)
    model_titles = {
        name: MODELS[name].title
        for name in BASELINES
        if len(data.classes) > 1 or not MODELS[name].uses_labels
    }
    model = widgets.render_select("model", "Model", model_titles, widget=st.segmented_control)
    kind = widgets.render_select("kind", "Corruption", run_forms.get_corruption_titles(data))
    dataset_widgets = widgets.create_subscope(data.name)
    view = select_corrupted_view(dataset_widgets, data, kind)
    has_view_choice = view in data.views and len(data.views) > 2
    other_views = select_other_views(dataset_widgets, data, view) if has_view_choice else []
    corruption_settings = {
        name: widgets.render_setting(
            name, setting.label or name, setting, CORRUPTION_DEFAULTS.get(name, setting.default)
        )
        for name, setting in run_forms.get_corruption_settings(KINDS[kind], advanced=False).items()
    }
    color_container = st.container()
    with st.expander("More"):
        seed = widgets.render_setting("seed", "Seed", get_setting_spec(RunSpec, "seed"), 0)
        components.render_image_format_switch()

spec = build_run_spec(
    data,
    model=model,
    settings=MODELS[model].get_ground_truth_settings(data.true_relations),
    corruptions=(build_corruption(data, model, kind, view, corruption_settings | {"seed": seed}),),
    views=(view, *other_views) if other_views else (),
    seed=seed,
)
baseline = BASELINES[model]
baseline_spec = rebuild_run_spec(
    spec, data, model=baseline.model, settings={**spec.settings, **baseline.settings}
)

with status_column:
    live = LiveResults("playground")
results = live.request_results(spec, key="model", prefetch_projections=True)
baseline_results = live.request_results(baseline_spec, key="baseline", prefetch_projections=True)
Run(spec.id).touch()  # other pages open the latest run, which must not be the baseline
if not results:
    if live.poller.pending_runs:
        st.caption(
            f"Two models are training on this data: {MODELS[model].title}, which weights each "
            "view of each sample, and a baseline that weights them all equally."
        )
        if preview := run_forms.build_corruption_preview(data, spec):
            components.render_chart(preview, "playground preview")
    live.start_polling()
    raise navigation.StopPage

(result,) = results
baseline_result = baseline_results[0] if baseline_results else None
active_run.set_active_run(result.id)
# Either result can be stale while its run trains. Compare them only if both or neither are.
is_comparable = baseline_result and (result.id == spec.id) == (
    baseline_result.id == baseline_spec.id
)
components.render_scores(
    result,
    METRIC_NAMES,
    baseline=baseline_result if is_comparable else None,
    baseline_title=BASELINES[result.spec.model].title,
)
with color_container:
    color_options = list(embedding_charts.get_color_options(result))
    color_by = widgets.render_select("colour", "Colour by", color_options)

reliability_column, model_column, baseline_column = st.columns(3)
with reliability_column:
    components.render_chart(plot_view_reliability(result, view), "playground reliability")
with model_column:
    title = f"{result.spec.model_spec.title}: weighs each view"
    live.render_scatter("model", result, color_by, title)
with baseline_column:
    plotted_spec = baseline_result.spec if baseline_result else baseline_spec
    title = f"{plotted_spec.model_spec.title}: trusts all alike"
    live.render_scatter("baseline", baseline_result, color_by, title)

render_footer(result)
live.start_polling(f"{components.format_training_time(result)} Change anything to train again.")
