"""The forms that define a study: a custom sweep, a preset, a TOML file, or an extension."""

from typing import Any

import streamlit as st

from viewlab.datasets.catalogue import CATALOGUE
from viewlab.datasets.dataset import Dataset
from viewlab.models.custom.custom_spec import EstimatorParameter
from viewlab.models.registry import get_model_titles
from viewlab.runs.split_policy import FRACTION_FIELDS
from viewlab.settings import Setting, get_setting_spec
from viewlab.studies.aggregation import format_axis_value
from viewlab.studies.definition import DEFAULT_MODELS, Study, get_label, load_presets
from viewlab.studies.planning import StudyPlan, plan_study
from viewlab.studies.study_store import StoredStudy
from viewlab.studies.sweep import check_corruption_settings, get_corruption_axes, get_sweep_axes
from viewlab.text import escape_markdown, format_count, format_duration
from viewlab.ui import navigation, permissions, run_forms, services
from viewlab.ui.url_widgets import UrlBoundWidgets

FORM_WIDGETS = UrlBoundWidgets("study")
SEED_COUNT_SETTING = get_setting_spec(Study, "seeds")
MAX_DEFAULT_SWEEP_VIEWS = 6
# The axes that are listed first, with their initial values.
DEFAULT_SWEEP_VALUES = {
    "strength": "0, 1, 2, 5, 10",
    "fraction": "0, 0.25, 0.5, 0.75, 1",
    "latent_dim": "4, 8, 16, 32, 64",
    "test_share": "0.2, 0.5, 0.8",
}


def render_sweep_form() -> None:
    """Render the form for a sweep of one setting on one dataset."""
    sweep_column, data_column = st.columns(2, gap="large")
    with sweep_column:
        data = run_forms.select_dataset(run_forms.SETUP_WIDGETS)
        models = FORM_WIDGETS.render_multiselect(
            "models", "Models", get_model_titles(), DEFAULT_MODELS
        )
        for model_name in models:
            run_forms.load_model_spec(model_name)
        axes = get_sweep_axes(models)
        axis_names = sorted(axes, key=lambda name: name not in DEFAULT_SWEEP_VALUES)
        titles = {name: axes[name].label or name for name in axis_names}
        axis = FORM_WIDGETS.render_select("axis", "Sweep", titles, "strength")
        values = _select_sweep_values(axis, axes[axis], data)
        with st.container(horizontal=True, vertical_alignment="bottom"):
            seed_count = FORM_WIDGETS.render_setting(
                "seeds", "Seeds", SEED_COUNT_SETTING, SEED_COUNT_SETTING.default
            )
            preset = run_forms.select_preset(FORM_WIDGETS)
    with data_column:
        corruption_axis = axis if axis in get_corruption_axes() else ""
        corruptions = run_forms.render_corruption_form(
            FORM_WIDGETS.create_subscope(corruption_axis), data, corruption_axis
        )
        data_fields = run_forms.render_feature_form(FORM_WIDGETS, data)
        data_fields |= run_forms.render_split_form(FORM_WIDGETS, data)
        if axis in FRACTION_FIELDS:  # a fraction applies only to random splits
            data_fields.pop("split", None)
    with sweep_column:
        study = Study.from_dataset(
            data,
            data_fields,
            models=models,
            preset=preset,
            seeds=seed_count,
            corruptions=[corruption.to_record() for corruption in corruptions],
            sweep={axis: values},
        )
        for model in study.models:
            if settings := {name: value for name, value in model.settings.items() if name != axis}:
                st.caption(
                    f"For {escape_markdown(model.name)} alone, so that its W can be compared with "
                    f"the ground truth: {run_forms.format_settings(settings)}."
                )
        _render_launcher(study, "sweep")


def render_preset_form() -> None:
    """Render the form for one of the predefined studies."""
    studies = load_presets()
    titles = {name: study.title for name, study in studies.items()}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = FORM_WIDGETS.render_select("experiment", "Experiment", titles, "dua-nets-figure-4")
        study = studies[name].replace(preset=run_forms.select_preset(FORM_WIDGETS))
    study = study.replace(models=_select_models(study, FORM_WIDGETS.create_subscope(name)))
    st.markdown(escape_markdown(study.note))
    for dataset_name in dict.fromkeys(dataset.name for dataset in study.datasets):
        if dataset_name in CATALOGUE and not CATALOGUE[dataset_name].is_available:
            run_forms.render_download_button(dataset_name)
    _render_launcher(study, "preset")


def render_file_form() -> None:
    """Render an uploader for a study's TOML file."""
    file = st.file_uploader(
        "A study file, as exported here or by `viewlab study --save`", ["toml"], max_upload_size=1
    )
    if file:
        study = Study.from_toml(file.getvalue(), file.name)
        check_corruption_settings(study)
        _render_launcher(study, "file")


def render_extension_form(stored: StoredStudy) -> None:
    """Render the form that adds seeds, models or values to `stored`. Finished runs are reused."""
    study = stored.study
    models = _select_models(study, FORM_WIDGETS.create_subscope(stored.id))
    seed_count = st.number_input("Seeds", value=study.seeds)
    sweep = {}
    for axis, values in study.sweep.items():
        initial_text = ", ".join(map(format_axis_value, values))
        text = st.text_input(f"Values of `{axis}`", initial_text)
        sweep[axis] = values if text == initial_text else _split_values(text)
    with navigation.catch_page_errors():
        extended_study = study.replace(models=models, seeds=seed_count, sweep=sweep)
        _render_launcher(extended_study, "extend", predecessor=stored)


def start_study(plan: StudyPlan) -> StoredStudy:
    """Submit the runs of `plan`, and return the stored study."""
    stored = StoredStudy.submit(plan, services.get_study_queue(), permissions.get_user_id())
    if not services.get_scheduler_address():
        executor = services.get_local_executor()
        executor.prestart_workers(executor.size + 1)  # one stays idle for interactive runs
    return stored


def cancel_study(stored: StoredStudy) -> None:
    """Unsubscribe `stored` from its runs, which cancels those that have no other subscriber."""
    for queue in services.list_queues():
        queue.unsubscribe(stored.subscriber_id)


def _render_launcher(study: Study, key: str, predecessor: StoredStudy | None = None) -> None:
    """Render the run count and estimated time of `study`, and the button that starts it.

    Starting it cancels `predecessor`, the study that it extends, so that one Cancel stops all runs.
    """
    plan = plan_study(study, download=False)
    for reason in plan.skipped:
        st.caption(escape_markdown(f"Skipped: {reason}"))
    run_count, remaining_count = len(plan.specs), len(plan.list_remaining_specs())
    summary = format_count(run_count, "run")
    if remaining_count < run_count:
        summary += f", {run_count - remaining_count} of them done already"
    if remaining_count:
        duration = format_duration(plan.estimate_seconds(services.get_local_executor().size))
        summary += f": about {duration} on this machine"
        if services.get_scheduler_address():
            summary += "; the cluster should be faster"
    with st.container(horizontal=True, vertical_alignment="center"):
        label = "Start the study" if remaining_count else "Show the study"
        is_clicked = st.button(label, type="primary", key=f"start:{key}")
        st.markdown(f"{summary}.")
    if is_clicked:
        with st.spinner("Queueing the runs…"):
            stored = start_study(plan)
        if predecessor and predecessor.id != stored.id and permissions.can_modify(predecessor):
            cancel_study(predecessor)
        navigation.switch_page("studies", study=stored.id)


def _select_models(study: Study, widgets: UrlBoundWidgets) -> list[Any]:
    """Render a multiselect of all models. Those in `study` are returned with their settings."""
    study_models = {get_label(model): model for model in study.models}
    titles = {label: label for label in study_models} | get_model_titles()
    names = widgets.render_multiselect("models", "Models", titles, list(study_models))
    return [study_models.get(name, name) for name in names]


def _select_sweep_values(axis: str, setting: Setting, data: Dataset) -> list[str]:
    """Render the widget for the values of `axis`, and return them unparsed."""
    widgets = FORM_WIDGETS.create_subscope(axis, data.name)
    if axis == "view":
        views = list(data.views)
        return widgets.render_multiselect(
            "values", "Values", views, views[:MAX_DEFAULT_SWEEP_VIEWS]
        )
    if setting.choices:
        options = (
            run_forms.get_corruption_titles(data)
            if axis == "kind"
            else list(map(str, setting.choices))
        )
        return widgets.render_multiselect("values", "Values", options, list(options))
    default_text = DEFAULT_SWEEP_VALUES.get(axis) or _suggest_sweep_values(setting)
    help_text = escape_markdown(f"{setting.help} Separate values with commas.")
    return _split_values(
        widgets.render_text_input("values", "Values", default_text, help=help_text)
    )


def _suggest_sweep_values(setting: Setting) -> str:
    """Return 0.5, 1 and 2 times a numeric default within its bounds, or any other default alone."""
    value_type = type(setting.default)
    if value_type not in (int, float):
        return str(setting.default)
    values = [value_type((setting.default or 1) * factor) for factor in (0.5, 1, 2)]
    if not isinstance(setting, EstimatorParameter):
        values = [min(max(value, setting.low), setting.high) for value in values]
    return ", ".join(map(str, dict.fromkeys(values)))


def _split_values(text: str) -> list[str]:
    return [value.strip() for value in text.split(",") if value.strip()]
