"""One cell of a release as an ``Order``, which ``_build/ending.py`` carries out like any build."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cuwheel._bindings.binding import Module
from cuwheel._bindings.placeholders import SITE_DIR
from cuwheel._build.build import Build
from cuwheel._build.ending import Order
from cuwheel._build.notices import driver_need
from cuwheel._engine.runner import Runner
from cuwheel._engine.stage import WORK_DIR
from cuwheel._engine.step import Outcomes, Plan, Report, Step
from cuwheel._merge.copied_libraries import BUNDLED_LICENCES
from cuwheel._project.included_files import is_inside
from cuwheel._release import refusals
from cuwheel._release.logs import Log
from cuwheel._release.matrix import Cell, name_for_platform
from cuwheel._scan.licences import licences_above
from cuwheel._settings.flag_paths import PathRole, paths_in
from cuwheel._toolchain.downloads import download_places
from cuwheel._torch.release.held import TorchChoice, narrowed_metadata
from cuwheel._wheelfile.rewrite import Draft


@dataclass(kw_only=True)
class CellBuild(Order):
    """One cell on its way from setuptools' wheel to a whole one."""

    cell: Cell
    log: Log
    native_cc: str
    """A compiler for this machine, whichever the cell is for."""
    torch: TorchChoice | None = None
    oldest_driver: int = 0
    """Set once it is planned, if its flags ask for a newer driver than its toolkit does."""
    modules: Sequence[Module] = ()
    """Set once it is planned: the modules and shared libraries that it builds."""
    cmake_libraries: Sequence[str] = ()
    """Likewise, the paths in the wheel of the shared libraries that CMake has made."""
    library_dirs: list[Path] = field(default_factory=list)
    """Likewise, the folders of the libraries that it may link."""
    in_other_wheels: list[str] = field(default_factory=list)
    """Likewise, the libraries in ``{site}``, which other wheels install.

    The repair must not copy them in: a copy would not share its state with the original.
    """

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        """Work in the cell's copy of the tree, and name the cell and its log in an error."""
        with self.log.naming_errors(), contextlib.chdir(self.project.root):
            yield

    def adapted(self, plan: Plan) -> Plan:
        """Return the plan with its steps' output in the cell's log."""
        steps = [_logged(step, self.log) for step in plan.steps.values()]
        # A cross compiler cannot build the library that watches this machine's programs.
        cell_compilers = (self.toolchain.cc.found, self.toolchain.cxx.found)
        compilers = [path for path in plan.c_compilers if path not in cell_compilers]
        return Plan(
            plan.stage,
            steps,
            plan.environment,
            [*compilers, self.native_cc],
            [str(folder) for folder in download_places()],
        )

    def accept(self, build: Build) -> None:
        """Refuse flags that would tie the wheel to this machine."""
        refusals.check_planned_flags(build)
        self.modules = build.modules
        self.cmake_libraries = [target.name for target in build.targets if target.prebuilt]
        self._note_libraries(build)
        need = driver_need(self.toolchain, build.targets)
        if need:
            self.oldest_driver = need.version

    def announcements(self, build: Build) -> list[str]:
        """Return only what limits the wheel. The table at the end says the rest."""
        lines = []
        for line in build.left_out:
            lines.append(f"cuwheel: the CPU build: left out {line}")
        if self.toolchain.toolkit:
            for notice in build.notices():
                lines.append(f"cuwheel: CUDA {self.cell.major}: {notice}")
        return lines

    def wheel_name(self, base_name: str) -> str:
        """Name the cell's machine, where setuptools has named this one."""
        if base_name.endswith("-any.whl"):
            return base_name
        return name_for_platform(base_name, f"linux_{self.cell.variant.machine}")

    def amend(self, draft: Draft, build: Build) -> None:
        """Add vendored code's licences, and require no PyTorch that the wheel does not hold."""
        for licence in sorted(_vendored_licences(build)):
            if f"{draft.dist_info}/licenses/{licence}" not in draft.files:
                content = (self.project.root / licence).read_bytes()
                draft.add(f"{draft.dist_info}/{BUNDLED_LICENCES}/{licence}", content)
        if self.torch and self.torch.narrowing:
            path = f"{draft.dist_info}/METADATA"
            text = narrowed_metadata(draft.archive.read_text(path), self.torch.narrowing)
            draft.add(path, text.encode())

    def _note_libraries(self, build: Build) -> None:
        """Set ``library_dirs`` and ``in_other_wheels``, which the repair needs."""
        stage = build.plan.stage
        all_options = [self.project.layout.their_options]
        all_options += [target.options for target in build.targets]
        folders = []
        for options in all_options:
            for name in options.library_dirs:
                folder = Path(stage.path(name))
                folders.append(folder)
                if name.startswith(SITE_DIR):
                    self.in_other_wheels += [file.name for file in folder.glob("*.so*")]
            for found in paths_in(options.link_flags):
                path = Path(stage.path(found.path))
                folders.append(path if found.role is PathRole.LIBRARY_FOLDER else path.parent)
        for install in build.installs:
            folders += [Path(name).parent for name in sorted(install.reads.files) if ".so" in name]
        if self.toolchain.host_packages:
            folders.append(self.toolchain.host_packages / "lib")
        self.library_dirs = list(dict.fromkeys(folder.resolve() for folder in folders))


def _vendored_licences(build: Build) -> set[Path]:
    """Find the licences that lie with the sources and headers that were compiled."""
    root = build.project.root
    names = [*build.files_read, *map(str, build.project.module_files)]
    for install in build.installs:
        names += [os.path.relpath(name, root) for name in install.reads.files]
    files = {Path(os.path.normpath(name)) for name in names if is_inside(name)}
    return licences_above(root, (file for file in files if not file.is_relative_to(WORK_DIR)))


def _logged(step: Step, log: Log) -> Step:
    """Return the step, with its output in a log and that log named in its error."""

    def perform(ready: Step, runner: Runner) -> Report:
        log.write(f"{ready.title}: {runner.stage.with_real_paths(' '.join(ready.command))}")
        with log.naming_errors():
            report = step.perform(ready, runner)
        if report.log.strip():
            log.write(runner.stage.with_real_paths(report.log))
        return report

    def refine(outcomes: Outcomes) -> Step:
        assert step.refine is not None
        with log.naming_errors():
            return _logged(step.refine(outcomes), log)

    return replace(step, perform=perform, refine=refine if step.refine else None)
