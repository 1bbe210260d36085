"""Decide which of the waiting steps starts next, and with how many threads."""

import heapq
import itertools
import math
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from cuwheel._engine.jobs import Budget

_Name = TypeVar("_Name", bound=Hashable)


class Job(NamedTuple):
    """What a step is expected to cost. The first three are as in ``Step``."""

    seconds: float
    parts: int = 1
    threads: int | None = None
    afterwards: float = 0
    """The seconds of the longest chain of steps that wait for this one."""

    @property
    def work(self) -> float:
        """The seconds that it takes on one thread."""
        return self.seconds * self.parts

    @property
    def chain(self) -> float:
        """The seconds on one thread from its start to the end of all that waits for it."""
        return self.work + self.afterwards

    def rounds(self, threads: int) -> int:
        """Count the parts that the busiest thread does, one after the other."""
        return math.ceil(self.parts / threads)


class _Running(NamedTuple):
    job: Job
    threads: int
    since: float

    def work_left(self, now: float) -> float:
        return max(0, self.job.work - (now - self.since) * self.threads)


class JobQueue(Generic[_Name]):
    """Starts the longest chains first, each with the threads that let all end at about one time.

    So jobs get one thread each while there are many, and more when there are few.
    """

    def __init__(self, budget: Budget, memory_of: Callable[[_Name], int]) -> None:
        self._budget = budget
        self._memory_of = memory_of
        """The bytes for one thread of a job. That is asked each time, since a run learns it."""
        self._waiting: list[tuple[float, int, _Name, Job]] = []
        """A heap with the longest chain first, and of equal ones the job that came first."""
        self._arrivals = itertools.count()
        self._waiting_work = 0.0
        self._running: dict[_Name, _Running] = {}

    @property
    def next_is_divisible(self) -> bool:
        """Whether the next job's number of threads depends on which other jobs there are."""
        if not self._waiting:
            return False
        _, _, _, job = self._waiting[0]
        return job.parts > 1

    def add(self, name: _Name, job: Job) -> None:
        """Queue a job whose needs are met."""
        heapq.heappush(self._waiting, (-job.chain, next(self._arrivals), name, job))
        self._waiting_work += job.work

    def start_next(self, now: float) -> tuple[_Name, int] | None:
        """Return the job to start now with its number of threads, or None if there is no room."""
        busy = sum(each.threads for each in self._running.values())
        free = self._budget.threads - busy
        if not self._waiting or free < 1 or len(self._running) >= self._budget.steps:
            return None
        _, _, name, job = self._waiting[0]
        fit_in_memory = self._free_memory() // self._memory_of(name)
        if job.threads:
            threads = min(job.threads, job.parts)
        else:
            # A job cannot gain threads later. So it makes do with the free ones only while a core
            # is idle, and otherwise waits for its full share.
            most = free if busy < self._budget.steps else job.parts
            threads = self._threads_for(job, max(1, min(most, fit_in_memory)), now)
        if threads > min(free, fit_in_memory) and self._running:
            return None  # A job that exceeds the whole budget starts once it is alone.
        heapq.heappop(self._waiting)
        self._waiting_work -= job.work
        self._running[name] = _Running(job, threads, now)
        return name, threads

    def end(self, name: _Name, now: float) -> float:
        """Free a job's threads, and return the seconds that one of its parts took."""
        job, threads, since = self._running.pop(name)
        return (now - since) / job.rounds(threads)

    def _free_memory(self) -> int:
        free = self._budget.memory
        for name, running in self._running.items():
            free -= running.threads * self._memory_of(name)
        return free

    def _threads_for(self, job: Job, most: int, now: float) -> int:
        """Count the fewest threads with which a job ends by the time that all known work could.

        Too many cost little. With too few, a job that is far longer than guessed ends alone.
        """
        work = self._waiting_work + sum(each.work_left(now) for each in self._running.values())
        rounds_allowed = work / self._budget.steps / job.seconds
        choices = range(1, min(job.parts, most, self._budget.steps) + 1)
        for threads in choices:
            if job.rounds(threads) <= rounds_allowed:
                return threads
        # The fewest among the fastest: six parts take two rounds on three threads as on five.
        return min(choices, key=job.rounds)
