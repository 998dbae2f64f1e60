"""Authentication: none on a loopback address, and otherwise a guest token or an admin token."""

import functools
import hashlib
import ipaddress
import os
import secrets
from collections.abc import Mapping
from urllib.parse import urlsplit

import streamlit as st
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from viewlab.storage.ownership import ADMIN_ID

BROWSER_ID_COOKIE = "viewlab-browser"  # distinguishes the guests, who all have the same token
BROWSER_ID_MAX_AGE_SECONDS = 365 * 24 * 3600


def is_loopback(address: str | None) -> bool:
    """Return whether `address` is reachable only from this machine."""
    try:
        return address == "localhost" or ipaddress.ip_address(address or "").is_loopback
    except ValueError:
        return False


@functools.cache
def get_guest_token() -> str | None:
    """Return `VIEWLAB_TOKEN` if it is set, else a random token, or None on a loopback address."""
    if configured_token := os.environ.get("VIEWLAB_TOKEN"):
        return configured_token
    return None if is_loopback(st.get_option("server.address")) else secrets.token_urlsafe(16)


@functools.cache
def get_admin_token() -> str:
    """Return `VIEWLAB_HOST_TOKEN`, or a random token if it is unset or equals the guest token."""
    configured_token = os.environ.get("VIEWLAB_HOST_TOKEN")
    if configured_token and configured_token != get_guest_token():
        return configured_token
    return secrets.token_urlsafe(16)


def identify_user(cookies: Mapping[str, str]) -> str:
    """Return `ADMIN_ID`, or the id under which the guest with `cookies` owns stored files."""
    if get_guest_token() is None or _has_auth_cookie(cookies, get_admin_token()):
        return ADMIN_ID
    return _hash_text(cookies.get(BROWSER_ID_COOKIE) or secrets.token_hex())[:32]


class TokenAuthMiddleware:
    """ASGI middleware that checks the origin and token of every HTTP and WebSocket request."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_request = scope["type"] != "lifespan"
        response = _intercept_request(HTTPConnection(scope)) if is_request else None
        if response is None:
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose(WS_1008_POLICY_VIOLATION)(scope, receive, send)
        else:
            await response(scope, receive, send)


def _intercept_request(request: HTTPConnection) -> Response | None:
    """Return a rejection or a login redirect for `request`, or None if it may reach the app."""
    # Streamlit's check of a cross-origin request would ask an external service for this machine's
    # public address, so such a request must not reach it.
    origin = request.headers.get("origin")
    if origin and urlsplit(origin).netloc != request.headers.get("host"):
        return PlainTextResponse("viewlab does not accept cross-origin requests.", 403)
    if (guest_token := get_guest_token()) is None:
        return None
    tokens = (guest_token, get_admin_token())
    for token in tokens:
        if _is_same_secret(request.query_params.get("token", ""), token):
            return _build_login_redirect(request, token)
    if any(_has_auth_cookie(request.cookies, token) for token in tokens):
        return None
    return PlainTextResponse(
        "This viewlab server requires a token. Open the link that it printed when it started.", 401
    )


def _build_login_redirect(request: HTTPConnection, token: str) -> Response:
    """Return a redirect to the same page that moves `token` from the URL into a cookie."""
    response = RedirectResponse(request.url.remove_query_params("token"), 303)
    is_https = request.url.scheme == "https"
    response.set_cookie(*_build_auth_cookie(token), secure=is_https, httponly=True)
    browser_id = request.cookies.get(BROWSER_ID_COOKIE) or secrets.token_urlsafe(16)
    response.set_cookie(
        BROWSER_ID_COOKIE, browser_id, BROWSER_ID_MAX_AGE_SECONDS, secure=is_https, httponly=True
    )
    return response


def _build_auth_cookie(token: str) -> tuple[str, str]:
    """Return the name and value of the cookie for `token`. Neither reveals the token."""
    return f"viewlab-{_hash_text(token)[:8]}", _hash_text(f"cookie {token}")


def _has_auth_cookie(cookies: Mapping[str, str], token: str) -> bool:
    name, expected_value = _build_auth_cookie(token)
    return _is_same_secret(cookies.get(name, ""), expected_value)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _is_same_secret(actual: str, expected: str) -> bool:
    """Compare two strings in constant time."""
    return secrets.compare_digest(actual.encode(), expected.encode())
