"""The data page: select or import a dataset, inspect it, and choose its corruptions."""

import streamlit as st

from viewlab.datasets.catalogue import CATALOGUE
from viewlab.datasets.dataset_import import get_stored_dataset
from viewlab.reporting import dataset_charts
from viewlab.runs.spec_builder import build_run_spec
from viewlab.settings import Setting
from viewlab.storage.dataset_store import list_stored_datasets
from viewlab.text import escape_markdown
from viewlab.ui import components, marker_panel, navigation, run_forms, upload_panel

TAB_TITLES = {"choose": "Choose a dataset", "import": "Import your own"}
MARKERS_SETTING = Setting(
    False,
    "Markers are the features that distinguish each class. They require no model.",
    choices=(True, False),
)

st.title("Data", anchor=False)
widgets = run_forms.SETUP_WIDGETS
if imported_name := upload_panel.pop_imported_name():
    widgets.set_value("data", imported_name)
    widgets.set_value("tab", "choose")
    st.success(f"Kept as {escape_markdown(imported_name)}.")
tab = widgets.render_select(
    "tab", "Source", TAB_TITLES, widget=st.segmented_control, label_visibility="collapsed"
)
if tab == "import":
    upload_panel.render_import_panel()
    raise navigation.StopPage

for stored in list_stored_datasets():
    if stored.error_message:
        st.warning(escape_markdown(stored.error_message))
        upload_panel.render_delete_button(stored, "Delete it")

form_column, preview_column = st.columns([1, 2], gap="large")
with form_column:
    data = run_forms.select_dataset(widgets)
    corruptions = run_forms.render_corruption_form(widgets, data)
    feature_fields = run_forms.render_feature_form(widgets, data)
    if st.button("Train on this", type="primary", icon=":material/arrow_forward:"):
        navigation.switch_page("train")

with preview_column, navigation.catch_page_errors():
    spec = build_run_spec(data, corruptions=corruptions, **feature_fields)
    if preview := run_forms.build_corruption_preview(data, spec):
        components.render_chart(preview, "preview")
    upload_panel.render_dataset_summary(data)
    if data.name in CATALOGUE:
        run_forms.render_dataset_credit(data.name)
    else:
        with st.expander("How it was read"):
            upload_panel.render_reader_notes(data)
        upload_panel.render_delete_button(get_stored_dataset(data.name), "Delete this dataset")
    if len(data.classes):
        components.render_chart(dataset_charts.plot_class_sizes(data), "classes")
if len(data.classes) > 1 and widgets.render_setting(
    "markers", "Find markers", MARKERS_SETTING, False
):
    marker_panel.render_marker_panel(data, None, widgets.create_subscope(data.name))
