"""What a test needs from the machine. A missing tool skips for users, but fails in CI."""

import ctypes
import importlib.util
import os
import shutil

import pytest

from cuwheel._toolchain.discovery import find_toolkit


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI must run every test", pytrace=False)
    pytest.skip(reason)


def need_program(name):
    return shutil.which(name) or missing(f"{name} is not on PATH")


def need_nvcc():
    """The one that a build would use, which need not be on PATH."""
    toolkit = find_toolkit(None) or missing("no CUDA toolkit; run `cuwheel toolkit install 13`")
    return toolkit.nvcc


def need_module(name):
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:  # A folder of tests may have its name.
        missing(f"{name} is not installed")


def has_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return (
        driver.cuInit(0) == 0
        and driver.cuDeviceGetCount(ctypes.byref(count)) == 0
        and count.value > 0
    )
