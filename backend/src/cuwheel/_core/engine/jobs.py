"""How many steps this machine, or this container, can run at once."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

_BYTES_PER_JOB = 1536 * 2**20


def default_jobs(system: Path = Path("/")) -> int:
    """Count the steps that the usable cores and memory allow."""
    limits = [len(os.sched_getaffinity(0))]
    limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _BYTES_PER_JOB)
    for group in _control_groups(system):
        for memory in _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes"):
            limits.append(memory // _BYTES_PER_JOB)
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        share = _numbers(group / "cpu.max") or version_1
        if len(share) == 2:  # The quota and its period; `max` and -1 mean no quota.
            limits.append(math.ceil(share[0] / share[1]))
    return max(1, min(limits))


def _control_groups(system: Path) -> Iterator[Path]:
    """Yield this process's groups and those above them, for cgroup versions 1 and 2."""
    with contextlib.suppress(OSError):
        for line in (system / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            for each in (group, *group.parents):
                yield system / "sys/fs/cgroup" / controllers / each


def _numbers(path: Path) -> list[int]:
    try:
        return [int(word) for word in path.read_text().split() if word.isdecimal()]
    except OSError:
        return []
