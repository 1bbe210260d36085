"""The plan of one build of one project with one toolchain. ``ending.py`` carries it out."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cuwheel._build.by_products import keep_by_products
from cuwheel._build.cmake.installs import CMakeInstalls
from cuwheel._build.cmake.table_names import refuse_table_names
from cuwheel._build.for_gpus import chosen_gpus
from cuwheel._build.leftovers import refuse_leftovers, refuse_leftovers_read
from cuwheel._build.notices import (
    build_notices,
    built_archs,
    cmake_notices,
    cpu_notice,
    cuda_announcements,
    gpus_notice,
    torch_announcements,
    unshipped_libraries,
)
from cuwheel._build.requirements import (
    asks_for_cuda,
    choose_toolkit,
    is_built_by_setuptools,
    is_for_rocm,
    uses_torch,
    why_no_toolkit_is_wanted,
)
from cuwheel._build.run_paths import shared_libraries
from cuwheel._build.targets import ProjectTargets, linked_targets
from cuwheel._console.messages import say, warn
from cuwheel._engine.stage import Stage, open_stage
from cuwheel._engine.step import Outcomes, Plan
from cuwheel._planner.configured_engine import engine_for
from cuwheel._planner.planner import plan_targets
from cuwheel._planner.shared_gpu_code import SharedGpuCode
from cuwheel._planner.target import Kind, Target
from cuwheel._planner.tools import reads_cuda
from cuwheel._project.project import Project
from cuwheel._project.warnings import project_warnings
from cuwheel._toolchain.archs import Archs, archs_named, union_of
from cuwheel._toolchain.toolchain import Toolchain, find_toolchain
from cuwheel._torch.chosen_releases import with_project_torch
from cuwheel._wheelfile.build_record import CudaBuild


def local_toolchain(project: Project) -> Toolchain:
    """Warn of what is odd in a project, and find its toolchain on this machine."""
    for warning in project_warnings(project):
        warn(warning)
    toolkit = choose_toolkit(project)
    settings = project.settings_for(toolkit)
    device_code = project.has_device_code(settings)
    for_torch = uses_torch(project)
    gpus = chosen_gpus(project, settings) if toolkit and device_code else None
    toolchain = find_toolchain(
        settings, toolkit, device_code=device_code, for_torch=for_torch, gpus=gpus
    )
    if is_built_by_setuptools(project):
        toolchain = replace(toolchain, by_setuptools=True, for_rocm=is_for_rocm(project))
    return with_project_torch(toolchain.for_wheel(settings), project)


class Build:
    """A project's targets and their plan. What it builds lasts as long as the stage."""

    def __init__(
        self,
        project: Project,
        toolchain: Toolchain,
        stage: Stage,
        editable: bool = False,
        gpu_code: SharedGpuCode | None = None,
        cmake: CMakeInstalls | None = None,
    ) -> None:
        self.project = project
        self.toolchain = toolchain
        self._editable = editable
        self._cmake = cmake or CMakeInstalls(stage.cleanup, may_build=False)
        self._gpu_code = gpu_code or SharedGpuCode()
        refuse_leftovers(project)
        unlinked = ProjectTargets(project, toolchain, stage, editable, self._cmake)
        self.installs = unlinked.installs
        """What CMake has installed for each core."""
        self.data = unlinked.data
        """The files that generators and CMake have written for the wheel, apart from libraries."""
        self._cmake_archs = unlinked.from_cmake.archs
        self.modules = unlinked.modules
        """The modules that it builds, and the shared libraries."""
        self.left_out = unlinked.left_out
        """What it does without, for want of a toolkit or of archs for its GPUs."""
        self.targets = linked_targets(project, unlinked)
        refuse_table_names(self.installs, self.targets, toolchain, stage)
        self.plan = plan_targets(self.targets, toolchain, stage, self._gpu_code)
        self._planned = [(self.targets, self.plan), *self._for_later_torches()]
        self.plans = [plan for _, plan in self._planned]
        """``plan``, and one for each later PyTorch release."""
        self.engine = engine_for(unlinked.settings)
        self.cpu_notice = cpu_notice(unlinked, why_no_toolkit_is_wanted(project))
        self.gpus_notice = gpus_notice(toolchain, self.archs, self.left_out)
        self.outcomes: Sequence[Outcomes] = ()
        """How the steps of each plan ended, once it has finished."""
        self.files_read: set[str] = set()
        """The sources and headers that its own compiles have read, once it has finished."""
        builds_anything = bool(self.modules or self.installs)
        self._uses_cuda = bool(builds_anything and toolchain.toolkit) and asks_for_cuda(project)

    @property
    def archs(self) -> Archs:
        """The archs that any of its binaries has code for."""
        found = archs_named(self._cmake_archs)
        asked = archs_named(self._cmake_archs & set(self.toolchain.archs.names))
        # A static library of NVIDIA's brings code for more GPUs than the core's own runs on.
        of_cmake = asked if asked.names else found
        return union_of([built_archs(self.toolchain, self.targets), of_cmake])

    def notices(self) -> list[str]:
        """Return a line for each limit on GPUs, drivers or libraries that may surprise a user."""
        lines = list(build_notices(self.toolchain, self.targets, self.archs))
        return lines + cmake_notices(self.toolchain, self._cmake_archs)

    def announcements(self) -> list[str]:
        """Return the lines that say what it is built with, and where the result will not run."""
        lines = []
        if self._uses_cuda:
            lines += cuda_announcements(self.toolchain, self.archs, self.left_out, self.notices())
        elif self.cpu_notice:
            lines.append(self.cpu_notice)
        lines += torch_announcements(self.toolchain)
        for warning in unshipped_libraries(self.project.root, self.targets):
            lines.append(f"cuwheel: warning: {warning}")
        return lines

    def finish(self, *outcomes: Outcomes) -> dict[str, Path]:
        """Check what the plans' steps read, and return each built file by its path in the wheel."""
        self.outcomes = outcomes
        if not self.toolchain.is_release:  # A release builds in a copy of the tree.
            self._keep_reports()
        for plan in self.plans:
            root = None if self.toolchain.is_release else self.project.root
            keep_by_products(plan.stage, plan.all_by_products(), root)
        refuse_leftovers_read(self.project, self.targets, self.plan.stage, outcomes[0])
        for of_plan in outcomes:
            for outcome in of_plan.values():
                self.files_read.update(outcome.files_read)
        if self.toolchain.toolkit and reads_cuda(self.files_read):
            self._uses_cuda = True

        files: dict[str, Path] = {}
        for targets, plan in self._planned:
            for target in targets:
                for path, name in target.files.items():
                    built = Path(plan.stage.path(name))
                    if built.exists():  # Headers are optional.
                        files.setdefault(path, built)
        return files

    @property
    def record(self) -> list[CudaBuild]:
        """What its own steps were built for: one entry, or none for a build without CUDA."""
        if not self._uses_cuda:
            return []
        toolchain = self.toolchain
        shared: set[str] = set()
        for target in self.targets:
            if target.kind is not Kind.FOLDER:
                shared.update(shared_libraries(toolchain, target))
        return [
            CudaBuild(toolchain.require_toolkit().release, self.archs.names, tuple(sorted(shared)))
        ]

    def _for_later_torches(self) -> Iterator[tuple[list[Target], Plan]]:
        """Plan what each later release adds to the wheel, in a stage of its own."""
        project = self.project
        later = self.toolchain.later_torches
        known: set[str] = set()
        for target in self.targets:
            known.update(target.files)
        for index, torch in enumerate(later):
            toolchain = replace(self.toolchain, torch=torch, later_torches=later[index + 1 :])
            stage = self.plan.stage.cleanup.enter_context(open_stage(project.root))
            unlinked = ProjectTargets(project, toolchain, stage, self._editable, self._cmake)
            targets = linked_targets(project, unlinked)
            new = [target for target in targets if not known.issuperset(target.files)]
            # Another module's steps may write a header that these wait for.
            needed = targets if any(target.after for target in new) else new
            if new:
                yield new, plan_targets(needed, toolchain, stage, self._gpu_code)

    def _keep_reports(self) -> None:
        reports: dict[str, str] = {}
        for target in self.targets:
            reports.update(target.reports)
        for path, name in reports.items():
            destination = self.project.root / "build" / path
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.plan.stage.path(name), destination)
        if reports:
            say(f"cuwheel: wrote {self.project.root / 'build' / os.path.commonpath(reports)}")
