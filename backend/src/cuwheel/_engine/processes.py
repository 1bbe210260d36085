"""The programs that a build has started, so that a failure or Ctrl-C can stop them all."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from cuwheel._engine.stage import Stage
from cuwheel.errors import CuwheelError, ToolchainError


class Processes:
    """Starts the programs of one plan's steps, in its stage."""

    def __init__(self, stage: Stage, environment: Mapping[str, str]) -> None:
        self.stage = stage
        self.environment = dict(environment)
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self.stopped = False

    def start(
        self, command: Sequence[str], variables: Mapping[str, str], **streams: Any
    ) -> "subprocess.Popen[bytes]":
        """Start a program with just these variables."""
        self.stage.link_parents()
        with self._lock:
            if self.stopped:
                raise CuwheelError("the build was stopped")
            try:
                # In a group of its own, so that stopping nvcc also stops what nvcc started.
                process = subprocess.Popen(
                    command,
                    cwd=self.stage.folder,
                    env=variables,
                    process_group=0,
                    **{"stdin": subprocess.DEVNULL, **streams},
                )
            except OSError as error:
                program = self.stage.with_real_paths(command[0])
                raise ToolchainError(f"{program} does not start: {error.strerror}") from None
            self._running.add(process)
        return process

    def wait(self, process: "subprocess.Popen[bytes]") -> int:
        """Wait for a program, and return the most bytes that it or any of its children held."""
        import resource  # Windows has none.

        try:
            _, status, theirs = os.wait4(process.pid, 0)
        except ChildProcessError:  # `close` was first, or this process ignores SIGCHLD.
            process.wait()
            return 0
        finally:
            with self._lock:
                self._running.discard(process)  # Another process may now get its id.
        process.returncode = os.waitstatus_to_exitcode(status)
        # Linux starts a program's peak at that of its parent, so only a higher one tells anything.
        ours = resource.getrusage(resource.RUSAGE_SELF)
        return theirs.ru_maxrss * 1024 if theirs.ru_maxrss > ours.ru_maxrss else 0

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        """Signal every running program, and start no more."""
        with self._lock:
            self.stopped = True
            for process in self._running:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, how)

    def close(self) -> None:
        """End the helpers that outlive single steps."""
        self.stop(signal.SIGKILL)
        for process in list(self._running):
            process.wait()
