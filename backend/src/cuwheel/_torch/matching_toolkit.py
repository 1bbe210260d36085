"""The CUDA toolkit that goes with a PyTorch.

CUDA's structures differ between majors, and PyTorch hands some of them to its extensions.
"""

from dataclasses import replace

from cuwheel._settings.values import OLDEST_CUDA_MAJOR, CudaRequest
from cuwheel._toolchain import discovery
from cuwheel._toolchain.downloads import kept_downloads
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel._torch.installation import PyTorch
from cuwheel.errors import ToolchainError

INCLUDED_PARTS = ("cublas", "cusolver", "cusparse")
"""The parts of the toolkit whose headers ``ATen/cuda/CUDAContext.h`` includes."""


def request_beside(
    torch: PyTorch, asked: CudaRequest | None, other_remedy: str = ""
) -> CudaRequest | None:
    """Return the CUDA to build with beside an installed PyTorch, and refuse another major."""
    major = torch.cuda_major
    if major is None:
        return asked
    built_for = f"{torch} is built for CUDA {torch.cuda}"
    if major < OLDEST_CUDA_MAJOR:
        raise ToolchainError(built_for, f"install one for CUDA {OLDEST_CUDA_MAJOR} or newer")
    if asked and asked.major != major:
        raise ToolchainError(
            f"CUDA {asked} was asked for, but {built_for}",
            f"set `cuda` to {major} or leave it unset, or install a PyTorch for CUDA "
            f"{asked.major}{other_remedy}",
        )
    return asked or CudaRequest(major)


def require_toolkit_because(reason: str, request: CudaRequest | None) -> Toolkit:
    """Return the toolkit, or say why that major is needed and where it was looked for."""
    try:
        return discovery.require_toolkit(request)
    except ToolchainError as error:
        raise ToolchainError(f"{reason}, and {error.message}", error.hint) from None


def lacks_included_parts(toolkit: Toolkit) -> bool:
    """Whether a header of ``INCLUDED_PARTS`` is nowhere to be found."""
    for name in ("cublas_v2.h", "cusolverDn.h", "cusparse.h"):
        if not any((folder / name).exists() for folder in toolkit.include_dirs):
            return True
    return False


def part_headers_name(release: str) -> str:
    """Return the name of the kept folder with the headers of ``INCLUDED_PARTS``."""
    return f"cuda-{release}-headers"


def with_included_parts(toolkit: Toolkit, torch: PyTorch) -> Toolkit:
    """Let a toolkit fill its gaps from cuwheel's store, and from the packages beside PyTorch."""
    folders = list(toolkit.import_path)
    for _, folder in kept_downloads():
        if folder.name == part_headers_name(toolkit.release):
            folders.append(str(folder))
    folders.append(str(torch.folder.parent))
    return replace(toolkit, import_path=tuple(dict.fromkeys(folders)))
