"""One PyTorch installation, and what a compile against it needs."""

from pathlib import Path
from typing import NamedTuple

from cuwheel._core.settings.model import BuildOptions


class PyTorch(NamedTuple):
    """The ``torch`` package in a folder. ``cuda`` is None for a CPU build."""

    folder: Path
    release: tuple[int, ...]
    cuda: str | None
    cxx11_abi: bool

    @property
    def include_dir(self) -> Path:
        """The folder of its headers."""
        return self.folder / "include"

    @property
    def compile_options(self) -> BuildOptions:
        """Its headers, C++ standard and ABI."""
        defines = [f"_GLIBCXX_USE_CXX11_ABI={int(self.cxx11_abi)}"]
        if self.cuda is None:
            # A CPU build has c10's CUDA headers, but not the one that its CMake would generate.
            defines.append("C10_CUDA_NO_CMAKE_CONFIGURE_FILE")
        standard = "-std=c++20" if self.release >= (2, 12) else "-std=c++17"
        folders = (self.include_dir, self.include_dir / "torch/csrc/api/include")
        return BuildOptions(
            defines=tuple(defines),
            cxx_flags=(standard, *(f"-isystem{folder}" for folder in folders)),
            nvcc_flags=("--expt-relaxed-constexpr",),
        )

    def link_options(self, library: str) -> BuildOptions:
        """Return the options that link one of its libraries.

        The loader finds the others through that one, so the linker need not read a gigabyte.
        """
        path = self.folder / "lib" / f"lib{library}.so"
        return BuildOptions(link_flags=("-Wl,-z,undefs", "-Wl,--no-as-needed", str(path)))
