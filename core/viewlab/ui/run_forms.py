"""The forms for the fields of a `RunSpec`: dataset, corruptions, features, split and model."""

import contextlib
from typing import Any

import numpy as np
import streamlit as st

from viewlab.analysis.splits import find_split_columns
from viewlab.corruptions import KINDS, Corruption, get_kind_setting
from viewlab.datasets import grouping
from viewlab.datasets.catalogue import CATALOGUE, DEFAULT_DATASET
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.dataset_import import find_catalogue_entry
from viewlab.datasets.dataset_summary import SUGGESTED_FEATURE_COUNT, is_count_data
from viewlab.datasets.loader import load_catalogue_entry
from viewlab.errors import DataError
from viewlab.models.custom.custom_spec import EstimatorParameter
from viewlab.models.protocols import ModelSpec
from viewlab.models.registry import find_model, get_model_titles
from viewlab.reporting.charts import Chart
from viewlab.reporting.dataset_charts import plot_corruption_preview, plot_label_noise
from viewlab.runs.dataset_lookup import load_named_dataset, load_run_dataset
from viewlab.runs.fitting import apply_corruptions
from viewlab.runs.spec import DISABLED_KEYWORD, RunSpec, compute_digest
from viewlab.runs.split_policy import FRACTION_FIELDS, find_default_split, make_split
from viewlab.settings import Setting, get_setting_specs
from viewlab.storage.dataset_store import list_stored_datasets
from viewlab.text import escape_markdown
from viewlab.ui import query_params
from viewlab.ui.navigation import StopPage
from viewlab.ui.url_widgets import UrlBoundWidgets

SETUP_WIDGETS = UrlBoundWidgets("setup")  # shared by the data, train and studies pages
MAX_CORRUPTIONS = 4
MAX_FEATURE_SELECTION_VIEWS = 20
NO_CORRUPTION = "none"
PRESET_TITLES = {"default": "Default", "paper": "As published"}
DEVICE_HELP = "auto, cpu, cuda, cuda:N or mps"
FEATURE_COUNT_SETTING = Setting(
    0,
    "Keep only this many features, those that vary most in the training rows; 0 keeps all.",
    0,
    10**9,
)


def get_dataset_titles() -> dict[str, str]:
    """Return the title of each imported and catalogue dataset, by name."""
    titles = {
        stored.name: f"{stored.name} (imported)"
        for stored in list_stored_datasets()
        if not stored.error_message
    }
    return titles | {
        name: entry.title if entry.is_available else f"{entry.title} (download)"
        for name, entry in CATALOGUE.items()
        if name not in titles
    }


def select_dataset(widgets: UrlBoundWidgets) -> Dataset:
    """Render the dataset selector, and return the selected dataset.

    If it is not downloaded yet, render a download button instead and raise `StopPage`.
    """
    name = widgets.render_select("data", "Dataset", get_dataset_titles(), DEFAULT_DATASET)
    query_params.set_query_param("data", name)
    if (entry := find_catalogue_entry(name)) and not entry.is_available:
        render_download_button(name)
        raise StopPage
    return load_named_dataset(name)


def render_dataset_credit(name: str) -> None:
    """Render the description, credit and licence of the catalogue's dataset `name`."""
    entry = CATALOGUE[name]
    st.caption(
        escape_markdown(f"{entry.description} Credit: {entry.credit}. Licence: {entry.licence}.")
    )


def render_download_button(name: str) -> None:
    """Render the credit of the catalogue's dataset `name`, and a button that downloads it."""
    entry = CATALOGUE[name]
    render_dataset_credit(name)
    label, key = f"Download {entry.title}", f"download:{name}"
    if not st.button(label, key, icon=":material/download:", type="primary"):
        return
    progress_bar = st.progress(0.0, "Connecting…")

    def update_progress(received_bytes: int, total_bytes: int) -> None:
        fraction = received_bytes / max(total_bytes, received_bytes, 1)
        progress_bar.progress(fraction, f"{received_bytes / 1e6:.1f} MB")

    try:
        load_catalogue_entry(entry, update_progress)
    finally:
        progress_bar.empty()
    st.rerun()


def get_default_view(data: Dataset) -> str:
    """Return the first image view, whose corruption is the most visible, or else the first view."""
    return next(iter(data.image_shapes or data.views))


def get_corruption_titles(data: Dataset) -> dict[str, str]:
    """Return the title of each kind of corruption that applies to `data`, by kind."""
    titles = {}
    for kind in get_kind_setting().choices:
        with contextlib.suppress(DataError):
            Corruption(kind=kind).validate_data(data)
            titles[kind] = KINDS[kind].title
    return titles


def get_corruption_param_name(field_name: str, index: int = 0) -> str:
    """Return the query parameter for a field of corruption `index`, such as `view` or `view2`."""
    name = {"views": "view", "seed": "noise_seed"}.get(field_name, field_name)
    return f"{name}{index + 1}" if index else name


def get_corruption_settings(
    corruption_class: type[Corruption], advanced: bool
) -> dict[str, Setting]:
    """Return the basic or the `advanced` settings of a corruption, by name, in display order.

    The class's settings precede the inherited ones, and Boolean settings come last.
    """
    settings = [
        (name, setting)
        for name, setting in reversed(get_setting_specs(corruption_class).items())
        if setting.advanced == advanced
    ]
    return dict(sorted(settings, key=lambda item: isinstance(item[1].default, bool)))


def render_corruption_form(
    widgets: UrlBoundWidgets, data: Dataset, sweep_axis: str = ""
) -> tuple[Corruption, ...]:
    """Render the form for up to `MAX_CORRUPTIONS` corruptions, and return them.

    Parameters
    ----------
    widgets : UrlBoundWidgets
        The scope of the form.
    data : Dataset
        Determines the available kinds and views.
    sweep_axis : str
        The setting that a study sweeps, if any. The first corruption is restricted to the kinds
        that have this setting, and has no widget for it.
    """
    available_titles = get_corruption_titles(data)
    corruptions: list[Corruption] = []
    for index in range(MAX_CORRUPTIONS):
        omitted_setting = "" if index else sweep_axis
        titles = {NO_CORRUPTION: "None", **available_titles}
        if omitted_setting:
            titles = {
                kind: title
                for kind, title in available_titles.items()
                if omitted_setting in map(get_corruption_param_name, KINDS[kind].get_field_names())
            }
        kind = get_kind_setting().default  # a sweep of the kind itself has no selector
        if titles:
            label = "And also" if index else "Corruption"
            kind = widgets.render_select(get_corruption_param_name("kind", index), label, titles)
        if kind == NO_CORRUPTION:
            break
        corruptions.append(_render_corruption(widgets, data, KINDS[kind], index, omitted_setting))
    return tuple(corruptions)


def _render_corruption(
    widgets: UrlBoundWidgets,
    data: Dataset,
    corruption_class: type[Corruption],
    index: int,
    omitted_setting: str,
) -> Corruption:
    """Render the settings of corruption `index`, except `omitted_setting`, and return it."""

    def render_settings(advanced: bool) -> dict[str, Any]:
        return {
            name: widgets.render_setting(
                get_corruption_param_name(name, index),
                setting.label or name,
                setting,
                setting.default,
            )
            for name, setting in get_corruption_settings(corruption_class, advanced).items()
            if name != omitted_setting
        }

    fields: dict[str, Any] = {}
    if "views" in corruption_class.get_field_names() and omitted_setting != "view":
        fields["views"] = widgets.create_subscope(data.name).render_multiselect(
            get_corruption_param_name("views", index),
            "Views to corrupt",
            corruption_class.get_supported_views(data),
            [get_default_view(data)],
            placeholder="Every view",
        )
    fields |= render_settings(advanced=False)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        fields |= render_settings(advanced=True)
    return corruption_class(**fields)


def build_corruption_preview(data: Dataset, spec: RunSpec) -> Chart | None:
    """Return a chart of the first view that `spec` corrupts, or else of any corrupted labels."""
    if not spec.corruptions:
        return None
    needs_split = any(corruption.row_subset != "all" for corruption in spec.corruptions)
    split_codes = make_split(spec, data).folds[0] if needs_split else np.zeros(data.n_samples)
    corrupted_data = apply_corruptions(spec, data, split_codes)
    is_view_corrupted = corrupted_data.corrupted.any(axis=0)
    if is_view_corrupted.any():
        view = list(corrupted_data.views)[is_view_corrupted.argmax()]
        return plot_corruption_preview(data, corrupted_data, view)
    return None if corrupted_data.labels is data.labels else plot_label_noise(data, corrupted_data)


def render_feature_form(widgets: UrlBoundWidgets, data: Dataset) -> dict[str, Any]:
    """Render and return the `views`, `log1p` and `most_variable` fields of a spec."""
    widgets, view_names = widgets.create_subscope(data.name), list(data.views)
    count_views = [name for name, view in data.views.items() if is_count_data(view)]

    def apply_suggestion() -> None:
        widgets.set_value("log1p", count_views)
        for view_index, name in enumerate(view_names):
            if name in count_views and data.views[name].shape[1] > SUGGESTED_FEATURE_COUNT:
                widgets.set_value(_get_feature_count_param(view_index), SUGGESTED_FEATURE_COUNT)

    suggestion_container = st.container()
    with st.expander("Views and features"):
        views = widgets.render_multiselect(
            "views", "Views to use", view_names, placeholder="All views"
        )
        log1p_views = widgets.render_multiselect(
            "log1p",
            "Take log1p of",
            view_names,
            placeholder="No view",
            help="ln(1 + x) reduces the skew of counts.",
        )
        feature_counts = {
            name: widgets.render_setting(
                _get_feature_count_param(view_index),
                f"Most variable features of {escape_markdown(name)}",
                FEATURE_COUNT_SETTING,
                0,
            )
            for view_index, name in enumerate(view_names[:MAX_FEATURE_SELECTION_VIEWS])
        }
    if count_views and not log1p_views and data.name not in CATALOGUE:
        suggestion_container.info(
            f"{escape_markdown(', '.join(count_views))} looks like counts. Taking log1p, and "
            f"keeping up to {SUGGESTED_FEATURE_COUNT:,} of the most variable features, usually "
            "helps."
        )
        suggestion_container.button("Do that", on_click=apply_suggestion)
    return {
        "views": tuple(views),
        "log1p": tuple(log1p_views),
        "most_variable": {name: count for name, count in feature_counts.items() if count},
    }


def render_split_form(widgets: UrlBoundWidgets, data: Dataset) -> dict[str, Any]:
    """Render and return the `split` and `groups` fields, each only if it applies to `data`."""
    widgets, fields = widgets.create_subscope(data.name), {}
    default_group_column = grouping.resolve_group_column(data, None)
    if split_columns := find_split_columns(data):
        titles = {name: f"The data's own, in {name}" for name in split_columns}
        titles[DISABLED_KEYWORD] = "At random"
        default_split = find_default_split(data, default_group_column) or DISABLED_KEYWORD
        fields["split"] = widgets.render_select("split", "Split", titles, str(default_split))
    else:
        query_params.pop_query_param("split")  # only a random split is possible
    group_columns = [
        name for name in grouping.get_groupable_columns(data) if name not in split_columns
    ]
    if group_columns or len(data.classes):
        titles = {} if default_group_column else {"": "Duplicates and blocks of time"}
        titles |= {name: name for name in group_columns} | {DISABLED_KEYWORD: "Nothing"}
        fields["groups"] = widgets.render_select(
            "groups",
            "Keep together in the split",
            titles,
            str(default_group_column or ""),
            help="Samples with the same value in this column, such as those of one patient, are "
            "on the same side of the split. Duplicates and time series are detected.",
        )
    return fields


def select_preset(widgets: UrlBoundWidgets) -> str:
    """Render the preset selector, and return a key of `PRESET_TITLES`."""
    help_text = "As published uses the paper's settings, and takes up to a hundred times longer."
    return widgets.render_select(
        "preset", "Recipe", PRESET_TITLES, widget=st.segmented_control, help=help_text
    )


def load_model_spec(name: str) -> ModelSpec:
    """Return the model `name`. A spinner appears while a custom estimator is imported."""
    with st.spinner(f"Importing {escape_markdown(name)}…"):
        return find_model(name)


def render_model_form(widgets: UrlBoundWidgets, data: Dataset) -> dict[str, Any]:
    """Render and return the model, preset, settings, seed, split, scoring and device fields."""
    model = widgets.render_select("model", "Model", get_model_titles())
    model_spec = load_model_spec(model)
    st.caption(escape_markdown(model_spec.summary))
    preset = select_preset(widgets) if model_spec.paper_settings else "default"
    if truth_settings := model_spec.get_ground_truth_settings(data.true_relations):
        st.info(
            "These settings are filled in for this dataset, so that W can be compared with the "
            f"ground truth: {format_settings(truth_settings)}."
        )
    fields: dict[str, Any] = {"model": model, "preset": preset} | render_split_form(widgets, data)
    is_random_split = fields.get("split", DISABLED_KEYWORD) == DISABLED_KEYWORD

    def render_spec_fields(*names: str) -> None:
        for name in names:
            if is_random_split or name not in FRACTION_FIELDS:
                setting = get_setting_specs(RunSpec)[name]
                fields[name] = widgets.render_setting(name, setting.label, setting, setting.default)

    with st.container(horizontal=True):
        render_spec_fields("seed", "test_share" if len(data.classes) else "n_clusters")
    with st.expander("Scoring and device"), st.container(horizontal=True):
        if len(data.classes):
            render_spec_fields("unused_share", "knn")
            if not model_spec.uses_labels:
                render_spec_fields("n_clusters")
        device = widgets.render_text_input("device", "Device", "auto", help=DEVICE_HELP)
    with st.expander("Model settings"):
        defaults = model_spec.get_defaults(preset) | truth_settings
        settings = _render_model_settings(widgets, model_spec, defaults)
    return fields | {"device": device.strip(), "settings": settings}


def _render_model_settings(
    widgets: UrlBoundWidgets, model_spec: ModelSpec, defaults: dict[str, Any]
) -> dict[str, Any]:
    """Render the model's settings in two columns, `latent_dim` first, and return their values."""
    # Variants of a model that have the same defaults share the entered values.
    widgets = widgets.create_subscope(compute_digest(defaults))
    columns, values = st.columns(2), {}
    settings = sorted(model_spec.options.items(), key=lambda item: item[0] != "latent_dim")
    for index, (name, setting) in enumerate(settings):
        with columns[index % 2]:
            param_name = _get_model_param_name(name, setting)
            values[name] = widgets.render_setting(param_name, f"`{name}`", setting, defaults[name])
    return values


def format_settings(settings: dict[str, Any]) -> str:
    """Return `settings` as comma-separated Markdown code spans of the form `name=value`."""
    return ", ".join(f"`{name}={value}`" for name, value in settings.items())


def build_train_query(spec: RunSpec) -> dict[str, Any]:
    """Return the query parameters that fill the train page's form with `spec`.

    Raises
    ------
    ViewlabError
        If the model or the dataset of `spec` is not available in the app.
    """
    find_model(spec.model)
    view_names = list(load_run_dataset(spec).views)
    values: dict[str, Any] = {
        "data": spec.dataset,
        "model": spec.model,
        "split": spec.split or DISABLED_KEYWORD,
    }
    for name in (*get_setting_specs(RunSpec), "views", "log1p", "device"):
        if not (spec.split and name in FRACTION_FIELDS):
            values[name] = getattr(spec, name)
    if not spec.model_spec.paper_settings:
        del values["preset"]
    if spec.groups is not None:
        values["groups"] = spec.groups or DISABLED_KEYWORD
    for view_index, name in enumerate(view_names[:MAX_FEATURE_SELECTION_VIEWS]):
        values[_get_feature_count_param(view_index)] = spec.most_variable.get(name, 0)
    records = [corruption.to_record() for corruption in spec.corruptions]
    for index, record in enumerate([*records, {"kind": NO_CORRUPTION}][:MAX_CORRUPTIONS]):
        values |= {get_corruption_param_name(name, index): value for name, value in record.items()}
    query = {
        name: (list(value) or "") if isinstance(value, tuple) else str(value)
        for name, value in values.items()
    }
    for name, value in (spec.model_spec.get_defaults(spec.preset) | dict(spec.settings)).items():
        query[_get_model_param_name(name, spec.model_spec.get_option(name))] = str(value)
    return query


def _get_feature_count_param(view_index: int) -> str:
    """Return the query parameter for the number of features that are selected in a view."""
    return f"keep{view_index + 1}"


def _get_model_param_name(name: str, setting: Setting) -> str:
    """Return the query parameter for a model's setting.

    A custom estimator's parameters have a prefix, because they can have any name, such as `seed`.
    """
    return f"model.{name}" if isinstance(setting, EstimatorParameter) else name
