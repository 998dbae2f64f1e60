"""The controls, the row selection and the browser's history stay consistent with user actions."""

import re

from playwright.sync_api import expect

import viewlab as vl
from browser.browser_helpers import (
    click_button,
    click_row_checkbox,
    delay_scripts,
    get_button,
    get_chart,
    get_error_alert,
    select_option,
    wait_for_idle,
)
from helpers import make_blobs
from viewlab.runs.run import list_runs


def test_back_button_reverts_a_control_and_the_selected_run(server, page):
    first_run, second_run = (vl.train(make_blobs(), seed=seed) for seed in (1, 2))
    with delay_scripts(page):  # the page completes its URL before anything is rendered
        page.goto(f"{server.url}/embeddings")
        expect(page).to_have_url(re.compile(second_run.id))
    expect(get_chart(page, "Fused representation")).to_be_visible()
    assert page.evaluate("history.length") == 2  # about:blank, and this page
    select_option(page, "Colour by", "sigma of a")
    select_option(page, "Run", f"{first_run.spec} · {first_run.id[:6]}")
    expect(page).to_have_url(re.compile(first_run.id))

    page.go_back()
    expect(page.get_by_role("combobox", name="Run")).to_have_value(re.compile("seed 2"))
    wait_for_idle(page)
    page.go_back()
    expect(page.get_by_role("combobox", name="Colour by")).to_have_value("class")
    wait_for_idle(page)
    page.go_forward()
    expect(page.get_by_role("combobox", name="Colour by")).to_have_value("sigma of a")


def test_row_selection_survives_renaming_and_filtering(server, page):
    oldest, middle, newest = (vl.train(make_blobs(), "pca", seed=seed) for seed in (3, 2, 1))
    page.goto(f"{server.url}/runs")
    click_row_checkbox(page, 0)
    page.get_by_role("textbox", name="Name").fill("first try")
    click_row_checkbox(page, 1)  # which also submits the name
    expect(get_button(page, "Delete 2 runs")).to_be_visible()
    page.get_by_role("textbox", name="Filter").fill("no such run")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("filter=no"))

    click_button(page, "Delete 2 runs")
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(
        [f"first try · {newest.id[:6]}", f"{middle.spec} · {middle.id[:6]}"]
    )
    click_button(page, "Delete for good")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert [run.id for run in list_runs()] == [oldest.id]


def test_out_of_range_number_is_rejected_and_starts_no_run(server, page):
    page.goto(f"{server.url}/train?data=toy")
    page.get_by_text("Scoring and device").click()
    page.get_by_role("spinbutton", name="Test share").fill("30")
    get_button(page, "Train").click()  # which also submits the number
    expect(get_error_alert(page)).to_contain_text("from 0.01 to 0.9")
    wait_for_idle(page)
    assert list_runs() == []
