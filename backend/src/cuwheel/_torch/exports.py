"""Which symbols a PyTorch's libraries define."""

import functools
import subprocess
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from cuwheel._toolchain.downloads import kept_downloads
from cuwheel._torch.installation import PyTorch
from cuwheel.errors import ToolchainError

COMMON_LIBRARIES = ("libc10.so", "libtorch_cpu.so", "libtorch_python.so")
CUDA_LIBRARIES = ("libc10_cuda.so", "libtorch_cuda.so")
OTHER_LIBRARIES = ("libshm.so", "libtorch.so", "libtorch_nvshmem.so")
"""Small ones that a module reaches through the others."""
LIST_ENDING = ".txt"


class UnreadableLibrary(ToolchainError):
    """nm does not know a library's format."""


class TorchExports(NamedTuple):
    """What is known of one PyTorch's symbols."""

    torch: PyTorch
    files: dict[str, Path]
    """By each library's name: the library itself, or a kept list of what it defines."""

    @property
    def covers_cuda(self) -> bool:
        """Whether the libraries that only a CUDA build has are known too."""
        return all(name in self.files for name in CUDA_LIBRARIES)

    def symbols(self, *, with_python: bool) -> set[str]:
        """Return the mangled names. Those of libtorch_python are only for modules that link it."""
        names: set[str] = set()
        for library, file in self.files.items():
            if with_python or library != "libtorch_python.so":
                names.update(_symbols_in(file))
        return names


def known_exports(torch: PyTorch, machine: str) -> TorchExports | None:
    """Find the libraries of an installed PyTorch, and the lists that were kept for its version."""
    files = {}
    if not torch.is_snapshot and not torch.other_vendor:
        names = [exports_name(torch, machine, with_cuda) for with_cuda in (False, True)]
        for _, folder in kept_downloads():
            if folder.name in names:
                for listing in folder.glob(f"*{LIST_ENDING}"):
                    files[listing.stem] = listing
    for name in (*COMMON_LIBRARIES, *CUDA_LIBRARIES, *OTHER_LIBRARIES):
        if (torch.folder / "lib" / name).is_file():
            files[name] = torch.folder / "lib" / name
    is_known = all(name in files for name in COMMON_LIBRARIES)
    return TorchExports(torch, files) if is_known else None


def exports_name(torch: PyTorch, machine: str, with_cuda: bool) -> str:
    """Return the name of the kept folder with the lists for a PyTorch's version."""
    kind = "cuda-symbols" if with_cuda else "symbols"
    return f"{kind}-of-torch-{Version(torch.version).base_version}-{machine}"


def defined_in(library: Path) -> list[str]:
    """List the mangled names that a shared library defines, without their versions."""
    command = ["nm", "--dynamic", "--defined-only", "--no-sort", "--portability", str(library)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise ToolchainError("nm is not installed", "install binutils") from None
    if done.returncode:
        raise UnreadableLibrary(f"nm cannot read {library}: {done.stderr.strip()}")
    # A line starts with NAME or NAME@VERSION.
    return [line.split()[0].partition("@")[0] for line in done.stdout.splitlines()]


@functools.cache
def _symbols_in(file: Path) -> list[str]:
    return file.read_text("utf-8").split() if file.suffix == LIST_ENDING else defined_in(file)
