"""Token authentication, the permissions of guests, allowed hosts, and the escaping of names."""

import socket
import subprocess

import pytest
from playwright.sync_api import expect

import viewlab as vl
from browser.browser_helpers import (
    AppServer,
    click_button,
    get_button,
    get_chart,
    get_metric,
    open_page,
    wait_for_idle,
)
from helpers import (
    INJECTION_STRINGS,
    make_blobs,
    make_injection_dataset,
    use_home_directory,
    wait_until,
)
from viewlab.runs.run import list_runs

GUEST_TOKEN = "sesame"
INJECTED_ELEMENTS = "img[src=x], a[href*='x.invalid'], .katex, strong:text-is('bold')"


def log_in(context, url):
    """Request `url`, which has a token, as a new user, and return that user's cookies."""
    context.clear_cookies()
    assert context.request.get(url).ok
    return context.cookies()


class TestTokenServer:
    @pytest.fixture(scope="class")
    @classmethod
    def token_server(cls, shared_home):
        """A second server on the shared home directory, which requires a token."""
        environment = {"VIEWLAB_TOKEN": GUEST_TOKEN, "NUMBA_DISABLE_JIT": "1"}
        with (
            use_home_directory(shared_home),
            AppServer(
                "--no-browser", environment=environment, stdout=subprocess.PIPE, text=True
            ) as server,
        ):
            yield server

    def test_nothing_is_served_without_the_token(self, token_server, page):
        paths = [
            "/",
            "/?token=wrong",
            "/_stcore/health",
            "/media/x.csv",
            "/_stcore/upload_file/a/b",
        ]
        assert [token_server.request_status(path) for path in paths] == [401] * 5
        upgrade_headers = {"Connection": "Upgrade", "Upgrade": "websocket"}
        assert token_server.request_status("/_stcore/stream", **upgrade_headers) in (401, 403)
        page.goto(f"{token_server.url}/runs?token={GUEST_TOKEN}")
        expect(page.get_by_text("There are no runs yet").first).to_be_visible()
        assert GUEST_TOKEN not in page.url

    def test_guest_changes_only_owned_resources_and_admin_changes_any(
        self, token_server, context, page
    ):
        admin_run = vl.train(make_blobs(), "pca")
        guest_url, admin_url = token_server.read_printed_urls()
        guest, other_guest, admin = (
            log_in(context, url) for url in (guest_url, guest_url, admin_url)
        )

        def open_as(user_cookies, tab, path):
            """Load `path` as that user. Other tabs keep the identity that they connected with."""
            context.clear_cookies()
            context.add_cookies(user_cookies)
            tab.goto(token_server.url + path)

        open_as(guest, page, "/data?data=blobs")
        expect(get_button(page, "Delete this dataset")).to_be_disabled()
        open_as(guest, page, f"/runs?run={admin_run.id}")
        expect(get_button(page, "Delete")).to_be_disabled()
        expect(page.get_by_role("textbox", name="Name")).to_be_disabled()

        admin_page = open_page(context)
        with token_server.suspend_workers():  # which leaves the CPU to the browser
            open_as(admin, admin_page, "/train?data=toy&epochs=100000")
            click_button(admin_page, "Train")
            expect(get_button(admin_page, "Cancel")).to_be_visible()
            open_as(guest, page, f"/train?run={list_runs()[0].id}")
            expect(page.get_by_text("somebody else is waiting for this run")).to_be_visible()
            assert get_button(page, "Cancel").count() == 0
            click_button(admin_page, "Cancel")
            wait_for_idle(admin_page)
        admin_page.close()

        open_as(guest, page, "/train?data=toy&model=pca")
        click_button(page, "Train")
        expect(get_metric(page, "k-means accuracy")).to_be_visible()
        guest_run = list_runs()[0]
        for user_cookies, can_delete in [(other_guest, False), (admin, True), (guest, True)]:
            open_as(user_cookies, page, f"/runs?run={guest_run.id}")
            expect(get_button(page, "Delete")).to_be_enabled(enabled=can_delete)
        click_button(page, "Delete")
        click_button(page, "Delete for good")
        wait_until(lambda: not guest_run.exists)
        assert admin_run.is_done


def test_ipv6_loopback_address_is_an_allowed_host(server):
    def request_upgrade_status(host_header):
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(
                f"GET /_stcore/stream HTTP/1.1\r\nHost: {host_header}:{server.port}\r\n"
                "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
            )
            return int(connection.recv(64).split()[1])

    assert request_upgrade_status("[::1]") == 101
    assert request_upgrade_status("elsewhere.invalid") == 403


def test_markup_in_names_is_shown_as_text_on_every_page(server, page):
    data, markdown_name = make_injection_dataset(), INJECTION_STRINGS[1]
    noise = [vl.Corruption(views=[markdown_name])]
    dua_nets, pdmf = (vl.train(data, model, corruptions=noise) for model in ("dua-nets", "pdmf"))
    dua_nets.rename(markdown_name)
    chart_titles = {
        f"uncertainty?run={dua_nets.id}": "Fused representation",
        f"relations?run={pdmf.id}": "What drives",
        f"train?run={dua_nets.id}": "Loss",
        f"runs?run={dua_nets.id}&run={pdmf.id}": "MSBN scales",
        f"embeddings?run={pdmf.id}": "Fused representation",
    }
    for path, title in chart_titles.items():
        page.goto(f"{server.url}/{path}")
        expect(get_chart(page, title)).to_be_visible()
        wait_for_idle(page)
        content = page.get_by_test_id("stMain")
        expect(content).to_contain_text("**bold** [link](http")
        assert content.locator(INJECTED_ELEMENTS).count() == 0
        assert "😄" not in content.inner_text()
