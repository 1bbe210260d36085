"""A module that is bound with pybind11."""

import os
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cuwheel._bindings.binding import BINARIES_DIR, Binding, Module
from cuwheel._planner.target import Target
from cuwheel._scan import source_rule
from cuwheel._settings.model import BuildOptions
from cuwheel._torch.extension import Torch
from cuwheel._torch.extension.loader import pybind11_loader
from cuwheel._torch.extension.reading import Entry, TorchUse
from cuwheel._torch.installation import PyTorch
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
        stage = self.build.stage
        if torch := self._torch_to_match:
            # It gets none of PyTorch's other headers, which could hide the system's.
            inner = stage.mount("torch-pybind11/pybind11", torch.include_dir / "pybind11")
            headers = os.path.dirname(inner)
        else:
            package = self.build.toolchain.python.requirement_folder("pybind11")
            headers = stage.mount("pybind11", package / "include")
        return BuildOptions(include_dirs=(headers,), cxx_flags=("-fvisibility=hidden",))

    def target(self, module: Module, options: BuildOptions, after: tuple[str, ...]) -> Target:
        """Return one extension, or a package with one for each pybind11 of the wheel's PyTorchs."""
        target = super().target(module, options, after)
        torch = self._torch_to_match
        if torch is None or not torch.among_other_pybind11s:
            return target
        if all(use.is_stable for use in self._bound_torch_modules):
            return target  # Those have the first release's pybind11 under every release.
        if module.file.name.startswith("__init__."):
            raise ProjectError(
                f"{module.file}: these PyTorch releases differ in their pybind11, so the module "
                "needs a binary for each, which a package's __init__ cannot have",
                "rename it",
            )
        torches = (torch, *self.build.toolchain.later_torches)
        stems = {str(each.release): f"torch_pybind11_v{each.pybind11_abi}" for each in torches}
        binary = f"{module.path}/{stems[str(torch.release)]}{self.binary_suffix}"
        output = f"{BINARIES_DIR}/{binary}"
        files = {binary: output, **pybind11_loader(module, self.build, stems)}
        return replace(target, output=output, files=files)

    @property
    def _torch_to_match(self) -> PyTorch | None:
        """The PyTorch whose pybind11 another module has. Only equal ones share their types."""
        torch = self.build.toolchain.torch
        return torch if torch and self._bound_torch_modules and torch.pybind11_abi else None

    @cached_property
    def _bound_torch_modules(self) -> list[TorchUse]:
        """How each of the project's PyTorch modules that has pybind11 uses PyTorch."""
        build = self.build
        modules = (each for each in build.modules if each.binding is Torch)
        uses = (Torch.use_in(each, build.stage.path, build.settings) for each in modules)
        return [use for use in uses if use.entry is Entry.PYBIND11]
