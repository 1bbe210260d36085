"""One build of one project against one toolkit."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cuwheel._core.console import say, warn
from cuwheel._core.planner.module_plan import ModulePlan
from cuwheel._core.planner.workspace import CUDA_HEADERS, Workspace, open_workspace
from cuwheel._core.source_rule import Binding, is_cython_output
from cuwheel._wheels.archive.build_record import CudaBuild
from cuwheel._wheels.building.extensions import ExtensionPlanner
from cuwheel._wheels.building.needs import choose_toolkit, needs_toolkit
from cuwheel._wheels.project.modules import Module
from cuwheel._wheels.project.project import Project
from cuwheel._wheels.project.warnings import oversights
from cuwheel.errors import ProjectError


@contextmanager
def open_build(project: Project, editable: bool = False) -> Iterator["Build"]:
    for warning in oversights(project):
        warn(warning)
    toolkit = choose_toolkit(project)
    settings = project.configuration.settings(toolkit.major if toolkit else None)
    with open_workspace(project.root, settings, toolkit) as workspace:
        planner = ExtensionPlanner(project, workspace, editable)
        try:
            yield Build(project, workspace, planner)
        finally:
            planner.close()


class Build:
    def __init__(self, project: Project, workspace: Workspace, planner: ExtensionPlanner) -> None:
        self.project = project
        self.workspace = workspace
        self._uses_cuda = bool(project.modules) and needs_toolkit(project)
        # Now, so that a wrong arch fails before any compile.
        has_device_code = any(module.needs_nvcc for module in project.modules)
        self._archs = workspace.archs.names if has_device_code else ()
        self._plans = [self._plan(module, planner) for module in project.modules]
        self.steps = list({step.name: step for p in self._plans for step in p.steps}.values())

    def _plan(self, module: Module, planner: ExtensionPlanner) -> ModulePlan:
        if module.binding is Binding.KERNELS:
            from cuwheel._kernel_tools.handles.build import plan_kernel_module

            return plan_kernel_module(self.workspace, module, planner.options_for(module))
        if module.binding is Binding.FUSED:
            from cuwheel._kernel_tools.fusion.build import plan_fused_module

            return plan_fused_module(self.workspace, module, planner.options_for(module))
        return planner.plan(module)

    def run(self) -> dict[str, Path]:
        """Return each built file by its path in the wheel. They last as long as the build."""
        started = time.monotonic()
        if self._uses_cuda:
            toolkit = self.workspace.toolkit
            archs = f" for {', '.join(self._archs)}" if self._archs else ""
            say(f"cuwheel: CUDA {toolkit.release} at {toolkit.root}{archs}")
        outcomes = self.workspace.engine.run(self.steps).values()
        read = {name for outcome in outcomes for name in outcome.files_read}
        self._refuse_leftover_headers(read)
        self._uses_cuda = self._uses_cuda or any(name.startswith(CUDA_HEADERS) for name in read)
        cached = sum(outcome.cached for outcome in outcomes)
        seconds = time.monotonic() - started
        say(f"cuwheel: {len(outcomes) - cached} steps run, {cached} cached, in {seconds:.1f} s")
        stage = self.workspace.stage
        files = {name: stage.path(output) for p in self._plans for name, output in p.files.items()}
        return {name: Path(path) for name, path in files.items() if os.path.exists(path)}

    def _refuse_leftover_headers(self, read: set[str]) -> None:
        """A header beside the file that includes it wins over the one that Cython just wrote."""
        for files in self.project.files.values():
            for file in files:
                if file.suffix == ".h" and str(file) in read and is_cython_output(file):
                    raise ProjectError(
                        f"{file} is Cython's output from another build, and was included",
                        "delete it; the build writes a fresh one",
                    )

    @property
    def record(self) -> list[CudaBuild]:
        if not self._uses_cuda:
            return []
        shared = sorted({name for plan in self._plans for name in plan.shared_libraries})
        return [CudaBuild(self.workspace.toolkit.release, self._archs, tuple(shared))]
