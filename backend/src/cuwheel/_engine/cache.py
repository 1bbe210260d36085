"""Keep a step's result, and tell whether a kept one still holds.

What is known before a step runs (its command and inputs) names a folder. Each file in it is one
earlier run: what that run turned out to depend on, its log and its outputs.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cuwheel._engine.dependencies import Answers, Dependencies
from cuwheel._engine.files import Files
from cuwheel._engine.recorder.log import Observations
from cuwheel._engine.step import Plan, Report, Step
from cuwheel._engine.store import Store, digest_of
from cuwheel._engine.tool_folders import ToolFolders

_RUNS_KEPT = 16
_LENGTH_BYTES = 8  # An entry holds the length of its facts, those facts as JSON, and the outputs.

Facts = dict[str, Any]


class CacheEntry(NamedTuple):
    """One kept run of a step. ``payload`` holds its outputs, one after the other."""

    name: str
    facts: Facts
    payload: memoryview


class StepCache:
    """The kept runs of one plan's steps."""

    def __init__(self, plan: Plan, store: Store, files: Files) -> None:
        self._tools = ToolFolders(plan.tool_folders)
        self.dependencies = Dependencies(plan.stage, plan.environment, files, self._tools)
        self._stage = plan.stage
        self._store = store
        self._files = files

    def known_beforehand(self, step: Step) -> Facts:
        """Return the part of a step's key that needs no run."""
        context = dict(step.context)
        for name, files in step.code.items():
            context[name] = self._digest([self._files.state(file) for file in files])
        return {
            "command": list(step.command),
            "context": dict(sorted(context.items())),
            "inputs": {name: self._files.state(name) for name in step.inputs},
            "writes": [*step.outputs, *step.optional_outputs],
        }

    def key(self, step: Step) -> str:
        """Return the name of the cache's folder for this step's runs."""
        key = self._digest(self.known_beforehand(step))
        return f"runs/{key[:2]}/{key[2:]}"

    def find(self, step: Step) -> CacheEntry | None:
        """Return a kept run whose dependencies are all as they were."""
        for name in self._store.newest_in(self.key(step)):
            entry = self.load(name)
            if entry and self.dependencies.first_difference(entry.facts["answers"]) is None:
                return entry
        return None

    def load(self, name: str) -> CacheEntry | None:
        """Read one kept run."""
        data = self._store.read(name)
        if data is None:
            return None
        facts_end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES])
        facts = self._tools.from_json(bytes(data[_LENGTH_BYTES:facts_end]).decode())
        return CacheEntry(name, facts, payload=data[facts_end:])

    def restore(self, entry: CacheEntry) -> Report:
        """Write a kept run's outputs into the stage, and return what it reported."""
        offset = 0
        for name, size in entry.facts["outputs"].items():
            Path(self._stage.path(name)).write_bytes(entry.payload[offset : offset + size])
            offset += size
        self._store.mark_used(entry.name)
        return Report(entry.facts["log"], entry.facts["files_read"])

    def edited_file(self, seen: Observations, start: int) -> str | None:
        """Name a file that changed while the step ran, so that its result must not be kept."""
        for name, signature in seen.found.items():
            if name in seen.absent or self._files.changed_since(name, start, signature):
                return name
        for folder, pattern in seen.listed:
            if pattern == "*" and self._files.entries_changed_since(folder, start):
                return folder
        return None

    def keep(self, step: Step, answers: Answers, report: Report, by_products: Sequence[str]) -> str:
        """Store a finished step's outputs and by-products, and return the entry's name."""
        written = [name for name in step.optional_outputs if os.path.exists(self._stage.path(name))]
        outputs = {}
        for name in (*step.outputs, *written, *by_products):
            outputs[name] = Path(self._stage.path(name)).read_bytes()
        facts = self.known_beforehand(step) | {
            "answers": answers,
            "outputs": {name: len(content) for name, content in outputs.items()},
            "log": report.log,
            "files_read": list(report.files_read),
        }
        header = self._tools.to_json(facts).encode()
        length = len(header).to_bytes(_LENGTH_BYTES)
        folder = self.key(step)
        name = f"{folder}/{self._digest(answers)}"
        self._store.write(name, b"".join((length, header, *outputs.values())))
        for old in self._store.newest_in(folder)[_RUNS_KEPT:]:
            self._store.remove(old)
        return name

    def _digest(self, facts: object) -> str:
        return digest_of(self._tools.to_json(facts).encode())
