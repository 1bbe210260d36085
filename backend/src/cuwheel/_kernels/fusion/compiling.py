"""Get a fused function ready while ``torch.compile`` reads the code that first calls it."""

import importlib
from typing import Any

from cuwheel._kernels.runtime._torch_hooks import BY_KEY

_torch: Any = importlib.import_module("torch")


@_torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def prepare(key: str) -> None:
    """Trace the function and load the launcher. The decorator has this run, and not read."""
    BY_KEY[key]._current_function()  # noqa: SLF001
