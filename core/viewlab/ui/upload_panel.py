"""File upload: the reader options, a preview of the parsed dataset, and its import."""

import contextlib
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import streamlit as st

from viewlab.datasets import dataset_summary, limits, readers
from viewlab.datasets.dataset import Dataset
from viewlab.datasets.dataset_import import save_dataset
from viewlab.datasets.loader import as_dataset
from viewlab.errors import Argument, DataError, format_error
from viewlab.storage.dataset_store import MAX_NAME_LENGTH, StoredDataset, find_stored_dataset
from viewlab.text import escape_markdown
from viewlab.ui import components, navigation, permissions

# The titles of the options that pass None and False to the reader.
AUTO_OPTION, NONE_OPTION = "Work it out", "There is none"
WIDGET_LABELS = {  # by keyword of `viewlab.load`
    "views": "Views",
    "labels": "Labels",
    "id_column": "Column of sample IDs",
    "annotations": "Not features, but kept to colour by",
    "samples_in": "Orientation and decimal mark",
    "decimal": "Decimal mark",
}
MAX_OPTIONS = 2000
MAX_NOTES = 40
MAX_ORIENTATION_TABLES = 20
MAX_FILE_NAME_LENGTH = 150


class Upload:
    """Uploaded files, copied to a temporary directory, and the cached result of reading them.

    Parameters
    ----------
    files : list of UploadedFile
        The value of `st.file_uploader`.

    Attributes
    ----------
    file_ids : list of str
        Streamlit's id of each file.
    directory : TemporaryDirectory
        It is deleted when this object is garbage-collected.
    paths : list of Path
        The copy of each file.
    choices : OptionChoices
        The values that each reader option can take for these files.
    """

    def __init__(self, files: list[Any]) -> None:
        self.file_ids = [file.file_id for file in files]
        if sum(file.size for file in files) > limits.MAX_UPLOAD_BYTES:
            raise DataError(
                f"These files exceed {limits.MAX_UPLOAD_BYTES >> 30} GB, the limit for an "
                "upload. Import them with `viewlab inspect PATH --import NAME`."
            )
        self.directory = tempfile.TemporaryDirectory(prefix="viewlab-")
        # Each file has a subdirectory, because two files may have the same name.
        self.paths = [
            _copy_file(file, Path(self.directory.name, str(index)))
            for index, file in enumerate(files)
        ]
        self.choices = readers.OptionChoices("")
        with contextlib.suppress(DataError):  # `read_dataset` reports the same error
            self.choices = readers.list_choices(self.paths)
        self._cache_key: str | None = None
        self._dataset_or_error: Dataset | str = ""

    def read_dataset(self, options: dict[str, Any]) -> Dataset:
        """Read the files with `options`. A `DataError` names widgets instead of keywords."""
        cache_key = json.dumps(options)
        if cache_key != self._cache_key:
            try:
                with st.spinner("Reading…"):
                    self._dataset_or_error = as_dataset(readers.read_source(self.paths, **options))
                    self._cache_key = cache_key
            except DataError as error:
                self._dataset_or_error = format_error(error, format_argument)
                self._cache_key = cache_key
        if isinstance(self._dataset_or_error, str):
            raise DataError(self._dataset_or_error)
        return self._dataset_or_error


def _copy_file(file: Any, directory: Path) -> Path:
    """Copy `file` into a new `directory` under a sanitised name, and return its path."""
    base_name = re.split(r"[/\\]", file.name)[-1]
    name = re.sub(r'[\x00-\x1f<>:"|?*]', "_", base_name)[-MAX_FILE_NAME_LENGTH:]
    path = directory / (name.lstrip(".") or "file")
    directory.mkdir()
    with path.open("wb") as destination:
        file.seek(0)
        shutil.copyfileobj(file, destination)
    return path


def format_argument(argument: Argument) -> str:
    """Return the label of the widget for `argument`, with the option to select if it has one."""
    if argument.parameter not in WIDGET_LABELS:
        return str(argument)
    label = f"“{WIDGET_LABELS[argument.parameter]}”"
    if argument.value is None:
        return label
    return f"“{NONE_OPTION if argument.value is False else argument.value}” under {label}"


def render_dataset_summary(data: Dataset) -> None:
    """Render the size of `data` and a table of its views."""
    st.markdown(f"**{dataset_summary.format_headline(data)}**")
    column_config = {
        name: st.column_config.NumberColumn(format="%g") for name in ("smallest", "largest")
    }
    components.render_table(dataset_summary.build_view_table(data), column_config=column_config)


def render_reader_notes(data: Dataset) -> None:
    """Render the notes in which the reader recorded its decisions about `data`."""
    st.markdown("\n".join(f"- {escape_markdown(note)}" for note in data.notes[:MAX_NOTES]))
    if len(data.notes) > MAX_NOTES:
        st.caption(f"And {len(data.notes) - MAX_NOTES} more notes, which `viewlab inspect` lists.")


def render_file_uploader(key: str, label: str) -> Upload | None:
    """Render a file uploader, and return its files. The `Upload` is cached under `key`."""
    files = st.file_uploader(
        label,
        sorted({suffix.lstrip(".") for suffix in readers.SUPPORTED_SUFFIXES}),
        accept_multiple_files=True,
        key=f"{key}:{st.session_state.get('import_count', 0)}",  # an import empties the uploader
    )
    upload = st.session_state.pop(key, None)
    if not files:
        return None
    if upload is None or upload.file_ids != [file.file_id for file in files]:
        with st.spinner("Inspecting the files…"):
            upload = Upload(files)
    st.session_state[key] = upload
    return upload


def render_import_panel() -> None:
    """Render the uploader, the reader options, a preview, and the import button."""
    label = "Tables, a MATLAB, NumPy, R, AnnData or 10x file, or zipped images"
    if not (upload := render_file_uploader("upload", label)):
        st.caption(
            "Tables are joined on sample ID, and a table named `labels` holds the labels. You can "
            "check and correct how the files were read before the dataset is stored."
        )
        return
    preview_column, options_column = st.columns([3, 2], gap="medium")
    with options_column, st.container(border=True):
        st.markdown("**Correct the reading**")
        options = render_reader_options(upload)
    with preview_column, navigation.catch_page_errors():
        data = upload.read_dataset(options)
        render_dataset_summary(data)
        render_reader_notes(data)
        _render_import_button(data, name_key=f"{upload.file_ids}:name")


def pop_imported_name() -> str | None:
    """Return the name of the dataset that the previous script run imported, if it imported one."""
    return st.session_state.pop("imported_name", None)


def _render_import_button(data: Dataset, name_key: str) -> None:
    """Render the button that stores `data`, with a name input unless it is stored already."""
    existing = find_stored_dataset(data.fingerprint)
    if existing and existing.error_message:
        existing = None
    if existing:
        st.info(escape_markdown(f"These data are already stored, as {existing.name}."))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = None
        if not existing:
            name = st.text_input(
                "Name", data.name, MAX_NAME_LENGTH, name_key, persist_state="session"
            )
        if st.button("Keep this dataset", type="primary"):
            state = st.session_state
            state["imported_name"] = save_dataset(data, name, permissions.get_user_id()).name
            state["import_count"] = state.get("import_count", 0) + 1
            st.rerun()


def render_reader_options(upload: Upload) -> dict[str, Any]:
    """Render the reader options that apply to `upload`, and return them as keyword arguments."""
    choices, key = upload.choices, "".join(upload.file_ids)
    options: dict[str, Any] = {}

    def select_option(keyword: str, values: list[str], allow_none: bool = True) -> Any:
        return _select_value(WIDGET_LABELS[keyword], values, f"{key}:{keyword}", allow_none)

    def select_option_list(keyword: str, values: list[str]) -> list[str]:
        label, widget_key = WIDGET_LABELS[keyword], f"{key}:{keyword}"
        return st.multiselect(label, values[:MAX_OPTIONS], key=widget_key, placeholder=AUTO_OPTION)

    if choices.columns and st.toggle("Group the columns myself", key=f"{key}:group"):
        options["views"] = _select_view_columns(choices.columns, key)
    elif choices.views:
        options["views"] = select_option_list("views", choices.views)
    options["labels"] = select_option("labels", choices.labels)
    if choices.kind == "tables":
        options["id_column"] = select_option("id_column", choices.id_columns)
    if choices.annotations:
        options["annotations"] = select_option_list("annotations", choices.annotations)
    if choices.tables:
        with st.expander(WIDGET_LABELS["samples_in"]):
            options["samples_in"] = _select_orientations(choices.tables, key) or None
            if choices.kind == "tables":
                options["decimal"] = select_option("decimal", [".", ","], allow_none=False)
    return options


def _select_value(label: str, values: list[str], key: str, allow_none: bool) -> str | bool | None:
    """Return one of `values`, None for `AUTO_OPTION`, or False for `NONE_OPTION`."""
    special_options = [AUTO_OPTION, NONE_OPTION] if allow_none else [AUTO_OPTION]
    selected = st.selectbox(
        label,
        special_options + values[:MAX_OPTIONS],
        key=key,
        accept_new_options=len(values) > MAX_OPTIONS,
    )
    if selected == AUTO_OPTION:
        return None
    return False if selected == NONE_OPTION else selected


def _select_view_columns(columns: list[str], key: str) -> dict[str, list[str]]:
    """Return the `columns` that the user assigns to each view. Views with one name are merged."""
    view_columns: dict[str, list[str]] = {}
    view_count = st.number_input("Number of views", 1, 20, 2, key=f"{key}:count")
    for number in range(1, view_count + 1):
        name = st.text_input(f"Name of view {number}", f"view-{number}", key=f"{key}:name{number}")
        selected = st.multiselect(
            f"Columns of view {number}", columns, key=f"{key}:columns{number}"
        )
        view_columns[name] = list(dict.fromkeys([*view_columns.get(name, []), *selected]))
    return {name: selected for name, selected in view_columns.items() if selected}


def _select_orientations(tables: list[str], key: str) -> dict[str, Any]:
    """Return "rows" or "columns" for each of `tables` whose orientation the user has set."""
    orientations = {}
    for table in tables[:MAX_ORIENTATION_TABLES]:
        label, widget_key = f"Samples of {escape_markdown(table)} are in", f"{key}:axis:{table}"
        if axis := _select_value(label, ["rows", "columns"], widget_key, allow_none=False):
            orientations[table] = axis
    return orientations


def render_delete_button(stored: StoredDataset, label: str) -> None:
    """Render a button that deletes the dataset `stored` after a confirmation."""
    key, options = f"delete:{stored.fingerprint}", permissions.get_disabled_options(stored)
    if st.button(label, key, icon=":material/delete:", **options):
        _confirm_deletion(stored)


@st.dialog("Delete this dataset?")
def _confirm_deletion(stored: StoredDataset) -> None:
    st.markdown(
        f"{escape_markdown(stored.name)} will be removed from viewlab; your source files are not "
        "modified. Its runs keep their results, but cannot be trained again."
    )
    if st.button("Delete", type="primary"):
        with navigation.catch_page_errors():
            permissions.require_permission(stored)
            stored.delete()
            st.rerun()
