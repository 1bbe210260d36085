"""Let a step wait while another plan runs what may be the same step."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from cuwheel._engine.execution import Execution
from cuwheel._engine.step import Step


class Task(NamedTuple):
    """One step of one plan."""

    plan: int
    name: str


class SharedSteps:
    """The steps that missed the cache and have not ended, with those that wait for their results.

    Steps of one key may still read different files, such as two Pythons' headers. That shows when
    the first of them has run. From then on, those that differ in such a file run side by side.
    """

    def __init__(self, executions: Sequence[Execution]) -> None:
        self._executions = executions
        self._keys: dict[Task, str] = {}
        self._waiting: dict[str, dict[Task, list[Task]]] = defaultdict(dict)
        self._files_read: dict[str, Collection[str]] = {}
        self._never_kept: set[str] = set()

    def claim(self, task: Task, step: Step) -> bool:
        """Return whether the task must run. If not, it waits for another plan's."""
        execution = self._executions[task.plan]
        key = execution.cache.key(step)
        if execution.keeps_results and key not in self._never_kept:
            # Its program is known beforehand, which tells two toolkits' steps apart at once.
            names = [*step.command[:1], *self._files_read.get(key, ())]
            for other, waiting in self._waiting[key].items():
                theirs = self._executions[other.plan].files
                if all(execution.files.state(name) == theirs.state(name) for name in names):
                    waiting.append(task)
                    return False
        self._keys[task] = key
        self._waiting[key][task] = []
        return True

    def release(self, task: Task, files_read: Collection[str] | None) -> list[Task]:
        """Return the tasks that waited for one. ``files_read`` is None if nothing was kept."""
        key = self._keys.pop(task)
        if files_read is None:
            self._never_kept.add(key)
        elif len(self._executions) > 1:
            self._files_read[key] = files_read
        return self._waiting[key].pop(task)
