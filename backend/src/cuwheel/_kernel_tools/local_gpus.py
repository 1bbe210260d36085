"""Which GPUs ``load`` compiles for by default."""

import ctypes
import functools

from cuwheel._core.toolchain.driver import gpu_capabilities


@functools.cache
def local_capabilities() -> list[int]:
    """Return the compute capabilities of this machine's GPUs, such as 90.

    Starting the driver takes longer than a cached load, and leaves forked children no CUDA. So NVML
    is asked, unless the driver runs already or must say which GPUs are visible.
    """
    try:
        if ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != 0:
            found = _ask_nvml(ctypes.CDLL("libnvidia-ml.so.1"))
            if len(found) == 1:
                return list(found)
    except OSError:
        pass
    return gpu_capabilities()


def _ask_nvml(nvml: ctypes.CDLL) -> set[int]:
    """Return the capabilities of all GPUs, visible or not, or none if NVML fails."""
    if nvml.nvmlInit_v2():
        return set()
    count, handle = ctypes.c_uint(), ctypes.c_void_p()
    major, minor = ctypes.c_int(), ctypes.c_int()
    found = set()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
            continue  # NVML returns 0 for success.
        capability = ctypes.byref(major), ctypes.byref(minor)
        if not nvml.nvmlDeviceGetCudaComputeCapability(handle, *capability):
            found.add(10 * major.value + minor.value)
    nvml.nvmlShutdown()
    return found
