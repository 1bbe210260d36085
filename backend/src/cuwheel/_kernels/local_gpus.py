"""Which GPUs ``load`` compiles for by default."""

import ctypes
import functools

from cuwheel._toolchain.driver import gpu_capabilities, installed_capabilities


@functools.cache
def local_capabilities() -> list[int]:
    """Return the compute capabilities of this machine's GPUs, such as 90.

    Starting the driver takes longer than a cached load, and leaves forked children no CUDA. So NVML
    is asked, unless the driver runs already or must say which GPUs are visible.
    """
    try:
        if ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != 0:
            found = installed_capabilities()
            if len(found) == 1:
                return list(found)
    except OSError:
        pass
    return gpu_capabilities()
