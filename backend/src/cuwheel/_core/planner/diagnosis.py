"""Turn a tool's failure into an error with its output and, where one is known, the remedy."""

import re
import signal
from collections.abc import Mapping, Sequence

from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.step import Step
from cuwheel._core.toolchain.parts import part_with_header, part_with_library, remedy_for
from cuwheel._core.toolchain.toolchain import Toolchain
from cuwheel.errors import CompileError

_KILLED = re.compile(r"Killed|signal 9\b|out of memory|virtual memory exhausted")
_MISSING_HEADER = re.compile(r"error: '?([^\s:']+)(?:: No such file|' file not found)")
_MISSING_LIBRARY = re.compile(r"(?:cannot find|unable to find library) -l([\w+.-]+)")
_MISSING_PXD = re.compile(r"'([\w/]+)\.pxd' not found")
_CUDA_HEADER = re.compile(r"cuda|cub/|thrust/|nv/|driver_types|vector_types|cuComplex")


def run_or_fail(
    toolchain: Toolchain,
    processes: Processes,
    step: Step,
    command: Sequence[str],
    environment: Mapping[str, str] | None = None,
) -> str:
    """Run one of a step's commands and return what it printed, or raise with a hint."""
    status, output = processes.run(command, environment)
    if status:
        shown = processes.stage.with_real_paths(output)
        raise failure(toolchain, step, shown, killed=status in (-signal.SIGKILL, 137))
    return output


def failure(toolchain: Toolchain, step: Step, output: str, killed: bool = False) -> CompileError:
    """Return the error for a step whose tool printed ``output`` and failed."""
    if killed or _KILLED.search(output):
        hint = "it was killed, most often for want of memory; lower `jobs`, as in -C jobs=1"
    else:
        hint = _remedy(toolchain, output)
    shown = output.strip("\n")
    return CompileError(f"{step.title} failed" + (f":\n{shown}" if shown else ""), hint)


def _remedy(toolchain: Toolchain, output: str) -> str:
    toolkit = toolchain.toolkit
    header, library = _MISSING_HEADER.search(output), _MISSING_LIBRARY.search(output)
    part = part_with_header(header[1]) if header else None
    if library:
        part = part_with_library(library[1])
    if toolkit is None and (part or (header and _CUDA_HEADER.match(header[1]))):
        return 'that is part of CUDA: set cuda = "13" under [tool.cuwheel], or pass -C cuda=13'
    if toolkit and part:
        return (
            f"the toolkit at {toolkit.root} lacks {part.name}: {remedy_for(part, toolkit.release)}"
        )
    if header and header[1] == "Python.h":
        return "install Python's headers, which are python3-dev on Debian and Ubuntu"
    if header:
        return "put the header beside the sources or in _include/, or add to `include-dirs`"
    if library:
        return "install that library, or add its folder to `library-dirs`"
    if pxd := _MISSING_PXD.search(output):
        return (
            f"add the package that holds {pxd[1]}.pxd to [build-system] requires, or its folder "
            "to `include-dirs`"
        )
    if re.search(r"Unresolved extern function|requires separate compilation", output):
        return "device code that calls into another file needs `rdc = true`"
    if "--dependency-file" in output:
        return "the linker is too old: cuwheel needs binutils 2.35 or newer, lld or mold"
    return ""
