"""Build many extensions side by side, so that one's failure does not stop the others."""

from collections.abc import Mapping
from types import ModuleType

from cuwheel._kernels.core import build, local_toolchain, open_stage, steps_of
from cuwheel._kernels.pytorch.extension import extension_target, import_extension
from cuwheel._kernels.pytorch.imported_torch import installation
from cuwheel._kernels.request import Request
from cuwheel.errors import CompileError, CuwheelError


def load_together(requests: Mapping[str, Request]) -> dict[str, ModuleType | CuwheelError]:
    """Return each request's module or error. They may differ only in their files and options."""
    results: dict[str, ModuleType | CuwheelError] = {}
    first = next(iter(requests.values()))
    toolchain = local_toolchain(first.settings, installation())
    with open_stage() as stage:
        targets = {}
        for name, request in requests.items():
            try:
                target = extension_target(toolchain, stage, request)
                steps_of(target, toolchain, stage)  # Alone first, to know whose error it is.
            except CuwheelError as error:
                results[name] = error
            else:
                targets[name] = target
        outcomes = build(list(targets.values()), toolchain, stage, first.settings, keep_going=True)
        for name, target in targets.items():
            try:
                failure = outcomes[target.output].error
                results[name] = failure if failure else import_extension(target, stage)
            except CompileError as error:
                results[name] = error
    return results
