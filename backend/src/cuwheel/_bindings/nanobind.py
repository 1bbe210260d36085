"""A module that is bound with nanobind."""

import re
from dataclasses import replace

from cuwheel._bindings.binding import Binding, Module
from cuwheel._planner.target import Kind, Rank, SourceFile, Target
from cuwheel._settings.model import BuildOptions
from cuwheel.errors import ProjectError

_OLDEST_LIMITED_API = (3, 12)
_RUNTIME_SOURCES = ("nb_combined.cpp", "nb_internals.cpp")
# What nanobind's src/nb_combined.cpp asks of other build systems.
_RUNTIME_FLAGS = ("-fno-strict-aliasing", "-ffunction-sections", "-fdata-sections")
# With these, the runtime and the module must agree.
_CHANGES_THE_ABI = re.compile(r"NB_(?!DOMAIN)|_GLIBCXX_|_LIBCPP_|-stdlib=|-fsanitize|-fabi-")


class Nanobind(Binding):
    """Links each module with nanobind's runtime, which is compiled once for all."""

    name = "nanobind"
    macro = re.compile(r"\bNB_MODULE\s*\(")
    header = re.compile("nanobind/")
    requires = ("nanobind>=2.2",)

    def options(self, module: Module) -> BuildOptions:
        """Add nanobind's headers, and let the link drop what the module does not use."""
        limited = self.build.settings.limited_api
        if limited and limited < _OLDEST_LIMITED_API:
            raise ProjectError(
                f"{module.name}: nanobind supports Python's limited API from 3.12 on",
                'set limited-api = "3.12"; an older Python then builds an ordinary wheel',
            )
        return BuildOptions(
            include_dirs=() if _brings_its_own(module) else (f"{self._folder()}/include",),
            cxx_flags=("-fvisibility=hidden",),
            link_flags=("-Wl,--gc-sections",),
        )

    def target(self, module: Module, options: BuildOptions, after: tuple[str, ...]) -> Target:
        """Return the extension, with the runtime."""
        if not self.build.toolchain.python.is_free_threaded:  # With a GIL, the macro is an error.
            kept = (each for each in options.defines if not each.startswith("NB_FREE_THREADED"))
            options = replace(options, defines=tuple(kept))
        extension = super().target(module, options, after)
        if _brings_its_own(module):
            return extension
        return replace(extension, links=(self._runtime(module, options),))

    def _runtime(self, module: Module, given: BuildOptions) -> Target:
        folder = self._folder()
        defines = [] if self.build.toolchain.debug else ["NB_COMPACT_ASSERTIONS"]
        defines += [define for define in given.defines if _CHANGES_THE_ABI.match(define)]
        flags = []
        for flag in given.cxx_flags:
            if _CHANGES_THE_ABI.match(flag.removeprefix("-D")):
                flags.append(flag)
        options = BuildOptions(
            include_dirs=(f"{folder}/include", f"{folder}/ext/robin_map/include"),
            defines=tuple(defines),
            cxx_flags=("-fvisibility=hidden", *_RUNTIME_FLAGS, *flags),
        )
        source = f"{folder}/src/nb_combined.cpp"
        return Target(
            name=f"{module.name}+nanobind",
            kind=Kind.OBJECTS,
            sources=(SourceFile(source, "nanobind's runtime", rank=Rank.NVCC),),
            options=options.extended(self.python_api()),
        )

    def _folder(self) -> str:
        package = self.build.toolchain.python.requirement_folder("nanobind")
        return self.build.stage.mount("nanobind", package)


def _brings_its_own(module: Module) -> bool:
    """Whether the project compiles a copy of nanobind that it holds."""
    return any(source.name in _RUNTIME_SOURCES for source in module.sources)
