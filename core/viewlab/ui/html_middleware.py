"""Middleware that serves Streamlit's `index.html` with `page_overrides.html` appended to its body.

As a Streamlit element, the overrides would load too late: Streamlit can change the URL before it
renders any element.
"""

import re
from pathlib import Path

import streamlit as st
from starlette.responses import HTMLResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from streamlit.file_util import get_static_dir
from streamlit.url_util import make_url_path


class PageHtmlMiddleware:
    """ASGI middleware that responds to a GET of a page, and forwards every other request."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        index_html = Path(get_static_dir(), "index.html").read_text(encoding="utf-8")
        overrides = Path(__file__).with_name("page_overrides.html").read_text(encoding="utf-8")
        self.html = index_html.replace("</body>", f"{overrides}</body>")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "GET" and _is_page_path(scope["path"]):
            response = HTMLResponse(self.html, headers={"Cache-Control": "no-cache"})
            await response(scope, receive, send)
        else:
            await self.app(scope, receive, send)


def _is_page_path(path: str) -> bool:
    """Return whether `path` is the base path followed by at most one segment with no extension."""
    base_path = make_url_path(st.get_option("server.baseUrlPath"), "")
    return bool(re.fullmatch(rf"{re.escape(base_path)}[^/.]*", path))
