"""What this machine's NVIDIA driver says of itself and its GPUs."""

import ctypes
import os

_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76


def _library_with(function: str) -> ctypes.CDLL | None:
    """Load the driver. A library of its name that lacks the function is no driver."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    return library if hasattr(library, function) else None


def driver_version() -> tuple[int, int] | None:
    """Return the newest CUDA release that the driver serves."""
    library = _library_with("cuDriverGetVersion")
    version = ctypes.c_int()
    if library is None or library.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return version.value // 1000, version.value % 1000 // 10


def gpu_capabilities() -> list[int]:
    """Return each GPU's compute capability, as 90 for 9.0. This starts the driver."""
    library = _library_with("cuDeviceGetCount")
    count = ctypes.c_int()
    if library is None or library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)):
        return []
    capabilities = []
    for ordinal in range(count.value):
        device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        library.cuDeviceGet(ctypes.byref(device), ordinal)
        library.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        library.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        capabilities.append(major.value * 10 + minor.value)
    return capabilities


def installed_capabilities() -> set[int]:
    """Return the compute capabilities of all GPUs, visible or not, without starting the driver.

    The set is empty if NVML fails.
    """
    try:
        nvml = ctypes.CDLL("nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1")
    except OSError:
        return set()
    if nvml.nvmlInit_v2():  # NVML returns 0 for success.
        return set()
    count = ctypes.c_uint()
    handle = ctypes.c_void_p()
    major, minor = ctypes.c_int(), ctypes.c_int()
    found = set()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
            continue
        capability = ctypes.byref(major), ctypes.byref(minor)
        if not nvml.nvmlDeviceGetCudaComputeCapability(handle, *capability):
            found.add(10 * major.value + minor.value)
    nvml.nvmlShutdown()
    return found
