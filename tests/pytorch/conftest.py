import pytest

from support.needs import has_gpu, need_module, need_nvcc


@pytest.fixture(scope="session")
def torch():
    need_module("torch")
    import torch

    return torch


@pytest.fixture(scope="session")
def archs(torch):
    """For whatever compiles: the GPU's arch, or any one where there is none."""
    need_nvcc()
    need_module("elftools")
    return "native" if has_gpu() else "75"
