"""Loaded host functions under torch.compile and PyTorch's other tracers."""

import copy
import pickle
from pathlib import Path

import pytest

import cuwheel

SOURCE = Path(__file__).parent / "sources" / "everything.cu"

# PyTorch's own, of torch.jit and of the modules that its compiler imports.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def ops(archs, torch):
    """Only `square` and `affine` are given a shape, and `shift_int64_t` must never be."""
    ops = cuwheel.load(SOURCE, archs=archs)
    torch.library.register_fake(ops.square.torch_operator())(lambda x: torch.empty_like(x))
    torch.library.register_fake(ops.affine.torch_operator())(lambda x, *_: torch.empty_like(x))
    return ops


@pytest.fixture
def x(torch):
    torch.compiler.reset()
    return torch.arange(6.0)


@pytest.fixture
def whole(torch):
    return lambda function, **options: torch.compile(
        function, fullgraph=True, **{"backend": "aot_eager"} | options
    )


def test_the_first_call_may_be_a_compiled_one(ops, torch, whole, x):
    def step(x):
        out = torch.empty_like(x)
        ops.square_into(out, offset=x.shape[0], x=x)
        return ops.twice_(out).add_(1), out

    compiled = whole(step, dynamic=True)
    assert [each.tolist() for each in compiled(x)] == [(2 * (x * x + 6) + 1).tolist()] * 2
    with torch.compiler.set_stance("fail_on_recompile"):
        assert compiled(torch.ones(9))[0].tolist() == [21] * 9


def test_a_function_with_a_shape_is_one_node(ops, whole, x):
    assert whole(lambda x: ops.affine(ops.square(x), 2, bias=None) + 1)(x).equal(2 * x * x + 1)
    assert whole(ops.square)(x).equal(x * x)


def test_the_operators_pass_opcheck(ops, torch, x):
    for function, given in [
        (ops.square, (x,)),
        (ops.square_into, (x.clone(), x, 1)),
        (ops.affine, (x, 2.5, x)),
        (ops.fill, (x, 1)),
        (ops.twice_, (x,)),
    ]:
        torch.library.opcheck(function.torch_operator(), given)


def test_every_function_has_an_operator_or_says_why(ops, torch, x):
    with pytest.raises(RuntimeError, match=r"nested cannot be traced.*no tuple"):
        ops.nested.torch_operator()
    operators = {n: getattr(ops, n).torch_operator() for n in ops.__all__ if n != "nested"}
    assert operators["größe"](x) == 6
    assert operators["total"](x, [0], True, torch.float64).tolist() == [15]
    assert operators["zeros"]([2], torch.device("cpu")).tolist() == [0, 0]
    assert operators["square"] is ops.square.torch_operator()


def test_without_a_shape_the_error_says_what_to_write(ops, torch, whole, x):
    advice = r"register_fake\(shift_int64_t.torch_operator\(\)\)"
    with pytest.raises(Exception, match=advice):
        whole(lambda x: ops.shift_int64_t(x, 1))(x)
    with torch._subclasses.FakeTensorMode() as mode, pytest.raises(RuntimeError, match=advice):
        ops.shift_int64_t(mode.from_tensor(x), 1)


def test_what_no_graph_can_hold_runs_between_graphs_with_its_gradient(ops, torch, whole, x):
    def step(x):
        y = ops.shift_int64_t(x.sin(), 1)
        ops.twice_(y)
        return y.sum()

    x.requires_grad_()
    torch.compile(step, backend="aot_eager")(x).backward()
    torch.testing.assert_close(x.grad, 2 * x.cos())
    with pytest.raises(Exception, match="no gradient for what twice_ writes"):
        whole(lambda x: ops.twice_(x + 1))(x)
    with pytest.raises(TypeError, match="missing the argument 'value'"):
        torch.compile(lambda x: ops.fill(x), backend="eager")(x)


def test_an_autograd_function_gives_a_compiled_call_its_gradient(ops, torch, whole, x):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return ops.square(x)

        @staticmethod
        def backward(ctx, gradient):
            return ops.affine(gradient * ctx.saved_tensors[0], 2, None)

    whole(lambda x: Square.apply(x).sum())(x.requires_grad_()).backward()
    assert x.grad.equal(2 * x)


@pytest.mark.parametrize("tracer", ["real", "symbolic", "pre_dispatch", "jit", "export"])
def test_a_trace_holds_the_call(ops, torch, x, tracer):
    from torch.fx.experimental.proxy_tensor import make_fx

    class Step(torch.nn.Module):
        def forward(self, x):
            out = torch.empty_like(x)
            ops.square_into(out, ops.square(x), 1)
            return ops.twice_(out) + 1

    traced = {
        "jit": lambda: torch.jit.trace(Step(), x),
        "export": lambda: torch.export.export(Step(), (x,), strict=False).module(),
        "pre_dispatch": lambda: make_fx(Step(), pre_dispatch=True)(x),
    }.get(tracer, lambda: make_fx(Step(), tracing_mode=tracer)(x))()
    assert traced(x + 1).equal(2 * ((x + 1) ** 4 + 1) + 1)


def test_a_fake_tensor_never_reaches_the_function(ops, torch, x):
    fake = torch._subclasses.FakeTensorMode().from_tensor(x)
    assert ops.square(x=fake).shape == x.shape
    with pytest.raises(RuntimeError, match="register_fake"):
        ops.reversed([fake])


def test_a_mode_that_only_watches_sees_the_calls_inside(ops, torch, x):
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, given=(), named=None):
            seen.append(function.name())
            return function(*given, **named or {})

    with Watch():
        ops.twice_(x)
    assert seen == ["aten::mul_.Scalar"]


def test_an_operator_refuses_what_its_schema_hides(ops, x):
    with pytest.raises(RuntimeError, match="grow resized an argument"):
        ops.grow.torch_operator()(x)
    with pytest.raises(RuntimeError, match="alias"):
        ops.reversed.torch_operator()([x])


def test_a_function_is_copied_by_name_and_binds_to_no_instance(ops, x):
    assert pickle.loads(pickle.dumps(ops.square)) is copy.deepcopy(ops.square) is ops.square
    holder = type("Holder", (), {"square": ops.square})()
    assert holder.square(x).equal(x * x)


def test_a_plain_call_raises_only_the_version_of_a_known_output(ops, x):
    filled, by_value = x.clone(), x.clone()
    ops.fill(filled, 1)
    ops.square_into(by_value, x, 0)
    ops.twice_(x)
    assert [each._version for each in (filled, by_value, x)] == [2, 0, 1]  # fill_ and mul_ count.
