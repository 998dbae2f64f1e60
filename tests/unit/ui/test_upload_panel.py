"""The upload panel's error messages name its widgets instead of the keywords of `viewlab.load`."""

import pytest

from viewlab.errors import Argument, DataError, format_error
from viewlab.ui.upload_panel import format_argument


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (Argument("id_column"), "“Column of sample IDs”"),
        (Argument("labels", False), "“There is none” under “Labels”"),
        (Argument("decimal", ","), "“,” under “Decimal mark”"),
        (Argument("name", "cohort"), "name='cohort'"),  # a keyword without a widget
    ],
)
def test_argument_is_formatted_as_widget_label(argument, expected):
    assert format_error(DataError("Use ", argument, "."), format_argument) == f"Use {expected}."


def test_keyword_in_a_file_name_is_not_reformatted():
    message = "The file labels=False.csv is empty."
    assert format_error(DataError(message), format_argument) == message
