"""Find and import the installed PyTorch."""

import importlib
import importlib.util
from pathlib import Path
from types import ModuleType

from packaging.version import Version

from cuwheel._core.toolchain.pytorch import PyTorch
from cuwheel.errors import ToolchainError

OLDEST = (2, 10)

# torch.utils.cpp_extension passes these, and at::Half's operators are ambiguous without them.
HALF_DEFINES = (
    "__CUDA_NO_HALF_OPERATORS__",
    "__CUDA_NO_HALF_CONVERSIONS__",
    "__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "__CUDA_NO_HALF2_OPERATORS__",
)

# How the symbols start that a CPU build declares in its headers, but does not define.
CUDA_ONLY_PREFIXES = (
    "_ZN3c104cuda",
    "_ZNK3c104cuda",
    "_ZN2at4cuda",
    "_ZNK2at4cuda",
    "aoti_torch_get_current_cuda_stream",
)


def import_torch() -> ModuleType:
    """Import PyTorch, or say why it will not do."""
    if importlib.util.find_spec("torch") is None:
        raise ToolchainError("this needs PyTorch, which is not installed", "install cuwheel[torch]")
    torch = importlib.import_module("torch")
    if Version(torch.__version__).release < OLDEST:
        raise ToolchainError(
            f"PyTorch {torch.__version__} is too old", f"install {OLDEST[0]}.{OLDEST[1]} or newer"
        )
    return torch


def installation() -> PyTorch:
    """Describe the installed PyTorch."""
    torch = import_torch()
    return PyTorch(
        Path(torch.__path__[0]),
        Version(torch.__version__).release[:2],
        torch.version.cuda,
        torch.compiled_with_cxx11_abi(),
    )
