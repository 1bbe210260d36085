"""A module that is bound with pybind11."""

import re
from functools import cached_property
from pathlib import Path

from cuwheel._bindings.binding import Binding, Module
from cuwheel._planner.target import Target
from cuwheel._scan import source_rule
from cuwheel._settings.model import BuildOptions
from cuwheel._torch.extension.matching_pybind11 import MatchingPybind11
from cuwheel.errors import ProjectError


class Pybind11(Binding):
    """Also takes every ``_<stem>.cpp`` whose code shows no other row."""

    name = "pybind11"
    endings = (".cpp",)
    macro = re.compile(r"\bPYBIND11_(?:MODULE|PLUGIN)\s*\(")
    header = re.compile("pybind11/")
    requires = ("pybind11>=2.13",)
    precedence = -1

    @classmethod
    def recognises(cls, file: Path) -> bool:
        """Pass over what Cython left in the tree."""
        return source_rule.has_module_name(file) and not source_rule.is_cython_output(file)

    def options(self, module: Module) -> BuildOptions:
        """Add pybind11's headers, and hide symbols as its manual asks."""
        if self.build.settings.limited_api:
            raise ProjectError(
                f"{module.file}: pybind11 does not support Python's limited API",
                "unset `limited-api`, or bind this module with Cython, nanobind or the C API",
            )
        headers = self._beside_torch.headers()
        if headers is None:
            package = self.build.toolchain.python.requirement_folder("pybind11")
            headers = self.build.stage.mount("pybind11", package / "include")
        return BuildOptions(include_dirs=(headers,), cxx_flags=("-fvisibility=hidden",))

    def target(self, module: Module, options: BuildOptions, after: tuple[str, ...]) -> Target:
        """Return one extension, or a package with one for each pybind11 of the wheel's PyTorchs."""
        extension = super().target(module, options, after)
        return self._beside_torch.target(module, extension, self.binary_suffix)

    @cached_property
    def _beside_torch(self) -> MatchingPybind11:
        return MatchingPybind11(self.build)
