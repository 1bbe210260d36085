"""Run the manual's examples and commands for fused functions, and check fusion.md's tables."""

import re
import shlex
import sys

import numpy as np
import pytest

from cuwheel import ops
from support.manual import blocks
from support.needs import need_module, need_nvcc
from support.projects import REPOSITORY, run

PAGE = (REPOSITORY / "docs/kernel-tools/fusion.md").read_text(encoding="utf-8")
CALL, WHEEL, EXPORT, GRAPH = blocks("docs/kernel-tools/fusion.md", "python")
TORCH, _, _ = blocks("docs/kernel-tools/torch-compile.md", "python")

LOAD_EXPORT = """
import pathlib, sys
sys.modules["cuwheel"] = None
import kernels
(variant,) = pathlib.Path("hub/gated/build").absolute().iterdir()
import torch
kernel = kernels.get_local_kernel(variant)
print(kernel.ops.gated.default._schema)
a, b = (torch.ones(shape, device="meta", requires_grad=True) for shape in [(3, 4), (4,)])
product, signs = torch.compile(kernel.gated, fullgraph=True, backend="aot_eager")(a, b, 2.0)
assert (product.shape, signs.shape, signs.dtype) == ((3, 4), (4,), torch.bool)
assert [each.shape for each in torch.autograd.grad(product.sum(), (a, b))] == [(3, 4), (4,)]
"""


@pytest.mark.parametrize(
    "code",
    [*(pytest.param(each, marks=pytest.mark.gpu) for each in (CALL, TORCH)), GRAPH],
    ids=lambda _: "",
)
def test_an_example_prints_what_its_comments_say(code):
    printed = run(sys.executable, "-c", code).stdout
    assert printed.splitlines() == re.findall(r"  # (.*)", code)


def test_the_wheel(project):
    need_nvcc()
    wheel = project.write({"/" + WHEEL.split()[1]: WHEEL}).build(archs="75")
    assert wheel.output("import pkg._act as m; print(*m.__all__[2:])") == "swiglu scaled_gelu"


@pytest.mark.slow
def test_the_export_loads_without_cuwheel(tmp_path):
    need_nvcc()
    need_module("kernels")
    need_module("torch")
    assert "cuwheel: warning" not in run(sys.executable, "-c", EXPORT, cwd=tmp_path).stderr
    (copy,) = tmp_path.glob("hub/gated/*/kernels.cu")
    assert "torch/types.h" not in copy.read_text()  # It would take nvcc another minute.
    schema = run(sys.executable, "-c", LOAD_EXPORT, cwd=tmp_path, env={"HF_HUB_OFFLINE": 1}).stdout
    assert f"The operator is `{schema.strip().partition('::')[2]}`" in PAGE


def test_the_table_of_promotions(host):
    rows = re.findall(r"^\| `(.*)` \| (\w+) \| (\w+) \| (\w+) \|$", PAGE, re.M)
    assert len(rows) == 11
    for expression, *dtypes, result in rows:
        fused = host.fuse(eval(f"lambda x, y: {expression}", {"ops": ops}))
        assert fused(*(host.array(np.ones(1, each)) for each in dtypes)).dtype == result, expression


@pytest.mark.gpu
def test_the_benchmark_runs():
    pytest.importorskip("cupy")
    need_module("torch")
    (command,) = re.findall(r"^```sh\n(.*)\n```", PAGE, re.M)
    report = run(sys.executable, *shlex.split(command)[1:], cwd=REPOSITORY).stdout
    print(report)
    assert report.count("of the copy's") == 6
    assert report.count("as fast as cupy.fuse") == 6
    assert "SwiGLU's forward and backward" in report
