"""One release, from the project's folder to the files in ``dist/``."""

import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from enum import Enum
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from cuwheel._build.ending import Result, carried_out
from cuwheel._build.packing import source_date
from cuwheel._build.requirements import linked_libraries
from cuwheel._console.messages import say, set_verbose, warn
from cuwheel._console.progress import Progress
from cuwheel._engine.jobs import budget_for
from cuwheel._engine.store import Store
from cuwheel._merge.copied_libraries import CopiedLibrary
from cuwheel._merge.input_wheels import InputPath
from cuwheel._merge.merge import merge_and_check
from cuwheel._project.project import Project
from cuwheel._release import refusals
from cuwheel._release.cell_build import CellBuild
from cuwheel._release.children import side_by_side
from cuwheel._release.frontend import Frontend, HookResult
from cuwheel._release.logs import Log
from cuwheel._release.majors import default_cuda
from cuwheel._release.manylinux import make_manylinux
from cuwheel._release.matrix import (
    Cell,
    Variant,
    choose_machines,
    choose_pythons,
    choose_variants,
)
from cuwheel._release.one_for_all_pythons import (
    one_for_each_machine,
    serves_any_python,
    without_repeats,
)
from cuwheel._release.pip_installs import parse_requirement
from cuwheel._release.publishing import check_tag, deliver_release, report_faults
from cuwheel._release.pypi_rules import project_faults
from cuwheel._release.shards import Shard, report_on_shards, run_shard, take_in_shards
from cuwheel._release.source import ReleaseConfiguration, SettingTexts, build_source, for_hooks
from cuwheel._release.summary import ReleasedWheel, format_table
from cuwheel._release.testing import Tester
from cuwheel._release.toolchains import ReleaseTools
from cuwheel._release.trial_report import try_wheels
from cuwheel._release.undeclared_libraries import undeclared_libraries
from cuwheel._settings.model import CPU
from cuwheel._settings.platforms import Platform
from cuwheel._settings.release_table import PythonVersion, ReleaseSettings
from cuwheel._setuptools.own_code import has_script
from cuwheel._toolchain.parts import parts_with_libraries
from cuwheel._toolchain.portable_python import conda_python
from cuwheel._torch.release.cells import TorchWheels
from cuwheel._wheelfile.merged_package import major_name


class Phase(Enum):
    """The parts of a release, in their order."""

    SDIST = "sdist"
    TOOLS = "tools"
    BUILD = "build"
    REPAIR = "repair"
    MERGE = "merge"
    TEST = "test"


@dataclass(frozen=True)
class ReleaseRequest:
    """What the command was asked to do."""

    root: Path
    settings: ReleaseSettings
    config_settings: SettingTexts
    test: bool
    output_dir: Path
    strict: bool = False
    tag: str | None = None
    shards: Path | None = None
    """The folder with the compiles that other machines have run."""
    is_shard: bool = False


def _may_serve_every_python(project: Project, pyproject: Mapping[str, Any], root: Path) -> bool:
    """Whether one build is likely to do for all Pythons, as with shared libraries alone."""
    # A build script or a generator may write something else for each Python.
    if has_script(pyproject, root) or any(each.generate for each in project.all_settings):
        return False
    has_modules = any(each.modules for each in project.on_all_platforms)
    return not has_modules and not project.layout.extensions


class Release:
    """Making it builds the sdist and installs the tools. ``run`` does the rest."""

    def __init__(
        self, request: ReleaseRequest, scratch: Path, logs: Path, progress: Progress
    ) -> None:
        self._request = request
        self._scratch = scratch
        self._logs = logs
        self._progress = progress
        root, settings = request.root, request.settings
        source_date()  # A bad one is refused here, before the hooks trip over it.
        machines = choose_machines(settings.machine)
        configuration = ReleaseConfiguration(root, request.config_settings)
        common = configuration.settings()
        set_verbose(common.verbose)
        self._jobs = budget_for(common.jobs).steps
        # Cells share their steps through the cache, so `cache = false` gets one for this run.
        self._cache_dir = scratch / "cache"
        self._cache_size = common.cache_size
        if common.cache:
            self._cache_dir = root / os.path.expanduser(common.cache_dir or common.cache_home)

        self._begin(Phase.SDIST)
        say("cuwheel: building the sdist")
        self._source = build_source(root, request.config_settings, scratch, self._log("sdist"))
        self._check_source(configuration.pyproject)
        project = Project(root, configuration, self._source.layout)
        cuda = settings.cuda
        if cuda is None:
            cuda = default_cuda(project, self._source.sdist)
        self._majors = [each.major for each in cuda]
        refusals.check_project(project, self._majors, machines)
        lacking = undeclared_libraries(project, self._source.requirements, self._majors)
        if lacking:
            warn(lacking)
        pythons = choose_pythons(settings.python, self._source.requires_python)
        variants = choose_variants(pythons, machines, configuration.limited_api)
        self._begin(Phase.TOOLS)
        self._torch = TorchWheels(project, self._source, settings, variants)
        self._variants = self._torch.variants
        self._may_build_once = _may_serve_every_python(project, configuration.pyproject, root)
        parts = set()
        for machine in machines:
            linked = linked_libraries(project.for_machine(machine).all_options())
            parts |= parts_with_libraries(linked)
        toolkits = [each for each in cuda if each.major != CPU]
        self._tools = ReleaseTools(toolkits, parts, self._variants, settings)

    def run(self) -> str:
        """Build, repair, merge, check and test every wheel, deliver them, and return the table."""
        request = self._request
        variants = self._first_variants()
        builds, wheels = self._build(variants)
        serve_every_python = all(serves_any_python(wheel.name) for wheel in wheels.values())
        if variants != self._variants and not serve_every_python:
            say("cuwheel: a library uses Python's API, so each Python gets a wheel of its own")
            builds, wheels = self._build(self._variants)
        wheels = without_repeats(wheels)
        self._twine_check(list(wheels.values()))
        tested = self._test(wheels, builds)

        sdist, *delivered = deliver_release(
            self._source.sdist,
            list(wheels.values()),
            request.settings,
            request.output_dir,
            request.strict,
        )
        report_faults(self._faults, strict=False)  # Again, since the compiles have hidden them.
        rows = []
        for variant, path in zip(wheels, delivered, strict=True):
            drivers = {}
            for build in builds:
                if build.cell.variant == variant:
                    drivers[build.cell.major] = build.oldest_driver
            torch = str(self._torch.choices.get(variant) or "")
            rows.append(ReleasedWheel(path, tested[variant], drivers, torch))
        return format_table(sdist, rows, request.settings.manylinux)

    def run_shard(self, shard: Shard) -> Path:
        """Run one share of the compiles, and return the file that holds them."""
        cells = self._prepare_cells(self._first_variants())
        return run_shard(cells, shard, self._request.root, self._request.output_dir.absolute())

    def _first_variants(self) -> list[Variant]:
        return one_for_each_machine(self._variants) if self._may_build_once else self._variants

    def _check_source(self, pyproject: Mapping[str, Any]) -> None:
        """Find what would keep the release off PyPI, as far as the sdist shows it."""
        request, source = self._request, self._source
        if request.tag is not None:
            check_tag(request.tag, source.version)
        declared = pyproject.get("build-system", {}).get("requires", ())
        requirements = map(parse_requirement, declared)
        self._faults = list(project_faults(source.pkg_info, requirements))
        report_faults(self._faults, request.strict)
        self._twine_check([source.sdist])

    def _twine_check(self, files: Sequence[Path]) -> None:
        log = self._log("twine")
        with log.naming_errors():
            log.run(
                "`twine check`",
                [sys.executable, "-P", "-m", "twine", "--no-color", "check", *files],
            )

    def _build(self, variants: Sequence[Variant]) -> tuple[list[CellBuild], dict[Variant, Path]]:
        """Build, repair and merge the wheels of these variants."""
        releases = " and ".join(toolkit.release for toolkit in self._tools.toolkits.values())
        cuda = f"for CUDA {releases}" if releases else "without CUDA"
        if releases and CPU in self._majors:
            cuda += ", and for the CPU"
        say(f"cuwheel: releasing {', '.join(map(str, variants))} {cuda}")
        builds = self._prepare_cells(variants)
        folder = Path(tempfile.mkdtemp(prefix="wheels-", dir=self._scratch))
        for build in builds:
            build.folder = folder / str(build.cell)
        shards = self._request.shards
        taken = take_in_shards(shards, Store(self._cache_dir, self._cache_size)) if shards else []
        # The repair is inside the block, since it may copy a library that a generator or CMake
        # has made.
        with carried_out(builds) as results:
            self._tools.check_scripts()
            if shards:
                report_on_shards(taken, results, shards)
            self._begin(Phase.REPAIR)
            say("cuwheel: repairing, merging and checking")
            outcomes = side_by_side("repairing", self._repair, results, self._jobs)
        # The end of the block has written each cell's wheel.
        repaired = {}
        lines = []
        for build, (wheel, copied) in zip(builds, outcomes, strict=True):
            repaired[build.cell] = wheel
            lines += [f"cuwheel: {build.cell.variant.machine}: {library}" for library in copied]
        for line in dict.fromkeys(lines):
            say(line)
        self._begin(Phase.MERGE)
        merge = partial(self._merge, repaired, folder)
        merged = side_by_side("merging", merge, variants, self._jobs)
        return builds, dict(zip(variants, merged, strict=True))

    def _prepare_cells(self, variants: Sequence[Variant]) -> list[CellBuild]:
        """Run the hooks once for each Python and major, and give each cell its toolchain."""
        pythons = dict.fromkeys(variant.python for variant in variants)
        for python in pythons:
            conda_python(python)
        self._begin(Phase.BUILD)
        # With several Pythons, neighbours in this order need different build environments,
        # so neither waits while the other installs one.
        pairs = list(product(self._majors, pythons))
        base_wheels = side_by_side("packing Python files", self._run_hooks, pairs, self._jobs)
        results = dict(zip(pairs, base_wheels, strict=True))
        builds = []
        for variant in variants:
            for major in self._majors:
                tree, hooks = results[major, variant.python]
                builds.append(self._cell_build(Cell(variant, major), tree, hooks))
        return builds

    def _cell_build(self, cell: Cell, tree: Path, hooks: HookResult) -> CellBuild:
        log = self._log(str(cell))
        with log.naming_errors():
            refusals.check_base_wheel(hooks.file, cell.variant.machine)
            configuration = ReleaseConfiguration(
                tree,
                self._config_settings(cell.major),
                limited_api=cell.variant.limited_api,
                cache=True,
                cache_dir=str(self._cache_dir),
            ).on(Platform("linux", cell.variant.machine))
            project = Project(tree, configuration, hooks.handover.layout)
            toolchain = self._tools.toolchain(cell, project, hooks, log)
            toolchain = self._torch.added_to(toolchain, cell.variant)
        base_wheel: Future[Path] = Future()
        base_wheel.set_result(hooks.file)
        return CellBuild(
            project=project,
            toolchain=toolchain,
            base_wheel=base_wheel,
            cell=cell,
            log=log,
            native_cc=self._tools.native_gcc.program("gcc"),
            torch=self._torch.choices.get(cell.variant),
        )

    def _run_hooks(self, pair: tuple[int, PythonVersion]) -> tuple[Path, HookResult]:
        """Build the base wheel for a major and a Python, in a fresh copy of the tree."""
        major, python = pair
        tools = self._tools
        log = self._log(f"{python.abi}-{major_name(major)}")
        tree = self._source.unpack(self._scratch)
        settings = for_hooks(self._config_settings(major))
        frontend = Frontend(tree, conda_python(python), str(python), settings, self._scratch, log)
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

    def _repair(self, result: Result) -> tuple[Path, list[CopiedLibrary]]:
        """Repair a cell's draft, and return where its wheel will be and what was copied in."""
        order = result.order
        assert isinstance(order, CellBuild)
        assert result.draft is not None
        with order.log.naming_errors():
            copied = make_manylinux(result.draft, order, self._request.settings)
        return result.draft.path, copied

    def _merge(self, repaired: dict[Cell, Path], folder: Path, variant: Variant) -> Path:
        inputs = [InputPath(repaired[Cell(variant, major)], major) for major in self._majors]
        if len(inputs) == 1:
            return inputs[0].path
        with self._log(str(variant)).naming_errors():
            merged, _ = merge_and_check(
                inputs, folder / str(variant), output_dir=self._request.output_dir
            )
        return merged.path

    def _test(self, wheels: dict[Variant, Path], builds: Sequence[CellBuild]) -> dict[Variant, str]:
        request = self._request
        if not request.test:
            return dict.fromkeys(wheels, "no: --no-test")
        self._begin(Phase.TEST)
        tester = Tester(request.root, request.settings, self._scratch)
        return try_wheels(tester, wheels, builds, self._jobs, request.strict)

    def _begin(self, phase: Phase) -> None:
        """Set the first live line, such as ``release: build; then repair, merge, test``."""
        last = Phase.TEST if self._request.test else Phase.MERGE
        if self._request.is_shard:
            last = Phase.BUILD
        phases = list(Phase)
        later = phases[phases.index(phase) + 1 : phases.index(last) + 1]
        title = f"release: {phase.value}"
        if later:
            title += f"; then {', '.join(each.value for each in later)}"
        self._progress.title = title

    def _log(self, name: str) -> Log:
        return Log(self._logs, name)
