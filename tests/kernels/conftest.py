from pathlib import Path

import pytest

import cuwheel
from support.needs import need_module, need_nvcc
from support.standin import Driver, on_standin

SOURCES = Path(__file__).parent / "sources"


@pytest.fixture(scope="session")
def load():
    """``cuwheel.load``, for an arch that needs no GPU to be known."""
    need_nvcc()
    need_module("elftools")
    return lambda *path, **options: cuwheel.load(*path, **{"archs": "80", **options})


@pytest.fixture(scope="session")
def ops(load, tmp_path_factory):
    """The kernels of arguments.cu, launching on the stand-in driver."""
    return on_standin(load(SOURCES / "arguments.cu"), tmp_path_factory.mktemp("ops"))


@pytest.fixture
def driver(tmp_path, ops):
    return Driver(tmp_path)
