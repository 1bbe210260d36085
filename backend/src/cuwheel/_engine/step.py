"""The unit of work and of caching, and a plan of such units."""

import os
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cuwheel._console.messages import VERBOSE_VARIABLE
from cuwheel._engine.dependencies import Answers
from cuwheel._engine.recorder.own_programs import without_recorder
from cuwheel._engine.runner import Runner, Usage
from cuwheel._engine.stage import Stage
from cuwheel.errors import CompileError

_WORKING_FILES = (".d", ".report", ".salt")


class KilledError(CompileError):
    """A tool was killed, as for want of memory. It may well pass with more room."""


class Report(NamedTuple):
    """What a step has to say. It is kept with the step's outputs."""

    log: str = ""
    files_read: Collection[str] = ()
    """The headers or libraries that the tool says it used, for the steps and checks after it."""


class Outcome(NamedTuple):
    """How a step ended."""

    cached: bool
    files_read: Collection[str] = ()
    error: CompileError | None = None
    """Its own or an earlier step's, in a run that goes on after errors."""
    answers: Answers | None = None
    """What it was seen to depend on. None if some of that could not be seen."""
    usage: Usage | None = None
    """What it took, if it ran."""
    entry: str = ""
    """The name of its entry in the cache, if it has one."""


Outcomes = Mapping[str, Outcome]
"""By each step's name."""


class OutputOfPlan(NamedTuple):
    """A step's name, with the stage of the plan that it belongs to."""

    stage: Stage
    name: str


@dataclass(frozen=True)
class Step:
    """One command with its inputs and outputs, which are names in the stage.

    A step waits for those whose outputs are among its ``inputs`` or ``after``.
    """

    tool: str
    subject: str
    command: tuple[str, ...]
    """Part of the key. For a step that runs no program, any words that say what it does."""
    perform: Callable[["Step", Runner], Report] = field(compare=False)
    """Writes the outputs or raises. It runs on a thread of its own, and only on a miss."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    context: Mapping[str, str] = field(default_factory=dict)
    """More of the key. ``cuwheel plan`` shows a part's name when its value has changed."""
    code: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a step that runs in this process: each package that it uses, with its files."""
    optional_outputs: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    after_others: tuple[OutputOfPlan, ...] = field(default=(), compare=False)
    """Steps of any of the plans that run together, whose outputs its ``refine`` reads."""
    seconds: float = field(default=0.2, compare=False)
    """A guess at the time that one of its parts takes, until a build has measured it."""
    parts: int = field(default=1, compare=False)
    """Into how many parts its work falls that could run at once. See ``Usage.threads``."""
    threads: int | None = field(default=None, compare=False)
    """How many threads it uses whatever it is given, if the user has said so."""
    kin: Hashable = field(default=None, compare=False)
    """The same for steps that can prepare something for one another. See ``Usage.kin_waiting``."""
    refine: Callable[[Outcomes], "Step"] | None = field(default=None, compare=False)
    """Gives the final step, where that depends on what the earlier ones read."""

    @property
    def name(self) -> str:
        """Its first output, which no other step of its plan has."""
        return self.outputs[0]

    @property
    def title(self) -> str:
        """What progress lines and errors call it."""
        return f"{self.tool} {self.subject}"


def unrefined(step: Step, _: Runner) -> Report:
    """Stand for the ``perform`` of a step that only its ``refine`` makes complete."""
    raise AssertionError(f"{step.title} was not refined")


class Plan:
    """Steps, with the stage and the environment variables in which they run."""

    def __init__(
        self,
        stage: Stage,
        steps: Iterable[Step],
        environment: Mapping[str, str],
        c_compilers: Sequence[str] = (),
        tool_folders: Sequence[str] = (),
    ) -> None:
        self.stage = stage
        self.environment = without_recorder(environment)
        # A script's key has every variable, and this one must change no result.
        self.environment.pop(VERBOSE_VARIABLE, None)
        self.c_compilers = c_compilers
        """Those that can build the recorder for this machine."""
        self.tool_folders = tool_folders
        """Those whose place changes no result, and so is in no key."""
        self._makers: dict[str, Step] = {}
        for step in steps:
            for output in step.outputs:
                maker = self._makers.setdefault(output, step)
                if maker != step:
                    raise ValueError(f"`{maker.title}` and `{step.title}` both write {output}")
        self.steps = {step.name: step for step in self._makers.values()}

    def by_products(self, step: Step, names: Iterable[str]) -> list[str]:
        """Pick out of ``names`` the files that a step's tools left unasked, such as ``x.gcno``.

        They lie beside its output, or in the folder in which it ran.
        """
        found = []
        for name in sorted(map(os.path.normpath, names)):
            path = self.stage.path(name)
            is_beside = os.path.dirname(name) in ("", os.path.dirname(step.name))
            is_left = is_beside and os.path.isfile(path) and not os.path.islink(path)
            if is_left and not self._is_expected(name):
                found.append(name)
        return found

    def all_by_products(self) -> list[str]:
        """List the by-products of all its steps, once they have ended."""
        # Only a step's folder matters, so one step stands for all that write there.
        step_by_folder = {os.path.dirname(name): step for name, step in self.steps.items()}
        found = set()
        for folder, step in step_by_folder.items():
            for place in ("", folder):
                path = self.stage.path(place)
                if os.path.isdir(path):
                    names = [os.path.join(place, name) for name in os.listdir(path)]
                    found.update(self.by_products(step, names))
        return sorted(found)

    def _is_expected(self, name: str) -> bool:
        """Whether a file is an output, or cuwheel's own working file beside one, as ``x.o.d``."""
        stem, ending = os.path.splitext(name)
        return self.stage.owns(name) or (ending in _WORKING_FILES and stem in self._makers)

    def needs(self, step: Step) -> list[str]:
        """Return the names of its steps that must end before this one starts."""
        awaited = [*step.inputs, *step.after]
        awaited += [other.name for other in step.after_others if other.stage is self.stage]
        return [self._makers[name].name for name in awaited if name in self._makers]
