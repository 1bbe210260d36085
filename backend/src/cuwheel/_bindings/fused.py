"""``_<stem>.fuse.py``: a kernel module with a Python function for each fused one."""

from pathlib import Path

from cuwheel._bindings.binding import Binding, Module
from cuwheel._planner.target import Target
from cuwheel._settings.model import BuildOptions
from cuwheel.errors import ProjectError


class FusedFunctions(Binding):
    """Joins the kernel tools' fusion to a project."""

    name = "fused"
    endings = (".fuse.py",)
    requires = ("pyelftools>=0.31",)
    always_cuda = True
    precedence = 1  # Before Cython, which takes any other .py.

    def target(self, module: Module, options: BuildOptions, after: tuple[str, ...]) -> Target:
        """Run the file, and return a kernel module of the CUDA generated from its functions."""
        # Not at the top: every build reads this table, and most have no fused function.
        from cuwheel._kernels.fusion.launcher_targets import fused_module
        from cuwheel._kernels.fusion.module_text import fused_module_text

        if module.sources:
            raise ProjectError(
                f"{module.sources[0]} cannot be a source of {module.file}",
                "make it a header, and include that in the definitions= of cuwheel.ops.register",
            )
        toolchain, stage = self.build.toolchain, self.build.stage
        cuda, init = fused_module_text(Path(stage.path(str(module.file))).resolve(), module.file)
        options = options.extended(module.file_options.get(module.file, BuildOptions()))
        return fused_module(toolchain, stage, module.path, cuda, init, options, after)
