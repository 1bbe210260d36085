"""Build many extensions side by side, so that one's failure does not stop the others."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from cuwheel._core.engine.processes import Processes
from cuwheel._core.engine.step import Outcomes, Step, Trace
from cuwheel._core.planner.workspace import Workspace
from cuwheel._kernel_tools.pytorch.extension import (
    BRIDGE,
    cpp_sources,
    import_extension,
    plan_extension,
)
from cuwheel._kernel_tools.pytorch.installation import installation
from cuwheel._kernel_tools.request import Request
from cuwheel.errors import CompileError, CuwheelError


def load_together(
    requests: Mapping[str, Request], load_cpp_source: bool
) -> dict[str, ModuleType | CuwheelError]:
    """The requests differ only in their files and options."""
    results: dict[str, ModuleType | CuwheelError] = {}
    torch, plans = installation(), {}
    with next(iter(requests.values())).open() as (workspace, _):
        steps = []
        for name, request in requests.items():
            try:
                beside = cpp_sources(request.files) if load_cpp_source else []
                sources = [*map(str, request.files), *beside]
                plans[name] = plan_extension(workspace, torch, sources, request.settings.options)
            except CuwheelError as error:
                results[name] = error
                continue
            for step in plans[name].steps:
                shared = step.name == BRIDGE
                steps.append(step if shared else _contained(workspace, step, name, results))
        workspace.engine.run(steps, quiet=True)
        for name, plan in plans.items():
            if name not in results:
                try:
                    results[name] = import_extension(workspace, plan._replace(steps=[]))
                except CompileError as error:
                    results[name] = error
    return results


def _contained(
    workspace: Workspace, step: Step, name: str, results: dict[str, ModuleType | CuwheelError]
) -> Step:
    """After an error, which goes into ``results``, this and the later steps write empty files."""

    def perform(ready: Step, processes: Processes) -> Trace:
        if name not in results:
            try:
                return step.perform(ready, processes)
            except CompileError as error:
                results[name] = error
        for output in ready.outputs:
            Path(workspace.stage.path(output)).write_bytes(b"")
        return Trace(repeatable=False)

    def refine(outcomes: Outcomes) -> Step:
        assert step.refine
        return _contained(workspace, step.refine(outcomes), name, results)

    return replace(step, perform=perform, refine=refine if step.refine else None)
