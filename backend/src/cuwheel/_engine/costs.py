"""What steps took in earlier builds. It decides when they start, and never what they make."""

import json
from functools import cached_property
from itertools import islice

from cuwheel._engine.jobs import USUAL_MEMORY
from cuwheel._engine.step import Step
from cuwheel._engine.store import Store, digest_of

_NAME = "costs"
_KEPT = 4000


class Costs:
    """The seconds for one part of each step, and the memory for one of its threads.

    They go by a step's names alone, so that they outlast an edit and serve every checkout.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seconds: dict[str, float] = {}
        self._memory: dict[str, int] = {}
        self._most_memory_by_tool: dict[str, int] = {}

    def seconds(self, step: Step) -> float:
        """Return what an earlier build measured, or else the step's own guess."""
        return self._earlier["seconds"].get(_identity(step), step.seconds)

    def memory(self, step: Step) -> int:
        """Return what the step last took, or else the most that its tool has taken in this run."""
        identity = _identity(step)
        guess = self._most_memory_by_tool.get(step.tool, 0)
        earlier = self._earlier["memory"].get(identity, guess)
        known = self._memory.get(identity, earlier)
        # Never less than is usual: an edit may have made a small file a heavy one.
        return max(int(known), USUAL_MEMORY)

    def add_seconds(self, step: Step, seconds: float) -> None:
        """Note how long a part of the step took."""
        # One quick run, such as a hit in ccache, must not make a long step look short.
        floor = self._earlier["seconds"].get(_identity(step), 0) / 2
        self._seconds[_identity(step)] = round(max(seconds, floor, 0.001), 3)

    def add_memory(self, step: Step, memory: int) -> None:
        """Note how many bytes the largest of the step's programs took."""
        floor = int(self._earlier["memory"].get(_identity(step), 0)) // 2
        self._memory[_identity(step)] = max(memory, floor)
        most = self._most_memory_by_tool.get(step.tool, 0)
        self._most_memory_by_tool[step.tool] = max(most, memory)

    def save(self) -> None:
        """Store the measurements, if there are any. Of several builds at once the last wins."""
        if not self._memory:
            return
        tables = {}
        for name, measured in (("seconds", self._seconds), ("memory", self._memory)):
            newest_first: dict[str, float] = dict(measured)
            for identity, cost in self._earlier[name].items():
                newest_first.setdefault(identity, cost)
            tables[name] = dict(islice(newest_first.items(), _KEPT))
        self._store.write(_NAME, json.dumps(tables).encode())

    @cached_property
    def _earlier(self) -> dict[str, dict[str, float]]:
        stored = self._store.read(_NAME)
        return json.loads(bytes(stored)) if stored else {"seconds": {}, "memory": {}}


def _identity(step: Step) -> str:
    return digest_of(json.dumps([step.title, step.name]).encode())[:16]
