"""A worker process: `python -m viewlab.execution.worker WORKER_TYPE INDEX [prestart]`.

A torch worker trains, predicts and computes t-SNE. A UMAP worker computes UMAP, which must not
share a process with torch. A worker reads commands from standard input and exits as soon as that
closes, so it never outlives its parent. The libraries are imported inside the functions, because
each type of worker must load only its own.
"""

import contextlib
import io
import os
import signal
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, NamedTuple, NoReturn

from viewlab.errors import Cancelled
from viewlab.execution import ipc
from viewlab.execution.ipc import Command, EventKind, JobType, WorkerType
from viewlab.system.subprocesses import detach_stdin, detach_stdout, freeze_gc

# Most runs import these modules, so a torch worker loads them before its first job.
PRELOADED_MODULES = (
    "viewlab.runs.pipeline",
    "viewlab.models.dua_nets.estimator",
    "viewlab.models.pdmf.estimator",
    "viewlab.audit.api",
    "sklearn.cluster",
    "sklearn.model_selection",
    "sklearn.neighbors",
    "openTSNE",
)

Request = dict[str, Any]  # the value of `Job.to_request`
ProgressCallback = Callable[[dict[str, Any]], None]


class Task(NamedTuple):
    """A received job, and the flag that a later `CANCEL` command sets."""

    job_type: JobType
    request: Request
    cancel_flag: threading.Event


def run_worker(worker_type: WorkerType, index: int, is_prestarted: bool = False) -> NoReturn:
    """Load the libraries of `worker_type`, then run jobs until standard input closes.

    `is_prestarted` means that no job is waiting yet, so a UMAP worker compiles in advance.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    output_pipe = detach_stdout()
    tasks: SimpleQueue[Task] = SimpleQueue()
    threading.Thread(target=_receive_commands, args=(detach_stdin(), tasks), daemon=True).start()
    device_info = {}
    with freeze_gc():
        if worker_type == WorkerType.TORCH:
            device_info = _initialize_torch(index)
        elif is_prestarted:
            # On Linux, priority is per thread, so later jobs keep the normal priority.
            compile_thread = threading.Thread(target=_precompile_umap)
            compile_thread.start()
            compile_thread.join()
    ipc.send_message(output_pipe, {"kind": EventKind.READY, "pid": os.getpid(), **device_info})
    while True:
        _run_task(tasks.get(), output_pipe)


def import_libraries() -> None:
    """Import `PRELOADED_MODULES`. This must not initialise a GPU, which would prevent forking."""
    for module in PRELOADED_MODULES:
        with contextlib.suppress(ImportError):  # a GPU node may lack the projection libraries
            import_module(module)


def _initialize_torch(index: int) -> dict[str, Any]:
    """Select the GPU of worker number `index`, and return `LocalExecutor.device_info`."""
    import numpy as np
    import torch

    from viewlab.nn import devices

    import_libraries()
    # Without reseeding, all forked workers would inherit the same global random state.
    np.random.seed()  # noqa: NPY002
    torch.default_generator.seed()
    device_names = devices.list_devices()
    if device_names[0].startswith("cuda"):
        torch.cuda.set_device(index % len(device_names))
    return {"devices": device_names, "why_cpu": devices.explain_missing_gpu()}


def _precompile_umap() -> None:
    """Trigger UMAP's JIT compilation, at low priority because it takes up to a minute."""
    if hasattr(os, "nice"):
        os.nice(10)

    import numpy as np

    from viewlab.analysis.projection import project_to_2d

    project_to_2d(np.random.default_rng(0).random((60, 4)), "umap")


def _receive_commands(input_pipe: IO[bytes], tasks: SimpleQueue[Task]) -> NoReturn:
    """Add each job on `input_pipe` to `tasks`, and exit the process when the pipe closes."""
    cancel_flag = threading.Event()
    for message, _ in ipc.receive_messages(input_pipe):
        if message["kind"] == Command.CANCEL:
            cancel_flag.set()
        else:
            cancel_flag = threading.Event()
            tasks.put(Task(message["job_type"], message["request"], cancel_flag))
    os._exit(0)


def _run_task(task: Task, output_pipe: IO[bytes]) -> None:
    """Run `task`, and send its progress and exactly one final event."""

    def report_progress(progress: dict[str, Any]) -> None:
        if task.cancel_flag.is_set():
            raise Cancelled
        ipc.send_message(output_pipe, {"kind": EventKind.PROGRESS, **progress})

    try:
        if task.cancel_flag.is_set():
            raise Cancelled
        files = JOB_HANDLERS[task.job_type](task.request, report_progress)
        ipc.send_message(output_pipe, {"kind": EventKind.DONE}, files)
    except BrokenPipeError:  # the parent has exited
        os._exit(0)
    except Exception as error:
        from viewlab.execution.jobs import classify_error

        state, message = classify_error(error)
        ipc.send_message(output_pipe, {"kind": EventKind(state), "message": message})


def _train_run(request: Request, report_progress: ProgressCallback) -> dict[str, bytes]:
    from viewlab.runs.dataset_lookup import load_run_dataset
    from viewlab.runs.pipeline import execute_run
    from viewlab.runs.spec import RunSpec

    spec = RunSpec.from_request(request)
    return execute_run(spec, load_run_dataset(spec), report_progress)


def _predict_samples(request: Request, report_progress: ProgressCallback) -> dict[str, bytes]:
    from viewlab.datasets.serialization import read_dataset
    from viewlab.runs.batch_prediction import predict_batch
    from viewlab.runs.run import Run

    run = Run.open(request["run_id"])
    prediction = predict_batch(run, read_dataset(Path(request["batch_path"])), "auto")
    buffer = io.BytesIO()
    prediction.write(buffer)
    return {"prediction": buffer.getvalue()}


def _audit_run(request: Request, report_progress: ProgressCallback) -> dict[str, bytes]:
    from viewlab.runs.reference_audit import ReferenceAudit

    return {"audit": ReferenceAudit(**request).compute_file()}


def _compute_projection(request: Request, report_progress: ProgressCallback) -> dict[str, bytes]:
    from viewlab.runs.projection_cache import Projection

    return {"projection": Projection(**request).compute_file()}


JOB_HANDLERS = {
    JobType.TRAIN: _train_run,
    JobType.PREDICT: _predict_samples,
    JobType.AUDIT: _audit_run,
    JobType.TSNE: _compute_projection,
    JobType.UMAP: _compute_projection,
}

if __name__ == "__main__":
    run_worker(WorkerType(sys.argv[1]), int(sys.argv[2]), "prestart" in sys.argv[3:])
