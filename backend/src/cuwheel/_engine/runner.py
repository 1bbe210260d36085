"""Run the programs of one step, and gather what they observed."""

import itertools
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cuwheel._engine.files import Files
from cuwheel._engine.library_search import Loader
from cuwheel._engine.processes import Processes
from cuwheel._engine.recorder.library import LOG_VARIABLE, RecorderLibrary
from cuwheel._engine.recorder.log import Observations, ToolHabits, read_logs
from cuwheel._engine.stage import Stage

_NO_HABITS = ToolHabits()
_LOG_NUMBERS = itertools.count()


@dataclass
class Usage:
    """What one run of a step has taken."""

    threads: int = 1
    """How many of its parts it may run at once. Its result must not depend on that."""
    kin_waiting: int = 0
    """How many steps of its kin still wait to run. Nor must its result depend on that."""
    seconds: float = 0
    memory: int = 0
    """The most bytes that any one of its programs held, as far as that is known."""
    phases: dict[str, float] = field(default_factory=dict)
    """The seconds that went into each of the tool's phases, if the tool tells."""


class Runner:
    """What a step's ``perform`` works with. All that it does here becomes part of the key."""

    def __init__(
        self,
        processes: Processes,
        files: Files,
        recorder: RecorderLibrary,
        scratch: str,
        will_be_kept: bool,
        usage: Usage,
    ) -> None:
        self.processes = processes
        self.stage: Stage = processes.stage
        self.files = files
        self.seen = Observations()
        self.watches = will_be_kept
        """Whether programs are watched. With no cache to keep the result, they need not be."""
        self.usage = usage
        self._recorder = recorder
        self._scratch = scratch
        self.unkeyed_variables: dict[str, str] = {}
        """More variables for the step's programs, which may change their speed and nothing else."""
        self.writes_line_information = False
        """If so, even a program that is not watched gets the recorder, which hides dates."""

    def run(self, command: Sequence[str], habits: ToolHabits = _NO_HABITS) -> tuple[int, str]:
        """Run a program and watch it. Return its exit status and all that it printed."""
        log = self.new_log()
        variables = self.processes.environment | self.stage_variables()
        watching = self.watching(log)
        status, output = self.run_unwatched(command, variables | watching)
        if not watching:
            return status, output
        program = command[0]
        if self._recorder.path in output:  # A loader, such as another libc's, has refused it.
            self.seen.obstacle = f"{program} cannot be watched: it does not load the recorder"
            return self.run_unwatched(command, variables)
        if "/" not in program:
            self.seen.searched_programs.add(program)
            program = shutil.which(program, path=variables.get("PATH")) or program
        self.seen.add(self.read_logs([log], program, habits))
        return status, output

    def run_unwatched(
        self, command: Sequence[str], variables: Mapping[str, str]
    ) -> tuple[int, str]:
        """Run a program without the plan's variables. The caller answers for what it reads."""
        if self.writes_line_information and LOG_VARIABLE not in variables:
            for_recorder = self._recorder.variables("", variables)
            if for_recorder:
                variables = {**variables, "LD_PRELOAD": for_recorder["LD_PRELOAD"]}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = self.processes.start(command, {**variables, **self.unkeyed_variables}, **streams)
        assert process.stdout is not None
        with process.stdout:
            output = process.stdout.read()
        self.usage.memory = max(self.usage.memory, self.processes.wait(process))
        return process.returncode, output.decode(errors="backslashreplace")

    def sibling(self) -> "Runner":
        """Return a runner like this one that has observed nothing yet."""
        return Runner(
            self.processes, self.files, self._recorder, self._scratch, self.watches, self.usage
        )

    def read_text(self, name: str) -> str:
        """Return a file's text, for a step that runs in this process."""
        self.seen.found.setdefault(name, "")
        return self.stage.read_text(name)

    def stage_variables(self) -> dict[str, str]:
        """Return the variables that keep tools' temporary files inside the stage."""
        return {"TMPDIR": self.stage.path(self.stage.tools_temporary)}

    def new_log(self) -> str:
        """Create an empty log for the recorder, and return its path."""
        path = self.stage.path(f"{self.stage.tools_temporary}/log-{next(_LOG_NUMBERS)}")
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY))
        return path

    def watching(self, log: str) -> dict[str, str]:
        """Return the variables under which a program notes what it observes in a log."""
        if not self.watches:
            return {}
        variables = self._recorder.variables(log, self.processes.environment)
        if variables is None:
            self.seen.obstacle = "no C compiler here could build the library that watches tools"
            return {}
        return variables

    def read_logs(self, logs: Sequence[str], program: str, habits: ToolHabits) -> Observations:
        """Return what logs say of a program and those that it started."""
        loader = Loader(self.stage, self.processes.environment)
        return read_logs(logs, program, self.stage, self._scratch, habits, loader)
