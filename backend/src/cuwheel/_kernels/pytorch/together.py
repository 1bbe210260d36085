"""Build many extensions side by side, so that one's failure does not stop the others."""

from collections.abc import Mapping
from types import ModuleType

from cuwheel._engine.stage import open_stage
from cuwheel._kernels.pytorch.extension import extension_target, import_extension
from cuwheel._kernels.pytorch.installation import installation
from cuwheel._kernels.request import Request
from cuwheel._planner.configured_engine import engine_for
from cuwheel._planner.planner import plan_targets
from cuwheel.errors import CompileError, CuwheelError


def load_together(requests: Mapping[str, Request]) -> dict[str, ModuleType | CuwheelError]:
    """Return each request's module or error. They may differ only in their files and options."""
    results: dict[str, ModuleType | CuwheelError] = {}
    first = next(iter(requests.values()))
    toolchain = first.find_toolchain(installation())
    with open_stage() as stage:
        targets = {}
        for name, request in requests.items():
            try:
                target = extension_target(toolchain, stage, request)
                plan_targets([target], toolchain, stage)  # Alone first, to know whose error it is.
            except CuwheelError as error:
                results[name] = error
            else:
                targets[name] = target
        plan = plan_targets(targets.values(), toolchain, stage)
        outcomes = engine_for(first.settings).run(plan, quiet=True, keep_going=True)
        for name, target in targets.items():
            try:
                results[name] = outcomes[target.output].error or import_extension(target, stage)
            except CompileError as error:
                results[name] = error
    return results
