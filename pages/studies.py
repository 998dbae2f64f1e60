"""The studies page: parameter sweeps and the papers' experiments."""

import contextlib

import streamlit as st

from viewlab.errors import RunError
from viewlab.studies.study_store import StoredStudy, list_studies
from viewlab.text import format_count
from viewlab.ui import study_forms, study_view

NEW_STUDY = "new"
SOURCE_TITLES = {"own": "Your own sweep", "paper": "A preset", "file": "From a file"}


def format_study_title(stored: StoredStudy) -> str:
    """Return the title, preset and size of `stored`, followed by a prefix of its id."""
    with contextlib.suppress(RunError):
        study = stored.study
        size = (
            f"{format_count(len(study.models), 'model')}, {format_count(len(stored.points), 'run')}"
        )
        return f"{study.title} ({study.preset}, {size}) · {stored.id[:6]}"
    return f"Unreadable study · {stored.id[:6]}"


studies = {stored.id: stored for stored in list_studies()}
titles = {NEW_STUDY: "New study"}
titles |= {study_id: format_study_title(stored) for study_id, stored in studies.items()}

title_column, selector_column = st.columns([2.2, 7.8], vertical_alignment="center")
title_column.title("Studies", anchor=False)
widgets = study_view.PAGE_WIDGETS
with selector_column:
    study_id = widgets.render_select("study", "Study", titles, label_visibility="collapsed")

if study_id == NEW_STUDY:
    source = widgets.render_select(
        "from",
        "Start from",
        SOURCE_TITLES,
        widget=st.segmented_control,
        label_visibility="collapsed",
    )
    if source == "own":
        study_forms.render_sweep_form()
    elif source == "paper":
        study_forms.render_preset_form()
    else:
        study_forms.render_file_form()
else:
    study_view.render_study(studies[study_id])
