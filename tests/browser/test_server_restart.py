"""Recovery of the pages and the runs after the server has been killed."""

import re

import psutil
from playwright.sync_api import expect

from browser.browser_helpers import click_button, get_chart, wait_for_idle
from helpers import has_exited, wait_until
from viewlab.runs.run import list_runs


def test_first_slider_change_after_a_restart_is_applied(server, page, data):
    slider = page.get_by_role("slider", name="Noise strength")
    page.goto(f"{server.url}/?data={data.name}&strength=3")
    expect(get_chart(page, "R-Nets: trusts all alike")).to_contain_text("noise 3 on")
    server.stop()
    expect(slider).to_be_disabled()

    server.start()
    expect(slider).to_be_enabled()
    wait_for_idle(page)
    slider.press("PageDown")
    expect(get_chart(page, "DUA-Nets: weighs each view")).to_contain_text("noise 2 on")
    expect(page).to_have_url(re.compile("strength=2"))


def test_killed_server_leaves_no_worker_and_its_run_restarts_with_one_click(server, page):
    page.goto(f"{server.url}/train?data=toy&epochs=100000")
    click_button(page, "Train")
    expect(get_chart(page, "Loss")).to_be_visible()
    processes = server.list_processes()
    listening_addresses = [
        connection.laddr
        for process in processes
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert listening_addresses == [("127.0.0.1", server.port)]
    assert server.request_status("/", Origin="http://127.0.0.1:1") == 403
    server.process.kill()  # only the parent
    server.process.wait()
    wait_until(lambda: all(map(has_exited, processes)))

    (run,) = list_runs()
    page.goto("about:blank")  # otherwise the page would reconnect
    server.start()
    page.goto(f"{server.url}/uncertainty?run={run.id}")
    expect(page.get_by_text("This run was interrupted").first).to_be_visible()
    click_button(page, "Train it again")
    expect(get_chart(page, "Loss")).to_be_visible()
    click_button(page, "Cancel")
    expect(page.get_by_text("This run was cancelled").first).to_be_visible()
    processes = server.list_processes()
    server.process.terminate()
    wait_until(lambda: all(map(has_exited, processes)))
