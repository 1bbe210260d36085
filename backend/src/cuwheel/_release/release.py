"""One release, from the project's folder to the files in ``dist/``."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import product, starmap
from pathlib import Path
from typing import TypeVar

from cuwheel._build.packing import source_date
from cuwheel._console.messages import say, warn
from cuwheel._engine.jobs import default_jobs
from cuwheel._project.project import Project
from cuwheel._release import refusals
from cuwheel._release.children import stop_children
from cuwheel._release.compiling import CellBuild, compile_together
from cuwheel._release.frontend import Frontend, HookResult
from cuwheel._release.logs import Log
from cuwheel._release.majors import default_cuda, linked_parts
from cuwheel._release.manylinux import make_manylinux
from cuwheel._release.matrix import (
    Cell,
    Variant,
    choose_machines,
    choose_pythons,
    choose_variants,
    is_foreign,
    major_name,
)
from cuwheel._release.output_folder import deliver
from cuwheel._release.source import ReleaseConfiguration, SettingTexts, build_source, for_hooks
from cuwheel._release.summary import ReleasedWheel, format_table, upload_warnings
from cuwheel._release.testing import Tester, obstacle_to_testing
from cuwheel._release.toolchains import ReleaseTools
from cuwheel._settings.model import CPU
from cuwheel._settings.release_table import PythonVersion, ReleaseSettings
from cuwheel._torch.release.cells import TorchWheels
from cuwheel._torch.release.tested_with import Tried, describe_trials

_T = TypeVar("_T")
_R = TypeVar("_R")

Merger = Callable[[dict[int, Path], Path], Path]
"""Given each major's wheel and a folder, returns the merged and checked wheel."""


@dataclass(frozen=True)
class ReleaseRequest:
    """What the command was asked to do."""

    root: Path
    settings: ReleaseSettings
    config_settings: SettingTexts
    merge: Merger
    test: bool
    output_dir: Path


class Release:
    """Making it builds the sdist and installs the tools. ``run`` does the rest."""

    def __init__(self, request: ReleaseRequest, scratch: Path, logs: Path) -> None:
        self._request, self._scratch, self._logs = request, scratch, logs
        root, settings = request.root, request.settings
        source_date()  # A bad one is refused here, before the hooks trip over it.
        machines = choose_machines(settings.machine)
        configuration = ReleaseConfiguration(root, request.config_settings)
        common = configuration.settings()
        self._jobs = common.jobs or default_jobs()
        # Cells share their steps through the cache, so `cache = false` gets one for this run.
        self._cache_dir = root / Path(common.cache_dir or common.cache_home).expanduser()
        self._cache_dir = self._cache_dir if common.cache else scratch / "cache"

        say("cuwheel: building the sdist")
        self._source = build_source(root, request.config_settings, scratch, self._log("sdist"))
        project = Project(root, configuration, self._source.layout)
        cuda = default_cuda(project, self._source.sdist) if settings.cuda is None else settings.cuda
        self._majors = [each.major for each in cuda] or [CPU]
        refusals.check_project(project, self._majors, machines)
        pythons = choose_pythons(settings.python, self._source.requires_python)
        variants = choose_variants(pythons, machines, configuration.limited_api)
        self._torch = TorchWheels(project, self._source, settings, variants)
        self._variants = self._torch.variants
        self._tools = ReleaseTools(cuda, linked_parts(project), self._variants, settings.manylinux)

    def run(self) -> str:
        """Build, repair, merge, check and test every wheel, deliver them, and return the table."""
        request, variants = self._request, self._variants
        releases = " and ".join(toolkit.release for toolkit in self._tools.toolkits.values())
        cuda = f"for CUDA {releases}" if releases else "without CUDA"
        say(f"cuwheel: releasing {', '.join(map(str, variants))} {cuda}")
        builds = self._prepare_cells()
        compile_together(builds, self._tools.native_gcc.program("gcc"))

        say("cuwheel: repairing, merging and checking")
        repaired = dict(self._each(self._repair, builds))
        wheels: dict[Variant, Path] = {}
        for variant, wheel in self._each(lambda each: self._merge(each, repaired), variants):
            # Where nothing is compiled, every Python gives the same wheel.
            if not any(wheel.name == other.name for other in wheels.values()):
                wheels[variant] = wheel
        files = [self._source.sdist, *wheels.values()]
        with (log := self._log("twine")).naming_errors():
            log.run(
                "`twine check`",
                [sys.executable, "-P", "-m", "twine", "--no-color", "check", *files],
            )
        tested = self._test(wheels, builds)

        sdist, *delivered = deliver(files, request.output_dir)
        for warning in upload_warnings(files):
            warn(warning)
        rows = []
        for variant, path in zip(wheels, delivered, strict=True):
            drivers = {b.cell.major: b.oldest_driver for b in builds if b.cell.variant == variant}
            torch = str(self._torch.choices.get(variant) or "")
            rows.append(ReleasedWheel(path, tested[variant], drivers, torch))
        return format_table(sdist, rows, request.settings.manylinux)

    def _prepare_cells(self) -> list[CellBuild]:
        """Run the hooks once for each Python and major, and give each cell its toolchain."""
        tools = self._tools
        # In this order, two that wait for one build environment do not start together.
        pairs = [(python, major) for major in self._majors for python in tools.pythons]
        results = dict(self._each(lambda pair: (pair, self._run_hooks(*pair)), pairs))
        builds = []
        for cell in starmap(Cell, product(self._variants, self._majors)):
            tree, hooks = results[cell.variant.python, cell.major]
            with (log := self._log(str(cell))).naming_errors():
                refusals.check_base_wheel(hooks.file, cell.variant.machine)
                configuration = ReleaseConfiguration(
                    tree,
                    self._config_settings(cell.major),
                    limited_api=cell.variant.limited_api,
                    cache=True,
                    cache_dir=str(self._cache_dir),
                )
                project = Project(tree, configuration, hooks.handover.layout)
                toolchain = tools.toolchain(cell, project, hooks, log)
                toolchain = self._torch.added_to(toolchain, cell.variant)
            wheel = self._scratch / str(cell) / hooks.file.name
            torch = self._torch.choices.get(cell.variant)
            builds.append(CellBuild(cell, project, toolchain, hooks.file, wheel, log, torch))
        return builds

    def _run_hooks(self, python: PythonVersion, major: int) -> tuple[Path, HookResult]:
        tools, log = self._tools, self._log(f"{python.abi}-{major_name(major)}")
        tree, settings = self._source.unpack(self._scratch), for_hooks(self._config_settings(major))
        frontend = Frontend(tree, tools.pythons[python], str(python), settings, self._scratch, log)
        frontend.variables |= tools.hook_variables(major)
        frontend.program_dirs += tools.hook_programs(tree, self._scratch)
        with log.naming_errors():
            try:
                return tree, frontend.build_base_wheel()
            finally:
                tools.check_scripts()  # A refused flag is the cause of whatever failed after it.

    def _config_settings(self, major: int) -> SettingTexts:
        toolkit = self._tools.toolkits.get(major)
        cuda = {"cuda": [toolkit.release if toolkit else "none"]}
        return {**self._request.config_settings, **self._torch.config_settings, **cuda}

    def _repair(self, build: CellBuild) -> tuple[Cell, Path]:
        settings, gcc = self._request.settings, self._tools.gccs[build.cell.variant.machine]
        with build.log.naming_errors():
            return build.cell, make_manylinux(build, gcc, settings.manylinux, settings.exclude)

    def _merge(self, variant: Variant, repaired: dict[Cell, Path]) -> tuple[Variant, Path]:
        inputs = {cell.major: path for cell, path in repaired.items() if cell.variant == variant}
        if len(inputs) == 1:
            return variant, inputs.popitem()[1]
        with self._log(str(variant)).naming_errors():
            return variant, self._request.merge(inputs, self._scratch / str(variant))

    def _test(self, wheels: dict[Variant, Path], builds: Sequence[CellBuild]) -> dict[Variant, str]:
        """Test the wheels that can be, and say of each how it was tested."""
        request = self._request
        if not request.test:
            return dict.fromkeys(wheels, "no: --no-test")
        obstacles = {variant: obstacle_to_testing(variant) for variant in wheels}
        tester = Tester(request.root, request.settings, self._scratch)

        def test(build: CellBuild) -> list[Tried]:
            variant = build.cell.variant
            say(f"cuwheel: testing {build.cell}")
            with build.log.naming_errors():
                return tester.test(wheels[variant], build, self._tools.gccs[variant.machine])

        testable = [build for build in builds if obstacles.get(build.cell.variant) == ""]
        # A project's tests may share a GPU, a port or their own folder.
        trials = self._each(test, testable, 1 if request.settings.test_command else None)
        done = "imports, test-command" if request.settings.test_command else "imports"
        tested = {}
        for variant, why in obstacles.items():
            tested[variant] = (
                f"no: {why}" if why else done + " (qemu)" * is_foreign(variant.machine)
            )
            if (torch := self._torch.choices.get(variant)) and not why:
                pairs = zip(testable, trials, strict=True)
                own = [
                    each for build, some in pairs if build.cell.variant == variant for each in some
                ]
                tested[variant] = describe_trials(tested[variant], torch, own)
                if not any(each.ran for each in own):
                    warn(f"{variant} was not tested: {tested[variant].removeprefix('no: ')}")
        return tested

    def _log(self, name: str) -> Log:
        return Log(self._logs, name)

    def _each(
        self, work: Callable[[_T], _R], items: Iterable[_T], jobs: int | None = None
    ) -> list[_R]:
        """Work on the items side by side. After a failure, no more of them start."""
        pool = ThreadPoolExecutor(jobs or self._jobs)
        futures: list[Future[_R]] = []
        try:
            futures += (pool.submit(work, item) for item in items)
            wait(futures, return_when=FIRST_EXCEPTION)
            pool.shutdown(wait=False, cancel_futures=True)
            wait([future for future in futures if not future.cancelled()])
        except KeyboardInterrupt:
            pool.shutdown(wait=False, cancel_futures=True)
            # Only this thread gets the signal, and the others may go on to start another program.
            while any(future.running() for future in futures):
                stop_children()
                time.sleep(0.05)
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        return [future.result() for future in futures]
