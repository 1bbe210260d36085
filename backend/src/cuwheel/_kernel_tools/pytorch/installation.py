"""The installed PyTorch, and what a compile against it needs."""

import importlib
import importlib.util
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from packaging.version import Version

from cuwheel._core.settings.model import BuildOptions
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
    if importlib.util.find_spec("torch") is None:
        raise ToolchainError("this needs PyTorch, which is not installed", "install cuwheel[torch]")
    torch = importlib.import_module("torch")
    if Version(torch.__version__).release < OLDEST:
        raise ToolchainError(
            f"PyTorch {torch.__version__} is too old", f"install {OLDEST[0]}.{OLDEST[1]} or newer"
        )
    return torch


class Installation(NamedTuple):
    folder: Path
    release: tuple[int, ...]
    cuda: str | None
    cxx11_abi: bool

    @property
    def include_dir(self) -> Path:
        return self.folder / "include"

    @property
    def standard(self) -> str:
        return "-std=c++20" if self.release >= (2, 12) else "-std=c++17"

    @property
    def compiling(self) -> BuildOptions:
        defines = [f"_GLIBCXX_USE_CXX11_ABI={int(self.cxx11_abi)}"]
        if self.cuda is None:
            # A CPU build has c10's CUDA headers, but not the one that its CMake would generate.
            defines.append("C10_CUDA_NO_CMAKE_CONFIGURE_FILE")
        folders = (self.include_dir, self.include_dir / "torch/csrc/api/include")
        return BuildOptions(
            defines=tuple(defines),
            cxx_flags=(self.standard, *(f"-isystem{folder}" for folder in folders)),
            nvcc_flags=("--expt-relaxed-constexpr",),
        )

    def linking(self, library: str) -> BuildOptions:
        """The loader finds the rest through ``library``, so the linker need not read a gigabyte."""
        path = self.folder / "lib" / f"lib{library}.so"
        return BuildOptions(link_flags=("-Wl,-z,undefs", "-Wl,--no-as-needed", str(path)))


def installation() -> Installation:
    torch = import_torch()
    return Installation(
        Path(torch.__path__[0]),
        Version(torch.__version__).release[:2],
        torch.version.cuda,
        torch.compiled_with_cxx11_abi(),
    )
