"""Find and import the installed PyTorch."""

import importlib
import importlib.util
from pathlib import Path
from types import ModuleType

from cuwheel._core.toolchain.pytorch import PyTorch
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
    installation()
    return importlib.import_module("torch")


def installation() -> PyTorch:
    """Import and describe the installed PyTorch."""
    if importlib.util.find_spec("torch") is None:
        raise ToolchainError("this needs PyTorch, which is not installed", "install cuwheel[torch]")
    torch = importlib.import_module("torch")
    found = PyTorch(Path(torch.__path__[0]), str(torch.__version__), torch.version.cuda)
    return found.require_supported()
