"""Steps that compile a ``.cu`` file to an object whose GPU code lies in another library.

nvcc's object hands its fatbin to the CUDA runtime through one pointer. Here that pointer leads to
a symbol that is named after the fatbin's digest, so an object can load with no other GPU code.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypedDict

from cuwheel._engine.runner import Runner
from cuwheel._engine.step import Report, Step
from cuwheel._planner import gpu_proof
from cuwheel._planner.device_code import archs_of
from cuwheel._planner.diagnosis import run_or_fail
from cuwheel._planner.gpu_proof import Proof, read_proof
from cuwheel._planner.nvcc import nvcc_command, nvcc_step
from cuwheel._planner.nvcc_quoting import through_nvcc
from cuwheel._planner.symbols import GPU_CODE_SYMBOL, needs_symbol
from cuwheel._planner.target import SourceFile
from cuwheel._planner.tools import Tools
from cuwheel._settings.model import BuildOptions
from cuwheel._toolchain.archs import Archs

HOST_HALF = "-host.o"
"""Added to an object's name, it gives the name of its host half."""

_UNNAMED = f"{GPU_CODE_SYMBOL}unnamed"
# nvcc defines `fatbinData` in a line of assembly and uses it in C, so a macro renames only the use.
_POINTING_OUTSIDE = through_nvcc([f"-DfatbinData={_UNNAMED}"])
_SECTION = ".nv_fatbin"
# A proof in the cache holds only for as long as it would be made in the same way.
_OWN_CODE = {"cuwheel's proof of GPU code": (__file__, gpu_proof.__file__)}


class ObjectFacts(TypedDict):
    """What is written beside each object, as JSON."""

    symbol: str | None
    """Its GPU code's name. None if this nvcc's objects cannot be split, so that it is whole."""
    proof: Proof | None
    """None unless this compile made the GPU code, and other PyTorch releases may share that."""


class SplitObject(NamedTuple):
    """One source's compile, and the names of its files in the stage."""

    tools: Tools
    source: SourceFile
    output: str
    after: tuple[str, ...]

    @property
    def facts(self) -> str:
        """Its ``ObjectFacts``."""
        return f"{self.output}-facts.json"

    @property
    def fatbin(self) -> str:
        """Its GPU code. There is no such file if it shares another compile's."""
        return f"{self.output}-gpu-code"

    @property
    def host_half(self) -> str:
        """The object before it is known whose GPU code it gets."""
        return self.output + HOST_HALF

    @property
    def proof(self) -> str:
        """The ``Proof`` that is made with the host half."""
        return f"{self.host_half}-proof.json"

    def whole_step(self, options: BuildOptions) -> Step:
        """Return the step that compiles for every arch, and takes the GPU code out."""
        tools = self.tools
        archs = archs_of(tools.toolchain, options)
        kept = _KeptFiles(tools, self.output)
        needs_proof = bool(self.source.compiled_for)
        flags = [*archs.flags, *_POINTING_OUTSIDE]
        if needs_proof:
            flags.append("--keep")
        step = nvcc_step(tools, self.source, self.output, options, self.after, flags, archs)

        def perform(ready: Step, runner: Runner) -> Report:
            report = step.perform(ready, runner)
            facts = ObjectFacts(symbol=None, proof=None)
            if needs_symbol(runner, self.output, _UNNAMED):
                facts["symbol"] = self._take_out_gpu_code(ready, runner)
            if facts["symbol"] and needs_proof:
                facts["proof"] = read_proof(_host_arch_first(archs), kept.preprocessed, kept.ptx)
            kept.remove()
            Path(tools.stage.path(self.facts)).write_text(json.dumps(facts))
            return report

        outputs = (self.output, self.facts)
        return replace(
            step, perform=perform, outputs=outputs, optional_outputs=(self.fatbin,), code=_OWN_CODE
        )

    def host_half_step(self, options: BuildOptions) -> Step:
        """Return the step that compiles the host code, and only as much PTX as the proof needs."""
        tools = self.tools
        archs = _host_arch_first(archs_of(tools.toolchain, options))
        host_arch = archs[0]
        kept = _KeptFiles(tools, self.host_half)
        source = self.source._replace(shown_as=f"{self.source.subject} (host half)")
        flags = [*_flags_for_one_arch(host_arch, archs), *_POINTING_OUTSIDE, "--keep"]
        step = nvcc_step(
            tools, source, self.host_half, options, self.after, flags, Archs(ptx=(host_arch,))
        )

        def perform(ready: Step, runner: Runner) -> Report:
            def made_for(arch: str, mode: str) -> Path:
                output = f"{self.host_half}.other-arch"
                flags = ["-w", *_flags_for_one_arch(arch, archs)]
                command = nvcc_command(tools, source, output, options, mode, flags)
                run_or_fail(tools.toolchain, runner, ready, command)
                return Path(tools.stage.path(output))

            def preprocessed(arch: str) -> Path:
                return kept.preprocessed(arch) if arch == host_arch else made_for(arch, "-E")

            def ptx(arch: str) -> Path:
                return kept.ptx(arch) if arch == host_arch else made_for(arch, "-ptx")

            report = step.perform(ready, runner)
            proof = read_proof(archs, preprocessed, ptx)
            kept.remove()
            Path(tools.stage.path(self.proof)).write_text(json.dumps(proof))
            return report

        # The flags spell the other archs without their letters, so 90 and 90a would share a key.
        context = {**step.context, "the archs": " ".join(archs)}
        outputs = (self.host_half, self.proof)
        return replace(step, perform=perform, outputs=outputs, context=context, code=_OWN_CODE)

    def sharing_step(self, symbol: str) -> Step:
        """Return the step that gives the host half another compile's GPU code."""

        def perform(step: Step, runner: Runner) -> Report:
            run_or_fail(self.tools.toolchain, runner, step, step.command)
            facts = ObjectFacts(symbol=symbol, proof=None)
            Path(runner.stage.path(self.facts)).write_text(json.dumps(facts))
            return Report()

        return Step(
            tool="objcopy",
            subject=self.source.subject,
            command=(*_objcopy_pointing_at(symbol), self.host_half, self.output),
            perform=perform,
            inputs=(self.host_half,),
            outputs=(self.output, self.facts),
        )

    def _take_out_gpu_code(self, step: Step, runner: Runner) -> str:
        """Move the object's fatbin into its own file, and return the name that it gets."""
        toolchain = self.tools.toolchain
        dump = ("objcopy", f"--dump-section={_SECTION}={self.fatbin}", f"-R{_SECTION}", self.output)
        run_or_fail(toolchain, runner, step, dump)
        with open(runner.stage.path(self.fatbin), "rb") as file:
            symbol = GPU_CODE_SYMBOL + hashlib.file_digest(file, "sha256").hexdigest()[:32]
        run_or_fail(toolchain, runner, step, (*_objcopy_pointing_at(symbol), self.output))
        return symbol


class _KeptFiles:
    """The files that nvcc makes on its way. It adds their endings to the object's name."""

    def __init__(self, tools: Tools, output: str) -> None:
        self._object = Path(tools.stage.path(output))

    def preprocessed(self, arch: str) -> Path:
        return self._file(arch, "cpp1.ii")

    def ptx(self, arch: str) -> Path:
        return self._file(arch, "ptx")

    def remove(self) -> None:
        """Delete them, since they are many times as large as the object."""
        for file in self._object.parent.glob(f"{self._object.name}.*"):
            file.unlink()

    def _file(self, arch: str, ending: str) -> Path:
        # nvcc names the arch in a file's name only if there are several.
        named = Path(f"{self._object}.compute_{arch}.{ending}")
        return named if named.exists() else Path(f"{self._object}.{ending}")


def _host_arch_first(archs: Archs) -> list[str]:
    """List the archs in reverse, since nvcc writes the host code from its last one."""
    return list(reversed(dict.fromkeys((*archs.machine, *archs.ptx))))


def _flags_for_one_arch(arch: str, archs: Sequence[str]) -> list[str]:
    """Return the flags that compile one arch's PTX as if all were compiled.

    The names of CUB's and Thrust's kernels, and their host code, depend on the list of archs.
    """
    numbers = sorted({10 * int(each.rstrip("af")) for each in archs})
    arch_list = ",".join(str(number) for number in numbers)
    macro = ["-U__CUDA_ARCH_LIST__", f"-D__CUDA_ARCH_LIST__={arch_list}"]
    return [*Archs(ptx=(arch,)).flags, *through_nvcc(macro)]


def _objcopy_pointing_at(symbol: str) -> tuple[str, ...]:
    return "objcopy", f"-R{_SECTION}", f"--redefine-sym={_UNNAMED}={symbol}"
