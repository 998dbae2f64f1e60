"""The exceptions whose messages are written for users."""

from collections.abc import Callable
from typing import NamedTuple


class ViewlabError(Exception):
    """Base class of the errors that a user can fix. The message states the cause."""


class Argument(NamedTuple):
    """A keyword argument of `viewlab.load` that an error message refers to.

    Attributes
    ----------
    parameter : str
        The keyword, such as `"labels"`.
    value : str, False or None
        The suggested value, or None if the message only names the parameter.
    """

    parameter: str
    value: str | bool | None = None

    def __str__(self) -> str:
        return f"{self.parameter}=" + ("" if self.value is None else repr(self.value))


class DataError(ViewlabError, ValueError):
    """The data cannot be used. The message names the file or view, the cause and the fix.

    Parameters
    ----------
    *parts : str or Argument
        The parts of the message, which are concatenated. The command line formats an `Argument`
        as a flag, the app as the label of a widget, and `str` as a Python keyword argument.

    Examples
    --------
    >>> str(DataError("Pass ", Argument("decimal", ","), "."))
    "Pass decimal=','."
    """

    @property
    def arguments(self) -> list[Argument]:
        """The keyword arguments that the message refers to, in order."""
        return [part for part in self.args if isinstance(part, Argument)]

    def format_message(self, format_argument: Callable[[Argument], str]) -> str:
        """Return the message, with each `Argument` formatted by `format_argument`."""
        return "".join(
            format_argument(part) if isinstance(part, Argument) else str(part) for part in self.args
        )

    def __str__(self) -> str:
        return self.format_message(str)


class SettingError(ViewlabError, ValueError):
    """A setting does not exist, or its value is out of range."""


class TrainingError(ViewlabError, RuntimeError):
    """Training failed, for example because the loss diverged or memory ran out."""


class RunError(ViewlabError, LookupError):
    """A stored run, study or model file does not exist or is corrupt."""


class NewerFormatError(RunError, DataError):
    """A file has a newer format version than this release reads. It must not be modified."""


class Cancelled(ViewlabError):
    """Raise this from a progress callback to stop a fit."""


class QueueFullError(ViewlabError):
    """The queue holds the maximum number of pending jobs."""


class ClusterError(ViewlabError):
    """The Dask cluster is unreachable or has no workers."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation.

    On the CPU and on MPS, torch raises a plain `RuntimeError`, so its message is matched.
    """
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    phrases = ("can't allocate memory", "not enough memory", "out of memory", "Invalid buffer size")
    return type(error) is RuntimeError and any(phrase in str(error) for phrase in phrases)


def format_error(error: BaseException, format_argument: Callable[[Argument], str] = str) -> str:
    """Return the message that a user sees for `error`.

    Parameters
    ----------
    error : BaseException
        Any exception. If it is unexpected, its traceback is logged.
    format_argument : callable, default=str
        Formats each `Argument` in the message of a `DataError`.
    """
    if isinstance(error, DataError):
        return error.format_message(format_argument)
    if isinstance(error, ViewlabError):
        return str(error)
    if is_out_of_memory(error):
        return "The machine ran out of memory. Use fewer samples or features."
    if isinstance(error, OSError) and error.strerror:
        location = f" ({error.filename})" if error.filename else ""
        return f"A file could not be read or written: {error.strerror}{location}."
    import logging

    logging.getLogger("viewlab").error("Unexpected error", exc_info=error)
    return f"viewlab raised an unexpected error: {type(error).__name__}: {error}"
