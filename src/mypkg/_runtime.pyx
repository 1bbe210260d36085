# cython: freethreading_compatible = True
"""A module with a single source, ``_cpp/runtime.cpp``."""

cdef extern from "runtime.hpp" namespace "mypkg":
    int runtime_version() except +


def cuda_runtime_version():
    """What the linked CUDA runtime reports, such as 12090 for 12.9. It needs no driver."""
    return runtime_version()
