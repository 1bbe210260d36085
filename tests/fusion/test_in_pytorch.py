"""Fused functions under autograd, tracers and the compiler. On the CPU, the stand-in plays them."""

import copy
import importlib.util
import pickle
import sys
import warnings

import numpy as np
import pytest

import cuwheel
from cuwheel import ops
from support.needs import need_module, need_nvcc
from support.projects import REPOSITORY, run

if importlib.util.find_spec("torch"):  # Otherwise the fixture `device` says that it is missing.
    import torch
    from torch.autograd import forward_ad
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.testing import assert_close


def gated(x, bias, scale=0.5):
    return (x + bias).sigmoid() * x * scale


def sgd(p, gradient, rate=0.25):
    return p - rate * gradient


def three(x, y):
    return x * y, x.sqrt() + y, x.exp(), x > y


def randn(device, *shape, grad=False, dtype="float32"):
    return torch.randn(shape, device=device, dtype=getattr(torch, dtype), requires_grad=grad)


def backend_for(device):
    return "inductor" if device == "cuda" else "aot_eager"


def gradients(function, *tensors):
    result = function(*tensors)
    weights = torch.arange(result.numel(), device=result.device).view(result.shape) % 3
    wanted = [each for each in tensors if each.requires_grad]
    return result, torch.autograd.grad((result * weights).sum(), wanted)


def test_results_keep_the_memory_order_of_the_inputs(device):
    fused, x = cuwheel.fuse(gated), randn(device, 4, 6)
    for arguments in [(x, 1), (x.T, 1), (x[0], x), (x.int(), np.float32(1))]:
        assert_close(fused(*arguments), gated(*arguments), check_stride=True)


@pytest.mark.parametrize("bias_shape", [(4, 6), (6,), (4, 1), (3, 1, 6)])
def test_gradcheck_with_broadcasting(device, bias_shape):
    x, bias = (randn(device, *each, grad=True, dtype="float64") for each in ((4, 6), bias_shape))
    fused = cuwheel.fuse(gated)
    assert torch.autograd.gradcheck(fused, (x, bias, 3), fast_mode=True)
    assert torch.autograd.gradgradcheck(fused, (x, bias), fast_mode=True)


def test_results_of_several_shapes_and_one_that_is_not_used(device):
    fused = cuwheel.fuse(three)
    x, y = randn(device, 6, dtype="float64").abs(), randn(device, 4, 6, grad=True, dtype="float64")
    assert torch.autograd.gradcheck(
        lambda *a: fused(*a)[:3], (x.requires_grad_(), y), fast_mode=True
    )
    assert [each.requires_grad for each in fused(x.detach(), y)] == [True, True, False, False]
    zero = torch.zeros_like(x, requires_grad=True)  # The unused root's slope is infinite there.
    found = gradients(lambda x, y: fused(x, y)[0], zero, y)
    expected = gradients(lambda x, y: three(x, y)[0], zero, y)
    assert_close(found, expected)


def test_each_gradient_has_its_arguments_dtype(device):
    x, bias = randn(device, 4, 6, grad=True, dtype="bfloat16"), randn(device, 6, grad=True)
    found, expected = (gradients(each, x, bias) for each in (cuwheel.fuse(gated), gated))
    assert_close(found, expected, rtol=0.02, atol=0.02)


def test_a_broadcast_gradient_is_summed_before_it_is_rounded(device):
    bias = randn(device, 1, grad=True, dtype="float16")
    result = cuwheel.fuse(lambda x, bias: x + bias)(randn(device, 2), bias)
    result.backward(torch.tensor([70000.0, -69000.0], device=device))
    assert bias.grad.tolist() == [1000]


def test_only_what_the_backward_reads_is_saved(device):
    x, y = randn(device, 6, grad=True), randn(device, 6)
    fused = cuwheel.fuse(lambda x, y, z: x * y + z)
    z = y.clone()
    result = fused(x, y, z)
    z.zero_()
    assert_close(torch.autograd.grad(result.sum(), x, retain_graph=True), (y,))
    y.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_an_operation_with_no_derivative_is_named(device):
    ops.register("wobble", "{0} * {0}")
    fused, x = cuwheel.fuse(lambda x, y: ops.wobble(x) * y), randn(device, 6)
    y = randn(device, 6, grad=True)
    assert_close(torch.autograd.grad(fused(x, y).sum(), y), (x * x,))
    with pytest.raises(ValueError, match=r"'x' requires a gradient, but .*wobble"):
        fused(y, x)


def test_out_raises_the_version_and_takes_no_gradient(device):
    fused, weight, x = cuwheel.fuse(sgd), randn(device, 6, grad=True), randn(device, 6)
    loss = (weight * x).sum()
    fused(x[:3], 1, out=x[:3])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="'p' requires a gradient"):
        fused(weight, x, out=x)
    with pytest.raises(ValueError, match="'out' requires a gradient"):
        fused(x, x, out=weight)
    expected = sgd(weight, x)
    with torch.no_grad():
        assert fused(weight, x, out=weight) is weight
    assert_close(weight, expected)
    with torch.inference_mode():
        fresh = x.clone()
        assert_close(fused(fresh, x, out=fresh), sgd(x, x))


def test_a_0_dim_tensor_on_the_cpu_is_a_number(device):
    fused, x = cuwheel.fuse(gated), randn(device, 6, dtype="float16")
    assert_close(fused(x, torch.tensor(2), torch.tensor(0.25)), fused(x, 2, 0.25))
    weight, step = randn(device, 6, grad=True), torch.tensor(3.0)
    expected = gradients(gated, weight, step)
    assert_close(gradients(fused, weight, step), expected)
    compiled = torch.compile(fused, fullgraph=True, backend=backend_for(device))
    assert_close(gradients(compiled, weight, step), expected)
    assert_close(compiled(weight, step + 1), gated(weight, 4))
    with pytest.raises(ValueError, match=r"'bias' requires a gradient, but .* counts as a number"):
        fused(weight, step.requires_grad_())


def exported(function, *examples):
    module = type("Module", (torch.nn.Module,), {"forward": lambda _, x, y: function(x, y)})()
    rows = {0: torch.export.Dim("rows")}
    return torch.export.export(module, examples, dynamic_shapes=(rows, None)).module()


def jit_traced(function, *examples):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.trace(function, examples)


TRACERS = {
    "make_fx": lambda f, *examples: make_fx(f)(*examples),
    "symbolic": lambda f, *examples: make_fx(f, tracing_mode="symbolic")(*examples),
    "pre_dispatch": lambda f, *examples: make_fx(f, pre_dispatch=True)(*examples),
    "jit": jit_traced,
    "export": exported,
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_sees_the_call(device, tracer):
    fused, update = cuwheel.fuse(gated), cuwheel.fuse(sgd)

    def twice(x, bias):
        y = fused(x, bias) + 1
        with torch.no_grad():
            z = update(y, x, out=torch.empty_like(y))
        return y + z

    traced = TRACERS[tracer](twice, randn(device, 4, 6), randn(device, 6))
    x, bias = randn(device, 4, 6), randn(device, 6)
    assert_close(traced(x, bias), gated(x, bias) + 1 + sgd(gated(x, bias) + 1, x))
    for example in (x.detach(), x.requires_grad_()):
        traced = TRACERS[tracer](lambda x, bias: fused(x, bias) + 1, example, bias)
        assert_close(gradients(traced, x, bias)[1], gradients(gated, x, bias)[1])


def test_forward_ad_is_refused_and_never_wrong(device):
    fused, x = cuwheel.fuse(gated), randn(device, 6)
    traced = make_fx(lambda x: fused(x, 1) + 1)(x)
    for function in (lambda x: fused(x, 1) + 1, traced, lambda y: fused(y, 1, out=x.clone())):
        with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
            torch.func.jvp(function, (x,), (x,))
        with forward_ad.dual_level():
            assert_close(function(x) - function(x)[0], gated(x, 1) - gated(x, 1)[0])
            with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
                function(forward_ad.make_dual(x, x))


@pytest.mark.parametrize("transform", ["grad", "vmap", "functionalize"])
def test_a_function_transform_gives_the_value_or_an_error(device, transform):
    fused, x = cuwheel.fuse(gated), randn(device, 4, 6)
    apply = getattr(torch.func, transform)
    with pytest.raises((ValueError, RuntimeError)):
        apply(lambda x: fused(x, 1).sum())(x)
    assert_close(fused(x, 1), gated(x, 1))


def test_memory_that_was_freed_is_refused(device):
    fused, whole = cuwheel.fuse(sgd), randn(device, 64)
    part = whole[16:]
    whole.untyped_storage().resize_(0)
    for each in (whole, part):
        with pytest.raises(ValueError, match="'p' has elements but no memory"):
            fused(each, 1, out=each)


def test_an_fsdp2_parameter_is_updated_or_refused(device, tmp_path):
    from torch import distributed
    from torch.distributed.fsdp import fully_shard

    backend = "nccl" if device == "cuda" else "gloo"
    store = distributed.FileStore(str(tmp_path / "store"))
    distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    try:
        layer, fused = torch.nn.Linear(6, 4, device=device), cuwheel.fuse(sgd)
        fully_shard(layer, mesh=distributed.init_device_mesh(device, (1,)))
        cuwheel.fuse(gated)(layer(randn(device, 2, 6)), 1).sum().backward()
        p = layer.weight
        expected = sgd(p, p.grad).to_local()
        with torch.no_grad():
            with pytest.raises(ValueError, match=r"'p' .* pass its to_local\(\)"):
                fused(p, p.grad, out=p)
            fused(p.to_local(), p.grad.to_local(), out=p.to_local())
        assert_close(p.to_local(), expected)
    finally:
        distributed.destroy_process_group()


def test_it_compiles_whole_even_at_its_first_call(device):
    fused, several, update = map(cuwheel.fuse, (gated, three, sgd))

    def model(x, bias, first=gated, second=three):
        product, _, grown, is_greater = second(first(x.T, bias=bias, scale=2).abs(), x.T)
        return torch.where(is_greater, product, grown) + 1

    options = {"fullgraph": True, "backend": backend_for(device)}
    compiled = torch.compile(lambda x, bias: model(x, bias, fused, several), **options)
    for rows in (4, 5, 9):
        x, bias = randn(device, rows, 6, grad=True), randn(device, rows, grad=True)
        assert_close(gradients(compiled, x, bias), gradients(model, x, bias))
    step = torch.compile(lambda p, g: update(p, g, out=p) + 1, **options)
    with torch.no_grad():
        expected = sgd(x, x[0] * 2)
        assert_close(step(x, x[0] * 2), expected + 1)
        assert_close(x, expected)


def test_a_compiled_write_to_a_view_of_a_view_lands_in_its_place(device):
    fused, found = cuwheel.fuse(sgd), torch.arange(12.0, device=device)
    step = torch.compile(lambda x: fused(x[:2], 4, out=x[2:4]), fullgraph=True)
    # Trying the CPU's vector units and precompiling a header would take most of the time.
    quick = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}
    with importlib.import_module("torch._inductor.config").patch(quick):
        step(found[4:])
    assert found.tolist() == [0, 1, 2, 3, 4, 5, 3, 4, 8, 9, 10, 11]


@pytest.mark.gpu
def test_a_cpu_number_stays_out_of_the_compilers_cuda_graphs(torch):
    fused, x = cuwheel.fuse(sgd), torch.ones(3, device="cuda")
    step = torch.compile(lambda x, rate: fused(x + 1, x, rate) * 2, mode="reduce-overhead")
    assert [step(x, torch.tensor(float(n)))[0].item() for n in range(5)] == [4, 2, 0, -2, -4]


def test_a_fused_module_is_saved_with_its_model(device):
    held = {"act": cuwheel.fuse(torch.nn.LeakyReLU(0.25)), "step": cuwheel.fuse(sgd)}
    assert copy.deepcopy(held)["step"] is held["step"]
    loaded, x = pickle.loads(pickle.dumps(held)), randn(device, 6)
    assert_close(loaded["step"](loaded["act"](x), x), sgd(x.where(x > 0, x / 4), x))
    with pytest.raises(TypeError, match=r"'p' must be a GPU array.* not Proxy"):
        torch.fx.symbolic_trace(lambda x: held["step"](x, 1))


def test_functions_of_one_name_stay_apart_in_a_compiled_model(device):
    apply = torch.compile(lambda f, x: f(x), fullgraph=True, backend="aot_eager")
    x = randn(device, 6)
    for factor in (2, 3):
        scaled = ops.register("scaled", f"{factor} * {{0}}")
        assert_close(apply(cuwheel.fuse(lambda x: scaled(x)), x), factor * x)  # noqa: B023


def test_functions_that_differ_only_in_a_dtype_or_at_a_tie_have_their_own_operators(device):
    whole, zero = torch.arange(3, device=device), torch.zeros(1, device=device, requires_grad=True)
    pair = lambda x: np.abs(x), lambda x: np.fabs(x)
    found = [cuwheel.fuse(each).torch_operator(whole)(whole).dtype for each in pair]
    assert found == [torch.int64, torch.float64]
    pair = lambda x: np.maximum(x, 0), lambda x: np.clip(x, 0, None)
    results = [cuwheel.fuse(each).torch_operator(zero)(zero) for each in pair]
    assert [torch.autograd.grad(each.sum(), zero)[0].item() for each in results] == [0.5, 1]


def test_checkpointing_and_a_counter_of_operations(device):
    from torch.utils.checkpoint import checkpoint
    from torch.utils.flop_counter import FlopCounterMode

    fused, x, bias = cuwheel.fuse(gated), randn(device, 4, 6, grad=True), randn(device, 6)
    expected = gradients(gated, x, bias)
    assert_close(
        gradients(lambda *a: checkpoint(fused, *a, use_reentrant=False), x, bias), expected
    )
    with FlopCounterMode(display=False):
        result = fused(x, bias, np.float32(0.5))
        with pytest.raises(TypeError, match="'bias' must be a GPU array or a number, not str"):
            fused(x, "1")
    assert_close(gradients(lambda *_: result, x, bias), expected)


def test_opcheck(device):
    x, y = randn(device, 6, 4, grad=True), randn(device, 6, grad=True)
    for function, arguments in [(gated, (x.T, y, 2.0)), (three, (y.detach().abs(), x.T))]:
        operator = cuwheel.fuse(function).torch_operator(*arguments)
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


LATE_IMPORT = """
import cuwheel
fused = cuwheel.fuse(lambda x, y: x > y)
import torch
x = torch.ones(3, 1, device="meta")
print(tuple(torch.compile(fused, fullgraph=True, backend="eager")(x, x.T).shape))
"""


def test_it_compiles_although_pytorch_was_imported_after_it():
    need_nvcc()
    need_module("torch")
    assert run(sys.executable, "-c", LATE_IMPORT, env={"CUWHEEL_ARCHS": 75}).stdout == "(3, 3)\n"


CACHED = """
import cuwheel, sys, torch
from torch._dynamo.utils import counters
slope = float(sys.argv[1])
double = cuwheel.ops.register("double", "2 * {0}", derivative=lambda x: slope * x / x)
fused = cuwheel.fuse(lambda x: double(x))
x = torch.ones(3, device="cuda", requires_grad=True)
torch.compile(lambda x: fused(x) + 1, fullgraph=True)(x).sum().backward()
print(x.grad[0].item(), counters["aot_autograd"]["autograd_cache_hit"])
"""


@pytest.mark.gpu
def test_a_graph_from_pytorchs_cache_finds_the_right_backward(torch, tmp_path):
    env = {"TORCHINDUCTOR_CACHE_DIR": tmp_path, "TORCHINDUCTOR_COMPILE_THREADS": 1}
    printed = [run(sys.executable, "-c", CACHED, n, env=env, cwd=REPOSITORY).stdout for n in "223"]
    assert printed == ["2.0 0\n", "2.0 1\n", "3.0 0\n"]


@pytest.mark.slow
def test_a_traced_function_has_the_derivative_that_was_registered_last(device):
    x = randn(device, 3, grad=True)
    for slope in (2.0, 3.0):
        inner = ops.register("inner", "{0}", derivative=lambda x, slope=slope: slope)
        outer = ops.register("outer", "{0}", derivative=lambda x, inner=inner: inner(x))
        fused = cuwheel.fuse(lambda x, inner=inner: inner(x))
        traced = make_fx(lambda x: fused(x))(x)  # noqa: B023
        assert torch.autograd.grad(traced(x).sum(), x)[0].tolist() == [slope] * 3
        # Here the first derivatives are alike, and only the second ones differ.
        result = cuwheel.fuse(outer).torch_operator(x)(x)
        (first,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        assert torch.autograd.grad(first.sum(), x)[0].tolist() == [slope] * 3


def widened(x):
    return x.exp(), x**3, 1 / x, torch.log1p(x) * x, x / 3, x.sigmoid(), (x * 0).exp_()


@pytest.mark.slow
def test_autocast_gives_float32_where_torch_does(device):
    fused = cuwheel.fuse(widened)
    x = torch.tensor([0.5, 50.0], dtype=torch.float16, device=device, requires_grad=True)
    compiled = torch.compile(lambda x: fused(x), fullgraph=True, backend=backend_for(device))
    # A CPU build of PyTorch turns torch.autocast("cuda") off, but has the flag.
    torch.set_autocast_enabled("cuda", True)
    try:
        found, found_compiled = fused(x), compiled(x)
    finally:
        torch.set_autocast_enabled("cuda", False)
    expected = *widened(x.float())[:4], *widened(x)[4:]
    assert_close(found, expected)
    assert_close(found_compiled, expected)
    assert_close(torch.autograd.grad(found[1].sum(), x), torch.autograd.grad(expected[1].sum(), x))
    assert {each.dtype for each in (*fused(x), *compiled(x))} == {torch.float16}


@pytest.mark.gpu
def test_a_captured_cpu_number_is_a_constant_as_for_pytorchs_operators(torch):
    fused, x, rate = cuwheel.fuse(sgd), torch.ones(3, device="cuda"), torch.tensor(2.0)
    assert_close(fused(x, x, rate), sgd(x, x, rate))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = fused(x, x, rate), sgd(x, x, rate)
    rate.fill_(5)
    graph.replay()
    assert [each[0].item() for each in results] == [-1, -1]


def test_a_question_or_a_write_is_refused_in_plain_and_compiled_calls(device):
    def update(p, g):
        p -= g
        return p

    x = randn(device, 3)
    before = x.clone()
    for function in [
        lambda x, s: x * s if isinstance(s, float) else x + s,
        lambda x, s: x + s if torch.is_tensor(s) else x * s,
        lambda x, s: x * s if x.dtype is torch.float32 else x + s,
        update,
    ]:
        fused = cuwheel.fuse(function)
        with pytest.raises(ops.FusionError, match=r"a fused function cannot"):
            fused(x, 2.0)
        torch.compiler.reset()
        with pytest.raises(Exception, match=r"a fused function cannot"):
            torch.compile(fused, backend="eager")(x, 2.0)
    assert x.equal(before)
