"""The arguments of `st.App`: the entry script, middleware, lifespan and error handler."""

import socket
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlencode

import streamlit as st
from starlette.middleware import Middleware
from streamlit.web.server import server_util

from viewlab.errors import format_error
from viewlab.system.subprocesses import freeze_gc
from viewlab.text import escape_markdown
from viewlab.ui import auth, html_middleware

ENTRYPOINT_PATH = Path(__file__).with_name("entrypoint.py")
MIDDLEWARE = [Middleware(auth.TokenAuthMiddleware), Middleware(html_middleware.PageHtmlMiddleware)]


def build_app_url(hostname: str, token: str | None = None) -> str:
    """Return the app's URL on `hostname`, with `token` as a query parameter if there is one."""
    url = server_util.get_url(f"[{hostname}]" if ":" in hostname else hostname)
    return f"{url}/?{urlencode({'token': token})}" if token else url


def announce_urls() -> None:
    """Print the app's URLs and, unless the server is headless, open the admin's in a browser."""
    address = st.get_option("server.address")
    binds_all_interfaces = address in (None, "", "0.0.0.0", "::")
    hostname = socket.gethostname() if binds_all_interfaces else address
    lines, admin_token = ["viewlab is at", build_app_url(hostname)], None
    if guest_token := auth.get_guest_token():
        admin_token = auth.get_admin_token()
        lines = [
            "For visitors, who see all the data, and can delete only what is theirs:",
            build_app_url(hostname, guest_token),
            "",
            "For you alone, to delete, rename or cancel anything:",
            build_app_url(hostname, admin_token),
        ]
    print("\n  ".join(["", *lines, ""]), flush=True)
    if not st.get_option("server.headless"):
        local_url = build_app_url("localhost" if binds_all_interfaces else hostname, admin_token)
        threading.Thread(target=webbrowser.open, args=[local_url], daemon=True).start()


@asynccontextmanager
async def manage_lifespan(app: object) -> AsyncIterator[None]:
    """Start the services when the server starts, and stop them when it exits."""
    with freeze_gc():
        from viewlab.ui import services

    services.start_services()
    announce_urls()
    try:
        yield
    finally:
        services.stop_services()


def render_error(error: Exception) -> bool:
    """Show an unhandled `error` as a message. Returning True suppresses Streamlit's traceback."""
    st.error(escape_markdown(format_error(error)), icon=":material/error:")
    return True
