"""A fused function as a Hugging Face kernel."""

import sys

import pytest

import cuwheel
from cuwheel import ops
from cuwheel._kernels.fusion.torch_source import torch_source
from support.needs import need_module
from support.projects import run

COMPARE = """
import pathlib, sys
sys.modules["cuwheel"] = None
import kernels, torch
(variant,) = pathlib.Path("gated/build").iterdir()
kernel = kernels.get_local_kernel(variant.absolute())
for dtype in (torch.float32, torch.bfloat16):
    a, b = torch.randn(2, 40, 24, device="cuda").to(dtype)
    for x, y in [(a, b), (a.T, b.T), (a[:, 1:], b[0, 1:]), (a[:0], b[0])]:
        expected = torch.nn.functional.silu(x.float()) * y * 0.5
        torch.testing.assert_close(kernel.gated(x, y, 0.5), (expected.to(dtype), y > 0))
try:
    kernel.gated(a, b.double(), 1)
except TypeError as error:
    print(error)
try:
    a.untyped_storage().resize_(0)
    kernel.gated(a, b, 1)
except ValueError as error:
    print(error)
def eager(a, b, scale):
    return torch.nn.functional.silu(a) * b * (1 - scale), b > 0
def with_gradients(function, *tensors):
    results = function(*tensors, 0.25)
    return results, torch.autograd.grad(results[0].square().sum(), tensors)
compiled = torch.compile(kernel.gated, fullgraph=True)
for rows in (40, 7):
    a, b = torch.randn(24, rows, device="cuda").T, torch.randn(24, device="cuda")
    expected = with_gradients(eager, a.requires_grad_(), b.requires_grad_())
    for function in (kernel.gated, compiled):
        torch.testing.assert_close(with_gradients(function, a, b), expected)
x = torch.tensor([0.5, 20], dtype=torch.bfloat16, device="cuda", requires_grad=True)
(variant,) = pathlib.Path("grown/build").iterdir()
grown = kernels.get_local_kernel(variant.absolute()).grown
for function in (grown, torch.compile(grown, fullgraph=True)):
    for is_on in (True, False):
        with torch.autocast("cuda", enabled=is_on):
            pairs = [(y, *torch.autograd.grad(y.sum(), x)) for y in (function(x), x.exp())]
        torch.testing.assert_close(*pairs)
torch.library.opcheck(kernel.ops.gated.default, (a, b, 0.5))
torch.library.register_fake(kernel.ops.gated.default)(eager)  # as a program may still do
"""


@cuwheel.fuse(dtypes=["float32", "bfloat16"])
def gated(int, größe, scale: float):
    return ops.silu(int) * größe * (1 - scale), größe > 0


@cuwheel.fuse(dtypes=["bfloat16"])
def grown(x):
    return x.exp()


def test_names_are_made_fit_for_cpp():
    variants = gated.__cuwheel_definition__.declared_variants
    source = torch_source({"class": (gated.graph, variants)})
    assert "class_(const at::Tensor& int_, const at::Tensor& grosse, double scale) {" in source


@pytest.mark.gpu
def test_it_matches_torch(tmp_path):
    need_module("kernels")
    need_module("torch")
    gated.export(tmp_path, name="gated", repo_id="me/gated", archs="native", build=True)
    grown.export(tmp_path, name="grown", repo_id="me/grown", archs="native", build=True)
    printed = run(sys.executable, "-c", COMPARE, cwd=tmp_path, env={"HF_HUB_OFFLINE": 1}).stdout
    assert "takes (float32, float32) and (bfloat16, bfloat16), not (BFloat16, Double)" in printed
    assert "no memory of its own" in printed


def test_a_parameter_has_one_type_in_a_schema(tmp_path):
    fused = cuwheel.fuse(lambda x, y: x * y, dtypes=["float32", ("float32", float)])
    with pytest.raises(ops.FusionError, match="give 'y' more than one type"):
        fused.export(tmp_path, name="product", repo_id="me/product")
    assert list(tmp_path.iterdir()) == []
