"""Each lesson states a conclusion that is computed from its runs."""

import pytest

from apptest_helpers import count_charts, get_page_text, open_page, open_page_and_wait
from helpers import require_shared_path
from viewlab.runs.dataset_lookup import load_named_dataset
from viewlab.runs.dataset_registration import ensure_registered
from viewlab.ui import lessons, services


@pytest.fixture(autouse=True)
def subsample_handwritten(monkeypatch):
    """Give the lessons every tenth sample of the handwritten digits."""

    def load_dataset(name):
        data = load_named_dataset(name)
        return ensure_registered(data[::10].with_name("digits")) if name == "handwritten" else data

    monkeypatch.setattr(lessons, "load_named_dataset", load_dataset)


def open_lesson(lesson, **query):
    """Open `lesson`, wait for its runs, and assert that it has charts and a numeric conclusion."""
    app = open_page_and_wait("lessons", lesson=lesson, **query)
    assert count_charts(app)
    assert any(character.isdigit() for character in app.success[0].value)
    return app


@pytest.mark.parametrize("lesson", sorted(lessons.LESSONS.keys() - {"shared-private", "mix-ups"}))
def test_lesson_has_charts_and_numeric_conclusion(lesson):
    open_lesson(lesson)  # the two excluded lessons have separate tests


def test_noise_detection_lesson_reports_absence_of_noise():
    app = open_page_and_wait("lessons", lesson="finding-noise", strength="0")
    assert "nothing to tell apart" in app.success[0].value


@pytest.mark.parametrize(
    ("query", "expected_phrases"),
    [
        ({}, ["2 are shared by all views", "was found"]),
        ({"column_sparsity": "0"}, ["6 are shared by all views", "was missed"]),
    ],
    ids=["default", "no-sparsity"],
)
def test_factor_structure_lesson_reports_recovery(query, expected_phrases):
    text = get_page_text(open_lesson("shared-private", **query))
    for phrase in expected_phrases:
        assert phrase in text


def test_sample_swap_lesson_offers_download_and_finds_published_swaps(monkeypatch, request):
    assert "Download" in open_page("lessons", lesson="mix-ups").button[0].label
    monkeypatch.setenv("VIEWLAB_DATA", str(require_shared_path("datasets")))
    services.stop_services()  # only new workers inherit `VIEWLAB_DATA`
    request.addfinalizer(services.stop_services)
    conclusion = open_lesson("mix-ups").success[0].value.replace("\\", "")
    assert "1, 2, 3, 4, 5, and names the correct partner for 5" in conclusion
