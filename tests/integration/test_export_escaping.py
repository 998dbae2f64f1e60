"""User-supplied names remain text in a run's exported files."""

import io
import re

import pandas as pd
import pytest

import viewlab as vl
from helpers import INJECTION_STRINGS, make_injection_dataset
from viewlab.reporting.html_report import render_run_report
from viewlab.runs.projection_cache import Projection
from viewlab.text import encode_csv


@pytest.mark.parametrize("model", ["dua-nets", "pdmf"])
def test_names_are_escaped_in_the_report_and_the_tables(model):
    result = vl.train(make_injection_dataset(), model, settings={"epochs": 5}).result()
    html = render_run_report(result, Projection(result.id).load_or_compute(), INJECTION_STRINGS[0])
    body = html.partition("</head>")[2]
    assert "&lt;img src=x" in body
    assert not re.search(r"(<|\\u003c)img", body)
    for build_table in result.tables().values():
        cells = pd.read_csv(io.BytesIO(encode_csv(build_table())), header=None, dtype=str)
        assert not cells.stack().dropna().str.startswith("=").any()
