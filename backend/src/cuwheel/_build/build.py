"""One build of one project with one toolchain."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cuwheel._planner.configured_engine import engine_for
from cuwheel._console.messages import say, warn
from cuwheel._engine.stage import Stage, open_stage
from cuwheel._engine.step import Outcomes, Plan
from cuwheel._planner.planner import plan_targets
from cuwheel._planner.target import Kind, Target
from cuwheel._planner.tools import reads_cuda
from cuwheel._settings.model import CPU
from cuwheel._toolchain.toolchain import Toolchain, find_toolchain
from cuwheel._wheelfile.build_record import CudaBuild
from cuwheel._build.finished_binaries import (
    Binaries,
    binaries_in_tree,
    check_binaries,
    inspect_paths,
)
from cuwheel._build.leftovers import refuse_leftovers, refuse_leftovers_read
from cuwheel._build.linking import linked_targets
from cuwheel._build.notices import (
    build_notices,
    built_archs,
    cpu_notice,
    unshipped_libraries,
)
from cuwheel._torch.choice import with_project_torch
from cuwheel._build.requirements import (
    asks_for_cuda,
    choose_toolkit,
    uses_torch,
    why_no_toolkit_is_wanted,
)
from cuwheel._build.run_paths import shared_libraries
from cuwheel._build.targets import ProjectTargets
from cuwheel._project.project import Project
from cuwheel._project.warnings import project_warnings


@contextmanager
def open_build(project: Project, editable: bool = False) -> Iterator["Build"]:
    """Find the project's toolchain on this machine, and plan its build."""
    for warning in project_warnings(project):
        warn(warning)
    toolkit = choose_toolkit(project)
    settings = project.settings_for(toolkit)
    device_code, for_torch = project.has_device_code(settings), uses_torch(project)
    toolchain = find_toolchain(settings, toolkit, device_code=device_code, for_torch=for_torch)
    with open_stage(project.root) as stage:
        yield Build(project, with_project_torch(toolchain, project), stage, editable)


class Build:
    """A project's targets and their plan. What it builds lasts as long as the stage."""

    def __init__(
        self, project: Project, toolchain: Toolchain, stage: Stage, editable: bool = False
    ) -> None:
        self.project = project
        self.toolchain = toolchain
        refuse_leftovers(project)
        unlinked = ProjectTargets(project, toolchain, stage, editable)
        self.modules = unlinked.modules
        """Those that it builds, and the shared libraries."""
        self.targets = linked_targets(project, unlinked)
        self.plan = plan_targets(self.targets, toolchain, stage)
        self._planned = [(self.targets, self.plan), *self._for_later_torches(editable)]
        self.plans = [plan for _, plan in self._planned]
        """That one, and one for each later PyTorch release."""
        self.engine = engine_for(unlinked.settings)
        self.cpu_notice = cpu_notice(unlinked, why_no_toolkit_is_wanted(project))
        self.binaries: Binaries = {}
        """What the built files hold, once it has run."""
        self.outcomes: list[Outcomes] = []
        """How the steps of each plan ended, once it has run."""
        self._editable = editable
        self._uses_cuda = bool(self.modules and toolchain.toolkit) and asks_for_cuda(project)

    def run(self) -> dict[str, Path]:
        """Run the plan, and return each built file by its path in the wheel."""
        started = time.monotonic()
        if self._uses_cuda:
            toolkit, names = (
                self.toolchain.require_toolkit(),
                built_archs(self.toolchain, self.targets).names,
            )
            archs = f" for {', '.join(names)}" if names else ""
            say(f"cuwheel: CUDA {toolkit.release} at {toolkit.root}{archs}")
            for notice in build_notices(self.toolchain, self.targets):
                say(f"cuwheel: {notice}")
        elif self.cpu_notice:
            say(self.cpu_notice)
        if torch := self.toolchain.torch:
            for each in (torch, *self.toolchain.later_torches):
                say(f"cuwheel: {each} at {each.folder}")
        for warning in unshipped_libraries(self.project.root, self.targets):
            warn(warning)
        self.outcomes = outcomes = self.engine.run_together(self.plans)
        self._keep_reports()
        files = self.finish(*outcomes)
        # Read now, while setuptools is still at work in its own process.
        self.binaries = inspect_paths(files)
        if self._editable:  # A wheel's binaries are checked as it is packed.
            others = binaries_in_tree(self.project)
            check_binaries(self.project, self.record, self.binaries, others)
        cached = [outcome.cached for own in outcomes for outcome in own.values()]
        seconds = time.monotonic() - started
        say(f"cuwheel: {cached.count(False)} steps run, {sum(cached)} cached, in {seconds:.1f} s")
        return files

    def finish(self, *outcomes: Outcomes) -> dict[str, Path]:
        """Check what the plans' steps read, and return each built file by its path in the wheel."""
        read = {name for own in outcomes for each in own.values() for name in each.files_read}
        refuse_leftovers_read(self.project, self.targets, self.plan.stage, outcomes[0])
        if self.toolchain.toolkit and reads_cuda(read):
            self._uses_cuda = True
        files: dict[str, Path] = {}
        for targets, plan in self._planned:
            for path, name in (item for target in targets for item in target.files.items()):
                if os.path.exists(built := plan.stage.path(name)):  # Headers are optional.
                    files.setdefault(path, Path(built))
        return files

    @property
    def record(self) -> list[CudaBuild]:
        """What its own steps were built for: one entry, or none for a build without CUDA."""
        if not self._uses_cuda:
            return []
        toolchain = self.toolchain
        linked = (target for target in self.targets if target.kind is not Kind.FOLDER)
        shared = {name for target in linked for name in shared_libraries(toolchain, target)}
        release, archs = toolchain.require_toolkit().release, built_archs(toolchain, self.targets)
        return [CudaBuild(release, archs.names, tuple(sorted(shared)))]

    def _for_later_torches(self, editable: bool) -> Iterator[tuple[list[Target], Plan]]:
        """Plan what each later release adds to the wheel, in a stage of its own."""
        project, later = self.project, self.toolchain.later_torches
        known = {path for target in self.targets for path in target.files}
        for index, torch in enumerate(later):
            toolchain = replace(self.toolchain, torch=torch, later_torches=later[index + 1 :])
            stage = self.plan.stage.cleanup.enter_context(open_stage(project.root))
            targets = linked_targets(project, ProjectTargets(project, toolchain, stage, editable))
            new = [target for target in targets if not known.issuperset(target.files)]
            # Another module's steps may write a header that these wait for.
            needed = targets if any(target.after for target in new) else new
            if new:
                yield new, plan_targets(needed, toolchain, stage)

    def _keep_reports(self) -> None:
        reports = {path: name for target in self.targets for path, name in target.reports.items()}
        for path, name in reports.items():
            destination = self.project.root / "build" / path
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.plan.stage.path(name), destination)
        if reports:
            say(f"cuwheel: wrote {self.project.root / 'build' / os.path.commonpath(reports)}")
