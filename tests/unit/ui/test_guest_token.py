"""The server addresses for which a guest token is generated."""

import pytest

from viewlab.ui import auth


@pytest.mark.parametrize(
    ("address", "requires_token"),
    [("127.0.0.1", False), ("::1", False), ("0.0.0.0", True), ("lab.invalid", True), (None, True)],
)
def test_token_is_generated_unless_the_address_is_loopback(address, requires_token, monkeypatch):
    monkeypatch.setattr(auth.st, "get_option", lambda name: address)
    assert bool(auth.get_guest_token.__wrapped__()) == requires_token
