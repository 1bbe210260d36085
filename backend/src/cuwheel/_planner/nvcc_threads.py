"""Let nvcc compile a source's archs side by side, and have it tell what its time went into."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from cuwheel._engine.runner import Runner
from cuwheel._engine.step import Report, Step
from cuwheel._toolchain.archs import Archs

_THREADS_FLAG = re.compile(r"(?:^| )(?:-t[= ]?|--threads[= ])(\d+)(?= |$)")
_OPTIONS_FILE = re.compile(r"(?:-optf|--options-file)\b")
_TIME_FLAG = re.compile(r"--?time\b")
# By a word in nvcc's name for a phase. The other phases take no time to speak of.
_PHASES = {
    "(preprocessing": "preprocessor",
    "cudafe++": "cudafe++",
    "cicc": "cicc",
    "ptxas": "ptxas",
    "(compiling": "host compiler",
}


def with_threads(step: Step, archs: Archs, user_flags: Sequence[str]) -> Step:
    """Return an nvcc step as one of several parts, one for each arch, that reports its phases."""
    # An arch's machine code and its PTX come from one pass.
    parts = len({*archs.machine, *archs.ptx})
    own_threads = _own_threads(user_flags)
    if any(_OPTIONS_FILE.match(flag) for flag in user_flags):  # It may hold --threads or --time.
        return replace(step, parts=parts, threads=own_threads or 1)
    has_own_table = any(_TIME_FLAG.match(flag) for flag in user_flags)

    def perform(ready: Step, runner: Runner) -> Report:
        table = runner.new_log()
        flags = []
        if not own_threads and runner.usage.threads > 1:
            flags.append(f"--threads={runner.usage.threads}")
        if not has_own_table:  # By a relative path, since nvcc splits the variable at spaces.
            flags.append(f"--time={os.path.relpath(table, runner.stage.folder)}")
        # Not in the command, which is part of this cache's key and of ccache's.
        runner.unkeyed_variables["NVCC_APPEND_FLAGS"] = " ".join(flags)
        report = step.perform(ready, runner)
        runner.usage.phases = _seconds_by_phase(table)
        return report

    return replace(step, parts=parts, threads=own_threads, perform=perform)


def _own_threads(user_flags: Sequence[str]) -> int | None:
    """Return the number of threads that the user's flags give nvcc, if they give any."""
    numbers = _THREADS_FLAG.findall(" ".join(user_flags))
    if not numbers:
        return None
    return int(numbers[-1]) or os.cpu_count()  # To nvcc, 0 means one for each core.


def _seconds_by_phase(table: str) -> dict[str, float]:
    """Read what ``nvcc --time`` wrote: a file, a phase, more columns, and milliseconds."""
    seconds: dict[str, float] = {}
    with open(table, errors="replace") as file:
        for line in file:
            found = re.search(r" , (.+?) , .* , ([\d.]+) , ms$", line)
            if not found:
                continue
            name, milliseconds = found.groups()
            for word, phase in _PHASES.items():
                if word in name:
                    seconds[phase] = seconds.get(phase, 0) + float(milliseconds) / 1000
    return seconds
