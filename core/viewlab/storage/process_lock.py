"""Liveness of the process that queued or started a run.

Each such process holds a lock on a file that is named by a random token. The operating system
releases the lock however the process exits, and unlike a process id, a token is never reused.
"""

import functools
import re
import uuid
from pathlib import Path

from filelock import FileLock, Timeout

from viewlab.storage.io import get_home_directory

_TOKEN = uuid.uuid4().hex


def get_process_token() -> str:
    """Return this process's token, and acquire its lock on the first call."""
    _acquire_process_lock(_get_lock_path(_TOKEN))
    return _TOKEN


def is_process_alive(token: str) -> bool:
    """Return whether the process with this `token` is running. Delete its lock file if not."""
    if token == _TOKEN:
        return True
    path = _get_lock_path(token)
    if not re.fullmatch(r"[0-9a-f]{32}", token) or not path.exists():
        return False
    try:
        with FileLock(path, blocking=False):
            pass
    except Timeout:
        return True
    path.unlink(missing_ok=True)
    return False


def _get_lock_path(token: str) -> Path:
    return get_home_directory() / "owners" / f"{token}.lock"


@functools.cache
def _acquire_process_lock(path: Path) -> FileLock:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, thread_local=False)
    lock.acquire()
    return lock
