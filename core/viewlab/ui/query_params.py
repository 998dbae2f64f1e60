"""Synchronisation of the URL's query parameters with the session state.

The parameters are read when a user opens a page or navigates through the browser's history, and
are written after every script run. A page consumes each incoming parameter with `pop_query_param`,
and sets the outgoing ones with `set_query_param`. An incoming parameter stays in the URL until it
is consumed.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

_SESSION_KEY = "query_state"


@dataclass
class _QueryState:
    """The query parameters of one session.

    Attributes
    ----------
    page : str or None
        The URL path of the page that ran last. None forces the URL to be read again.
    incoming, outgoing : dict of str to list of str
        The parameters that are not yet consumed, and those that this script run has set.
    consumed_names : set of str or None
        If `incoming` specifies the complete state of the page, the names that have been popped.
        Otherwise None.
    restored_widget_keys : set of str
        The keys of the widgets whose values the browser sent when this session started.
    page_state : dict
        The value of `get_page_state`.
    """

    page: str | None = None
    incoming: dict[str, list[str]] = field(default_factory=dict)
    outgoing: dict[str, list[str]] = field(default_factory=dict)
    consumed_names: set[str] | None = None
    restored_widget_keys: set[str] = field(default_factory=set)
    page_state: dict[str, Any] = field(default_factory=dict)


@contextlib.contextmanager
def sync_query_params(page: str) -> Iterator[None]:
    """Read the URL before the script of `page` runs, and write the URL afterwards."""
    context = get_script_run_ctx()
    query = {name: st.query_params.get_all(name) for name in st.query_params}
    if _SESSION_KEY not in st.session_state:
        # After a server restart, the browser still has its widgets, whose values are newer than
        # those in the URL.
        widgets = context.session_state.get_widget_states() if context else []
        widget_keys = {widget.id.split("-", 2)[-1] for widget in widgets}
        st.session_state[_SESSION_KEY] = _QueryState(restored_widget_keys=widget_keys)
    state = _get_state()
    if context and context.is_history_navigation:
        load_query_params(query)
    elif state.page != page:
        state.incoming = query
    if state.page != page:
        state.page_state = {}
    state.page, state.outgoing = page, {}
    yield
    state.consumed_names, state.restored_widget_keys = None, set()
    if (new_query := state.incoming | state.outgoing) != query:
        st.query_params.from_dict(new_query)


def load_query_params(query: Mapping[str, str | list[str]]) -> None:
    """Use `query` as the page's complete state: a widget that it omits is reset to its default."""
    state = _get_state()
    state.incoming = {
        name: [value] if isinstance(value, str) else value for name, value in query.items()
    }
    state.consumed_names = set()


def invalidate_query_params() -> None:
    """Make the next script run read the URL, even if it runs the same page."""
    _get_state().page = None


def get_page_state() -> dict[str, Any]:
    """Return a dict that persists across script runs until the user leaves the page."""
    return _get_state().page_state


def is_widget_restored(key: str) -> bool:
    """Return whether the browser supplied the value of widget `key`, after a server restart."""
    return key in _get_state().restored_widget_keys


def has_query_param(name: str) -> bool:
    """Return whether the incoming URL has a parameter `name` that is not yet consumed."""
    return name in _get_state().incoming


def pop_query_param(name: str) -> list[str] | None:
    """Consume the incoming parameter `name`.

    Returns
    -------
    list of str or None
        The parameter's values. An empty list means that the caller must reset its value to the
        default, and None that it must keep its current value.
    """
    state = _get_state()
    values = state.incoming.pop(name, None)
    if state.consumed_names is None or name in state.consumed_names:
        return values
    state.consumed_names.add(name)
    return values or []


def set_query_param(name: str, *values: object) -> None:
    """Write the parameter `name` to the URL at the end of this script run."""
    _get_state().outgoing[name] = [str(value) for value in values] or [""]


def _get_state() -> _QueryState:
    return st.session_state[_SESSION_KEY]
