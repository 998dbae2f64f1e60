"""Limits on the threads and the memory that this process uses."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path, PurePosixPath
from typing import Any

# Has a line "hierarchy-id:controllers:path" for each cgroup hierarchy; see cgroups(7).
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_MOUNT_DIRECTORY = Path("/sys/fs/cgroup")


def limit_to_one_thread() -> AbstractContextManager[object]:
    """Return a context manager in which BLAS and OpenMP use a single thread."""
    return _get_thread_pools().limit(limits=1)


@functools.cache
def _get_thread_pools() -> Any:
    import sklearn.cluster  # noqa: F401  (the controller only finds libraries that are loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def get_memory_limit() -> float:
    """Return the lower of the physical memory and this process's cgroup limit, in bytes.

    The result is infinite on Windows, which has no `sysconf`. There an allocation that is too
    large fails with an error, and the process is not killed.
    """
    if not hasattr(os, "sysconf"):
        return math.inf
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical_bytes, read_cgroup_memory_limit())


def read_cgroup_memory_limit() -> float:
    """Return the lowest limit of this process's cgroups and their ancestors, in bytes.

    The result is infinite if there is no limit file, or if each contains "max", as in cgroup v2.
    In cgroup v1, an unlimited group reports about 2**63.
    """
    contents = (_read_kernel_file(path).strip() for path in _iter_cgroup_limit_paths())
    return min((int(text) for text in contents if text.isdecimal()), default=math.inf)


def _iter_cgroup_limit_paths() -> Iterator[Path]:
    """Yield the paths of the memory limit files that can apply to this process.

    Not all of them exist. A container can have its cgroup mounted as the root of the hierarchy
    while the membership file has the host's path. Its limit is then in the last ancestor.
    """
    for line in _read_kernel_file(CGROUP_MEMBERSHIP_PATH).splitlines():
        _, _, entry = line.partition(":")
        controllers, _, group_path = entry.partition(":")
        if not controllers:  # cgroup v2
            hierarchy, file_name = CGROUP_MOUNT_DIRECTORY, "memory.max"
        elif "memory" in controllers.split(","):  # cgroup v1
            hierarchy, file_name = CGROUP_MOUNT_DIRECTORY / "memory", "memory.limit_in_bytes"
        else:
            continue
        group = PurePosixPath(group_path.lstrip("/"))
        if ".." not in group.parts:  # ".." marks a group outside this process's cgroup namespace
            yield from (hierarchy / ancestor / file_name for ancestor in (group, *group.parents))


def _read_kernel_file(path: Path) -> str:
    """Return the contents of `path`, or "" if it is missing or unreadable."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
