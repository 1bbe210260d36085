"""Keep a step's result, and tell whether a kept one still holds.

What is known before a step runs (command, tools, inputs) names a folder. Each file in it is one
earlier run: the files that it read, the names that it searched for, its log and its outputs.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from cuwheel._core.engine.files import MISSING, Files
from cuwheel._core.engine.step import Plan, Step, Trace
from cuwheel._core.engine.store import Store, digest_of

_RUNS_KEPT = 16

Facts = dict[str, Any]


class CacheEntry(NamedTuple):
    """One kept run of a step. ``payload`` holds its outputs, one after the other."""

    name: str
    facts: Facts
    payload: memoryview


class StepCache:
    """The kept runs of one plan's steps."""

    def __init__(self, plan: Plan, store: Store, files: Files) -> None:
        self._stage = plan.stage
        self._environment = plan.environment
        self._store = store
        self._files = files

    def known_beforehand(self, step: Step) -> Facts:
        """Return the part of a step's key that needs no run."""
        digest = self._files.combined_digest
        return {
            "command": list(step.command),
            "context": {**step.context, **{n: digest(f) for n, f in step.programs.items()}},
            "inputs": {name: self._files.digest(name) for name in step.inputs},
            "writes": [*step.outputs, *step.optional_outputs],
        }

    def key(self, step: Step) -> str:
        """Return the name of the cache's folder for this step's runs."""
        return _folder(self.known_beforehand(step))

    def find(self, step: Step) -> CacheEntry | None:
        """Return a kept run whose dependencies are all as they were."""
        for name in self._store.newest_in(self.key(step)):
            entry = self.load(name)
            if entry and self.first_difference(entry.facts) is None:
                return entry
        return None

    def load(self, name: str) -> CacheEntry | None:
        """Read one kept run."""
        data = self._store.read(name)
        if data is None:
            return None
        end = 8 + int.from_bytes(data[:8])
        return CacheEntry(name, json.loads(bytes(data[8:end])), data[end:])

    def first_difference(self, facts: Facts) -> str | None:
        """Name something that a run depended on and that has changed since."""
        digest = self._files.digest
        for name, then in facts["read"].items():
            if (now := digest(name)) != then:
                return f"{name} {'is gone' if now == MISSING else 'changed'}"
        for variable, then in facts["environment"].items():
            if self._environment.get(variable, "") != then:
                return f"{variable} changed"
        found = self._files.matches(facts["folders"], facts["names"]) - facts["read"].keys()
        for name in sorted(found.symmetric_difference(facts["also_found"])):
            return f"{name} {'is new' if name in found else 'is gone'}"
        return None

    def restore(self, entry: CacheEntry) -> None:
        """Write a kept run's outputs into the stage."""
        offset = 0
        for name, size in entry.facts["outputs"].items():
            Path(self._stage.path(name)).write_bytes(entry.payload[offset : offset + size])
            offset += size
        self._store.mark_used(entry.name)

    def edited_file(self, step: Step, trace: Trace, start: int) -> str | None:
        """Name a file that changed while the step ran."""
        found = self._files.matches(trace.searched_dirs, _by_folder(trace.searched_names))
        for name in (*step.inputs, *trace.files_read):
            self._files.digest(name)  # First, so that a later edit cannot get into the digest.
            if self._files.changed_since(name, start):
                return name
        rivals = (name for name in found if os.path.isfile(self._stage.path(name)))
        return next((name for name in rivals if self._files.changed_since(name, start)), None)

    def keep(self, step: Step, trace: Trace) -> str:
        """Store a finished step's outputs, and return the entry's name."""
        known = self.known_beforehand(step)
        read = {name: self._files.digest(name) for name in trace.files_read}
        names = _by_folder(trace.searched_names)
        learned = {
            "read": read,
            "environment": dict(trace.environment),
            "folders": list(trace.searched_dirs),
            "names": names,
            "also_found": sorted(self._files.matches(trace.searched_dirs, names) - read.keys()),
        }
        optional = filter(
            lambda name: os.path.exists(self._stage.path(name)), step.optional_outputs
        )
        outputs = {
            name: Path(self._stage.path(name)).read_bytes() for name in (*step.outputs, *optional)
        }
        sizes = {name: len(content) for name, content in outputs.items()}
        facts = json.dumps(known | learned | {"outputs": sizes, "log": trace.log}).encode()
        folder = _folder(known)
        name = f"{folder}/{_digest(learned)}"
        self._store.write(name, b"".join((len(facts).to_bytes(8), facts, *outputs.values())))
        for old in self._store.newest_in(folder)[_RUNS_KEPT:]:
            self._store.remove(old)
        return name


def _digest(facts: Facts) -> str:
    return digest_of(json.dumps(facts, sort_keys=True).encode())


def _folder(known: Facts) -> str:
    key = _digest(known)
    return f"runs/{key[:2]}/{key[2:]}"


def _by_folder(names: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in sorted(names):
        folder, slash, leaf = name.rpartition("/")
        groups.setdefault(folder + slash, []).append(leaf)
    return groups
