import functools

import pytest

from fusion.machines import Gpu, Host
from support.needs import need_nvcc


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
