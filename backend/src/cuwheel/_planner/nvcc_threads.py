"""Let nvcc compile a source's archs side by side, on the threads that the engine can spare."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from cuwheel._console.messages import say
from cuwheel._engine.runner import Runner
from cuwheel._engine.step import Report, Step
from cuwheel._planner.diagnosis import KilledCompileError
from cuwheel._toolchain.archs import Archs

_THREADS_FLAG = re.compile(r"(?:^| )(?:-t[= ]?|--threads[= ])(\d+)(?= |$)")
_OPTIONS_FILE = re.compile(r"(?:-optf|--options-file)\b")


def with_threads(step: Step, archs: Archs, user_flags: Sequence[str]) -> Step:
    """Return an nvcc step as one of several parts, one for each arch."""
    # An arch's machine code and its PTX come from one pass.
    parts = len({*archs.machine, *archs.ptx})
    numbers = _THREADS_FLAG.findall(" ".join(user_flags))
    if numbers:  # To nvcc, 0 means one for each core.
        return replace(step, parts=parts, threads=int(numbers[-1]) or os.cpu_count())
    if any(map(_OPTIONS_FILE.match, user_flags)):
        return replace(step, parts=parts, threads=1)  # The file may hold the user's own number.

    def perform(ready: Step, runner: Runner) -> Report:
        if runner.threads > 1:
            # Not in the command, which is part of this cache's key and of ccache's.
            runner.unkeyed_variables["NVCC_APPEND_FLAGS"] = f"--threads={runner.threads}"
            try:
                return step.perform(ready, runner)
            except KilledCompileError:
                if runner.processes.stopped:
                    raise
            say(f"cuwheel: `{step.title}` was killed; trying one arch at a time, to save memory")
            runner.unkeyed_variables.clear()
        return step.perform(ready, runner)

    return replace(step, parts=parts, perform=perform)
