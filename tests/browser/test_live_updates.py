"""Charts and panels that follow the controls, the training progress and other tabs."""

import re

from playwright.sync_api import expect

from browser.browser_helpers import (
    VIEWPORT,
    click_button,
    get_button,
    get_chart,
    get_metric,
    open_page,
    wait_for_idle,
)
from helpers import wait_until
from viewlab.runs.run import list_runs
from viewlab.storage.run_store import RunState

READ_POINTS = "plot => plot.data.map(trace => [trace.x, trace.y])"
READ_TITLE_MARKUP = "plot => plot.layout.title.text.slice(0, 3)"


def test_playground_reports_an_invalid_url_and_opens_on_noisy_digits(server, page):
    with server.suspend_workers():  # the warning requires no training
        page.goto(f"{server.url}/?fraction=7&data=handwritten")
        expect(page.get_by_text("fraction must be a number from 0 to 1").first).to_be_visible()
    page.goto(server.url)
    for title in ("DUA-Nets: weighs each view", "R-Nets: trusts all alike"):
        expect(get_chart(page, title)).to_contain_text("noise 6 on 50% of pixels")


def test_playground_follows_its_slider_and_its_url(server, page, data):
    model_chart = get_chart(page, "DUA-Nets: weighs each view")
    baseline_chart = get_chart(page, "R-Nets: trusts all alike")
    density_chart = get_chart(page, "Uncertainty")
    page.goto(f"{server.url}/?data={data.name}")
    expect(baseline_chart).to_contain_text("noise 6 on")

    chart_element = model_chart.element_handle()
    initial_points = chart_element.evaluate(READ_POINTS)
    with server.suspend_workers():
        page.get_by_role("slider", name="Noise strength").press("PageDown")
        expect(page).to_have_url(re.compile("strength=5"))
        assert density_chart.count()  # the previous result is shown until the new one is ready
    expect(model_chart).to_contain_text("noise 5 on")
    score = get_metric(page, "k-means accuracy").inner_text()
    initial_width = chart_element.bounding_box()["width"]
    page.set_viewport_size(VIEWPORT | {"width": 1400})  # which makes Streamlit redraw the chart
    wait_until(lambda: chart_element.bounding_box()["width"] > initial_width + 30)
    wait_for_idle(page)
    updated_points = chart_element.evaluate(READ_POINTS)  # of the same DOM element

    page.goto(page.url)
    expect(get_metric(page, "k-means accuracy")).to_have_text(score)
    assert model_chart.evaluate(READ_TITLE_MARKUP) == density_chart.evaluate(READ_TITLE_MARKUP)
    assert initial_points != updated_points == model_chart.evaluate(READ_POINTS)
    assert len(list_runs()) == 4
    expect(baseline_chart).to_contain_text("noise 5 on")

    page.get_by_text("More", exact=True).click()
    download_button = density_chart.locator(".modebar-btn[data-title^=Download]")
    # A mouse click can miss while the expander is opening.
    page.get_by_role("radio", name="SVG").dispatch_event("click")
    expect(download_button).not_to_have_attribute("data-title", re.compile("PNG"))
    wait_for_idle(page)
    density_chart.hover()
    with page.expect_download() as download:
        download_button.click()
    assert download.value.suggested_filename == "Uncertainty.svg"


def test_concurrent_tabs_share_runs_without_cancelling_each_other(server, context, page, data):
    other_pages = [open_page(context) for _ in range(3)]
    with server.suspend_workers():  # so that every tab subscribes before any run finishes
        for tab in [page, *other_pages]:
            tab.goto(f"{server.url}/?data={data.name}")
        for tab in [page, *other_pages]:
            wait_for_idle(tab)
        page.get_by_role("slider", name="Noise strength").press("PageDown")
        expect(page).to_have_url(re.compile("strength=5"))
    expect(get_chart(page, "R-Nets: trusts all alike")).to_contain_text("noise 5 on")
    for tab in other_pages:
        expect(get_chart(tab, "R-Nets: trusts all alike")).to_contain_text("noise 6 on")
    assert [run.get_status().state for run in list_runs()] == [RunState.DONE] * 4


def test_loss_chart_updates_in_place_and_another_tab_sees_the_cancellation(server, context, page):
    page.goto(f"{server.url}/train?data=toy&epochs=100000")
    click_button(page, "Train")
    loss_element = get_chart(page, "Loss").element_handle()
    last_epoch = loss_element.evaluate("plot => plot.data[0].x.at(-1)")
    page.wait_for_function(
        "([plot, lastEpoch]) => plot.data[0].x.at(-1) > lastEpoch", arg=[loss_element, last_epoch]
    )
    assert loss_element.evaluate("plot => plot.isConnected")

    other_page = open_page(context)
    with server.suspend_workers():  # which leaves the CPU to the browser
        other_page.goto(f"{server.url}/train")
        expect(other_page.get_by_text(re.compile("^Training · DUA-Nets"))).to_be_visible()
        expect(get_button(other_page, "Cancel")).to_be_visible()
        show_link = other_page.get_by_role("link", name="Show")
        expect(show_link).to_have_attribute("href", re.compile(list_runs()[0].id))
    click_button(page, "Cancel")
    expect(other_page.get_by_role("heading", name="Queue")).to_have_count(0)
