"""Put the sources where the name says, and get a correct CUDA wheel."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cuwheel import ops as ops
    from cuwheel import torch as torch
    from cuwheel._kernels.fusion.fuse import fuse
    from cuwheel._kernels.load import load
    from cuwheel._project.modules import extension_sources

__version__ = "0.2.0"
__all__ = ["extension_sources", "fuse", "load"]

# Imported on first use: every build imports this file, and most need none of them.
_FUNCTIONS = {
    "extension_sources": "cuwheel._project.modules",
    "fuse": "cuwheel._kernels.fusion.fuse",
    "load": "cuwheel._kernels.load",
}
_SUBMODULES = ("errors", "ops", "torch")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _FUNCTIONS:
        return getattr(importlib.import_module(_FUNCTIONS[name]), name)
    message = f"module {__name__!r} has no attribute {name!r}"
    if name in ("build_sdist", "build_wheel", "build_editable"):
        message += '; in pyproject.toml, set build-backend = "cuwheel.backend"'
    raise AttributeError(message)
