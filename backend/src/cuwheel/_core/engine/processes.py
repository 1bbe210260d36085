"""The programs that a build has started, so that a failure or Ctrl-C can stop them all."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from cuwheel._core.engine.files import Files
from cuwheel._core.engine.stage import Stage
from cuwheel.errors import CuwheelError, ToolchainError


class Processes:
    """Starts the programs of one plan's steps, in its stage."""

    def __init__(self, stage: Stage, environment: Mapping[str, str], files: Files) -> None:
        self.stage = stage
        self.files = files
        self._environment = environment
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._stopped = False

    def start(
        self, command: Sequence[str], environment: Mapping[str, str] | None = None, **streams: Any
    ) -> "subprocess.Popen[bytes]":
        """Start a program. ``environment`` adds to the plan's variables."""
        self.stage.link_parents()
        with self._lock:
            if self._stopped:
                raise CuwheelError("the build was stopped")
            try:
                # In a group of its own, so that stopping nvcc also stops what nvcc started.
                process = subprocess.Popen(
                    command,
                    cwd=self.stage.folder,
                    env={**self._environment, **(environment or {})},
                    process_group=0,
                    **{"stdin": subprocess.DEVNULL, **streams},
                )
            except OSError as error:
                program = self.stage.with_real_paths(command[0])
                raise ToolchainError(f"{program} does not start: {error.strerror}") from None
            self._running.add(process)
        return process

    def run(
        self, command: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> tuple[int, str]:
        """Run a program, and return its exit status and all that it printed."""
        process = self.start(command, environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = process.communicate()[0]
        with self._lock:
            self._running.discard(process)
        return process.returncode, output.decode(errors="backslashreplace")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        """Signal every running program, and start no more."""
        with self._lock:
            self._stopped = True
            for process in self._running:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, how)

    def close(self) -> None:
        """End the helpers that outlive single steps."""
        self.stop(signal.SIGKILL)
        for process in list(self._running):
            process.wait()
