"""The script that Streamlit runs for every page: navigation, query parameters and errors."""

import streamlit as st

from viewlab.ui import navigation, query_params

# The icon is inline because the browser would fetch a named icon from Google.
ICON_SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32">'
    '<circle cx="12" cy="16" r="11" fill="#0077BB"/>'
    '<circle cx="21" cy="16" r="11" fill="#EE7733" opacity=".8"/></svg>'
)

st.set_page_config(page_icon=ICON_SVG, layout="wide")
page = st.navigation(navigation.create_pages(), position="top")
st.set_page_config(page_title=f"{page.title} · viewlab")
with query_params.sync_query_params(page.url_path), navigation.catch_page_errors():
    page.run()
