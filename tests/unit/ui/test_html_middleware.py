"""`PageHtmlMiddleware` serves every page with the overrides, and forwards all other requests."""

import asyncio
from unittest import mock

import pytest

from viewlab.ui.html_middleware import PageHtmlMiddleware
from viewlab.ui.navigation import PAGES


def get_response_body(path, base_path="", method="GET"):
    """Return the body that the middleware sends, or None if it forwards the request."""
    messages = []

    async def send_message(message):
        messages.append(message)

    async def handle_forwarded_request(scope, receive, send):
        await send({"body": None})

    scope = {"type": "http", "method": method, "path": path}
    with mock.patch("streamlit.get_option", {"server.baseUrlPath": base_path}.get):
        asyncio.run(PageHtmlMiddleware(handle_forwarded_request)(scope, None, send_message))
    return messages[-1]["body"]


@pytest.mark.parametrize("base_path", ["", "/lab", "/a.b/c"])
def test_known_and_unknown_pages_include_overrides_once(base_path):
    for page in ["", *PAGES, "no-such-page"]:
        html = get_response_body(f"{base_path}/{page}", base_path)
        assert html.count(b"history.pushState =") == 1
        assert b'<div id="root">' in html


@pytest.mark.parametrize("base_path", ["", "/lab"])
def test_static_files_and_other_methods_are_forwarded(base_path):
    for path in ["/favicon.png", "/media/0123.html", "/_stcore/health", "/static/js/index.js"]:
        assert get_response_body(base_path + path, base_path) is None
    assert get_response_body(f"{base_path}/runs", base_path, "POST") is None
    assert get_response_body("/elsewhere/runs", base_path) is None
