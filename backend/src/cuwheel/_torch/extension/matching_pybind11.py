"""A plain pybind11 module beside a PyTorch extension takes PyTorch's own copy of pybind11.

Two modules share their types only if their copies are equal.
"""

import os
from dataclasses import replace

from cuwheel._bindings.binding import BINARIES_DIR, BuildContext, Module
from cuwheel._planner.target import Target
from cuwheel._torch.extension import Torch
from cuwheel._torch.extension.loader import pybind11_loader
from cuwheel._torch.extension.reading import Entry, TorchUse
from cuwheel.errors import ProjectError


class MatchingPybind11:
    """What a build's PyTorch extensions mean for its other pybind11 modules; often, nothing."""

    def __init__(self, build: BuildContext) -> None:
        self._build = build
        torch = build.toolchain.torch
        self._uses = _uses_with_pybind11(build) if torch else []
        self._torch = torch if torch and self._uses and torch.pybind11_abi else None

    def headers(self) -> str | None:
        """Return the include folder of PyTorch's pybind11, if that is the one to take."""
        if self._torch is None:
            return None
        # Mount only this folder: PyTorch's other headers could hide the system's.
        folder = self._torch.include_dir / "pybind11"
        return os.path.dirname(self._build.stage.mount("torch-pybind11/pybind11", folder))

    def target(self, module: Module, extension: Target, suffix: str) -> Target:
        """Return the extension; in a package with a loader, if the releases' copies differ."""
        torch = self._torch
        if torch is None or not torch.among_other_pybind11s:
            return extension
        if all(use.is_stable for use in self._uses):
            # A stable-ABI module has the first release's pybind11 under every release.
            return extension
        if module.file.name.startswith("__init__."):
            raise ProjectError(
                f"{module.file}: these PyTorch releases differ in their pybind11, so the module "
                "needs a binary for each, which a package's __init__ cannot have",
                "rename it",
            )
        torches = (torch, *self._build.toolchain.later_torches)
        stems = {str(each.release): f"torch_pybind11_v{each.pybind11_abi}" for each in torches}
        binary = f"{module.path}/{stems[str(torch.release)]}{suffix}"
        output = f"{BINARIES_DIR}/{binary}"
        files = {binary: output, **pybind11_loader(module, self._build, stems)}
        return replace(extension, output=output, files=files)


def _uses_with_pybind11(build: BuildContext) -> list[TorchUse]:
    """Say how each of the project's PyTorch modules that has pybind11 uses PyTorch."""
    uses = []
    for module in build.modules:
        if module.binding is Torch:
            use = Torch.use_in(module, build.stage.path, build.settings)
            if use.entry is Entry.PYBIND11:
                uses.append(use)
    return uses
