"""The lessons. Each trains its models on demand, and computes its conclusion from their results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import streamlit as st

from viewlab.corruptions import KINDS, Corruption, get_all_setting_specs
from viewlab.datasets.catalogue import CATALOGUE
from viewlab.models.registry import MODELS
from viewlab.reporting import (
    audit_charts,
    dataset_charts,
    relation_charts,
    summaries,
    uncertainty_charts,
)
from viewlab.reporting.run_text import describe_dimensions
from viewlab.runs.dataset_lookup import load_named_dataset
from viewlab.runs.fitting import apply_corruptions
from viewlab.runs.result import Result
from viewlab.runs.spec import RunSpec
from viewlab.runs.spec_builder import build_run_spec
from viewlab.settings import get_setting_spec
from viewlab.text import escape_markdown
from viewlab.ui import audit_panel, components, run_forms
from viewlab.ui.live_results import CHART_HEIGHT, LiveResults
from viewlab.ui.url_widgets import UrlBoundWidgets

# The label and slider range of each PDMF setting that a lesson exposes.
PDMF_WIDGETS = {
    "latent_dim": ("Latent dimensions", (12, 1)),
    "column_sparsity": ("Column sparsity", (0.5, 0.01)),
    "nonnegative": ("Non-negative W", None),
}


@dataclass(frozen=True)
class Lesson:
    """One entry of the lessons page.

    Attributes
    ----------
    title : str
        The label in the list of lessons.
    question : str
        The page's heading.
    text : str
        The explanation, in Markdown.
    equation : str
        The equation beside the explanation, in LaTeX.
    exercise : str
        What the student should try with the widgets.
    render : callable
        Renders the widgets in the sidebar, and the results in the main area.
    """

    title: str
    question: str
    text: str
    equation: str
    exercise: str
    render: Callable[[UrlBoundWidgets, LiveResults], None]


def _render_conclusion(*sentences: str) -> None:
    st.success(escape_markdown(" ".join(sentences)), icon=":material/lightbulb:")


def _compare_scores(
    title: str, metric: str, names: Sequence[str], results: Sequence[Result]
) -> str:
    """Return a sentence that compares `metric`, called `title`, between two named `results`."""
    scores = [result.metrics[metric] for result in results]
    return summaries.format_comparison(title, *zip(names, scores, strict=True))


def _compare_kmeans_accuracy(names: Sequence[str], results: Sequence[Result]) -> str:
    return _compare_scores("k-means accuracy", "kmeans_accuracy", names, results)


def _render_corruption_setting(widgets: UrlBoundWidgets, name: str, default: float) -> float:
    setting = get_all_setting_specs()[name]
    return widgets.render_setting(name, setting.label, setting, default)


def _render_noise_form(widgets: UrlBoundWidgets, view: str, default_strength: float) -> Corruption:
    """Render the strength and fraction of Gaussian noise in `view`, and return the corruption."""
    strength = _render_corruption_setting(widgets, "strength", default_strength)
    fraction = _render_corruption_setting(widgets, "fraction", 0.5)
    return Corruption(views=(view,), strength=strength, fraction=fraction)


def _render_toy_settings(widgets: UrlBoundWidgets, *names: str) -> dict[str, Any]:
    """Render the settings `names`, and return all of PDMF's settings for the toy dataset."""
    model_spec, data = MODELS["pdmf"], load_named_dataset("toy")
    settings = model_spec.get_defaults("default")
    settings = settings | model_spec.get_ground_truth_settings(data.true_relations)
    for name in names:
        label, slider_range = PDMF_WIDGETS[name]
        settings[name] = widgets.render_setting(
            name, label, model_spec.options[name], settings[name], slider_range
        )
    return settings


def _render_seed_input(widgets: UrlBoundWidgets) -> int:
    return widgets.render_setting("seed", "Seed", get_setting_spec(RunSpec, "seed"), 0)


def _render_multi_view_lesson(widgets: UrlBoundWidgets, live: LiveResults) -> None:
    data = load_named_dataset("handwritten")
    with st.sidebar:
        view = widgets.render_select("view", "One view", list(data.views), "zernike")
    specs = build_run_spec(data, views=(view,)), build_run_spec(data)
    if not (results := live.request_results(*specs, prefetch_projections=True)):
        return
    names = f"{results[0].views[0]} alone", "all six views"
    _render_conclusion(_compare_kmeans_accuracy(names, results))
    keys = "single view", "all views"
    for column, key, result, name in zip(st.columns(2), keys, results, names, strict=True):
        with column:
            live.render_scatter(key, result, "class", f"DUA-Nets on {name}")


def _render_noise_detection_lesson(widgets: UrlBoundWidgets, live: LiveResults) -> None:
    data = load_named_dataset("handwritten")
    with st.sidebar:
        view = widgets.render_select("view", "Noisy view", list(data.views), "pixels")
        noise = _render_noise_form(widgets, view, default_strength=0.5)
    if not (results := live.request_results(build_run_spec(data, corruptions=(noise,)))):
        return
    (result,) = results
    _render_conclusion(summaries.format_sigma_detection(result.metrics, result.intervals))
    view_index = result.first_corrupted_view_index
    if view_index is None:
        view_index = data.get_view_index(view)
    density_column, preview_column = st.columns(2)
    with density_column:
        chart = uncertainty_charts.plot_densities(result, [view_index], height=340)
        components.render_chart(chart, "lesson density")
    if result.arrays.corrupted_mask.any():
        with preview_column:
            corrupted_data = apply_corruptions(result.spec, data, result.arrays.split_codes)
            chart = dataset_charts.plot_corruption_preview(
                data, corrupted_data, result.views[view_index]
            )
            components.render_chart(chart, "lesson data")


def _render_robustness_lesson(widgets: UrlBoundWidgets, live: LiveResults) -> None:
    data = load_named_dataset("handwritten")
    with st.sidebar:
        noise = _render_noise_form(widgets, "pixels", default_strength=8.0)
        color_by = widgets.render_select("colour", "Colour by", ["class", "noise"])
    specs = [
        build_run_spec(data, model=model, views=("pixels", "fourier"), corruptions=(noise,))
        for model in ("dua-nets", "r-nets")
    ]
    if not (results := live.request_results(*specs, prefetch_projections=True)):
        return
    titles = [result.spec.model_spec.title for result in results]
    _render_conclusion(_compare_kmeans_accuracy(titles, results))
    for column, result, title in zip(st.columns(2), results, titles, strict=True):
        with column:
            live.render_scatter(result.spec.model, result, color_by, title)


def _render_factor_structure_lesson(widgets: UrlBoundWidgets, live: LiveResults) -> None:
    with st.sidebar:
        settings = _render_toy_settings(widgets, "latent_dim", "column_sparsity", "nonnegative")
    spec = build_run_spec(load_named_dataset("toy"), model="pdmf", settings=settings)
    if not (results := live.request_results(spec)):
        return
    (result,) = results
    _render_conclusion(describe_dimensions(result))
    components.render_chart(relation_charts.plot_relation_matrices(result), "lesson matrices")


def _render_pretraining_lesson(widgets: UrlBoundWidgets, live: LiveResults) -> None:
    with st.sidebar:
        settings = _render_toy_settings(widgets, "column_sparsity")
        seed = _render_seed_input(widgets)
    specs = [
        build_run_spec(load_named_dataset("toy"), model=model, settings=settings, seed=seed)
        for model in ("pdmf", "pdmf-f")
    ]
    if not (results := live.request_results(*specs)):
        return
    titles = [result.spec.model_spec.title for result in results]
    recovery_sentences = [
        summaries.format_support_recovery(
            f"{title}'s scales", result.arrays.scales, result.arrays.true_relations
        )
        for title, result in zip(titles, results, strict=True)
    ]
    comparison = _compare_scores("Test accuracy", "accuracy", titles, results)
    _render_conclusion(*recovery_sentences, comparison)
    for column, result in zip(st.columns(2), results, strict=True):
        with column:
            chart = relation_charts.plot_scales(result, column_count=1)
            components.render_chart(chart, f"lesson {result.spec.model}")


def _render_small_residual_lesson(widgets: UrlBoundWidgets, live: LiveResults) -> None:
    data = load_named_dataset("handwritten")
    with st.sidebar:
        titles = {kind: KINDS[kind].title for kind in ("mean", "zeros", "gain", "blur", "noise")}
        kind = widgets.render_select("kind", "What happens to the pixels", titles)
        fraction = _render_corruption_setting(widgets, "fraction", 0.3)
    corruption = Corruption(kind=kind, views=("pixels",), fraction=fraction)
    specs = [
        build_run_spec(
            data,
            views=("pixels", "fourier"),
            corruptions=(corruption,),
            settings={"evidence": uses_audit},
        )
        for uses_audit in (False, True)
    ]
    if not (results := live.request_results(*specs, prefetch_projections=True)):
        return
    names = "sigma alone", "sigma and the audit's evidence"
    _render_conclusion(
        audit_panel.describe_detection(results[0]), _compare_kmeans_accuracy(names, results)
    )
    density_column, *scatter_columns = st.columns(3)
    with density_column:
        chart = uncertainty_charts.plot_densities(results[0], [0], height=CHART_HEIGHT)
        components.render_chart(chart, "lesson density")
    for column, result, name in zip(scatter_columns, results, names, strict=True):
        with column:
            live.render_scatter(name, result, "class", f"With {name}")


def _render_sample_swap_lesson(widgets: UrlBoundWidgets, live: LiveResults) -> None:
    entry = CATALOGUE["mice"]
    if not entry.is_available:
        run_forms.render_download_button(entry.name)
        return
    with st.sidebar:
        seed = _render_seed_input(widgets)
    spec = build_run_spec(load_named_dataset(entry.name), seed=seed)
    if not (results := live.request_results(spec)):
        return
    (result,), known_swaps = results, entry.known_swaps
    assert result.audit
    table = result.audit.table().reset_index(drop=True)
    table["published partner"] = table["sample"].map(known_swaps)
    swap_rows = table[table["sample"].isin(known_swaps)]
    audit_ranks = swap_rows.index + 1
    correct_count = (swap_rows["partner"] == swap_rows["published partner"]).sum()
    sigma_percentiles = pd.DataFrame(result.arrays.sigma, result.ids).rank(pct=True).max(axis=1)
    sigma_ranks = sigma_percentiles.rank(ascending=False, method="min")[list(known_swaps)]
    _render_conclusion(
        f"Among {result.n_samples} mice, the audit ranks the {len(known_swaps)} published sample "
        f"swaps {', '.join(map(str, audit_ranks))}, and names the correct partner for "
        f"{correct_count}.",
        f"By sigma they rank {', '.join(map(str, sorted(sigma_ranks.astype(int))))}.",
    )
    chart_column, table_column = st.columns([2, 3], gap="medium")
    with chart_column:
        chart = audit_charts.plot_sample_ranking(result.audit, set(known_swaps))
        components.render_chart(chart, "lesson ranking")
    with table_column:
        column_names = ["sample", "problem", "p", "partner", "published partner"]
        components.render_table(table[column_names].head(9))
        st.caption(escape_markdown(f"Data and published swaps: {entry.credit}."))


LESSONS = {
    "views": Lesson(
        title="1. Multi-view data",
        question="Why describe the same samples in several ways?",
        text="A *view* is one table of features. Each of these 2,000 digits has six: its pixels, "
        "the Fourier coefficients of its outline, and four more. One latent vector *h* has to "
        "explain them all.",
        equation=r"p(x^{1}, \dots, x^{V} \mid h) = \prod_{v} p(x^{v} \mid h)",
        exercise="Try each view alone. Zernike moments are invariant to rotation, so look for the "
        "6s and the 9s.",
        render=_render_multi_view_lesson,
    ),
    "finding-noise": Lesson(
        title="2. Finding noise",
        question="Can a model tell which samples are noisy, with no labels?",
        text="A small decoder *f* can learn what the digits have in common, but not the noise in "
        "each sample. The sigma that fits best is the root mean square of the residual of *f*.",
        equation=r"\sigma^2 = \tfrac{1}{d}\,\lVert x - f(h) \rVert^2 \quad\text{minimises} \\"
        r"\frac{\lVert x - f(h) \rVert^2}{2 d\,\sigma^2} + \ln \sigma",
        exercise="Lower the strength until the two densities overlap. Then make nearly every "
        "sample noisy.",
        render=_render_noise_detection_lesson,
    ),
    "protection": Lesson(
        title="3. Protecting the embedding",
        question="How does estimating the noise help?",
        text="Each view's gradient on *h* is weighted by its inverse variance, so a noisy view has "
        "little influence and the clean one determines *h*. R-Nets is the same model, with the "
        "same scaling, but with one sigma for all samples of a view. Both use two views here, "
        "`pixels` and `fourier`, and the noise is on `pixels`.",
        equation=r"\nabla_h L = \sum_v \frac{1}{\sigma_v^2}\, J_v^\top \big(f_v(h) - x^v\big)",
        exercise="Vary the strength from 0 to 10, and colour by noise.",
        render=_render_robustness_lesson,
    ),
    "shared-private": Lesson(
        title="4. Shared and private",
        question="Can a model find out what two views have in common?",
        text="The toy data is generated from six latent factors, and each view is independent of "
        "two of them. PDMF penalises every non-zero column of the relation matrix W, so it should "
        "set exactly those columns to zero.",
        equation=r"\sum_v \lVert x^v - g^v(W^v \hat z) \rVert^2 \\ + \alpha_2 \sum_v \sum_j \max_i "
        r"\lvert W^v_{ij} \rvert",
        exercise="Set the sparsity to 0, allow negative entries, or give it too few dimensions.",
        render=_render_factor_structure_lesson,
    ),
    "pre-training": Lesson(
        title="5. Why PDMF pre-trains",
        question="Could the encoders find that structure by themselves?",
        text="Decoding each partial view from a complete *z* is the easier direction, so PDMF "
        "learns that first, and W then guides the MSBN scales γ. PDMF-F omits the pre-training, "
        "and learns only from the labels.",
        equation=r"L^a = \lVert z - \hat z \rVert^2 \\ + \frac{\zeta}{VD} \sum_{v,c} "
        r"\big(\gamma^v_c - \mathrm{sigmoid}(a \bar w^v_c + b)\big)^2",
        exercise="Change the seed, and see which of the two models keeps its sparsity pattern.",
        render=_render_pretraining_lesson,
    ),
    "small-residual": Lesson(
        title="6. Why a small residual can lie",
        question="Is a view that is easy to reconstruct a good one?",
        text="Nothing is easier to reconstruct than a missing view imputed with the mean. Its "
        "sigma is the smallest, so it has the largest weight on *h*. The audit tests both tails: "
        "a view's variance can be too low as well as too high. DUA-Nets then treats it as missing.",
        equation=r"x = f(h) \;\Rightarrow\; \sigma \to 0 \;\Rightarrow\; "
        r"\tfrac{1}{\sigma^2} \to \infty",
        exercise="Try each corruption, and see which raise sigma and which lower it.",
        render=_render_small_residual_lesson,
    ),
    "mix-ups": Lesson(
        title="7. Five real mix-ups",
        question="Were any of these samples swapped?",
        text="Gene expression was measured in the muscle and the pancreatic islets of 500 mice, "
        "and a few samples were assigned to the wrong mouse. Neither view is an outlier by itself, "
        "and a free *h* can fit both. So the audit predicts each view from the *other* view, and "
        "finds the mouse that matches best.",
        equation=r"\text{partner}(i) = \arg\max_j \; "
        r"\cos\big(x^{v}_i,\ \hat x^{v}(x^{-v}_j)\big)",
        exercise="Look below the published swaps: the audit also flags samples that are noisy, "
        "but correctly assigned.",
        render=_render_sample_swap_lesson,
    ),
}
