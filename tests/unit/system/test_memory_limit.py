"""The memory limit of a process, with fake cgroup files."""

import math
import os

import pytest

from viewlab.system import resources

V1_UNLIMITED = 9223372036854771712
V1_MEMBERSHIP = "5:cpu,cpuacct:/other\n4:memory:/jobs/job-1\n1:name=systemd:/other\n0::/\n"
V2_MEMBERSHIP = "0::/jobs/job-1\n"

requires_sysconf = pytest.mark.skipif(not hasattr(os, "sysconf"), reason="needs sysconf")


@pytest.fixture
def write_cgroup_files(tmp_path, monkeypatch):
    """A function that writes the membership file and the given files of the cgroup mount."""
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(resources, "CGROUP_MOUNT_DIRECTORY", tmp_path / "cgroup")

    def write_files(membership, limits):
        (tmp_path / "membership").write_text(membership)
        for name, limit in limits.items():
            path = tmp_path / "cgroup" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{limit}\n")

    return write_files


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        pytest.param(
            V2_MEMBERSHIP,
            {"jobs/job-1/memory.max": 1000, "jobs/memory.max": 2000},
            1000,
            id="v2",
        ),
        pytest.param(
            V2_MEMBERSHIP,
            {"jobs/job-1/memory.max": "max", "jobs/memory.max": 2000, "jobs/job-2/memory.max": 5},
            2000,
            id="v2 ancestor",
        ),
        pytest.param("0::/\n", {"memory.max": 3000}, 3000, id="v2 container"),
        pytest.param(V2_MEMBERSHIP, {"jobs/job-1/memory.max": "max"}, math.inf, id="v2 unlimited"),
        pytest.param("0::/../job-1\n", {"memory.max": 5}, math.inf, id="outside the namespace"),
        pytest.param(
            V1_MEMBERSHIP,
            {
                "memory/jobs/job-1/memory.limit_in_bytes": 1000,
                "memory/other/memory.limit_in_bytes": 5,
                "memory/memory.limit_in_bytes": V1_UNLIMITED,
            },
            1000,
            id="v1",
        ),
        pytest.param(
            V1_MEMBERSHIP,
            {
                "memory/jobs/job-1/memory.limit_in_bytes": V1_UNLIMITED,
                "memory/jobs/memory.limit_in_bytes": 2000,
            },
            2000,
            id="v1 ancestor",
        ),
        pytest.param(
            V1_MEMBERSHIP, {"memory/memory.limit_in_bytes": 3000}, 3000, id="v1 container"
        ),
        pytest.param(V2_MEMBERSHIP, {"jobs/job-1/memory.max": ""}, math.inf, id="empty file"),
        pytest.param(V2_MEMBERSHIP, {}, math.inf, id="not mounted"),
    ],
)
def test_cgroup_limit_is_the_lowest_along_the_process_path(
    write_cgroup_files, membership, limits, expected
):
    write_cgroup_files(membership, limits)
    assert resources.read_cgroup_memory_limit() == expected


@pytest.mark.usefixtures("write_cgroup_files")
def test_cgroup_limit_is_infinite_without_a_membership_file():
    assert resources.read_cgroup_memory_limit() == math.inf


@requires_sysconf
@pytest.mark.parametrize("cgroup_limit", [2**20, V1_UNLIMITED])
def test_memory_limit_is_the_lower_of_physical_memory_and_cgroup(write_cgroup_files, cgroup_limit):
    write_cgroup_files(V1_MEMBERSHIP, {"memory/memory.limit_in_bytes": cgroup_limit})
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    assert resources.get_memory_limit() == min(physical_bytes, cgroup_limit)


def test_memory_limit_is_infinite_without_sysconf(monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    assert resources.get_memory_limit() == math.inf
