"""The identity of the current user, and what that user may modify or cancel.

The pages and the manual call the admin "the host", and a guest "a visitor".
"""

import uuid
from typing import Any, Protocol

import streamlit as st

from viewlab.errors import ViewlabError
from viewlab.storage.ownership import ADMIN_ID
from viewlab.ui import auth

PERMISSION_DENIED_MESSAGE = "Only the host can change what somebody else has made or uses."
PERSISTENT_SUBSCRIBER_PREFIX = "user:"


class Owned(Protocol):
    """A stored run, dataset or study."""

    @property
    def owner(self) -> str: ...


def get_user_id() -> str:
    """Return `ADMIN_ID` or a guest's id. All the tabs of one browser have the same id."""
    return auth.identify_user(st.context.cookies)


def get_tab_subscriber_id() -> str:
    """Return the subscriber id for jobs that are cancelled once this tab stops requesting them."""
    return st.session_state.setdefault("tab_subscriber_id", uuid.uuid4().hex)


def get_persistent_subscriber_id() -> str:
    """Return the subscriber id for this user's runs that continue after the tab is closed."""
    return PERSISTENT_SUBSCRIBER_PREFIX + get_user_id()


def can_unsubscribe(subscriber_id: str) -> bool:
    """Return whether the current user may remove `subscriber_id` from a job."""
    if subscriber_id in (get_tab_subscriber_id(), get_persistent_subscriber_id()):
        return True
    return get_user_id() == ADMIN_ID and subscriber_id.startswith(PERSISTENT_SUBSCRIBER_PREFIX)


def can_modify(*resources: Owned) -> bool:
    """Return whether the current user is the admin or owns all of `resources`."""
    user_id = get_user_id()
    return user_id == ADMIN_ID or all(resource.owner == user_id for resource in resources)


def require_permission(*resources: Owned) -> None:
    """Raise a `ViewlabError` unless the current user may modify all of `resources`."""
    if not can_modify(*resources):
        raise ViewlabError(PERMISSION_DENIED_MESSAGE)


def get_disabled_options(*resources: Owned) -> dict[str, Any]:
    """Return the keyword arguments that disable a widget if the user cannot modify `resources`."""
    return {} if can_modify(*resources) else {"disabled": True, "help": PERMISSION_DENIED_MESSAGE}
