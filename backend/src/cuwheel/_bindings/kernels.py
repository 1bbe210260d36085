"""``_<stem>.cu``: a module with a typed handle for each kernel."""

from pathlib import Path

from cuwheel._bindings.binding import Binding, Module
from cuwheel._bindings.placeholders import as_written
from cuwheel._console.messages import warn
from cuwheel._planner.target import Target
from cuwheel._scan import cpp
from cuwheel._settings.model import BuildOptions
from cuwheel.errors import ProjectError

_TO_CALL_HOST_CODE = (
    "build it under [tool.cuwheel.shared-libraries] and call it through ctypes, or bind it with "
    "Cython, pybind11 or nanobind"
)


class Kernels(Binding):
    """Joins the kernel tools' handles to a project."""

    name = "kernels"
    endings = (".cu",)
    requires = ("pyelftools>=0.31",)
    always_cuda = True

    def target(self, module: Module, options: BuildOptions, after: tuple[str, ...]) -> Target:
        """Return a folder with the GPU code, the launcher and generated Python."""
        # Not at the top: every build reads this table, and most have no kernel module.
        from cuwheel._kernels.handles.kernel_module import kernel_module
        from cuwheel._kernels.handles.unused_host_code import host_functions_in

        toolchain, stage = self.build.toolchain, self.build.stage
        for source in module.files:
            if source.suffix != ".cu":
                raise ProjectError(
                    f"{source} is host code, which the kernel module {module.name} cannot call",
                    f"rename it to .cu if it holds kernels; otherwise {_TO_CALL_HOST_CODE}",
                )
            text = cpp.read(Path(stage.path(stage.name_of(source))))
            names = host_functions_in(cpp.bare_code(text))
            if names:
                warn(
                    f"{as_written(source)}: nothing can call the host code of the kernel module "
                    f"{module.name} ({', '.join(names)}); {_TO_CALL_HOST_CODE}"
                )
        sources = [stage.name_of(file) for file in module.files]
        own = {stage.name_of(file): each for file, each in module.file_options.items()}
        return kernel_module(
            toolchain, stage, module.path, sources, options, after=after, by_source=own
        )
