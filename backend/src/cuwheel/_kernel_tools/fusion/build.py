"""Plan a ``_<stem>.fuse.py``: a kernel module with a Python function for each fused one."""

from pathlib import Path

from cuwheel._core.planner.module_plan import ModulePlan
from cuwheel._core.planner.workspace import Workspace
from cuwheel._core.settings.model import BuildOptions
from cuwheel._kernel_tools.fusion.launching import EXTRA_C, with_fused_runtime
from cuwheel._kernel_tools.fusion.module_text import fused_module_text
from cuwheel._kernel_tools.handles.build import plan_kernels
from cuwheel._wheels.project.modules import Module
from cuwheel.errors import ProjectError


def plan_fused_module(workspace: Workspace, module: Module, options: BuildOptions) -> ModulePlan:
    if module.sources:
        raise ProjectError(
            f"{module.sources[0]} cannot be a source of {module.file}",
            "make it a header, and include that in the definitions= of cuwheel.ops.register",
        )
    path = Path(workspace.stage.path(workspace.stage.name_of(module.file)))
    cuda, init = fused_module_text(path.resolve(), module.file)
    folder = module.name.replace(".", "/")
    source = workspace.stage.write(f"fused/{folder}.fuse.cu", cuda.encode())
    plan = plan_kernels(workspace, folder, [source], options, EXTRA_C)
    files = {**plan.files, f"{folder}/_handles.py": plan.files[f"{folder}/__init__.py"]}
    return with_fused_runtime(workspace, ModulePlan(plan.steps, files), folder, init)
