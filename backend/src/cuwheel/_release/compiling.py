"""Compile all the cells of a release in one run of the engine."""

import contextlib
import re
import time
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cuwheel._bindings.binding import Module
from cuwheel._build.build import Build
from cuwheel._build.finished_binaries import inspect_paths
from cuwheel._build.notices import build_notices
from cuwheel._build.packing import pack_wheel
from cuwheel._console.messages import say
from cuwheel._engine.runner import Runner
from cuwheel._engine.stage import open_stage
from cuwheel._engine.step import Outcomes, Report, Step
from cuwheel._project.project import Project
from cuwheel._project.strays import refuse_empty_wheel
from cuwheel._release import refusals
from cuwheel._release.logs import Log
from cuwheel._release.matrix import Cell
from cuwheel._toolchain.toolchain import Toolchain
from cuwheel._torch.release.held import TorchChoice, narrowed_metadata
from cuwheel._wheelfile.wheel import open_wheel


@dataclass
class CellBuild:
    """One cell on its way from setuptools' wheel to a whole one."""

    cell: Cell
    project: Project
    toolchain: Toolchain
    base_wheel: Path
    wheel: Path
    """Where the whole wheel goes."""
    log: Log
    torch: TorchChoice | None = None
    oldest_driver: int = 0
    """Set once it is planned, if its flags ask for a newer driver than its toolkit does."""
    modules: Sequence[Module] = ()
    """Set once it is planned: the modules and shared libraries that it builds."""


def compile_together(cells: Sequence[CellBuild], native_cc: str) -> None:
    """Write each cell's wheel. They share one budget of jobs, and the steps that are equal."""
    started = time.monotonic()
    with contextlib.ExitStack() as stages:
        builds: list[Build] = []
        notices: dict[str, None] = {}
        for each in cells:
            with each.log.naming_errors(), contextlib.chdir(each.project.root):
                stage = stages.enter_context(open_stage(each.project.root))
                build = Build(each.project, each.toolchain, stage)
                _check_flags(build)
            builds.append(build)
            each.modules = build.modules
            if "left out" in build.cpu_notice:
                notices[build.cpu_notice] = None
            # A cross compiler cannot build the library that watches this machine's programs.
            foreign = (each.toolchain.cc.found, each.toolchain.cxx.found)
            for plan in build.plans:
                plan.c_compilers = [*(x for x in plan.c_compilers if x not in foreign), native_cc]
                plan.steps = {name: _logged(step, each.log) for name, step in plan.steps.items()}
            limits = build_notices(each.toolchain, build.targets) if each.toolchain.toolkit else ()
            for notice in limits:
                notices[f"cuwheel: CUDA {each.cell.major}: {notice}"] = None
                if driver := re.search(r"needs driver (\d+)", notice):
                    each.oldest_driver = int(driver[1])
        for notice in notices:
            say(notice)
        outcomes = builds[0].engine.run_together([plan for build in builds for plan in build.plans])
        in_order = iter(outcomes)
        for each, build in zip(cells, builds, strict=True):
            with each.log.naming_errors(), contextlib.chdir(each.project.root):
                _pack(each, build, [next(in_order) for _ in build.plans])
    cached = [outcome.cached for own in outcomes for outcome in own.values()]
    seconds = time.monotonic() - started
    say(f"cuwheel: {cached.count(False)} steps run, {sum(cached)} cached, in {seconds:.1f} s")


def _check_flags(build: Build) -> None:
    """Check the final flags, with those that sources and the script's variables add."""
    # A link gets its command only once its objects are built.
    refusals.check_flags(build.toolchain.flags_in("LDFLAGS"), build.project.root)
    for target in build.targets:
        refusals.check_flags(target.options.link_flags, build.plan.stage.folder)
    for plan in build.plans:
        for step in plan.steps.values():
            if step.tool != "cython":
                refusals.check_flags(step.command, plan.stage.folder)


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


def _pack(cell: CellBuild, build: Build, outcomes: Sequence[Outcomes]) -> None:
    files = build.finish(*outcomes)
    if not files:
        with zipfile.ZipFile(cell.base_wheel) as archive:
            refuse_empty_wheel(build.project, archive.namelist())
    build.binaries = inspect_paths(files)
    if cell.torch and cell.torch.narrowing:
        with open_wheel(cell.base_wheel) as base:
            path = f"{base.dist_info}/METADATA"
            text = narrowed_metadata(base.archive.read_text(path), cell.torch.narrowing)
        stage = build.plan.stage
        files[path] = Path(stage.path(stage.write("METADATA", text.encode())))
    pack_wheel(cell.base_wheel, files, build, cell.wheel)
    refusals.check_for_local_paths(cell.wheel, cell.project.root)
