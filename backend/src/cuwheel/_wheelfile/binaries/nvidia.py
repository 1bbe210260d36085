"""Facts about NVIDIA's libraries and toolkits."""

import re
from fnmatch import fnmatchcase

DRIVER_LIBRARIES = ("libcuda.so*", "libnvidia-*.so*", "libnvcuvid.so*", "libnvoptix.so*")
_TOOLKIT_STEMS = """
    cudart nvrtc* nvJitLink nvfatbin nvvm cupti nvToolsExt nvtx3*
    cublas* nvblas cufft* curand cusolver* cusparse* cufile*
    npp* nvjpeg* cudnn* cudss* cutensor* nccl nvshmem* nvcomp*
    nvinfer* nvonnxparser nvimgcodec custatevec cudensitymat cudla
"""
TOOLKIT_LIBRARIES = tuple(f"lib{stem}.so*" for stem in _TOOLKIT_STEMS.split())

# cublas64_12.dll, nvrtc64_130_0.dll and nvJitLink_120_0.dll. A third digit is the minor.
_DLL = re.compile(r"(.+?)(?:64)?_([0-9]{1,2})[0-9]?(?:_0)?\.dll")

# From each major on, the lowest compute capability that nvcc has code for, times ten.
_OLDEST_GPU_SINCE = {0: 0, 11: 35, 12: 50, 13: 75}


def as_soname(name: str) -> str:
    """Return the name that Linux has for a DLL with NVIDIA's kind of name; any other as it is."""
    found = _DLL.fullmatch(name)
    return f"lib{found[1]}.so.{found[2]}" if found else name


def is_nvidia_library(soname: str) -> bool:
    """Return whether a soname is that of one of NVIDIA's libraries, the driver's excepted."""
    return any(fnmatchcase(as_soname(soname), pattern) for pattern in TOOLKIT_LIBRARIES)


def oldest_gpu(major: int) -> int:
    """Return the lowest compute capability that a CUDA major supports, times ten."""
    return max(gpu for since, gpu in _OLDEST_GPU_SINCE.items() if since <= major)
