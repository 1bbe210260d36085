"""Steps that turn a ``.pyx`` into C or C++."""

import importlib.util
import json
import os
import socket
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.step import Step, Trace
from cuwheel._core.planner.compile import CYTHON_RANK
from cuwheel._core.planner.diagnosis import failure
from cuwheel._core.planner.workspace import Workspace
from cuwheel._core.settings.model import BuildOptions
from cuwheel.errors import ToolchainError

_WORKER = Path(__file__).with_name("cython_worker.py")


def installed_folder(package: str) -> Path:
    """Find a build requirement without the cost of importing it."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ToolchainError(
            f"this project needs {package}, which is not installed",
            f"run `pip install {package}`, or build with isolation",
        )
    return Path(spec.origin).parent


class Cython:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._folder = installed_folder("Cython")
        self._standard_pxds = workspace.stage.mount("cython", self._folder / "Includes")
        self._context = {
            "Cython": workspace.engine.files.combined_digest([_WORKER, *self._own_files()]),
            "Python": sys.implementation.cache_tag,
        }
        self._channel: socket.socket | None = None
        self._starting = threading.Lock()
        # The first file also waits for the import, so it starts ahead of all other steps.
        self._rank = 0

    def step(
        self,
        source: str,
        output: str,
        options: BuildOptions,
        *,
        subject: str,
        module_name: str,
        include_path: Sequence[str],
        versioned_pxds: Sequence[str],
    ) -> Step:
        request = {
            "source": source,
            "module": module_name,
            "output": output,
            "trace": f"{output}.trace",
            "include_path": [*include_path, self._standard_pxds],
            "directives": {"language_level": 3, **options.cython_directives},
            "constants": dict(options.cython_env),
        }
        stem = os.path.splitext(output)[0]
        rank, self._rank = self._rank, CYTHON_RANK
        return Step(
            tool="cython",
            subject=subject,
            command=tuple(f"{name}={json.dumps(value)}" for name, value in request.items()),
            perform=lambda step, processes: self._translate(step, processes, json.dumps(request)),
            inputs=(source,),
            outputs=(output,),
            optional_outputs=(f"{stem}.h", f"{stem}_api.h"),
            # Cython finds x.cython-31.pxd by a pattern, which no list of names can stand for.
            context=self._context | {"the versioned .pxd files": " ".join(versioned_pxds)},
            rank=rank,
        )

    def close(self) -> None:
        if self._channel:
            self._channel.close()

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
                with theirs:
                    command = [sys.executable, "-P", "-S", str(_WORKER), str(self._folder.parent)]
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
            raise failure(self._workspace, step, log, killed=not log)
        seen = json.loads(trace_file.read_bytes())
        own_stem = os.path.splitext(step.name)[0]

        # Absolute paths are Cython's and Python's own files, which the context stands for.
        def relevant(names: list[str]) -> list[str]:
            return [
                n for n in names if not n.startswith(("/", own_stem)) and os.path.splitext(n)[1]
            ]

        exists = (n for n in relevant(seen["opened"]) if os.path.isfile(processes.stage.path(n)))
        return Trace(log, list(exists), ["."], relevant(seen["looked_for"] + seen["opened"]))
