"""The ``launcher`` setting: a prefix such as ccache, sccache or distcc before each compiler.

Those three compile elsewhere or not at all, so watching them tells nothing. What the compile
depends on is learned here first, from its preprocessor and from a trial of an empty source.
"""

import glob
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from cuwheel._engine.recorder.log import Observations
from cuwheel._engine.runner import Runner
from cuwheel._engine.step import Step
from cuwheel._engine.store import digest_of
from cuwheel._planner.depfile import headers_in
from cuwheel._planner.diagnosis import (
    HABITS,
    fail_unless_ok,
    note_line_information,
    note_processor_flags,
    run_or_fail,
)
from cuwheel._scan.named_files import has_assembler_read
from cuwheel._toolchain.host import REMOTE_COMPILERS, HostCompiler
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel.errors import ToolchainError

_FOR_NVCC_TOO = ("ccache",)
_FOR_PREPROCESSOR = re.compile(r"(-Xcompiler='?)?-[ID]")


class CompilerPrefix:
    """The program that goes before each compiler of one plan, if there is one."""

    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain
        self._lock = threading.Lock()
        self._trials: dict[tuple[str, ...], Observations | None] = {}

    def words(self, compiler: HostCompiler, *, nvcc: bool) -> tuple[str, ...]:
        """Return the words that go before the compiler, from ``launcher`` or ``CXX``."""
        words = self._toolchain.compiler_prefix or compiler.prefix
        if not words:
            return ()
        name = os.path.basename(words[0])
        if nvcc and name in REMOTE_COMPILERS and name not in _FOR_NVCC_TOO:
            return ()
        path = shutil.which(words[0])
        if path is None:
            raise ToolchainError(
                f"the launcher {words[0]} was not found", "install it, or correct `launcher` or CXX"
            )
        return os.path.abspath(path), *words[1:]

    def compile(
        self, prefix: Sequence[str], compiler: HostCompiler, runner: Runner, step: Step
    ) -> str:
        """Run a step's compile, write its dependency file, and return the compiler's output."""
        toolchain = self._toolchain
        stage = runner.stage
        depfile = f"{step.name}.d"
        watched = [*step.command, "-MD", "-MF", depfile]
        if not _is_remote(prefix):
            return run_or_fail(toolchain, runner, step, [*prefix, *watched])
        runner.watches = True  # Also with cuwheel's cache off, since the other cache needs it.
        if not self._learn_dependencies(prefix, compiler, runner, step, depfile):
            return run_or_fail(toolchain, runner, step, watched)

        # ccache alone misses a header that shadows another, and the variables of nvcc's tools.
        salt = Path(stage.path(f"{step.name}.salt"))
        salt.write_text(_fingerprint(runner))
        variables = dict(runner.processes.environment)
        for name in ("CCACHE_DISABLE", "LC_ALL"):
            variables.pop(name)
            if name in toolchain.environment:
                variables[name] = toolchain.environment[name]
        for name in ("CCACHE_EXTRAFILES", "SCCACHE_EXTRAFILES"):
            theirs = variables.get(name)
            variables[name] = f"{theirs}{os.pathsep}{salt}" if theirs else str(salt)
        note_line_information(runner, step.command)
        status, output = runner.run_unwatched([*prefix, *step.command], variables)
        beside = f"{glob.escape(step.name.removesuffix('.o'))}.*"  # Such as coverage notes.
        runner.seen.created.update(glob.glob(beside, root_dir=stage.folder))
        return fail_unless_ok(toolchain, stage, step, status, output)

    def _learn_dependencies(
        self,
        prefix: Sequence[str],
        compiler: HostCompiler,
        runner: Runner,
        step: Step,
        depfile: str,
    ) -> bool:
        """Watch the preprocessor and a trial. Return whether they show all that the step reads."""
        *start, _, source, _, _ = step.command  # It ends in: -c SOURCE -o OBJECT.
        scan = [*start, source, "-M", "-MF", depfile]
        if step.tool != "nvcc" and compiler.family == "gcc":
            scan.append("-fpch-preprocess")  # Or it would not look for a precompiled header.
        note_processor_flags(runner, scan)
        status, _ = runner.run(scan, HABITS)
        if status:
            return False
        trial = self._trial(prefix, start, source, runner)
        if trial is None:
            return False
        seen = runner.seen
        seen.add(trial)
        # A profile goes by the name of the real object, which the trial does not have.
        uses_profile = any(name.endswith(".gcda") for name in (*seen.found, *seen.absent))
        is_precompiled = any(name.endswith(".gch") for name in seen.found)
        if seen.obstacle or uses_profile or is_precompiled:
            return False
        # Neither the preprocessor nor another machine sees what the assembler reads.
        for name in headers_in(runner.stage.path(depfile)):
            if has_assembler_read(Path(runner.stage.path(name)).read_bytes()):
                return False
        return True

    def _trial(
        self, prefix: Sequence[str], start: Sequence[str], source: str, runner: Runner
    ) -> Observations | None:
        """Learn what the tools after the preprocessor read, once for each set of flags."""
        ending = os.path.splitext(source)[1]
        beyond_preprocessor = [word for word in start if not _FOR_PREPROCESSOR.match(word)]
        flags = (ending, *beyond_preprocessor)
        with self._lock:
            if not self._trials and os.path.basename(prefix[0]) == "sccache":
                _start_sccache(prefix[0], self._toolchain.environment)
            if flags not in self._trials:
                empty = runner.stage.write(f"tmp/empty{ending}", b"extern int cuwheel_trial;\n")
                trial = runner.sibling()
                status, _ = trial.run([*start, "-c", empty, "-o", f"{empty}.o"], HABITS)
                self._trials[flags] = None if status else trial.seen
            return self._trials[flags]


def prefix_context(prefix: Sequence[str]) -> dict[str, str]:
    """Return what a prefix adds to a step's key. Only ccache and its kin never change a result."""
    return {} if _is_remote(prefix) else {"the launcher": repr(prefix)}


def _is_remote(prefix: Sequence[str]) -> bool:
    return all(os.path.basename(word) in REMOTE_COMPILERS for word in prefix)


def _fingerprint(runner: Runner) -> str:
    """Return a digest of the files and variables that were read, the same on a like machine."""
    seen = runner.seen
    environment = runner.processes.environment
    facts = []
    for name in sorted(seen.found):
        if not name.startswith("/etc/ld.so."):
            facts.append(runner.files.state(name))
    variables = set(environment) if seen.scripts else seen.variables  # A script may read any.
    for name in sorted(variables):
        if name != "PATH":
            facts.append(f"{name}={environment.get(name)}")
    return digest_of(os.fsencode(" ".join(facts)))


def _start_sccache(program: str, environment: Mapping[str, str]) -> None:
    """Start its server, unless one runs. One that a step started would outlive its folder."""
    subprocess.run(
        [program, "--start-server"],
        cwd="/",
        env=environment,
        start_new_session=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        check=False,
    )
