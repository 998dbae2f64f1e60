"""The layout of the pages in small viewports."""

from playwright.sync_api import expect

from browser.browser_helpers import click_button, get_chart, get_metric, navigate_to, wait_for_idle
from helpers import wait_until
from viewlab.runs.run import list_runs
from viewlab.ui.lessons import LESSONS

# Both boxes are read in one frame, because an element that loads above the chart moves them.
READ_TOOLBAR_CLEARANCE = """plot => {
    const getBox = selector => plot.querySelector(selector).getBoundingClientRect();
    return getBox(".modebar").top - getBox(".gtitle").bottom;
}"""


def test_small_laptop_shows_every_page_link_and_equation(server, page):
    page.set_viewport_size({"width": 1024, "height": 768})
    last_link = page.get_by_test_id("stTopNavLink").filter(has_text="Lessons")
    equation = page.locator(".katex-display")
    with server.suspend_workers():  # the equations require no training
        page.goto(f"{server.url}/lessons")
        for name, lesson in LESSONS.items():
            title = lesson.title.partition(". ")[2]  # without its number
            page.get_by_role("radiogroup", name="Lesson").get_by_text(title).click()
            expect(equation.locator("annotation")).to_contain_text(lesson.equation)
            expect(last_link).to_be_in_viewport(ratio=1)
            page.evaluate("document.fonts.ready")
            assert equation.evaluate("e => e.scrollWidth <= e.clientWidth + 2"), name
        navigate_to(page, "Runs")  # which cancels the last lesson's runs
        wait_for_idle(page)
    wait_until(lambda: not any(run.get_status().is_active for run in list_runs()))


def test_phone_shows_scores_without_scrolling_and_no_toolbar_covers_a_title(server, page, data):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{server.url}/train?data={data.name}")
    click_button(page, "Train")
    expect(get_metric(page, "k-means accuracy")).to_be_in_viewport()
    wait_for_idle(page)
    assert get_chart(page, "Loss").evaluate(READ_TOOLBAR_CLEARANCE) >= 0
