"""cuwheel.load of at::Tensor functions. Most run on CPU tensors, which the binding treats alike."""

import inspect
import sys
import weakref
from pathlib import Path

import pytest

import cuwheel
from cuwheel._kernels import core
from cuwheel._kernels.pytorch.extension import extension_target
from cuwheel._kernels.pytorch.imported_torch import installation
from cuwheel._kernels.request import make_request
from cuwheel.errors import CompileError, ProjectError
from support.projects import run

SOURCE = Path(__file__).parent / "sources" / "everything.cu"
LAUNCHER = """
__global__ void touch(float* x) { *x = 1; }
int answer(float* x) { if (x) touch<<<1, 1>>>(x); return 42; }
"""


@pytest.fixture(scope="module")
def ops(archs):
    return cuwheel.load(SOURCE, archs=archs)


@pytest.fixture
def x(torch):
    return torch.arange(6.0).reshape(2, 3)


def test_binds_the_external_functions_that_have_a_tensor(ops):
    assert set(ops.__all__) == {
        *("_private", "affine", "describe", "fail", "fill", "größe", "nested", "numbers"),
        *("reversed", "scale", "shift_at_Tensor", "shift_int64_t", "total", "twice_", "zeros"),
        *("grow", "square", "square_into"),
    }
    assert all(callable(getattr(ops, name)) for name in ops.__all__)


def test_signatures_come_through_macros_and_typedefs(ops):
    assert str(inspect.signature(ops.affine)) == "(x, lambda_, bias)"
    assert "const std::optional<at::Tensor>& bias" in ops.affine.__doc__


def test_a_function_that_cannot_be_bound_says_why(ops):
    with pytest.raises(AttributeError, match="parameter `stream` is a CUstream_st"):
        ops.on_stream  # noqa: B018


def test_arguments_go_by_position_or_keyword(ops, x):
    assert ops.affine(x, 2, None).equal(2 * x)
    assert ops.affine(bias=x, lambda_=0.5, x=x).equal(1.5 * x)


def test_overloads_and_namespaces(ops, x):
    assert ops.shift_int64_t(x, 1).equal(x + 1)
    assert ops.shift_at_Tensor(x, x).equal(x + x)
    assert ops.größe(x) == 6


def test_a_scalar_keeps_its_kind(ops, torch):
    flags = torch.ones(1, dtype=torch.bool)
    dtypes = [ops.affine(flags, value, None).dtype for value in (True, 2, 2.0, 2j)]
    assert dtypes == [torch.bool, torch.int64, torch.float32, torch.complex64]


def test_tensors_are_passed_and_returned_without_copies(ops, x):
    assert ops.fill(x, 3) is None
    assert ops.twice_(x) is x
    assert x.eq(6).all()


def test_lists_optionals_dtypes_and_devices(ops, torch, x):
    assert ops.total(x, None, False, None).equal(x.sum())
    summed = ops.total(x, (1,), True, torch.float64)
    assert summed.tolist() == [[3], [12]]
    assert summed.dtype == torch.float64
    made = ops.zeros(x.shape, torch.device("meta"))
    assert made.shape == (2, 3)
    assert made.dtype == torch.int32
    assert made.device.type == "meta"
    assert [id(each) for each in ops.reversed([x, summed])] == [id(summed), id(x)]
    assert ops.reversed([]) == []


def test_tuples_strings_and_nesting(ops, torch, x):
    described = ("ä\0CPUFloatType>", [2, 3], torch.float32, torch.device("cpu"), 15.0)
    assert ops.describe(x, "ä\0", ">") == described
    assert ops.nested([None, x], (1, [True, False])) == (x, 2)
    assert ops.nested([None], (0, [])) == (None, None)


def test_numbers_at_their_limits(ops, x):
    for given in [(-128, -(2**31), 0, -(2**63), -0.1, False), (127, 1, 2**64 - 1, 7, 1e300, True)]:
        assert ops.numbers(x, *given) == given


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("tiny", 128, OverflowError),
        ("plain", 2**31, OverflowError),
        ("size", -1, OverflowError),
        ("wide", 2**63, OverflowError),
        ("plain", 1.5, TypeError),
        ("real", "1", TypeError),
        ("flag", "no", TypeError),
        ("arg0", [1.0], TypeError),
    ],
)
def test_a_wrong_argument_is_named(ops, x, name, value, error):
    given = {"arg0": x, "tiny": 0, "plain": 0, "size": 0, "wide": 0, "real": 0, "flag": False}
    with pytest.raises(error, match=rf"numbers\(\): argument '{name}'"):
        ops.numbers(**given | {name: value})


def test_a_wrong_item_or_count_is_refused(ops, x):
    for call, message in [
        (lambda: ops.reversed([x, 1]), r"must be list\[Tensor\]"),
        (lambda: ops.nested([x], (0,)), r"must be tuple\[int64, list\[bool\]\]"),
        (lambda: ops.fill(x), "missing the argument 'value'"),
        (lambda: ops.fill(x, 1, 2), "takes 2 arguments, not 3"),
        (lambda: ops.fill(x, 1, out=x), "two values for argument 'out'"),
        (lambda: ops.fill(x, 1, colour=x), "unexpected argument 'colour'"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


@pytest.mark.parametrize(
    ("kind", "error", "message"),
    [
        (0, RuntimeError, "^plain failure$"),
        (1, ValueError, "^wrong value$"),
        (2, IndexError, "^wrong index$"),
        (3, RuntimeError, "^standard failure$"),
        (4, RuntimeError, "threw something"),
    ],
)
def test_exceptions_become_pytorchs(ops, x, kind, error, message):
    with pytest.raises(error, match=message):
        ops.fail(x, kind)


def test_no_tensor_is_leaked(ops, torch):
    given = torch.ones(3)
    results = [ops.affine(given, 2, given), *ops.reversed([given]), ops.nested([given], (0, []))[0]]
    with pytest.raises(TypeError):
        ops.reversed([given, None])
    with pytest.raises(RuntimeError):
        ops.fail(given, 0)
    watched = [weakref.ref(each) for each in results]
    del given, results
    assert [each() for each in watched] == [None] * 3


def test_autograd_sees_the_calls_inside(ops, torch):
    weight = torch.nn.Parameter(torch.ones(2))
    ops.affine(weight, 3, None).sum().backward()
    assert weight.grad.tolist() == [3, 3]


def test_a_launch_works_or_says_that_pytorch_has_no_cuda(ops, torch, x):
    if torch.cuda.is_available():
        assert ops.scale(x.cuda(), 2).cpu().equal(2 * x)
    else:
        with pytest.raises(RuntimeError, match=r"(?i)cpu build|driver|no cuda"):
            ops.scale(x, 2)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_launches_follow_the_stream_into_a_graph(ops, torch, dtype):
    x = torch.zeros(10_000, device="cuda", dtype=getattr(torch, dtype))
    ops.scale(x, 2)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ops.scale(x, 2)
    x.normal_()
    graph.replay()
    assert y.equal(2 * x)


def test_a_second_load_compiles_nothing(ops, archs, monkeypatch):
    monkeypatch.setattr("cuwheel._engine.processes.Processes.start", None)
    assert cuwheel.load(SOURCE, archs=archs) is ops


def test_a_cpp_of_declarations_chooses_the_functions(ops, archs, x):
    chosen = cuwheel.load(SOURCE, archs=archs, load_cpp_source=True)
    assert chosen.__all__ == ["fill"]
    chosen.fill(x, 1)
    assert x.eq(1).all()


@pytest.mark.slow
def test_a_cpp_with_its_own_module_gets_the_full_headers_once(archs, tmp_path, x, monkeypatch):
    (tmp_path / "k.cu").write_text(LAUNCHER)
    (tmp_path / "k.cpp").write_text(
        "int answer(float*);\n"
        "struct Plan { at::Tensor run(at::Tensor x) { return x + 1; } };\n"
        "PYBIND11_MODULE(any_name, m) {\n"
        '  py::class_<Plan>(m, "Plan").def(py::init<>()).def("run", &Plan::run);\n'
        '  m.def("size", [] { return 2; });\n'
        '  m.def("f", [](at::Tensor x) { return torch::nn::functional::relu(x) + answer(0); });\n'
        "}"
    )
    monkeypatch.setenv("CXXFLAGS", "-O0")
    module = cuwheel.load(tmp_path / "k.cu", archs=archs, load_cpp_source=True)
    assert module.f(x).equal(x + 42)
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    assert torch.compile(lambda x: module.f(x) + 1, backend="eager")(x).equal(x + 43)
    for trace in (lambda: make_fx(lambda x: module.f(x))(x), lambda: torch.jit.trace(module.f, x)):
        with pytest.raises(RuntimeError, match=r"f\(\) cannot be traced"):
            trace()
    plan = module.Plan()
    assert plan.run(x).equal(x + 1)
    with pytest.raises(RuntimeError, match=r"run\(\) cannot be traced"):
        make_fx(lambda x: plan.run(x))(x)
    assert make_fx(lambda x: module.f.__wrapped__(x) * module.size())(x)(x).equal(2 * x + 84)
    monkeypatch.setattr("cuwheel._engine.processes.Processes.start", None)
    assert cuwheel.load(tmp_path / "k.cu", archs=archs, load_cpp_source=True) is module


def test_a_declaration_that_nothing_defines_is_named(archs, tmp_path):
    (tmp_path / "k.cu").write_text(LAUNCHER)
    (tmp_path / "k.cpp").write_text(
        "#include <torch/csrc/stable/tensor.h>\n"
        "int answer(int);\n"
        "int f(torch::stable::Tensor) { return answer(0); }"
    )
    with pytest.raises(CompileError, match=r"nothing defines answer\(int\)"):
        cuwheel.load(tmp_path / "k.cu", archs=archs, load_cpp_source=True)


def test_no_function_is_an_error_that_shows_one(archs, tmp_path):
    (tmp_path / "k.cu").write_text(LAUNCHER)
    (tmp_path / "k.cpp").write_text("int answer(float*);")
    with pytest.raises(CompileError, match=r"(?s)k\.cpp defines no host function.*expected one"):
        cuwheel.load(tmp_path / "k.cu", archs=archs, load_cpp_source=True)


def test_a_source_with_no_include_gets_the_headers_of_load_inline(archs):
    """Compiling them takes a minute, which the export of host functions spends already."""
    request = make_request(core.current_settings(), source="at::Tensor f();", archs=archs)
    toolchain = core.local_toolchain(request.settings, installation())
    with core.open_stage() as stage:
        objects = extension_target(toolchain, stage, request).links[0]
        [step] = core.steps_of(objects, toolchain, stage)
        prelude = stage.read_text(step.command[step.command.index("-include") + 1])
    assert prelude.startswith("#include <torch/types.h>")


def test_a_compile_error_shows_the_users_line(archs, tmp_path):
    (tmp_path / "k.cu").write_text('// one\n#include "absent.h"\nat::Tensor f();')
    with pytest.raises(CompileError, match=rf"{tmp_path}/k\.cu:2:"):
        cuwheel.load(tmp_path / "k.cu", archs=archs)


def test_a_missing_cpp_is_named(archs, tmp_path):
    (tmp_path / "k.cu").write_text(LAUNCHER)
    with pytest.raises(ProjectError, match=r"k\.cpp: no such file"):
        cuwheel.load(tmp_path / "k.cu", archs=archs, load_cpp_source=True)
    with pytest.raises(ProjectError, match="needs a path"):
        cuwheel.load(source=LAUNCHER, archs=archs, load_cpp_source=True)


def test_pytorch_is_imported_only_when_used_and_its_absence_is_explained():
    code = """
import sys, cuwheel, cuwheel.torch, cuwheel._cli.export, cuwheel._cli.new_kernel
assert "torch" not in sys.modules
sys.modules["torch"] = None
cuwheel.load(source="at::Tensor f();", archs=75)
"""
    assert "install cuwheel[torch]" in run(sys.executable, "-c", code, status=1).stderr
