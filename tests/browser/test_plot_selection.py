"""Selection of samples by clicks, by the lasso and by a range of sigma."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import viewlab as vl
from browser.browser_helpers import (
    delay_scripts,
    get_chart,
    lasso_left_half,
    select_option,
    wait_for_idle,
)
from helpers import make_blobs
from viewlab.runs.projection_cache import Projection


@pytest.fixture
def run():
    return vl.train(make_blobs(), corruptions=[vl.Corruption(views=["a"], strength=3)])


def get_selection_heading(page):
    return page.get_by_role("heading", name=re.compile(r"samples? selected"))


def read_x_range(chart):
    return chart.evaluate("plot => plot._fullLayout.xaxis.range")


def read_highlighted_rows(chart):
    return chart.evaluate(
        "plot => plot.data.flatMap(t => (t.selectedpoints ?? []).map(i => t.customdata[i]))"
    )


def click_last_point(chart, trace_index, **options):
    point = chart.locator(".scatterlayer .trace").nth(trace_index).locator(".point").last
    point.hover(force=True)
    expect(chart.locator(".hovertext")).to_be_visible()
    point.click(force=True, **options)


def test_points_are_selected_by_click_shift_click_and_lasso_and_cleared(server, page, run):
    chart, heading = get_chart(page, "Fused representation"), get_selection_heading(page)
    with delay_scripts(page, "BidiComponent.*"):
        page.goto(f"{server.url}/embeddings?run={run.id}")
        expect(chart).to_be_attached()
        assert not chart.is_visible()  # it has no click listener yet
    expect(chart).to_be_visible()
    wait_for_idle(page)
    click_last_point(chart, 0)
    expect(heading).to_contain_text("1 sample selected")
    click_last_point(chart, 2, modifiers=["Shift"])
    expect(heading).to_contain_text("2 samples selected")
    wait_for_idle(page)
    clicked_rows = read_highlighted_rows(chart)
    assert make_blobs().labels[clicked_rows].tolist() == [0, 2]

    page.reload()
    expect(heading).to_contain_text("2 samples selected")
    expect(chart).to_be_visible()
    wait_for_idle(page)
    assert read_highlighted_rows(chart) == clicked_rows

    chart.hover()
    initial_range = read_x_range(chart)
    chart.locator(".modebar-btn[data-title='Zoom in']").click()
    assert np.ptp(read_x_range(chart)) < 0.6 * np.ptp(initial_range)
    chart.locator(".modebar-btn[data-title='Zoom out']").click()
    chart.locator(".modebar-btn[data-title='Zoom out']").click()
    zoomed_range = read_x_range(chart)
    lasso_left_half(page, chart)
    expected_rows = np.flatnonzero(Projection(run.id).load().xy[:, 0] < np.mean(zoomed_range))
    expect(heading).to_contain_text(f"{len(expected_rows)} samples selected")
    wait_for_idle(page)
    assert sorted(read_highlighted_rows(chart)) == expected_rows.tolist()
    assert read_x_range(chart) == zoomed_range

    chart.locator(".nsewdrag").dblclick(position={"x": 5, "y": 5}, force=True)
    expect(heading).to_have_count(0)
    wait_for_idle(page)
    assert read_highlighted_rows(chart) == []


def test_selection_by_sigma_range_is_cleared_when_the_view_changes(server, page, run):
    page.goto(f"{server.url}/uncertainty?run={run.id}&selected=sigma,0,0.5,9")
    heading = get_selection_heading(page)
    sigma = run.result().arrays["sigma"][:, 0]
    expected_count = ((sigma >= 0.5) & (sigma <= 9)).sum()
    expect(heading).to_contain_text(f"{expected_count} samples selected by sigma of a")
    expect(get_chart(page, "Fused representation")).to_be_visible()
    select_option(page, "View", "b")
    expect(heading).to_have_count(0)
    expect(page).not_to_have_url(re.compile("selected="))
