"""NVIDIA's libraries: what each is called by the linker, on PyPI and on conda-forge."""

import os
from collections.abc import Iterable
from typing import NamedTuple


class Part(NamedTuple):
    """One optional part of the toolkit."""

    name: str
    """For ``--with``; also the extra of PyPI's ``cuda-toolkit``, where ``on_pypi``."""
    libraries: tuple[str, ...]
    headers: tuple[str, ...]
    conda_package: str
    cu12_folder: str
    """Its folder below ``site-packages/nvidia``. From CUDA 13 on, all parts share one."""
    on_pypi: bool = True

    @property
    def static_package(self) -> str:
        """The conda package with its static libraries, if it has any."""
        return self.conda_package.replace("-dev", "-static") if self.name in _ALSO_STATIC else ""

    def pypi_folder(self, major: int) -> str:
        """Return its folder in ``site-packages``."""
        return f"nvidia/{self.cu12_folder}" if major == 12 else f"nvidia/cu{major}"


_NPP = ("c", "ial", "icc", "idei", "if", "ig", "im", "ist", "isu", "itc", "s")
_ALSO_STATIC = (
    *("cublas", "cufft", "cufile", "cupti", "curand", "cusolver", "cusparse", "npp"),
    *("nvfatbin", "nvjitlink", "nvjpeg", "nvrtc"),
)
_CUPTI = ("cupti", "nvperf_host", "nvperf_target", "pcsamplingutil")

RELOCATABLE_LIBRARIES = frozenset({"cufft_static"})
"""Their GPU code calls the user's, so it needs the device link."""

PARTS = (
    Part("cublas", ("cublas", "cublasLt", "nvblas"), ("cublas",), "libcublas-dev", "cublas"),
    Part("cudart", ("cudart",), (), "cuda-cudart-dev", "cuda_runtime"),
    Part("cufft", ("cufft", "cufftw"), ("cufft",), "libcufft-dev", "cufft"),
    Part("cufile", ("cufile", "cufile_rdma"), ("cufile",), "libcufile-dev", "cufile"),
    Part("cupti", _CUPTI, ("cupti",), "cuda-cupti-dev", "cuda_cupti"),
    Part("curand", ("curand",), ("curand",), "libcurand-dev", "curand"),
    Part("cusolver", ("cusolver", "cusolverMg"), ("cusolver",), "libcusolver-dev", "cusolver"),
    Part("cusparse", ("cusparse",), ("cusparse",), "libcusparse-dev", "cusparse"),
    Part("driver", ("cuda",), (), "cuda-driver-dev", "", on_pypi=False),
    Part("npp", tuple(f"npp{name}" for name in _NPP), ("npp",), "libnpp-dev", "npp"),
    Part("nvfatbin", ("nvfatbin",), ("nvFatbin",), "libnvfatbin-dev", "nvfatbin"),
    Part("nvjitlink", ("nvJitLink",), ("nvJitLink",), "libnvjitlink-dev", "nvjitlink"),
    Part("nvjpeg", ("nvjpeg",), ("nvjpeg",), "libnvjpeg-dev", "nvjpeg"),
    Part("nvrtc", ("nvrtc", "nvrtc-builtins"), ("nvrtc",), "cuda-nvrtc-dev", "cuda_nvrtc"),
    Part("nvtx", ("nvtx3interop",), ("nvtx3/",), "cuda-nvtx-dev", "nvtx"),
    Part("profiler", (), ("cuda_profiler", "cudaProfiler"), "cuda-profiler-api", ""),
)

# Libraries that `--with` does not offer, by how their names start, and their folders on PyPI.
_OTHER_FOLDERS = {
    "cudnn": "nvidia/cudnn",
    "cudss": "nvidia/cu{major}",
    "cusparseLt": "nvidia/cusparselt",
    "cutensor": "cutensor",
    "nccl": "nvidia/nccl",
    "nvshmem": "nvidia/nvshmem",
    "nvvm": "nvidia/cu{major}",
}


def part_with_library(library: str) -> Part | None:
    """Find the part that holds a library, such as ``cublasLt``."""
    for part in PARTS:
        if library in part.libraries:
            return part
    return None


def parts_with_libraries(libraries: Iterable[str]) -> set[Part]:
    """Find the parts that hold any of these libraries."""
    parts = set()
    for library in libraries:
        part = part_with_library(library)
        if part:
            parts.add(part)
    return parts


def static_part_with_library(library: str) -> Part | None:
    """Find the part that holds a static library, such as ``cufft_static_nocallback``."""
    name, static_mark, _ = library.partition("_static")
    if not static_mark:
        return None
    for part in PARTS:
        # cuSOLVER's come with cusolver_lapack_static and cusolver_metis_static.
        is_of_it = name in (part.name, *part.libraries) or name.startswith(f"{part.name}_")
        if is_of_it and part.static_package:
            return part
    return None


def is_nvidia_library(library: str) -> bool:
    """Whether a library, shared or static, is one of CUDA's."""
    name = library.removesuffix("_static")
    if part_with_library(name) or static_part_with_library(library):
        return True
    return name.startswith((*_OTHER_FOLDERS, "cudadevrt", "culibos"))


def pypi_folder_of(library: str, major: int) -> str | None:
    """Return the folder in ``site-packages`` whose ``lib/`` holds one of NVIDIA's libraries."""
    if library.endswith("_static"):
        return None
    part = part_with_library(library)
    if part:
        return part.pypi_folder(major) if part.on_pypi else None
    for start, folder in _OTHER_FOLDERS.items():
        if library.startswith(start):
            return folder.format(major=major)
    return None


def pypi_library_dir(library: str, major: int) -> str | None:
    """Return the folder in ``site-packages`` that holds one of NVIDIA's shared libraries."""
    if library == "nvvm" and major == 12:
        return "nvidia/cuda_nvcc/nvvm/lib64"  # It comes with the compiler's parts.
    folder = pypi_folder_of(library, major)
    return f"{folder}/lib" if folder else None


def part_with_header(header: str) -> Part | None:
    """Find the part that holds a header."""
    for part in PARTS:
        if header.startswith(part.headers):
            return part
    return None


def pypi_requirements(extras: list[str], version: str) -> list[str]:
    """Return the requirements for these parts from PyPI, all of that version."""
    if not extras:
        return []
    requirements = [f"cuda-toolkit[{','.join(extras)}]=={version}.*"]
    if "nvjitlink" in extras:
        requirements.append(nvjitlink_requirement(version))
    return requirements


def nvjitlink_requirement(version: str) -> str:
    """Return the requirement for nvJitLink of exactly that version.

    ``cuda-toolkit`` allows any later minor, and what links one does not import with an earlier.
    """
    suffix = "-cu12" if version.partition(".")[0] == "12" else ""
    return f"nvidia-nvjitlink{suffix}=={version}.*"


def remedy_for(part: Part, version: str) -> str:
    """Say how to get a missing part."""
    command = f"run `cuwheel toolkit install {version} --with {part.name}`"
    if os.name == "nt":
        command = f"install conda-forge's {part.conda_package} or NVIDIA's whole toolkit"
    if not part.on_pypi:
        return f"{command}, and point CUDA_PATH at that toolkit if another comes first"
    requirements = " and ".join(f'"{each}"' for each in pypi_requirements([part.name], version))
    major, _, _ = version.partition(".")
    return f"add {requirements} to build-requires under [tool.cuwheel.cu{major}], or {command}"
