"""The job queues and background tasks that all sessions share.

They are module state, because Streamlit's "Clear cache" would discard a cached resource.
"""

import os
import threading

from viewlab.execution.dask_executor import ClusterExecutor
from viewlab.execution.ipc import WorkerType
from viewlab.execution.job_queue import JobQueue
from viewlab.execution.process_pool import WORKER_COUNT_SETTING, LocalExecutor
from viewlab.runs.run import list_runs

IDLE_DELAY_SECONDS = 8  # without a script run, before a worker starts the slow import of UMAP

_idle_timers: list[threading.Timer] = []
_local_lock = threading.Lock()
_cluster_lock = threading.Lock()
_queues: dict[str, JobQueue] = {}
cluster_warnings: list[str] = []


def get_local_queue() -> JobQueue:
    """Return the queue of this machine's workers, which the first call creates."""
    with _local_lock:
        if "local" not in _queues:
            value = os.environ.get("VIEWLAB_WORKERS")
            worker_count = WORKER_COUNT_SETTING.parse("VIEWLAB_WORKERS", value) if value else None
            _queues["local"] = JobQueue(LocalExecutor(worker_count))
        return _queues["local"]


def get_local_executor() -> LocalExecutor:
    """Return the executor of the local queue."""
    executor = get_local_queue().executor
    assert isinstance(executor, LocalExecutor)
    return executor


def get_scheduler_address() -> str:
    """Return the address of the Dask scheduler, or an empty string if none is configured."""
    return os.environ.get("VIEWLAB_SCHEDULER", "")


def get_study_queue() -> JobQueue:
    """Return the cluster's queue, reconnecting if necessary, or without a cluster the local one."""
    if not (address := get_scheduler_address()):
        return get_local_queue()
    with _cluster_lock:
        executor = _queues["cluster"].executor if "cluster" in _queues else None
        if isinstance(executor, ClusterExecutor) and not executor.is_connected:
            _queues.pop("cluster").close()
        if "cluster" not in _queues:
            cluster_warnings.clear()
            _queues["cluster"] = JobQueue(ClusterExecutor(address, cluster_warnings.append))
        return _queues["cluster"]


def list_queues() -> list[JobQueue]:
    """Return the existing queues, without creating one or connecting to a cluster."""
    return list(_queues.values())


def start_services() -> None:
    """Start the first worker, and update the stored runs' scores in a background thread."""
    get_local_executor().prestart_workers()
    threading.Thread(target=_update_stored_scores, name="update-scores", daemon=True).start()


def stop_services() -> None:
    """Close every queue."""
    while _queues:
        _queues.popitem()[1].close()


def prestart_workers() -> None:
    """Start the remaining workers, and restart the idle timer for the UMAP worker.

    Call this only when a page has no pending job, because starting a worker competes for the CPU.
    """
    executor = get_local_executor()
    executor.prestart_workers(executor.size)
    with _local_lock:
        while _idle_timers:
            _idle_timers.pop().cancel()
        timer = threading.Timer(IDLE_DELAY_SECONDS, _prestart_umap_if_idle, [_queues["local"]])
        _idle_timers.append(timer)
    timer.daemon = True
    timer.start()


def _prestart_umap_if_idle(queue: JobQueue) -> None:
    if _queues.get("local") is queue and not queue.list_active_jobs():
        get_local_executor().prestart_workers(worker_type=WorkerType.UMAP)


def _update_stored_scores() -> None:
    """Store the scores of each run that has an earlier scoring version, so no page waits for it."""
    for run in list_runs():
        run.update_scores()
