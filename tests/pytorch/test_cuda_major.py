"""load, override and export take a toolkit that the installed PyTorch and the driver can use."""

import sys

import pytest

import cuwheel
from cuwheel._cli.main import main
from cuwheel._kernels.core import current_settings, local_toolchain
from cuwheel._kernels.pytorch.imported_torch import installation
from cuwheel.errors import CuwheelError
from support.projects import run
from support.standin import compile_driver

SOURCE = "at::Tensor same(at::Tensor x) { return x; }"
MISMATCH = r"CUDA 13 was asked for, but PyTorch .* is built for CUDA 12\.6"


@pytest.fixture
def cu126(torch, monkeypatch, cuda12, cuda13):
    monkeypatch.setattr(torch.version, "cuda", "12.6")


def test_the_toolkit_is_of_pytorchs_major(cu126, monkeypatch):
    monkeypatch.setenv("CUWHEEL_ARCHS", "75")
    assert local_toolchain(current_settings(), installation()).toolkit.major == 12


def test_each_tool_refuses_another_major(cu126, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("CUWHEEL_CUDA", "13")
    (tmp_path / "abs").mkdir()
    file = tmp_path / "abs/abs_implementation_v1.cu"
    file.write_text(SOURCE)
    with pytest.raises(CuwheelError, match=MISMATCH):
        cuwheel.load(file, archs="75")
    with pytest.raises(CuwheelError, match=MISMATCH):
        cuwheel.torch.override(tmp_path, archs="75", device="cpu").__enter__()
    options = ["--name", "same", "--repo-id", "me/same", "--archs", "75", "--build"]
    with pytest.raises(SystemExit):
        main(["export", str(file), *options, "-o", str(tmp_path / "out")])
    assert "is built for CUDA 12.6" in capsys.readouterr().err


def test_without_pytorch_the_toolkit_is_one_that_the_driver_can_run(tmp_path, cuda12, cuda13):
    compile_driver(tmp_path / "libcuda.so.1")
    variables = {"CUWHEEL_ARCHS": 75, "LD_LIBRARY_PATH": tmp_path, "STANDIN_DRIVER_VERSION": 12080}
    code = (
        "from cuwheel._kernels.core import current_settings, local_toolchain\n"
        "print(local_toolchain(current_settings()).toolkit.major)"
    )
    assert run(sys.executable, "-c", code, env=variables).stdout == "12\n"
    refused = run(sys.executable, "-c", code, env=variables | {"CUWHEEL_CUDA": 13}, status=1)
    assert "the driver supports CUDA 12.8" in refused.stderr
