"""`LocalExecutor`: a pool of long-lived worker processes, which communicate through pipes."""

import contextlib
import os
import subprocess
import threading
from typing import Any

from viewlab.execution import fork_server, ipc
from viewlab.execution.ipc import Command, EventKind, JobType, WorkerType
from viewlab.execution.jobs import Event, EventCallback, Job
from viewlab.settings import Setting
from viewlab.system.subprocesses import build_module_command

WORKER_COUNT_SETTING = Setting(1, "The number of training processes.", 1, 256)
MAX_DEFAULT_CPU_WORKERS = 4  # each worker uses about 400 MB
CANCEL_TIMEOUT_SECONDS = 3.0  # a worker that has not stopped a cancelled run by then is killed
SIGKILL_EXIT_CODE = -9


class LocalExecutor:
    """Runs jobs in worker processes on this machine. Workers start on demand, and are reused.

    Interactive and study runs may each occupy `size` workers, and together `size + 1`, so a long
    study delays an interactive run by at most the start-up time of a worker. Likewise, t-SNE and
    predictions always get a worker, however long the runs take. UMAP has one separate worker.

    Parameters
    ----------
    size : int, optional
        The number of concurrent runs. The default is one per GPU, or else one per core.

    Attributes
    ----------
    workers : list of Worker
        The live workers.
    device_info : dict
        The available `devices`, and `why_cpu`, the reason if no GPU is used. It is empty until a
        worker is ready, because this process does not import torch.
    lock : threading.RLock
        Guards `workers` and the state of each worker.
    """

    post_event: EventCallback

    def __init__(self, size: int | None = None) -> None:
        self._requested_size = size
        self.lock = threading.RLock()
        self.workers: list[Worker] = []
        self.device_info: dict[str, Any] = {}

    @property
    def size(self) -> int:
        """The number of concurrent runs."""
        if self._requested_size:
            return self._requested_size
        devices = self.device_info.get("devices", ["cpu"])
        if devices != ["cpu"]:
            return len(devices)
        has_affinity = hasattr(os, "sched_getaffinity")
        core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()
        return min(core_count or 1, MAX_DEFAULT_CPU_WORKERS)

    def prestart_workers(self, count: int = 1, worker_type: str = WorkerType.TORCH) -> None:
        """Start workers until there are `count` of `worker_type`, so that jobs need not wait."""
        worker_type = WorkerType(worker_type)
        with self.lock:
            while len(self._list_workers(worker_type)) < count:
                self._add_worker(worker_type, is_prestarted=True)

    def has_capacity(self, job: Job) -> bool:
        with self.lock:
            workers = self._list_workers(job.job_type.worker_type)
            running_jobs = [worker.job for worker in workers if worker.job]
        if job.job_type == JobType.UMAP:
            return not running_jobs
        training_jobs = [other for other in running_jobs if other.job_type == JobType.TRAIN]
        if job.job_type != JobType.TRAIN:
            return len(running_jobs) < self.size or len(training_jobs) == len(running_jobs)
        same_priority_count = sum(
            other.is_interactive == job.is_interactive for other in training_jobs
        )
        return same_priority_count < self.size and len(training_jobs) <= self.size

    def start_job(self, job: Job) -> None:
        message = {"kind": Command.START, "job_type": job.job_type, "request": job.to_request()}
        worker_type = job.job_type.worker_type
        with self.lock:
            idle_workers = [worker for worker in self._list_workers(worker_type) if worker.is_idle]
            if idle_workers:
                worker = min(idle_workers, key=lambda idle: (not idle.is_ready, idle.index))
            else:
                worker = self._add_worker(worker_type, is_prestarted=False)
            worker.job = job
            worker.send_message(message)

    def cancel_job(self, job: Job) -> None:
        with self.lock:
            for worker in self.workers:
                if worker.job is not job:
                    continue
                worker.send_message({"kind": Command.CANCEL})
                # The other job types finish sooner than a replacement worker would start.
                if job.job_type == JobType.TRAIN:
                    timer = threading.Timer(CANCEL_TIMEOUT_SECONDS, worker.kill_if_running, [job])
                    timer.daemon = True
                    timer.start()

    def close(self) -> None:
        with self.lock:
            workers = list(self.workers)
        for worker in workers:
            worker.process.kill()
            worker.reader_thread.join()

    def _list_workers(self, worker_type: WorkerType) -> list["Worker"]:
        return [worker for worker in self.workers if worker.worker_type == worker_type]

    def _add_worker(self, worker_type: WorkerType, is_prestarted: bool) -> "Worker":
        """Start a worker with the lowest unused index."""
        used_indices = {worker.index for worker in self._list_workers(worker_type)}
        index = min(set(range(len(used_indices) + 1)) - used_indices)
        worker = Worker(self, worker_type, index, is_prestarted)
        self.workers.append(worker)
        return worker


class Worker:
    """One worker process, and the thread that converts its messages to events.

    `index` selects the worker's GPU. `is_prestarted` is false if it is started for a waiting job.
    """

    def __init__(
        self, pool: LocalExecutor, worker_type: WorkerType, index: int, is_prestarted: bool
    ) -> None:
        self.pool = pool
        self.worker_type = worker_type
        self.index = index
        self.job: Job | None = None
        self.is_ready = False
        self.is_killed = False  # by `kill_if_running`, as opposed to a crash
        self.process = _start_process(worker_type, index, is_prestarted)
        self.reader_thread = threading.Thread(
            target=self._read_messages, name=f"viewlab-{worker_type}", daemon=True
        )
        self.reader_thread.start()

    @property
    def is_idle(self) -> bool:
        return not (self.job or self.is_killed) and self.process.poll() is None

    def send_message(self, message: dict[str, Any]) -> None:
        """Send `message`. If the process has exited, the reader thread reports that instead."""
        assert self.process.stdin is not None
        with contextlib.suppress(OSError, ValueError):
            ipc.send_message(self.process.stdin, message)

    def kill_if_running(self, job: Job) -> None:
        """Kill the process if it still runs the cancelled `job`."""
        with self.pool.lock:
            if self.job is job and job.is_stopping and self.is_ready:
                self.is_killed = True
                self.process.kill()

    def _read_messages(self) -> None:
        assert self.process.stdout is not None
        for message, files in ipc.receive_messages(self.process.stdout):
            kind = EventKind(message.pop("kind"))
            with self.pool.lock:
                job = None if kind == EventKind.READY else self.job
                if kind == EventKind.READY:
                    self.is_ready = True
                    self.process.pid = message.pop("pid")
                    self.pool.device_info |= message
                elif kind != EventKind.PROGRESS:
                    self.job = None
            self.pool.post_event(Event(kind, job, message, files))
        self._handle_exit(self.process.wait())

    def _handle_exit(self, exit_code: int) -> None:
        """Remove the worker from the pool, and end its job, if it has one."""
        with self.pool.lock, contextlib.suppress(OSError):
            self.pool.workers.remove(self)
            if self.is_killed:
                event = Event(EventKind.CANCELLED, self.job)
            else:
                event = Event(EventKind.FAILED, self.job, {"message": _describe_exit(exit_code)})
            self.pool.post_event(event)
            self.process.__exit__(None, None, None)  # closes the pipes


def _start_process(
    worker_type: WorkerType, index: int, is_prestarted: bool
) -> fork_server.ForkedProcess | subprocess.Popen[bytes]:
    if worker_type == WorkerType.TORCH and fork_server.IS_SUPPORTED:
        return fork_server.ForkedProcess(index)
    arguments = [worker_type.value, str(index)] + (["prestart"] if is_prestarted else [])
    command, environment = build_module_command("viewlab.execution.worker", *arguments)
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


def _describe_exit(exit_code: int) -> str:
    if exit_code == SIGKILL_EXIT_CODE:
        return "The worker process was killed, which happens when the machine runs out of memory."
    return f"The worker process exited with code {exit_code}. The terminal may show the cause."
