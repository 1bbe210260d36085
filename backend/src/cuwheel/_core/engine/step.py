"""The unit of work, and of caching. Its paths are relative to the stage, or absolute."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

from cuwheel._core.engine.processes import Processes


class Trace(NamedTuple):
    """What a step turned out to depend on, known only once it has run."""

    log: str = ""
    files_read: Collection[str] = ()
    searched_dirs: Collection[str] = ()
    searched_names: Collection[str] = ()
    """A file that appears under one of these names in one of those folders means a rerun."""
    environment: Mapping[str, str] = MappingProxyType({})
    repeatable: bool = True


class Outcome(NamedTuple):
    cached: bool
    files_read: Collection[str]


Outcomes = Mapping[str, Outcome]
"""By each step's first output."""


@dataclass(frozen=True)
class Step:
    """A step waits for those whose outputs are among its ``inputs`` or ``after``."""

    tool: str
    subject: str
    command: tuple[str, ...]
    """Part of the key. For a step that runs no program, any words that say what it does."""
    perform: Callable[["Step", Processes], Trace]
    """Writes the outputs or raises. It runs on a thread of its own, and only on a miss."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    context: Mapping[str, str] = field(default_factory=dict)
    """The rest of the key, such as each tool's digest, by a name that users would know."""
    optional_outputs: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    rank: int = 0
    """Among the steps that are ready, the lowest starts first."""
    refine: Callable[[Outcomes], "Step"] | None = None
    """Gives the final step, where that depends on what the earlier ones read."""

    @property
    def name(self) -> str:
        return self.outputs[0]

    @property
    def title(self) -> str:
        return f"{self.tool} {self.subject}"
