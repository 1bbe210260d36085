"""NVIDIA's libraries: what each is called by the linker, on PyPI and on conda-forge."""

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

    def pypi_folder(self, major: int) -> str:
        """Return its folder in ``site-packages``."""
        return f"nvidia/{self.cu12_folder}" if major == 12 else f"nvidia/cu{major}"


PARTS = (
    Part("cublas", ("cublas", "cublasLt"), ("cublas",), "libcublas-dev", "cublas"),
    Part("cudart", ("cudart",), (), "cuda-cudart-dev", "cuda_runtime"),
    Part("cufft", ("cufft", "cufftw"), ("cufft",), "libcufft-dev", "cufft"),
    Part("cufile", ("cufile",), ("cufile",), "libcufile-dev", "cufile"),
    Part("cupti", ("cupti",), ("cupti",), "cuda-cupti-dev", "cuda_cupti"),
    Part("curand", ("curand",), ("curand",), "libcurand-dev", "curand"),
    Part("cusolver", ("cusolver",), ("cusolver",), "libcusolver-dev", "cusolver"),
    Part("cusparse", ("cusparse",), ("cusparse",), "libcusparse-dev", "cusparse"),
    Part("driver", ("cuda",), (), "cuda-driver-dev", "", on_pypi=False),
    Part("nvfatbin", ("nvfatbin",), ("nvFatbin",), "libnvfatbin-dev", "nvfatbin"),
    Part("nvjitlink", ("nvJitLink",), ("nvJitLink",), "libnvjitlink-dev", "nvjitlink"),
    Part("nvjpeg", ("nvjpeg",), ("nvjpeg",), "libnvjpeg-dev", "nvjpeg"),
    Part("nvrtc", ("nvrtc",), ("nvrtc",), "cuda-nvrtc-dev", "cuda_nvrtc"),
    Part("nvtx", (), ("nvtx3/",), "cuda-nvtx-dev", "nvtx"),
    Part("profiler", (), ("cuda_profiler", "cudaProfiler"), "cuda-profiler-api", ""),
)


def part_with_library(library: str) -> Part | None:
    """Find the part that holds a library, such as ``cublasLt``."""
    return next((part for part in PARTS if library in part.libraries), None)


def part_with_header(header: str) -> Part | None:
    """Find the part that holds a header."""
    return next((part for part in PARTS if header.startswith(part.headers)), None)


def pypi_requirement(extras: list[str], version: str) -> str:
    """Return the requirement for these parts from PyPI."""
    return f"cuda-toolkit[{','.join(extras)}]=={version}.*"


def remedy_for(part: Part, version: str) -> str:
    """Say how to get a missing part."""
    command = f"run `cuwheel toolkit install {version} --with {part.name}`"
    if not part.on_pypi:
        return f"{command}, and point CUDA_PATH at that toolkit if another comes first"
    return (
        f'add "{pypi_requirement([part.name], version)}" to build-requires under '
        f"[tool.cuwheel.cu{version.partition('.')[0]}], or {command}"
    )
