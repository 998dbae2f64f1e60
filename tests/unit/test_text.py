"""Escaping of user-supplied text."""

import io
import re

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from helpers import INJECTION_STRINGS
from viewlab import text


def test_csv_escapes_formulas_but_not_numbers():
    table = pd.DataFrame({"=head": ["=1+1", " @x", "-2", "+A1", "\tx", "fine"], "n": [-1.5] * 6})
    table["kind"] = pd.Categorical(table["=head"])
    parsed = pd.read_csv(io.BytesIO(text.encode_csv(table)))
    expected = ["'=1+1", "' @x", "-2", "'+A1", "'\tx", "fine"]
    assert parsed.columns.tolist() == ["'=head", "n", "kind"]
    assert parsed["kind"].tolist() == parsed["'=head"].tolist() == expected
    assert parsed["n"].tolist() == [-1.5] * 6


@given(st.text() | st.sampled_from(INJECTION_STRINGS))
def test_any_text_is_safe_in_a_file_name_and_a_chart(name):
    assert re.fullmatch(r"[\w-]{1,60}", text.sanitize_file_name(name))
    assert not re.search(r"[<>$]|%\{", text.escape_label(name))


def test_truncated_labels_with_a_common_prefix_stay_unique():
    names = ["a" * 40 + " early", "a" * 40 + " late", "a" * 20 + "x" + "a" * 40 + " late", "short"]
    labels = text.escape_labels(names, 30)
    assert len(set(labels)) == 4
    assert (labels[0][-6:], labels[3]) == (" early", "short")
