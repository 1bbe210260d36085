"""``_<stem>.cu``: a module with a typed handle for each kernel."""

from cuwheel._core.planner.target import Target
from cuwheel._core.settings.model import BuildOptions
from cuwheel._wheels.binding import Binding, Module
from cuwheel.errors import ProjectError


class Kernels(Binding):
    """Joins the kernel tools' handles to a project."""

    name = "kernels"
    ending = ".cu"
    requires = ("pyelftools>=0.31",)
    needs_nvcc = True

    def target(self, module: Module, options: BuildOptions, after: tuple[str, ...]) -> Target:
        """Return a folder with the GPU code, the launcher and generated Python."""
        # Not at the top: every build reads this table, and most have no kernel module.
        from cuwheel._kernel_tools.handles.targets import kernel_module

        for source in module.sources:
            if source.suffix != ".cu":
                raise ProjectError(
                    f"{source} is host code, which the kernel module {module.name} cannot call",
                    "rename it to .cu if it holds kernels, or bind it with Cython or pybind11",
                )
        toolchain, stage = self.build.toolchain, self.build.stage
        sources = [stage.name_of(file) for file in (module.file, *module.sources)]
        folder = module.name.replace(".", "/")
        return kernel_module(toolchain, stage, folder, sources, options, after=after)
