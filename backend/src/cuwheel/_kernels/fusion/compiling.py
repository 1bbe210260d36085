"""The parts of a call that ``torch.compile`` must run, and not read. This file imports torch."""

import importlib
from typing import Any

from cuwheel._kernels.runtime._torch_hooks import BY_KEY

_torch: Any = importlib.import_module("torch")


@_torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def prepare(key: str) -> None:
    """Trace the function and load the launcher. The decorator has this run, and not read."""
    BY_KEY[key]._current_function()  # noqa: SLF001


@_torch.compiler.disable(  # type: ignore[untyped-decorator]
    reason="a fused function reads a NumPy array from an attribute, whose changes torch.compile "
    "cannot see; keep the array's tolist() there"
)
def call_uncompiled(key: str, arguments: tuple[Any, ...], out: Any) -> Any:
    """Make a plain call between two compiled graphs, which ``fullgraph=True`` refuses."""
    return BY_KEY[key]._launch(arguments, out)  # noqa: SLF001
