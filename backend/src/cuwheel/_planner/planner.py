"""The one way from targets and a toolchain to steps."""

import os
from collections.abc import Hashable, Iterable

from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._engine.step import Plan, Step
from cuwheel._engine.store import digest_of
from cuwheel._planner import link
from cuwheel._planner.compile import host_step, with_any_fallback
from cuwheel._planner.device_code import is_relocatable
from cuwheel._planner.device_link import device_link_step
from cuwheel._planner.nvcc import fatbin_step, nvcc_object_step, ptx_step
from cuwheel._planner.nvcc_quoting import plain_name
from cuwheel._planner.prebuilt import adopting_step
from cuwheel._planner.precompiled_headers import PrecompiledHeaders
from cuwheel._planner.shared_gpu_code import SharedGpuCode
from cuwheel._planner.split_objects import SplitObject
from cuwheel._planner.target import Kind, SourceFile, Target, is_device_code
from cuwheel._planner.tools import Tools, python_options
from cuwheel._settings.model import BuildOptions
from cuwheel._toolchain.toolchain import Toolchain

_LONGEST_NAME = 60


def plan_targets(
    targets: Iterable[Target],
    toolchain: Toolchain,
    stage: Stage,
    gpu_code: SharedGpuCode | None = None,
) -> Plan:
    """Return the steps that build the targets, with those that they link or need.

    A stage serves one toolchain. Plans in different stages have equal steps wherever their
    toolchains make no difference, so the engine runs those once. Plans that run together may also
    have one ``gpu_code``.
    """
    planner = _Planner(Tools(toolchain, stage), gpu_code or SharedGpuCode())
    for target in targets:
        planner.add(target)
    return Plan(stage, planner.steps, planner.tools.environment, planner.tools.native_compilers)


class _Planner:
    def __init__(self, tools: Tools, gpu_code: SharedGpuCode) -> None:
        self.tools = tools
        self._gpu_code = gpu_code
        self._precompiled = PrecompiledHeaders(tools)
        self.steps: list[Step] = []
        self._step_by_command: dict[Hashable, Step] = {}
        self._sources_seen: set[str] = set()
        self._planned: dict[str, tuple[Target, list[Step]]] = {}

    def add(self, target: Target) -> list[Step]:
        """Plan a target once, and return the steps whose outputs are linked in its place."""
        if target.name not in self._planned:
            self._planned[target.name] = target, self._plan(target)
        earlier, linkable = self._planned[target.name]
        if earlier != target:
            raise ValueError(f"two different targets are called {target.name}")
        return linkable

    def _plan(self, target: Target) -> list[Step]:
        if target.kind in (Kind.EXTENSION, Kind.SHARED_LIBRARY) and not target.prebuilt:
            target = link.with_nvvm_file_name(self.tools, target)
        for needed in target.needs:
            self.add(needed)
        self.steps += target.generators
        linked = []
        for other in target.links:
            linked += self.add(other)
        match target.kind:
            case Kind.FOLDER:
                return []
            case Kind.OBJECTS:
                return linked + self._objects(target)
            case Kind.PTX:
                binary = ptx_step(self.tools, target)
            case Kind.FATBIN if linked:
                binary = device_link_step(self.tools, target, linked, target.output)
            case Kind.FATBIN:
                binary = fatbin_step(self.tools, target)
            case Kind.DEBUG_LIBRARY:
                binary = link.debug_link_step(self.tools, target, linked + self._objects(target))
            case Kind.SHARED_LIBRARY if target.prebuilt:
                binary = adopting_step(self.tools, target)
            case Kind.EXTENSION | Kind.SHARED_LIBRARY:
                binary = self._library(target, linked + self._objects(target))
        self.steps.append(binary)
        if target.gpu_library:
            self.steps.append(self._gpu_code.library_step(self.tools, target))
        return [binary]

    def _objects(self, target: Target) -> list[Step]:
        return [self._object(target, source) for source in target.sources]

    def _object(self, target: Target, source: SourceFile) -> Step:
        """Return a source's compile: another target's, if that one's command is the same."""
        # With a digest of its path, so that op.cu and sub/op.cu never meet.
        leaf = plain_name(os.path.basename(source.name))[:_LONGEST_NAME]
        unique = digest_of(os.fsencode(source.name))[:12]
        step = self._compile(target, source, f"{WORK_DIR}/objects/{leaf}-{unique}.o")
        # Planned under the plain name first, so that two targets' equal commands compare equal.
        key = step.command, step.after, source.gpu_library
        if key not in self._step_by_command:
            if source.name in self._sources_seen:  # With other options, so it needs another object.
                output = f"{WORK_DIR}/objects/{plain_name(target.name)}-{leaf}-{unique}.o"
                step = self._compile(target, source, output)
            self._sources_seen.add(source.name)
            steps = [step]
            if source.gpu_library:
                split = SplitObject(self.tools, source, step.name, target.after)
                steps = self._gpu_code.object_steps(split, source.options or target.options)
            self._step_by_command[key] = steps[-1]
            self.steps += steps
        return self._step_by_command[key]

    def _compile(self, target: Target, source: SourceFile, output: str) -> Step:
        def compiled_with(options: BuildOptions) -> Step:
            if target.kind is Kind.EXTENSION:
                options = options.extended(python_options(self.tools.toolchain, self.tools.stage))
            if is_device_code(source.name, options):
                return nvcc_object_step(self.tools, source, output, options, target.after)
            step = host_step(self.tools, source, output, options, target.after)
            # Generated headers do not exist yet, and a fallback is for few and small sources.
            if source.compiled_for and step.tool == "c++" and not (target.after or source.fallback):
                return self._precompiled.sped_up(step, source, options)
            return step

        return with_any_fallback(source, source.options or target.options, compiled_with)

    def _library(self, target: Target, inputs: list[Step]) -> Step:
        """Return the link of some objects and of the plan's own libraries."""
        libraries = [step for step in inputs if step.tool == "link"]
        objects = [step for step in inputs if step.tool != "link"]
        device_code = [step for step in objects if step.tool == "nvcc"]
        has_relocatable = any(is_relocatable(options) for options in target.device_options)
        if (has_relocatable and device_code) or target.links_relocatable:
            output = f"{WORK_DIR}/objects/{target.name}-device-link.o"
            device_link = device_link_step(self.tools, target, device_code or objects, output)
            objects.append(device_link)
            self.steps.append(device_link)
        if target.weak_symbols:
            patterns = target.weak_symbols
            objects = [link.weakening_step(self.tools, step, patterns) for step in objects]
            self.steps += objects
        return link.link_step(self.tools, target, objects, libraries)
