"""Which headers are tried first. A miss costs only time, unless the meaning would change."""

import re

import pytest

from cuwheel._kernel_tools.pytorch.headers import lean_prelude
from cuwheel._kernel_tools.pytorch.installation import installation


@pytest.fixture
def prelude(torch):
    return lambda text: lean_prelude(text, installation().include_dir)


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("torch::zeros_like(x)", "zeros_like"),
        ("at :: add_out(z, x, y)", "add"),
        ("at::add_outf(x, y, 1, z)", "add"),
        ("at::relu_(x)", "relu"),
        ("at::_softmax(x, 0, false)", "_softmax"),
        ("at::empty_symint(shape)", "empty"),
    ],
)
def test_an_operator_brings_its_header(prelude, text, header):
    found = re.findall(r"ATen/ops/(\w+)\.h", prelude(text))
    assert header in found
    assert len(found) <= 2


@pytest.mark.parametrize(
    "text",
    [
        "torch::tensor({1.0})",
        "torch::ones({1}, x.options().requires_grad(true))",
        "torch::ones({1}, torch::requires_grad())",
    ],
)
def test_what_would_compile_but_differ_gets_the_real_headers(prelude, text):
    assert prelude(text) is None


def test_asking_whether_a_tensor_requires_grad_stays_lean(prelude):
    assert "ATen/core/Tensor.h" in prelude("TORCH_CHECK(!x.requires_grad())")


@pytest.mark.parametrize("text", ["#include <cub/cub.cuh>", "thrust::sort", "c10::complex<float>"])
def test_thrust_is_left_out_only_where_nothing_hints_at_it(prelude, text):
    assert "WITHOUT_THRUST" in prelude("at::Tensor")
    assert "WITHOUT_THRUST" not in prelude(text)
