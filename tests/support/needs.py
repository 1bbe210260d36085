"""What a test needs from the machine. A missing tool skips for users, but fails in CI."""

import ctypes
import importlib.util
import os
import shutil

import pytest


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI must run every test", pytrace=False)
    pytest.skip(reason)


def need_program(name):
    return shutil.which(name) or missing(f"{name} is not on PATH")


def need_module(name):
    if importlib.util.find_spec(name) is None:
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
