"""Compile a source's GPU code once for all PyTorch releases and Pythons, and ship it once.

Each has a plan of its own. The first plan to meet a source compiles it whole. Each later one
compiles the host half, and takes the GPU code of an earlier one that has the same proof. The last
plan of a wheel writes a library with the GPU code that any of the module's binaries needs.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from cuwheel._console.messages import say
from cuwheel._engine.stage import WORK_DIR
from cuwheel._engine.step import Outcomes, OutputOfPlan, Step, unrefined
from cuwheel._planner.compile import with_any_fallback
from cuwheel._planner.device_code import archs_of, is_relocatable
from cuwheel._planner.diagnosis import running
from cuwheel._planner.gpu_proof import Proof, difference
from cuwheel._planner.nvcc import user_nvcc_flags
from cuwheel._planner.split_objects import ObjectFacts, SplitObject
from cuwheel._planner.target import Target, empty_library, is_device_code
from cuwheel._planner.tools import Tools
from cuwheel._settings.model import BuildOptions
from cuwheel._toolchain.toolchain import Toolchain

_LIBRARIES_DIR = f"{WORK_DIR}/gpu-code"
# With these the PTX holds debug information, or nvcc's files are not where they are looked for.
_NEEDS_PLAIN_COMPILE = re.compile(
    r"-G$|--device-debug|--?(?:keep|save-temps|optf|options-file|rdc|relocatable|dc$|device-c$)"
)


def with_gpu_library(target: Target, toolchain: Toolchain, path: str) -> Target:
    """Return a target that keeps its GPU code in the library at this path of the wheel.

    The target stays as it is if it has no GPU code, or some that cannot be taken out of its object.
    """
    sources = []
    for source in target.sources:
        options = source.options or target.options
        if not is_device_code(source.name, options):
            sources.append(source)
        elif _can_split(toolchain, options):
            sources.append(source._replace(gpu_library=path))
        else:
            return target
    if tuple(sources) == target.sources:
        return target
    # Link an empty library, so that no link waits until the last release completes the real one.
    empty = empty_library(os.path.basename(path), f"{_LIBRARIES_DIR}/empty")
    target = replace(
        target, sources=tuple(sources), links=(*target.links, empty), run_paths=("$ORIGIN",)
    )
    if toolchain.later_torches:
        return target
    return replace(target, files={**target.files, path: _library_output(path)}, gpu_library=path)


@dataclass(eq=False)
class _Compile:
    """One plan's compile of a source."""

    split: SplitObject
    twins: "list[_Compile]" = field(repr=False)
    """All the compiles that may have the same GPU code, in the order of their plans."""

    @property
    def output(self) -> OutputOfPlan:
        return OutputOfPlan(self.split.tools.stage, self.split.output)

    @cached_property
    def facts(self) -> ObjectFacts:
        facts: ObjectFacts = json.loads(self.split.tools.stage.read_text(self.split.facts))
        return facts

    def earlier_twins(self) -> "list[_Compile]":
        return self.twins[: self.twins.index(self)]

    def find_fatbin(self) -> str:
        """Return the path of its GPU code, which lies with the first twin that has the same."""
        first = next(each for each in self.twins if each.facts["symbol"] == self.facts["symbol"])
        return first.split.tools.stage.path(first.split.fatbin)


class SharedGpuCode:
    """The compiles of all the plans that run together. They must be planned wheel by wheel."""

    def __init__(self) -> None:
        self._twins: dict[Hashable, list[_Compile]] = defaultdict(list)
        self._by_library: dict[str, list[_Compile]] = defaultdict(list)

    def object_steps(self, split: SplitObject, options: BuildOptions) -> list[Step]:
        """Return the steps that make a source's object, of which the last writes it."""
        source = split.source
        # A source that reads no PyTorch header needs no twins: all plans share its one step.
        twins = self._twins[_likeness(split, options)] if source.compiled_for else []
        compile_ = _Compile(split, twins)
        twins.append(compile_)
        self._by_library[source.gpu_library].append(compile_)

        whole = with_any_fallback(source, options, split.whole_step)
        if len(twins) == 1:
            return [whole]
        host_half = with_any_fallback(source, options, split.host_half_step)
        previous = twins[-2]
        choice = Step(
            tool=whole.tool,
            subject=whole.subject,
            command=(),
            perform=unrefined,
            inputs=host_half.outputs,
            outputs=whole.outputs,
            after_others=(previous.output,),
            refine=partial(_shared_or_whole, compile_, whole),
        )
        return [host_half, choice]

    def library_step(self, tools: Tools, target: Target) -> Step:
        """Return the step that writes a library with all that the wheel's plans need of it."""
        compiles = self._by_library.pop(target.gpu_library)
        step = Step(
            tool="link",
            subject=os.path.basename(target.gpu_library),
            command=(),
            perform=unrefined,
            inputs=(),
            outputs=(_library_output(target.gpu_library),),
            after_others=tuple(each.output for each in compiles),
        )
        return replace(step, refine=partial(_library_of, tools, step, compiles))


def _can_split(toolchain: Toolchain, options: BuildOptions) -> bool:
    if toolchain.debug or is_relocatable(options):
        return False
    return not any(_NEEDS_PLAIN_COMPILE.match(flag) for flag in user_nvcc_flags(toolchain, options))


def _likeness(split: SplitObject, options: BuildOptions) -> Hashable:
    """Return what twins have in common: the source, its macros, and how PTX becomes a fatbin."""
    toolchain = split.tools.toolchain
    return (
        split.source.name,
        options.defines,
        toolchain.require_toolkit().root,
        toolchain.machine,
        toolchain.compress,
        archs_of(toolchain, options),
        tuple(user_nvcc_flags(toolchain, options)),
    )


def _shared_or_whole(compile_: _Compile, whole: Step, _: Outcomes) -> Step:
    """Return the step that takes an earlier compile's GPU code, or else says why it cannot."""
    split = compile_.split
    proof: Proof = json.loads(split.tools.stage.read_text(split.proof))
    cause = "this nvcc's objects cannot be split"
    for twin in compile_.earlier_twins():
        symbol = twin.facts["symbol"]
        theirs = twin.facts["proof"]
        if symbol is None or theirs is None:
            continue
        found = difference(proof, theirs)
        if found is None:
            return split.sharing_step(symbol)
        cause = f"against {twin.split.source.compiled_for}, {found}"
    say(f"cuwheel: {split.source.subject} gets GPU code of its own: {cause}")
    return whole


def _library_of(tools: Tools, step: Step, compiles: Sequence[_Compile], _: Outcomes) -> Step:
    """Return the link of a library that holds each distinct fatbin under its symbol."""
    fatbins: dict[str, str] = {}
    for each in compiles:
        symbol = each.facts["symbol"]
        if symbol and symbol not in fatbins:
            fatbins[symbol] = tools.stage.borrow(f"gpu-code/{symbol}", each.find_fatbin())
    # In nvcc's section, where cuobjdump and the profilers look for it.
    lines = ['.section .note.GNU-stack, "", %progbits', '.section .nv_fatbin, "a"']
    for symbol, name in fatbins.items():
        lines += [".balign 8", f".globl {symbol}", f".type {symbol}, %object", f"{symbol}:"]
        lines += [f'.incbin "{name}"', f".size {symbol}, . - {symbol}"]
    file = os.path.basename(step.name)
    source = tools.stage.write(f"gpu-code/{file}.s", "\n".join([*lines, ""]).encode())
    compiler = tools.toolchain.cxx
    flags = ("-shared", "-nostdlib", "-s", f"-Wl,-soname,{file}")
    return replace(
        step,
        command=(compiler.path, *compiler.flags, *flags, source, "-o", step.name),
        perform=running(tools.toolchain),
        inputs=(source, *fatbins.values()),
    )


def _library_output(path: str) -> str:
    return f"{_LIBRARIES_DIR}/{os.path.basename(path)}"
