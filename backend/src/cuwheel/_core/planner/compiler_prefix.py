"""Send a compile that missed cuwheel's cache through ccache, sccache, distcc or the like."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.step import Step
from cuwheel._core.engine.store import digest_of
from cuwheel._core.planner.diagnosis import run_or_fail
from cuwheel._core.planner.includes import read_depfile
from cuwheel._core.toolchain.host import HostCompiler
from cuwheel._core.toolchain.toolchain import Toolchain
from cuwheel.errors import ToolchainError

_CACHES = ("ccache", "sccache")
_HOST_ONLY = ("distcc", "icecc")


def prefix_for(toolchain: Toolchain, compiler: HostCompiler, *, nvcc: bool) -> tuple[str, ...]:
    """Return the words that go before the compiler, from ``launcher`` or ``CXX``."""
    words = toolchain.compiler_prefix or compiler.prefix
    if not words or (nvcc and os.path.basename(words[0]) in _HOST_ONLY):
        return ()
    path = shutil.which(words[0])
    if path is None:
        raise ToolchainError(
            f"the launcher {words[0]} was not found", "install it, or correct `launcher` or CXX"
        )
    return os.path.abspath(path), *words[1:]


def compile_through(
    prefix: Sequence[str],
    toolchain: Toolchain,
    processes: Processes,
    step: Step,
    depfile: str,
    scan: Sequence[str],
) -> str:
    """Compile, write the dependency file, and return the compiler's output.

    ccache does not notice a new header that shadows another, nor a change to the host half of a
    ``.cu``. So the headers are listed first, and a digest of them all goes into its key.
    """
    if os.path.basename(prefix[0]) not in _CACHES:
        return run_or_fail(
            toolchain, processes, step, [*prefix, *step.command, "-MD", "-MF", depfile]
        )
    run_or_fail(toolchain, processes, step, [*scan, "-M", "-MF", depfile])
    stage, files = processes.stage, processes.files
    programs = [name for names in step.programs.values() for name in names]
    read = files.combined_digest([*step.inputs, *programs, *read_depfile(stage.path(depfile))])
    salt = digest_of(f"{read} {sorted(step.context.items())}".encode())
    Path(stage.path(f"{depfile}.salt")).write_text(salt)
    environment = {
        variable: os.pathsep.join(
            filter(None, (toolchain.environment.get(variable), stage.path(f"{depfile}.salt")))
        )
        for variable in ("CCACHE_EXTRAFILES", "SCCACHE_EXTRAFILES")
    }
    return run_or_fail(toolchain, processes, step, [*prefix, *step.command], environment)
