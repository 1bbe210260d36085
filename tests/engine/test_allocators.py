"""Builds under a preloaded allocator, whose thread-local data the loader must find room for."""

import ctypes.util

import pytest

from support.needs import missing
from support.projects import PYX, returning


@pytest.mark.slow
@pytest.mark.parametrize("allocator", ["jemalloc", "tcmalloc_minimal"])
def test_steps_run_and_are_cached(project, allocator):
    library = ctypes.util.find_library(allocator) or missing(f"lib{allocator} is not installed")
    project.write({"_m.pyx": PYX, "_cpp/m.cpp": returning(7)})
    project.env |= {"LD_PRELOAD": library, "GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=600"}
    assert project.build().value() == 7
    assert project.build().ran == []
