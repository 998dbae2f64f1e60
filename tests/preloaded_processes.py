"""Child processes that start quickly, because they fork from a server that has imported torch.

The server is that of `multiprocessing`. The children import this module to find their targets.
"""

import asyncio
import contextlib
import multiprocessing
import os
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import pytest

from viewlab.cli.main import main
from viewlab.execution.worker import PRELOADED_MODULES
from viewlab.models.registry import MODELS

START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"
DASK_CONFIG = {
    "distributed.worker.multiprocessing-method": START_METHOD,
    "distributed.comm.timeouts.connect": "3s",  # Dask retries a killed worker for this long
}


@contextlib.contextmanager
def use_preloaded_server():
    """Make the processes that start in this block fork from the server, and start it if necessary.

    `multiprocessing` runs the script of `__main__` in every child, and Streamlit's `AppTest` leaves
    the app's script there, so the block replaces that module with an empty one.
    """
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
        if START_METHOD == "forkserver":
            from multiprocessing import forkserver

            forkserver.set_forkserver_preload([*PRELOADED_MODULES, "distributed", "pytest"])
            forkserver.ensure_running()  # before Dask can set a different preload
        yield


@contextlib.contextmanager
def start_process(target, *arguments, **environment):
    """Run `target(*arguments)` in a child process, which is killed when the block ends.

    The child has the current environment, updated with `environment`.
    """
    process = multiprocessing.get_context(START_METHOD).Process(
        target=_call_with_environment, args=(os.environ | environment, target, arguments)
    )
    with use_preloaded_server():
        process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def run_command(arguments, stdout_path):
    """Run the `viewlab` command, and write its standard output to `stdout_path`."""
    with stdout_path.open("w") as file, contextlib.redirect_stdout(file):
        exit_code = main(arguments)
    sys.exit(exit_code)


def run_dask_worker(scheduler_address, pca_version):
    """Run a single-threaded Dask worker that cannot import the modules in `tests/`.

    If `pca_version` is not None, it replaces the version of the model "pca".
    """
    import dask
    from distributed import Worker

    dask.config.set(DASK_CONFIG)
    sys.path[:] = [path for path in sys.path if Path(path).resolve() != Path(__file__).parent]
    if pca_version is not None:
        MODELS["pca"] = replace(MODELS["pca"], version=pca_version)

    async def serve_tasks():
        async with Worker(
            scheduler_address, nthreads=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as worker:
            await worker.finished()

    asyncio.run(serve_tasks())


def _call_with_environment(environment, target, arguments):
    os.environ.clear()
    os.environ.update(environment)
    target(*arguments)
