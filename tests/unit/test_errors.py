"""The messages of errors."""

import pickle

from viewlab.errors import Argument, DataError, format_error

ERROR = DataError(
    "The file views=1.csv is ambiguous. Pass ",
    Argument("labels", "y"),
    ", ",
    Argument("labels", False),
    " or ",
    Argument("views"),
    ".",
)


def test_arguments_are_python_keywords_by_default():
    assert str(ERROR) == (
        "The file views=1.csv is ambiguous. Pass labels='y', labels=False or views=."
    )
    assert ERROR.arguments == [("labels", "y"), ("labels", False), ("views", None)]


def test_only_arguments_are_reformatted():
    assert format_error(ERROR, lambda argument: f"--{argument.parameter}") == (
        "The file views=1.csv is ambiguous. Pass --labels, --labels or --views."
    )


def test_arguments_survive_transfer_between_processes():
    assert pickle.loads(pickle.dumps(ERROR)).arguments == ERROR.arguments
