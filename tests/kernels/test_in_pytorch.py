"""Handles under autograd, tracers and the compiler. On the CPU, the stand-in plays them."""

import functools
import importlib.util
import struct

import pytest

import cuwheel
from fusion.machines import host_runners, play
from fusion.test_in_pytorch import TRACERS, backend_for, randn
from support.needs import need_module
from support.standin import Driver, on_standin, pass_off_cpu_tensors

if importlib.util.find_spec("torch"):  # Otherwise the fixture `ops` says that it is missing.
    import torch
    from torch.testing import assert_close

CUDA = """
struct Line { float slope; const float* shift; };
struct Range { float low, high; };
extern "C" __global__ void axpy(float a, float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
extern "C" __global__ void line(Line line, Range range, float* y) {
    float value = line.slope * y[threadIdx.x] + (line.shift ? line.shift[threadIdx.x] : 0);
    y[threadIdx.x] = fminf(fmaxf(value, range.low), range.high);
}
extern "C" __global__ void by_table(float** rows, float* y) { rows[0][0] = y[0] = 5; }
"""


@pytest.fixture(scope="module")
def on_host(load, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    module = on_standin(load(source=CUDA), folder)
    return module, host_runners(CUDA, list(module.KERNELS), folder)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    need_module("torch")
    torch.compiler.reset()
    return request.param


@pytest.fixture
def ops(request, device, monkeypatch, tmp_path):
    if device == "cuda":
        request.getfixturevalue("torch")
        yield cuwheel.load(source=CUDA)
        return
    (module, runners), driver = request.getfixturevalue("on_host"), Driver(tmp_path)
    pass_off_cpu_tensors(torch, monkeypatch)
    driver.after_launch(lambda: play(driver.launches[-1], runners))
    yield module


def test_autograd_learns_what_a_kernel_writes_and_not_what_it_reads(ops, device):
    weight = randn(device, 8, grad=True)
    x, y = weight.exp(), weight.sigmoid()  # Each is saved for its own backward.
    ops.axpy[1, 8](2, x, y, 8)
    assert_close(torch.autograd.grad(x.sum(), weight), (x,))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def with_kernels(ops):
    def function(x, shift):
        y = torch.ones_like(x)
        ops.axpy[(1,), 64](2.0, x, y=y, n=x.numel())
        ops.line[1, 6, None](ops.Line(3, shift), (-4.0, 4.0), y)
        ops.line[1, 6]((0.5, None), (-9, 9), y)
        return y + 1

    return function


def without_kernels(x, shift):
    y = 1 + 2 * x
    y[0] = (3 * y[0] + shift).clamp(-4, 4) * 0.5
    return y + 1


@pytest.mark.parametrize("tracer", ["make_fx", "symbolic", "pre_dispatch", "jit"])
def test_a_tracer_sees_the_launch(ops, device, tracer):
    function = with_kernels(ops)
    if tracer == "jit":  # It makes a tensor of numel(), which no integer parameter takes.
        function, plain = (
            (lambda x, _: ops.axpy[1, 8](2, x, y := x + 1, 8) or y),
            lambda x, _: 3 * x + 1,
        )
    else:
        plain = without_kernels
    traced = TRACERS[tracer](function, randn(device, 1, 8), randn(device, 6))
    x, shift = randn(device, 1, 8), randn(device, 6)
    expected = function(x, shift)
    assert_close(traced(x, shift), expected)
    assert_close(expected[:, :6], plain(x[:, :6], shift))


def test_it_compiles_whole(ops, device):
    compiled = torch.compile(with_kernels(ops), fullgraph=True, backend=backend_for(device))
    for rows in (2, 3, 7):
        x, shift = randn(device, rows, 6), randn(device, 6)
        assert_close(compiled(x, shift), without_kernels(x, shift))


def test_what_the_compiler_cannot_follow_runs_outside_its_graph(ops, device):
    target = torch.zeros(1, device=device)
    rows = torch.tensor([target.data_ptr()], device=device)

    def hidden(rows):
        ops.by_table[1, 1](rows, torch.empty(1, device=device))
        return target + 1

    def on_a_stream(y):
        ops.axpy[1, 1, 0](1, y + 1, y, 1)
        return y + 1

    cases = [(hidden, rows, "none of"), (on_a_stream, target, "stream")]
    for function, argument, cause in cases:
        with pytest.raises(Exception, match=cause):
            torch.compile(function, fullgraph=True, backend="aot_eager")(argument)
    torch.compiler.reset()
    assert torch.compile(hidden, backend="aot_eager")(rows).item() == 6
    assert torch.compile(on_a_stream, backend="aot_eager")(target).item() == 12


@pytest.mark.parametrize(("start", "expected"), [(0, [1, 3, 3, 4, 5]), (2, [1, 2, 3, 7, 5])])
def test_a_compiled_write_to_a_view_lands_in_its_place(ops, device, start, expected):
    def in_a_view(y):
        ops.axpy[1, 1](1, y[:1], y[1:], 1)

    torch.compiler.reset()
    ramp = torch.arange(1.0, 6.0, device=device)
    torch.compile(in_a_view, fullgraph=True, backend=backend_for(device))(ramp[start:])
    assert ramp.tolist() == expected


def test_selective_checkpointing_launches_again(ops, device):
    from torch.utils import checkpoint

    def function(x):
        y = torch.zeros_like(x)
        ops.axpy[1, 8](2, x.detach(), y, 8)
        return y * x

    def policy(_, operator, *arguments, **keywords):
        return operator.namespace != "aten"  # whether to save its results, and not to run it again

    x = randn(device, 8, grad=True)
    contexts = functools.partial(checkpoint.create_selective_checkpoint_contexts, policy)
    checkpoint.checkpoint(function, x, use_reentrant=False, context_fn=contexts).sum().backward()
    assert_close(x.grad, 2 * x)


def test_every_kind_of_argument_is_traced(ops, device):
    y, trace = torch.ones(2, device=device), TRACERS["make_fx"]
    trace(lambda y: ops.line[1, 2, 0, 16]([5, y.clone()], struct.pack("2f", 0, 5.5), y), y)
    with pytest.raises(TypeError, match="'y' must hold float32, not int32"):
        trace(lambda y: ops.axpy[1, 2](1, y, y.int(), 2), y)
    with pytest.raises(TypeError, match="'n' cannot be a str"):
        trace(lambda y: ops.axpy[1, 2](1, y, y, "2"), y)
    assert y.tolist() == [5.5, 5.5]


def test_opcheck(ops, device):
    arguments = 2.0, randn(device, 8), randn(device, 8), 8
    results = torch.library.opcheck(
        ops.axpy.torch_operator(*arguments), (*arguments, [1], [8], 0, None)
    )
    assert set(results.values()) == {"SUCCESS"}
