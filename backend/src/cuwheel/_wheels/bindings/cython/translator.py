"""Steps that turn a ``.pyx`` into C or C++."""

import json
import os
import socket
import threading
from collections.abc import Sequence
from pathlib import Path

from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.step import Step, Trace
from cuwheel._core.planner.diagnosis import failure
from cuwheel._core.planner.target import Rank
from cuwheel._core.settings.model import BuildOptions
from cuwheel._wheels.binding import BuildContext, Module

_WORKER = Path(__file__).with_name("worker.py")


class Translator:
    """Makes Cython's steps for one build, and starts the worker when the first of them misses."""

    def __init__(self, build: BuildContext) -> None:
        self._build = build
        self._folder = build.toolchain.python.requirement_folder("Cython")
        self._standard_pxds = build.stage.mount("cython", self._folder / "Includes")
        self._programs = {"Cython": [str(_WORKER), *self._own_files()]}
        packages = build.packages
        # Cython finds x.cython-31.pxd by a pattern, which no list of names can stand for.
        versioned = (
            str(folder / file.name)
            for folder in packages.own.values()
            for file in (packages.root / folder).glob("*.cython-*")
        )
        self._context = {
            "Python": build.toolchain.python.cache_tag,
            "the versioned .pxd files": " ".join(sorted(versioned)),
        }
        self._channel: socket.socket | None = None
        self._starting = threading.Lock()
        # The first file also waits for the import, so it starts ahead of all other steps.
        self._rank = Rank.FIRST

    def step(
        self, module: Module, output: str, options: BuildOptions, search_path: Sequence[str]
    ) -> Step:
        """Return the step that translates a module's ``.pyx``."""
        source = self._build.stage.name_of(module.file)
        request = {
            "source": source,
            "module": module.name,
            "output": output,
            "trace": f"{output}.trace",
            "include_path": [*search_path, self._standard_pxds],
            "directives": {"language_level": 3, **options.cython_directives},
            "constants": dict(options.cython_env),
        }
        stem = os.path.splitext(output)[0]
        rank, self._rank = self._rank, Rank.TRANSLATION
        return Step(
            tool="cython",
            subject=module.shown(module.file),
            command=tuple(f"{name}={json.dumps(value)}" for name, value in request.items()),
            perform=lambda step, processes: self._translate(step, processes, json.dumps(request)),
            inputs=(source,),
            outputs=(output,),
            optional_outputs=(f"{stem}.h", f"{stem}_api.h"),
            context=self._context,
            programs=self._programs,
            rank=rank,
        )

    def _own_files(self) -> list[str]:
        # The .py of each compiled module lies beside it, and stands for it.
        folders = [self._folder / name for name in ("", "Compiler", "Plex", "Tempita", "Utility")]
        return sorted(
            entry.path
            for folder in folders
            for entry in os.scandir(folder)
            if entry.is_file() and not entry.name.endswith(".so")
        )

    def _connected(self, processes: Processes) -> socket.socket:
        with self._starting:
            if self._channel is None:
                self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                self._build.stage.cleanup.callback(self._channel.close)
                with theirs:
                    python = self._build.toolchain.python.executable
                    command = [python, "-P", "-S", str(_WORKER), str(self._folder.parent)]
                    settled = {"PYTHONHASHSEED": "0", "PYTHONPATH": "", "PYTHONUTF8": "1"}
                    processes.start(command, settled, stdin=theirs)
            return self._channel

    def _translate(self, step: Step, processes: Processes, request: str) -> Trace:
        reading, writing = os.pipe()
        with open(reading, "rb") as output:
            try:
                socket.send_fds(self._connected(processes), [request.encode()], [writing])
            finally:
                os.close(writing)
            log = output.read().decode(errors="backslashreplace")
        trace_file = Path(processes.stage.path(f"{step.name}.trace"))
        if not trace_file.exists():
            shown = processes.stage.with_real_paths(log)
            raise failure(self._build.toolchain, step, shown, killed=not log)
        seen = json.loads(trace_file.read_bytes())
        own_stem = os.path.splitext(step.name)[0]

        # Absolute paths are Cython's and Python's own files, which the context stands for.
        def relevant(names: list[str]) -> list[str]:
            return [
                n for n in names if not n.startswith(("/", own_stem)) and os.path.splitext(n)[1]
            ]

        exists = (n for n in relevant(seen["opened"]) if os.path.isfile(processes.stage.path(n)))
        return Trace(log, list(exists), ["."], relevant(seen["looked_for"] + seen["opened"]))
