import functools

import pytest

from fusion.machines import Gpu, Host
from support.needs import need_module, need_nvcc
from support.standin import pass_off_cpu_tensors


@pytest.fixture(scope="session")
def _host(tmp_path_factory):
    need_nvcc()
    return Host(tmp_path_factory.mktemp("host"))


@pytest.fixture
def host(_host, monkeypatch, capfd):
    _host.take_over(monkeypatch)
    yield _host
    assert "runtime error" not in capfd.readouterr().err, "a kernel did something undefined"


@functools.cache
def _gpu():
    return Gpu(pytest.importorskip("cupy"))


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    return _gpu() if request.param == "gpu" else request.getfixturevalue("host")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Where to put tensors. On the CPU, each launch is played as soon as it is made."""
    if request.param == "cuda":
        torch = request.getfixturevalue("torch")
    else:
        need_module("torch")
        import torch

        host = request.getfixturevalue("host")
        pass_off_cpu_tensors(torch, monkeypatch)
        host.driver.after_launch(host.finish)
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param
