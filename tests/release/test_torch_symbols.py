"""The lists of a PyTorch's symbols come from its wheel, here a small one in a folder."""

import os

import pytest

from cuwheel._torch.exports import COMMON_LIBRARIES, CUDA_LIBRARIES, known_exports
from cuwheel._torch.installation import torch_in
from support.environments import without_toolkits
from support.mirrors import wheel_bytes
from support.needs import need_module
from support.projects import cuwheel, run

pytestmark = pytest.mark.slow

MACHINE = os.uname().machine


def test_the_lists_are_kept_without_the_libraries(tmp_path, monkeypatch):
    need_module("remotezip")
    files = {
        "torch/version.py": b"__version__ = '2.77.0'\ncuda = '13.0'\n",
        "torch/include/c10/a.h": b"",
    }
    for name in (*COMMON_LIBRARIES, *CUDA_LIBRARIES):
        source = tmp_path / "library.c"
        source.write_text(f"int needed(); int in_{name[:-3]}() {{ return needed(); }}")
        run("cc", "-shared", "-fPIC", source, "-o", tmp_path / name)
        files[f"torch/lib/{name}"] = (tmp_path / name).read_bytes()
    wheel = tmp_path / f"torch-2.77.0-cp312-cp312-manylinux_2_28_{MACHINE}.whl"
    wheel.write_bytes(wheel_bytes("torch", "2.77.0", files))
    variables = without_toolkits(tmp_path / "toolkits") | {
        "PIP_NO_INDEX": 1,
        "PIP_FIND_LINKS": tmp_path,
    }
    cuwheel("toolkit", "install", "--torch", "2.77", env=variables)

    toolkits = tmp_path / "toolkits"
    monkeypatch.setenv("CUWHEEL_TOOLKITS_DIR", str(toolkits))
    exports = known_exports(torch_in(toolkits / f"torch-2.77.0-{MACHINE}/torch"), MACHINE)
    assert exports.covers_cuda
    symbols = exports.symbols(with_python=False)
    assert {"in_libc10", "in_libtorch_cpu", "in_libc10_cuda", "in_libtorch_cuda"} <= symbols
    assert symbols.isdisjoint({"needed", "in_libtorch_python"})
    assert list(toolkits.glob("*torch*/**/*.so")) == []
