"""The lessons page: guided experiments on models that are trained on demand."""

import streamlit as st

from viewlab.ui import components
from viewlab.ui.lessons import LESSONS
from viewlab.ui.live_results import LiveResults
from viewlab.ui.url_widgets import UrlBoundWidgets

widgets = UrlBoundWidgets("lessons")
with st.sidebar:
    titles = {name: lesson.title for name, lesson in LESSONS.items()}
    lesson_name = widgets.render_select("lesson", "Lesson", titles, widget=st.radio)
    lesson = LESSONS[lesson_name]
    st.info(lesson.exercise, icon=":material/touch_app:")

title_column, status_column = st.columns([3, 1.3], vertical_alignment="center")
title_column.title(lesson.question, anchor=False)
with status_column:
    live = LiveResults(f"lesson {lesson_name}")
text_column, equation_column = st.columns(2, vertical_alignment="center", gap="medium")
text_column.markdown(lesson.text)
equation_column.latex(rf"\begin{{gathered}} {lesson.equation} \end{{gathered}}")
lesson.render(widgets.create_subscope(lesson_name), live)
with st.sidebar:
    components.render_image_format_switch()
live.start_polling()
