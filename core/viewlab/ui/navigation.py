"""The list of pages, navigation between them, and early exit from a page's script."""

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

import streamlit as st

from viewlab.errors import ViewlabError
from viewlab.storage.io import get_app_directory
from viewlab.text import escape_markdown
from viewlab.ui import query_params

PAGES = (
    "playground",
    "data",
    "train",
    "uncertainty",
    "relations",
    "embeddings",
    "studies",
    "runs",
    "lessons",
)


class StopPage(Exception):
    """Exits the enclosing `catch_page_errors`. Unlike `st.stop`, it lets the URL be written."""


def create_page(name: str) -> Any:
    """Return the `st.Page` for the script `pages/{name}.py`."""
    path = get_app_directory() / "pages" / f"{name}.py"
    return st.Page(path, title=name.capitalize(), url_path=name, default=name == PAGES[0])


def create_pages() -> list[Any]:
    """Return the `st.Page` of every page, in navigation order."""
    return [create_page(name) for name in PAGES]


def switch_page(name: str, **query: Any) -> NoReturn:
    """Stop this script run, and open the page `name` with the query parameters `query`."""
    query_params.invalidate_query_params()
    st.switch_page(create_page(name), query_params=query)


def render_page_link(name: str, label: str, icon: str = "arrow_forward", **query: Any) -> None:
    """Render a link to the page `name` with the query parameters `query`."""
    st.page_link(create_page(name), label=label, icon=f":material/{icon}:", query_params=query)


@contextlib.contextmanager
def catch_page_errors(container: Any = st) -> Iterator[None]:
    """Suppress `StopPage`, and show a `ViewlabError` as a message in `container`."""
    try:
        yield
    except StopPage:
        pass
    except ViewlabError as error:
        container.error(escape_markdown(error), icon=":material/error:")
