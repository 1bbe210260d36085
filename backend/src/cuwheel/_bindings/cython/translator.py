"""Steps that turn a ``.pyx`` into C or C++."""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cuwheel._bindings.binding import BuildContext
from cuwheel._console.messages import say
from cuwheel._engine.recorder.log import Observations, ToolHabits
from cuwheel._engine.runner import Runner
from cuwheel._engine.stage import Stage
from cuwheel._engine.step import Report, Step
from cuwheel._planner.diagnosis import failure
from cuwheel._planner.target import Rank
from cuwheel._settings.model import BuildOptions
from cuwheel._settings.values import Scalar
from cuwheel.errors import CompileError

WORKER = Path(__file__).with_name("worker.py")
_PASSED_VARIABLES = ("LD_AUDIT", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONHOME")
_FORCED_VARIABLES = {"LC_ALL": "C", "PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "TZ": "UTC0"}


class Translation(NamedTuple):
    """What Cython is to make of one file. Its paths are names in the stage."""

    module: str
    subject: str
    source: str
    """Empty for the shared utility module, which has none."""
    output: str
    search_path: Sequence[str]
    options: BuildOptions
    offered: Mapping[str, Scalar]
    """Constants that are defined only once Cython has reported their names as unknown."""
    uname: Mapping[str, str]
    """The values of those ``UNAME_`` constants that its sources name."""


class Translator:
    """Makes Cython's steps for one build, and starts the worker when the first of them misses."""

    def __init__(self, build: BuildContext) -> None:
        self._build = build
        package = build.toolchain.python.requirement_folder("Cython")
        # Under the same names in every build environment, so that all share its steps.
        self._folder = build.stage.mount("cython/Cython", package)
        build.stage.mount("cython/cython.py", package.with_name("cython.py"))
        self._worker = build.stage.mount("cython-worker.py", WORKER)
        self._worker_log = ""
        self._channel: socket.socket | None = None
        self._starting = threading.Lock()
        # The first file also waits for the import, so it starts ahead of all other steps.
        self._rank = Rank.FIRST

    def step(self, translation: Translation) -> Step:
        """Return the step that translates a module's own file."""
        source = translation.source
        output = translation.output
        options = translation.options
        request = {
            "source": source,
            "module": translation.module,
            "output": output,
            "report": f"{output}.report",
            "include_path": [*translation.search_path, f"{self._folder}/Includes"],
            "directives": {"language_level": 3, **options.cython_directives},
            "constants": dict(options.cython_env),
            "offered": dict(translation.offered),
            "uname": dict(translation.uname),
            "annotate": bool(options.cython_annotate and source),
            "shared_utility": self._build.settings.cython_shared_utility,
        }
        stem = os.path.splitext(output)[0]
        html = (f"{stem}.html",) if request["annotate"] else ()
        rank = self._rank
        self._rank = Rank.TRANSLATION
        return Step(
            tool="cython",
            subject=translation.subject,
            command=tuple(f"{name}={json.dumps(value)}" for name, value in request.items()),
            perform=lambda step, runner: self._translate(step, runner, request),
            inputs=(source,) if source else (),
            outputs=(output,),
            optional_outputs=(f"{stem}.h", f"{stem}_api.h", *html),
            context={"Python": self._build.toolchain.python.executable},
            seconds=rank.value,
        )

    def _connected(self, runner: Runner) -> socket.socket:
        with self._starting:
            if self._channel is None:
                self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                self._build.stage.cleanup.callback(self._channel.close)
                self._worker_log = runner.new_log()
                given = runner.processes.environment
                variables = {name: given[name] for name in _PASSED_VARIABLES if name in given}
                variables |= _FORCED_VARIABLES
                variables |= runner.watching(self._worker_log)
                python = self._build.toolchain.python.executable
                command = [python, "-P", "-S", self._worker, os.path.dirname(self._folder)]
                with theirs:
                    runner.processes.start(command, variables, stdin=theirs)
            return self._channel

    def _translate(self, step: Step, runner: Runner, request: dict[str, Any]) -> Report:
        log = runner.new_log()
        variables = runner.watching(log)
        message = json.dumps(request | {"variables": variables}).encode()
        reading, writing = os.pipe()
        with open(reading, "rb") as pipe:
            try:
                socket.send_fds(self._connected(runner), [message], [writing])
            finally:
                os.close(writing)
            output = pipe.read().decode(errors="backslashreplace")
        report = Path(runner.stage.path(request["report"]))
        if not report.exists():
            shown = runner.stage.with_real_paths(output)
            raise failure(self._build.toolchain, step, shown, killed=not output)
        if variables:
            python = self._build.toolchain.python.executable
            # Python looks up the time zone as it starts. Cython writes no date.
            habits = ToolHabits(ignore_the_clock=[os.path.basename(python)])
            seen = runner.read_logs([self._worker_log, log], python, habits)
            runner.seen.add(_as_python_reads(seen, json.loads(report.read_bytes()), runner.stage))
        return Report(output)


def translate_once(
    step: Step, build: BuildContext, folders: Callable[[str], Iterable[str]]
) -> None:
    """Run one of a ``Translator``'s steps with no engine. ``folders`` gives a name's real ones."""
    request = {}
    for word in step.command:
        name, _, value = word.partition("=")
        request[name] = json.loads(value)
    for name in ("source", "output", "report"):
        if request[name]:
            request[name] = build.stage.path(request[name])
    include_path: list[str] = []
    for name in request["include_path"]:
        include_path += folders(name)
    request["include_path"] = include_path
    build.stage.make_room_for(step.name)
    say(f"cuwheel: {step.title}")
    command = [sys.executable, "-P", str(WORKER)]
    subprocess.run(command, input=json.dumps(request).encode(), check=False)
    if not os.path.exists(request["report"]):
        raise CompileError(f"{step.title} failed")


def _as_python_reads(seen: Observations, patterns: list[str], stage: Stage) -> Observations:
    """Correct what the worker observed by what is known of how it was run."""
    # No other variable of the user's reaches the worker.
    seen.variables = (seen.variables & set(_PASSED_VARIABLES)) | {"PYTHONHOME"}
    seen.scripts = set()
    # Bytecode stands for its source, which Python looked at too.
    seen.found = {name: each for name, each in seen.found.items() if "__pycache__" not in name}
    seen.absent = {name for name in seen.absent if "__pycache__" not in name}
    # A folder that was listed for x.cython-*.pxd may gain any other file.
    by_pattern, searched = set(), set()
    for path in patterns:
        folder, pattern = os.path.split(path.removeprefix(f"{stage.folder}/"))
        by_pattern.add((folder or ".", pattern))
        searched.add(folder or ".")
    others = {(folder, pattern) for folder, pattern in seen.listed if folder not in searched}
    seen.listed = others | by_pattern
    return seen
