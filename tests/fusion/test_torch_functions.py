"""Functions written for torch, against torch itself: values, dtypes and gradients."""

import functools
import subprocess
import sys

import numpy as np
import pytest

import cuwheel
from cuwheel import ops
from cuwheel._kernels.fusion import torch_functions
from cuwheel._kernels.fusion.backward import derive
from cuwheel._kernels.fusion.promotion import Argument
from cuwheel._kernels.fusion.registration import own_operations
from cuwheel.ops import FusionError
from fusion.gradients import launch
from fusion.spellings import FINITE, compiled, differences, grid, wrong_gradients, wrong_values
from support.needs import need_module

WITH_KEYWORDS = """
torch.add(x, y, alpha=2); x.sub(y, alpha=3); torch.rsub(x, y, alpha=2); torch.mul(input=x, other=3)
torch.div(x, y, rounding_mode="floor"); x.div(y, rounding_mode="trunc"); x.divide(other=4)
torch.pow(2, x); x.pow(exponent=3); torch.remainder(5, y); x.fmod(-2); torch.round(x, decimals=1)
torch.addcmul(x, y, x, value=2); x.addcdiv(x, y, value=0.5); x.round(decimals=-1)
torch.lerp(x, y, 0.25); x.lerp(y, weight=0.75); torch.lerp(x, y, y); x.max(y); torch.min(x, other=y)
torch.clamp(x, -1, 3); x.clamp(min=0); x.clip(None, 1); x.clamp(max=y); x.clamp(min=0.5, max=2.5)
torch.where(x > y, x, 0.5); torch.where(x > 0, 1.0, 0.1); torch.where(x > 0, 1, 2)
x.where(y > 0, y); (x > 0).where(y > 0, x > y); x.sign(); x.exp() * y; x.clip(0, 2)
x.where(y > 0, other=y); x.masked_fill(y > 0, 2.5); torch.masked_fill(x, mask=x < y, value=1)
torch.nan_to_num(x, 1.0, neginf=-2.0); torch.logit(x, eps=0.25); torch.xlogy(2, y)
torch.full_like(x, 2.5); torch.ones_like(x, dtype=torch.int8); torch.zeros_like(x, dtype=y.dtype)
x.type_as(y); x.to(y); x.to(dtype=torch.float64); x.type(torch.float32); (x > 0).byte()
F.gelu(x, approximate="tanh"); F.leaky_relu(x, negative_slope=0.2); F.elu(x, alpha=0.5)
F.celu(x, -2.0); F.softplus(x, beta=2, threshold=1); F.softplus(x, -0.5); F.hardtanh(x, -3, 2.5)
F.threshold(x, 0.5, -2); F.hardshrink(x, lambd=1); F.softshrink(x, 1.0); F.relu(x, inplace=False)
x + (torch.round(x) - x).detach(); F.relu6(x + 3).div_(4); F.silu(x * y, inplace=True)
x.clone().add_(y).clamp_(0, 6); (x + y).gt_(0); x.clone().copy_(y); x.clone().fill_(3) * x
(x * 2).zero_(); torch.relu_(x - y); (x + 1).masked_fill_(y > 0, 0); (x * 1).contiguous().neg_()
"""


@pytest.fixture
def torch(monkeypatch):
    need_module("torch")
    import torch

    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # Its gelu(inf) is NaN.
    return torch


@functools.cache
def every_function():
    """Each known name in each place where torch has it, and the expressions above."""
    import torch

    places = {"torch": torch, "special": torch.special, "F": torch.nn.functional}
    expressions = [each.strip() for each in WITH_KEYWORDS.strip().replace("\n", ";").split(";")]
    for name, formula in torch_functions.FORMULAS.items():
        required = formula.__code__.co_argcount - len(formula.__defaults__ or ())
        if (
            required <= 2
            and name not in ("clamp", "clip", "min", "max", "full_like")
            and name[-1] != "_"
        ):
            found = [f"{key}.{name}" for key, each in places.items() if hasattr(each, name)]
            expressions += [f"{each}({', '.join('xy'[:required])})" for each in found]
    return {each: compiled(each, **places) for each in expressions}


def accepted(functions, tensors):
    """Return those that torch runs on these tensors, and the function that gives their results."""
    results = {}
    for function in functions.values():
        try:
            results[function] = function(*tensors).numpy()
        except (RuntimeError, TypeError):
            continue
    return {name: each for name, each in functions.items() if each in results}, results.get


@pytest.mark.parametrize(
    ("dtypes", "least"),
    [(("float32", "float32"), 190), (("int32", "int8"), 140), (("bool", "float16"), 100)],
)
def test_values_and_dtypes(machine, torch, dtypes, least):
    x, y = grid(*dtypes)
    if "int" in dtypes[1]:  # On the host, torch refuses to divide by 0.
        x, y = x[y != 0], y[y != 0]
    functions, eager = accepted(every_function(), [torch.tensor(x), torch.tensor(y)])
    assert len(functions) > least
    wrong = wrong_values(machine, functions, [x, y], eager)
    assert not wrong, "\n".join(wrong)


def test_gradients(machine, torch):
    functions, _ = accepted(every_function(), [torch.ones(1).double()] * 2)
    underived = ("floor_divide", "heaviside", "remainder(5")
    functions = {n: each for n, each in functions.items() if not any(u in n for u in underived)}
    wrong = wrong_gradients(machine, functions)
    assert not wrong, "\n".join(wrong)


def test_a_write_reaches_every_name_of_a_value_and_nothing_else(machine, torch):
    inner = cuwheel.fuse(lambda a: (a, a + 1, a + 1))

    def writes(x, y):
        value = x + y
        same, earlier, kept = value, value * 2, value.clone()
        value.mul_(value).sub_(1)
        passed, first, second = (
            inner(kept) if isinstance(x, ops.Value) else (kept * 1, kept + 1, kept + 1)
        )
        return same, earlier, passed.neg_(), first.zero_(), second, kept, (x > 0).float().add_(y)

    arrays = [np.float32([1, -2]), np.float64([3, 0.5])]
    expected = writes(*map(torch.tensor, arrays))
    for found, each in zip(launch(machine, writes, arrays), expected, strict=True):
        np.testing.assert_array_equal(found.get(), each.numpy(), strict=True)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x.mul_(y)", r"(?s)mul_\(\) in place may write to a parameter.*out="),
        ("F.relu(x, inplace=True)", "may write to a parameter"),
        ("torch.sigmoid_(x)", "may write to a parameter"),
        ("x.float().add_(y)", "may write to a parameter"),
        ("x.detach().to(y).add_(1)", "may write to a parameter"),
        ("(z := x * y).half().add_(1) + z", r"used after add_\(\) wrote"),
        ("[z := x * y, z.detach().zero_()][0]", r"used after zero_\(\) wrote"),
        ("(x > 0).int().mul_(y)", "cannot write float32 to int32"),
        ("torch.exp(x, out=y)", "cannot have out="),
        ("torch.zeros_like(x, device='cpu')", r"(?s)'device'.*zeros_like\(input, \*, dtype=None\)"),
        ("(x > 0).where(x, y)", r"(?s)takes a bool condition, not float32.*ops\.where"),
        ("x.to('cuda')", "'cuda' is no dtype"),
        ("x.div(y, rounding_mode='up')", "must be one of None, 'floor', 'trunc'"),
        ("x.round(decimals=y)", "constant integer"),
        ("torch.clamp(x)", "needs a lower or an upper bound"),
        ("torch.max(x, 1)", "max is a reduction"),
        ("F.softmax(x, dim=0)", "softmax is a reduction"),
        ("F.dropout(x, 0.1)", "is random"),
        ("F.prelu(x, y)", "a weight for each channel"),
        ("torch.lgamma(x)", "lgamma cannot be traced"),
        ("torch.ops.aten.relu(x)", "cannot be traced"),
        ("torch.maximum(x, torch.tensor(0.0))", "(?s)not Tensor.*as a parameter"),
        ("torch.ones(1) * x", "not Tensor"),
    ],
)
def test_what_cannot_be_traced_gets_a_clear_error(torch, expression, message):
    with pytest.raises(FusionError, match=message):
        cuwheel.fuse(compiled(expression, torch=torch, F=torch.nn.functional)).source("float32")


def test_work_on_numbers_stays_on_the_host(torch):
    def step(x, y, rate: float, low: float):
        moved = torch.lerp(x, y, 1 - rate).add(y, alpha=torch.sqrt(rate)).clamp(min=low)
        return torch.nn.functional.softplus(moved, low).masked_fill(x > 0, rate) ** 0.5

    assert "double" not in cuwheel.fuse(step).source("bfloat16")
    assert "= sqrt(x0);" in cuwheel.fuse(lambda x: torch.pow(x, 0.5)).source("float32")


def test_an_added_operation_is_a_method_unless_torch_has_one_of_that_name(torch):
    def plain(x, y):
        return x.lerp(y, 0.5).double()

    expected = cuwheel.fuse(plain).graph
    with own_operations():
        for name in ("lerp", "double", "lgamma"):
            ops.register(name, "{0} + 1")
        mine = ops.register("softsign", "{0} - 1")
        assert [node.op for node in cuwheel.fuse(lambda x: x.softsign()).graph.nodes] == [mine]
        assert cuwheel.fuse(plain).graph == expected
        with pytest.raises(FusionError, match="torch's method") as caught:
            cuwheel.fuse(lambda x: x.lgamma()).source("float32")
    assert "ops.lgamma(x)" in caught.value.hint


def test_it_is_known_which_functions_are_methods_too(torch):
    for name in torch_functions.FORMULAS:
        assert torch_functions.is_method(name) == hasattr(torch.Tensor, name), name


def test_modules_and_built_in_functions_fuse_by_themselves(machine, torch):
    nn, x = torch.nn, grid("float32")[0]
    bodies = [nn.Sequential(nn.GELU("tanh"), nn.Hardtanh(0, 2, inplace=True)), torch.tanh]
    bodies += [nn.functional.leaky_relu, functools.partial(nn.functional.gelu, approximate="tanh")]
    results = machine.map(lambda body: launch(machine, body, [x])[0], bodies)
    for body, found in zip(bodies, results, strict=True):
        assert differences(body, found.get(), body(torch.tensor(x)).numpy()) == []
    with pytest.raises(FusionError, match=r"Sequential has the tensor '0\.weight'"):
        cuwheel.fuse(nn.Sequential(nn.PReLU()))
    with pytest.raises(FusionError, match="has the tensor 'running_mean'"):
        cuwheel.fuse(nn.BatchNorm1d(1, affine=False))


def test_the_trace_does_not_depend_on_where_it_first_happens(torch):
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    def traced():
        body = compiled("F.gelu(torch.tanh(x)).add_(y)", torch=torch, F=torch.nn.functional)
        graph = cuwheel.fuse(body).graph
        return str(graph), str(derive(graph, [Argument("float32")] * 2, [0]).graph)

    found = []
    for mode in (torch.no_grad, torch.inference_mode, FakeTensorMode, lambda: torch.device("meta")):
        with mode():
            found.append(traced())
    make_fx(lambda t: found.append(traced()) or -t)(torch.ones(1))
    assert found == [traced()] * 5


def test_a_gradient_that_the_trace_cannot_see_is_refused(torch):
    class Straight(torch.autograd.Function):
        forward = staticmethod(lambda _, x: (x > 0).float())

    @torch.no_grad()
    def step(x, rate):
        return x * (1 - rate)

    for function in (lambda x, y: Straight.apply(x) * y, lambda x, y: step(x, 0.5) * y):
        backward = derive(cuwheel.fuse(function).graph, [Argument("float32")] * 2, [0, 1])
        assert [term.argument for term in backward.terms] == [1]
        assert "write x.detach()" in backward.obstacles[0]
    assert "double" not in cuwheel.fuse(step).source("float32", float)


def test_tracing_imports_neither_library():
    code = (
        "import cuwheel, sys; cuwheel.fuse(lambda x: x.clamp(min=0).mul_(2)).source('float32'); "
        "assert not {'torch', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.gpu
def test_the_activations_of_transformers_and_timm(torch):
    by_name = pytest.importorskip("transformers.activations").ACT2FN
    timm = pytest.importorskip("timm.layers.activations")
    bodies = {name: by_name[name] for name in by_name}
    for name, each in vars(timm).items():
        if getattr(each, "__module__", None) == timm.__name__:
            bodies[f"timm.{name}"] = each() if isinstance(each, type) else each
    x = torch.tensor(FINITE, device="cuda", requires_grad=True)
    refused = []
    for name, body in bodies.items():
        try:
            fused = cuwheel.fuse(body)
        except FusionError:
            refused.append(name)
            continue
        found, expected = ((y, *torch.autograd.grad(y.sum(), x)) for y in (fused(x), body(x)))
        torch.testing.assert_close(found, expected, equal_nan=True, msg=lambda m: f"{name}: {m}")  # noqa: B023
    assert sorted(refused) == ["prelu", "timm.PReLU", "xielu"]  # They have weights.
    assert len(bodies) > 35


@pytest.mark.gpu
def test_dtypes_under_autocast(torch):
    from cuwheel._kernels.fusion.autocast import under_autocast
    from cuwheel._kernels.fusion.variant import TranslationUnit

    x, found, expected = torch.ones(2, dtype=torch.float16, device="cuda"), {}, {}
    operators = {each: compiled(each) for each in ("x ** y", "2 ** x", "2 / x", "x / y", "2 // x")}
    for name, function in (every_function() | operators).items():
        try:
            with torch.autocast("cuda"):
                expected[name] = str(function(x.clone(), x.clone()).dtype)
        except (RuntimeError, TypeError):
            continue
        graph = cuwheel.fuse(function).graph
        variant = TranslationUnit().add(
            "", under_autocast(graph) or graph, [Argument("float16")] * 2
        )
        found[name] = f"torch.{variant.results[0].dtype}"
    assert len(expected) > 190
    assert found == expected
