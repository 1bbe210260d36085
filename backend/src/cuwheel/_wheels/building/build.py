"""One build of one project with one toolchain."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cuwheel._core.configured_engine import engine_for
from cuwheel._core.console import say, warn
from cuwheel._core.engine.stage import Stage, open_stage
from cuwheel._core.engine.step import Outcomes
from cuwheel._core.planner.planner import plan_targets
from cuwheel._core.planner.target import Kind
from cuwheel._core.planner.tools import reads_cuda
from cuwheel._core.source_rule import is_cython_output
from cuwheel._core.toolchain.toolchain import Toolchain, find_toolchain
from cuwheel._wheels.archive.build_record import CudaBuild
from cuwheel._wheels.binding import BuildContext
from cuwheel._wheels.building.finished_binaries import (
    Binaries,
    binaries_in_tree,
    check_binaries,
    inspect_paths,
)
from cuwheel._wheels.building.notices import build_notices
from cuwheel._wheels.building.requirements import choose_toolkit, needs_toolkit
from cuwheel._wheels.building.run_paths import shared_libraries
from cuwheel._wheels.building.targets import project_targets
from cuwheel._wheels.project.project import Project
from cuwheel._wheels.project.warnings import project_warnings
from cuwheel._wheels.staged_packages import StagedPackages
from cuwheel.errors import ProjectError


@contextmanager
def open_build(project: Project, editable: bool = False) -> Iterator["Build"]:
    """Find the project's toolchain on this machine, and plan its build."""
    for warning in project_warnings(project):
        warn(warning)
    toolkit = choose_toolkit(project)
    settings = project.configuration.settings(toolkit.major if toolkit else None)
    device_code = any(module.needs_nvcc for module in project.modules)
    toolchain = find_toolchain(settings, toolkit, device_code=device_code)
    with open_stage(project.root) as stage:
        yield Build(project, toolchain, stage, editable)


class Build:
    """A project's targets and their plan. What it builds lasts as long as the stage."""

    def __init__(
        self, project: Project, toolchain: Toolchain, stage: Stage, editable: bool = False
    ) -> None:
        self.project = project
        self.toolchain = toolchain
        toolkit = toolchain.toolkit
        settings = project.configuration.settings(toolkit.major if toolkit else None)
        packages = StagedPackages(project.root, project.packages, toolchain, stage)
        context = BuildContext(toolchain, stage, settings, packages)
        self.targets = project_targets(project, context, editable)
        self.plan = plan_targets(self.targets, toolchain, stage)
        self.engine = engine_for(settings)
        self.binaries: Binaries = {}
        """What the built files hold, once it has run."""
        self._editable = editable
        self._uses_cuda = bool(project.modules) and needs_toolkit(project)

    def run(self) -> dict[str, Path]:
        """Run the plan, and return each built file by its path in the wheel."""
        started = time.monotonic()
        if self._uses_cuda:
            toolkit, names = self.toolchain.require_toolkit(), self.toolchain.archs.names
            archs = f" for {', '.join(names)}" if names else ""
            say(f"cuwheel: CUDA {toolkit.release} at {toolkit.root}{archs}")
            for notice in build_notices(self.toolchain, self.targets):
                say(f"cuwheel: {notice}")
        outcomes = self.engine.run(self.plan)
        files = self.finish(outcomes)
        # Read now, while setuptools is still at work in its own process.
        self.binaries = inspect_paths(files)
        if self._editable:  # A wheel's binaries are checked as it is packed.
            others = binaries_in_tree(self.project)
            check_binaries(self.project, self.record, self.binaries, others)
        cached = sum(outcome.cached for outcome in outcomes.values())
        seconds = time.monotonic() - started
        say(f"cuwheel: {len(outcomes) - cached} steps run, {cached} cached, in {seconds:.1f} s")
        return files

    def finish(self, outcomes: Outcomes) -> dict[str, Path]:
        """Check what the plan's steps read, and return each built file by its path in the wheel."""
        read = {name for outcome in outcomes.values() for name in outcome.files_read}
        self._refuse_leftover_headers(read)
        if self.toolchain.toolkit and reads_cuda(read):
            self._uses_cuda = True
        files = {}
        for target in self.targets:
            for path, name in target.files.items():
                if os.path.exists(built := self.plan.stage.path(name)):  # Headers are optional.
                    files[path] = Path(built)
        return files

    @property
    def record(self) -> list[CudaBuild]:
        """What its own steps were built for: one entry, or none for a build without CUDA."""
        if not self._uses_cuda:
            return []
        toolchain = self.toolchain
        extensions = (target for target in self.targets if target.kind is Kind.EXTENSION)
        shared = {name for target in extensions for name in shared_libraries(toolchain, target)}
        release = toolchain.require_toolkit().release
        return [CudaBuild(release, toolchain.archs.names, tuple(sorted(shared)))]

    def _refuse_leftover_headers(self, read: set[str]) -> None:
        # A header beside the file that includes it wins over the one that Cython just wrote.
        for files in self.project.files.values():
            for file in files:
                if file.suffix == ".h" and str(file) in read and is_cython_output(file):
                    raise ProjectError(
                        f"{file} is Cython's output from another build, and was included",
                        "delete it; the build writes a fresh one",
                    )
