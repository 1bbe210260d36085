"""Which run served each step of a project's last build, to say why a step would run again."""

import json
import os
from pathlib import Path

from cuwheel._engine.cache import StepCache
from cuwheel._engine.reasons import NOT_IN_THE_CACHE, Cause, Reason
from cuwheel._engine.step import Step
from cuwheel._engine.store import Store, digest_of


class History:
    """The last build of the project at ``root``. Steps with no project have none."""

    def __init__(self, root: Path | None, store: Store, cache: StepCache) -> None:
        self._store = store
        self._cache = cache
        self._name = f"projects/{digest_of(os.fsencode(root))}" if root else None
        stored = store.read(self._name) if self._name else None
        self._stored: dict[str, dict[str, str]] = json.loads(bytes(stored or b"{}"))
        self._steps = dict(self._stored)

    def note_entry(self, step: Step, entry: str) -> None:
        """Remember the cache entry that served a step."""
        self._steps[step.name] = {"entry": entry}

    def note_obstacle(self, step: Step, obstacle: str) -> None:
        """Remember why a step's result could not be kept."""
        self._steps[step.name] = {"obstacle": obstacle, "key": self._cache.key(step)}

    def save(self) -> None:
        """Store what was noted, for a later ``cuwheel plan``."""
        if self._name is None:
            return
        if self._steps != self._stored:
            self._store.write(self._name, json.dumps(dict(self._steps)).encode())
        self._store.mark_used(self._name)

    def why(self, step: Step) -> Reason:
        """Say why the cache does not hold a step."""
        difference = self._first_difference(step)
        return Reason(Cause.DIFFERS, difference) if difference else NOT_IN_THE_CACHE

    def _first_difference(self, step: Step) -> str | None:
        """Name the first difference between a step and its last run, if that is known."""
        last = self._stored.get(step.name, {})
        if last.get("key") == self._cache.key(step):
            return f"it cannot be cached: {last['obstacle']}"
        if "entry" not in last:
            return None
        entry = self._cache.load(last["entry"])
        if entry is None:
            return None
        then = entry.facts
        now = self._cache.known_beforehand(step)
        if then["command"] != now["command"]:
            added = [f"+{word}" for word in now["command"] if word not in then["command"]]
            dropped = [f"no {word}" for word in then["command"] if word not in now["command"]]
            return f"the command changed ({', '.join(added + dropped) or 'its order'})"
        for part in ("context", "inputs"):
            for name in (*now[part], *then[part]):
                if then[part].get(name) != now[part].get(name):
                    return f"{name} changed"
        return self._cache.dependencies.first_difference(then["answers"])
