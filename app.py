"""The entry point: `streamlit run app.py`."""

import streamlit as st

from viewlab.ui import server

app = st.App(
    server.ENTRYPOINT_PATH,
    lifespan=server.manage_lifespan,
    middleware=server.MIDDLEWARE,
    on_script_error=server.render_error,
)
