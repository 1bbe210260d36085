"""Compile a fused function's kernels when a call first brings their dtypes."""

import functools
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from cuwheel._core.engine.stage import WORK_DIR
from cuwheel._core.planner.compile import nvcc_step
from cuwheel._core.planner.workspace import open_workspace
from cuwheel._core.settings.configuration import Configuration
from cuwheel._core.toolchain.discovery import require_toolkit
from cuwheel._kernel_tools.fusion.launching import EXTRA_C, with_fused_runtime
from cuwheel._kernel_tools.fusion.variant import TranslationUnit, TypedVariant
from cuwheel._kernel_tools.handles.build import plan_runtime
from cuwheel._kernel_tools.importing import build_and_import
from cuwheel._kernel_tools.request import make_request


@functools.cache
def runtime() -> ModuleType:
    """A module with the launcher and no kernel. It is what tells a call's dtypes."""
    settings = Configuration().settings()
    with open_workspace(None, settings, require_toolkit(settings.cuda)) as workspace:
        plan = plan_runtime(workspace, "fused", EXTRA_C)
        init = "from . import _fused, _launcher, _runtime\n"
        return build_and_import(workspace, with_fused_runtime(workspace, plan, "fused", init))


def compiled(name: str, unit: TranslationUnit, variant: TypedVariant) -> Any:
    """The run time's form of a variant."""
    return runtime()._fused.variant(_kernels(name, unit.source, tuple(unit.kernels)), *variant)


@functools.cache
def _kernels(name: str, source: str, symbols: Sequence[str]) -> dict[str, object]:
    # The parameters are known, so this takes one of the two compilations that ``load`` needs.
    request = make_request(source=source)
    with request.open() as (workspace, (file,)):
        output, mode = f"{WORK_DIR}/fused.fatbin", ["-fatbin", *workspace.archs.flags]
        options = request.settings.options
        step = nvcc_step(workspace, file, output, options, subject=f"{name}()", mode=mode)
        workspace.engine.run([step], quiet=True)
        code, archs = Path(workspace.stage.path(output)).read_bytes(), workspace.archs.names
    launcher, unchecked = runtime()._launcher, runtime()._runtime.struct(0)
    image = launcher.Image(code, ", ".join(archs))
    return {each: launcher.Kernel(image, each.encode(), name, unchecked) for each in symbols}
