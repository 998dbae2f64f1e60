"""The `viewlab` command: dispatch to a subcommand, and conversion of errors to exit codes.

A subcommand's module is imported only when it runs, so `--help` loads neither NumPy nor torch.
"""

import io
import shlex
import sys
from collections.abc import Sequence
from importlib import import_module

from viewlab.cli.parser import ExitCode, build_parser, format_flag
from viewlab.errors import Argument, ClusterError, DataError, RunError, SettingError, format_error

# The module in this package that defines `run_<command>`, by command.
COMMAND_MODULES = {
    "serve": "serve_command",
    "inspect": "dataset_commands",
    "audit": "dataset_commands",
    "markers": "dataset_commands",
    "train": "run_commands",
    "predict": "run_commands",
    "study": "study_command",
    "models": "list_commands",
    "corruptions": "list_commands",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default `sys.argv[1:]`, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    command = arguments.command or "serve"
    try:
        module = import_module(f"viewlab.cli.{COMMAND_MODULES[command]}")
        exit_code = getattr(module, f"run_{command}")(arguments)
    except KeyboardInterrupt:
        print("Interrupted. Finished runs are stored; the same command resumes.", file=sys.stderr)
        exit_code = ExitCode.INTERRUPTED
    except Exception as error:
        print(f"viewlab: {format_error(error, format_argument)}", file=sys.stderr)
        exit_code = get_exit_code(error)
    return int(exit_code)


def format_argument(argument: Argument) -> str:
    """Return the flag, with any value, that corresponds to a keyword argument of `load`."""
    flag = format_flag(argument.parameter)
    if argument.value is None:
        return flag
    value = "none" if argument.value is False else shlex.quote(str(argument.value))
    return f"{flag} {value}"


def get_exit_code(error: Exception) -> ExitCode:
    """Return the exit code of a command that raised `error`."""
    if isinstance(error, ClusterError):
        return ExitCode.CLUSTER_UNAVAILABLE
    if isinstance(error, DataError | SettingError | RunError):
        return ExitCode.INVALID_INPUT
    return ExitCode.FAILURE
