"""How long steps took in earlier builds. It decides when they start, and never what they make."""

import json
from functools import cached_property
from itertools import islice

from cuwheel._engine.step import Step
from cuwheel._engine.store import Store, digest_of

_NAME = "durations"
_KEPT = 4000


class Durations:
    """The seconds for one part of each step.

    They go by a step's names alone, so that they outlast an edit and serve every checkout.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._measured: dict[str, float] = {}

    def expected(self, step: Step) -> float:
        """Return what an earlier build measured, or else the step's own guess."""
        return self._earlier.get(_identity(step), step.seconds)

    def add(self, step: Step, seconds: float) -> None:
        """Note a measurement for later builds."""
        # One quick run, such as a hit in ccache, must not make a long step look short.
        floor = self._earlier.get(_identity(step), 0) / 2
        self._measured[_identity(step)] = round(max(seconds, floor, 0.001), 3)

    def save(self) -> None:
        """Store the measurements, if there are any. Of several builds at once the last wins."""
        if self._measured:
            newest_first = dict(self._measured)
            for identity, seconds in self._earlier.items():
                newest_first.setdefault(identity, seconds)
            self._store.write(_NAME, json.dumps(dict(islice(newest_first.items(), _KEPT))).encode())

    @cached_property
    def _earlier(self) -> dict[str, float]:
        return dict(json.loads(bytes(self._store.read(_NAME) or b"{}")))


def _identity(step: Step) -> str:
    return digest_of(json.dumps([step.title, step.name]).encode())[:16]
