"""How many steps this machine, or this container, can run at once."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

USUAL_MEMORY = 1536 * 2**20
"""The bytes that a thread is allowed, unless it is known to need more."""
# Parts do not divide evenly: three steps of six end soonest on 16 cores with 18 threads. A step's
# threads also idle in the stretches that it cannot divide, and other steps can fill those.
_THREADS_PER_CORE = 1.5


class Budget(NamedTuple):
    """How much may run at once."""

    steps: int
    """How many steps, and the most threads that one of them is given."""
    threads: int
    """How many threads, in all steps together."""
    memory: int
    """How many bytes, in all steps together."""


def budget_for(jobs: int | None) -> Budget:
    """Return the budget for the user's number of jobs, or else for the machine."""
    budget = default_budget()
    if jobs:  # The user knows best how many usual steps fit. Only heavy ones are held back.
        budget = Budget(jobs, jobs, max(budget.memory, jobs * USUAL_MEMORY))
    # MAX_JOBS is PyTorch's variable. Like PyTorch, ignore a value that is not a number.
    text = os.environ.get("MAX_JOBS", "").strip()
    if text.isdecimal() and int(text) > 0:
        most = int(text)
        budget = Budget(min(budget.steps, most), min(budget.threads, most), budget.memory)
    return budget


def default_budget(system: Path = Path("/")) -> Budget:
    """Return what the usable cores and memory allow."""
    if sys.platform != "linux":
        count = os.cpu_count() or 1
        return Budget(count, count, count * USUAL_MEMORY)
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _control_groups(system):
        for limit in _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes"):
            memory = min(memory, limit)
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        share = _numbers(group / "cpu.max") or version_1
        if len(share) == 2:  # With no quota, `max` or -1 stands in place of the first number.
            quota, period = share
            cores = min(cores, math.ceil(quota / period))
    fit_in_memory = max(1, memory // USUAL_MEMORY)
    threads = min(int(cores * _THREADS_PER_CORE), fit_in_memory)
    return Budget(min(cores, fit_in_memory), threads, memory)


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
