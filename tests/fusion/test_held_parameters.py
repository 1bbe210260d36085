"""Parameters that Python reads while a function is traced."""

import functools

import numpy as np
import pytest

import cuwheel
from cuwheel import ops
from cuwheel.ops import FusionError


def shifted(x, mode="up", by=1.0, inplace: bool = False, *, bias=None):
    moved = x.add_(by) if inplace else x + (by if mode == "up" else -by)
    return moved if bias is None else moved + bias


def test_a_held_parameter_takes_its_default_alone(host):
    fused, x = cuwheel.fuse(shifted), host.array(np.float32([1]))
    assert fused.graph.inputs == ("x", "by")
    results = [fused(x), fused(x, "up", 2, False), fused(x=x, by=3, inplace=False, bias=None)]
    results.append(cuwheel.fuse(functools.partial(shifted, mode="down"))(x))
    assert [each.get().item() for each in results] == [2, 3, 4, 0]
    for call, message in [
        (lambda: fused(x, 2.0), "'mode' can only be 'up'.*functools.partial"),
        (lambda: fused(x, "up", 1, True), "'inplace' can only be False.*out="),
        (lambda: fused(x, bias=x), "'bias' can only be None"),
        (lambda: fused(x, "up", mode="up"), "'mode' was given twice"),
        (lambda: fused(x, "up", 1, False, None), "at most 4 by position, not 5"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x, fast=True: x if fast else -x, "x"),
        (lambda x, fast=True: -x if not fast else x, "x"),
        (lambda x, fast=False: -x if fast is True else x, "x"),
        (lambda x, fast=False: (fast and -x) or x, "x"),
        (lambda x, inplace=False: shifted(x, inplace=inplace), "x"),
        (lambda x, flip=False: ops.where(flip, -x, x), "x flip"),
        (lambda x, inplace=False: -x, "x inplace"),
    ],
)
def test_a_bool_is_held_only_if_python_branches_on_it(function, inputs, capsys):
    assert cuwheel.fuse(function).graph.inputs == tuple(inputs.split())
    assert capsys.readouterr().err == ""


def test_a_branch_that_was_not_foreseen_is_refused():
    with pytest.raises(FusionError, match="cannot branch"):
        cuwheel.fuse(lambda x, fast=False: shifted(x, inplace=fast)).source("float32")


def test_it_compiles_whole_and_has_a_gradient(device):
    import torch

    def activation(x, approximate="tanh", inplace=False):
        gate = torch.nn.functional.gelu(x, approximate=approximate)
        return x.mul_(gate) if inplace else gate.clamp_(max=1).mul(x)

    fused, x = cuwheel.fuse(activation), torch.randn(9, device=device, requires_grad=True)
    whole = torch.compile(lambda t: fused(t, "tanh") + 1, fullgraph=True, backend="aot_eager")
    pairs = [(y, *torch.autograd.grad(y.sum(), x)) for y in (whole(x), activation(x) + 1)]
    torch.testing.assert_close(*pairs)
