"""Starting a viewlab module as a subprocess, and communicating over its standard streams."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO


def build_module_command(module: str, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """Return the command and environment that run `module` from this installation of viewlab."""
    paths = [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[2])]
    environment = {
        # Idle OpenMP threads sleep instead of spinning on a core that another worker needs.
        "OMP_WAIT_POLICY": "PASSIVE",
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }
    # Workers exit without cleanup, so the resource tracker would warn about leaked semaphores.
    command = [sys.executable, "-P", "-Wignore:resource_tracker", "-m", module, *arguments]
    return command, environment


@contextlib.contextmanager
def freeze_gc() -> Iterator[None]:
    """Exclude the objects created in this block, such as modules, from garbage collection."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def detach_stdin() -> IO[bytes]:
    """Return a duplicate of standard input, and redirect descriptor 0 to the null device.

    On Windows, loading NumPy's BLAS inspects standard input, and blocks while another thread reads
    from that pipe (numpy #24290).
    """
    pipe = os.fdopen(os.dup(0), "rb")
    with Path(os.devnull).open("rb") as null_device:
        os.dup2(null_device.fileno(), 0)
    return pipe


def detach_stdout() -> IO[bytes]:
    """Return a duplicate of standard output, and redirect descriptor 1 to standard error.

    Output that a library prints then cannot corrupt the messages on the returned pipe.
    """
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return pipe
