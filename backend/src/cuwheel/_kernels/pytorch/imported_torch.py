"""Find and import the installed PyTorch."""

import importlib
import importlib.util
from pathlib import Path
from types import ModuleType

from cuwheel._kernels.core import PyTorch, described_torch
from cuwheel.errors import ToolchainError

# How the symbols start that a CPU build declares in its headers, but does not define.
CUDA_ONLY_PREFIXES = (
    "_ZN3c104cuda",
    "_ZNK3c104cuda",
    "_ZN2at4cuda",
    "_ZNK2at4cuda",
    "aoti_torch_create_cuda_",
    "aoti_torch_cuda_",
    "aoti_torch_delete_cuda_",
    "aoti_torch_get_current_cuda_stream",
    "torch_c10_cuda_",
    "torch_cuda_stream_",
    "torch_get_cuda_stream",
    "torch_get_current_cuda_",
    "torch_set_current_cuda_",
)


def import_torch() -> ModuleType:
    """Import PyTorch, or say why it will not do."""
    _imported_torch()
    return importlib.import_module("torch")


def installation() -> PyTorch:
    """Import and describe the installed PyTorch, for CUDA code to be compiled against it."""
    torch = _imported_torch()
    if torch.other_vendor:
        raise ToolchainError(
            f"{torch} is built for {torch.other_vendor}, and nvcc's kernels run on NVIDIA's GPUs",
            "install a PyTorch for CUDA",
        )
    return torch


def _imported_torch() -> PyTorch:
    if importlib.util.find_spec("torch") is None:
        raise ToolchainError("this needs PyTorch, which is not installed", "install cuwheel[torch]")
    torch = importlib.import_module("torch")
    facts = vars(torch.version) | {"__version__": str(torch.__version__)}
    return described_torch(Path(torch.__path__[0]), facts).require_supported()
