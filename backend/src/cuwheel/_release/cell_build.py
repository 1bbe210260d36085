"""A cell of a release, as an order for the ending that every build has."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cuwheel._bindings.binding import Module
from cuwheel._build.build import Build
from cuwheel._build.ending import Order
from cuwheel._build.notices import build_notices, driver_need
from cuwheel._engine.runner import Runner
from cuwheel._engine.step import Outcomes, Plan, Report, Step
from cuwheel._release import refusals
from cuwheel._release.logs import Log
from cuwheel._release.matrix import Cell, name_for_platform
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

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        """Work in the cell's copy of the tree, and name the cell and its log in an error."""
        with self.log.naming_errors(), contextlib.chdir(self.project.root):
            yield

    def adapted(self, plan: Plan) -> Plan:
        """Return the plan with its steps' output in the cell's log."""
        steps = [_logged(step, self.log) for step in plan.steps.values()]
        # A cross compiler cannot build the library that watches this machine's programs.
        foreign = (self.toolchain.cc.found, self.toolchain.cxx.found)
        compilers = [path for path in plan.c_compilers if path not in foreign]
        return Plan(plan.stage, steps, plan.environment, [*compilers, self.native_cc])

    def accept(self, build: Build) -> None:
        """Refuse flags that would tie the wheel to this machine."""
        refusals.check_planned_flags(build)
        self.modules = build.modules
        need = driver_need(self.toolchain, build.targets)
        if need:
            self.oldest_driver = need.version

    def announcements(self, build: Build) -> list[str]:
        """Return only what limits the wheel. The table at the end says the rest."""
        lines = [build.cpu_notice] if build.left_out else []
        if self.toolchain.toolkit:
            for notice in build_notices(self.toolchain, build.targets):
                lines.append(f"cuwheel: CUDA {self.cell.major}: {notice}")
        return lines

    def wheel_name(self, base_name: str) -> str:
        """Name the cell's machine, where setuptools has named this one."""
        if base_name.endswith("-any.whl"):
            return base_name
        return name_for_platform(base_name, f"linux_{self.cell.variant.machine}")

    def amend(self, draft: Draft, name: str) -> None:
        """State the cell's machine, and require no PyTorch that the wheel does not hold."""
        if not name.endswith("-any.whl"):
            draft.set_tags(name)
        if self.torch and self.torch.narrowing:
            path = f"{draft.dist_info}/METADATA"
            text = narrowed_metadata(draft.archive.read_text(path), self.torch.narrowing)
            draft.add(path, text.encode())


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
