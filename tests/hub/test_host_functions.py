"""at::Tensor functions from a Python file's CUDA_SRC, exported and built once."""

import sysconfig
from functools import partial
from pathlib import Path

import pytest

from cuwheel._kernels.hub.host_binding import host_binding
from cuwheel._kernels.pytorch.binding_marks import chosen_by
from cuwheel._kernels.pytorch.functions import HostCode, HostFunction
from cuwheel._kernels.pytorch.host_types import parse
from cuwheel._kernels.pytorch.operator_schema import operator_fields
from cuwheel.errors import CompileError
from support.needs import need_module, need_nvcc
from support.projects import run

SOURCE = Path(__file__).parent / "sources" / "host_functions.py"


@pytest.fixture(scope="module")
def exported(export, tmp_path_factory):
    return export(SOURCE, tmp_path_factory.mktemp("hub"), "--build", name="host-ops")


@pytest.fixture(scope="module")
def kernel(exported):
    return exported.load()


def test_the_kernels_package_accepts_the_project_and_the_variant(exported):
    exported.check_with_the_kernels_package()


def test_the_copy_needs_no_pybind11_and_names_no_path(exported):
    text = (exported.folder / "host_ops_cuda/kernels.cu").read_text()
    assert "<torch/all.h>" in text
    assert "extension.h" not in text
    assert SOURCE.name not in text


def test_schemas_follow_the_signatures(kernel):
    schemas = (str(getattr(kernel.ops, name).default._schema) for name in kernel.__all__)
    assert [each.partition("::")[2] for each in schemas] == [
        "copy(Tensor from_, Tensor(a!) to) -> ()",
        "mix(Tensor[] all, Tensor? bias, Scalar by, int[]? dims, bool flag) -> Tensor[]",
        "ramp(int[] shape, int start, int? step, ScalarType? dtype, str name_) -> (Tensor, int)",
        "scale(Tensor x, float factor) -> Tensor",
        "scale_into(Tensor(a!) out, Tensor x, float factor) -> ()",
        "twice_(Tensor(a!) self) -> Tensor(a!)",
    ]


def test_the_variant_runs_offline_without_cuwheel(exported):
    code = "print(kernel.ramp([2], 3, 4, torch.int8, 'abc'))"
    assert exported.output_without_cuwheel(code) == "(tensor([7, 7], dtype=torch.int8), 3)"


def test_narrow_integers_are_checked(kernel):
    assert kernel.ramp([1], -3, None, None, "")[0].tolist() == [-3]
    with pytest.raises(ValueError, match="'step' is out of range: 32768"):
        kernel.ramp([1], 0, 2**15, None, "")


def test_a_cpu_tensor_never_reaches_a_kernel(kernel):
    with pytest.raises(NotImplementedError, match="'CPU' backend"):
        kernel.scale(kernel.torch.ones(1), 2)


@pytest.mark.gpu
def test_results_match_pytorch(kernel):
    torch = kernel.torch
    x, out = torch.randn(2, 40, 25, device="cuda")
    assert kernel.scale(x, 3).equal(3 * x)
    kernel.scale_into(out, x, 0.5)
    assert kernel.twice_(out).equal(x)
    kernel.copy(x + 1, out)
    assert out.equal(x + 1)
    assert kernel.mix([x, out], None, 2, [0], True)[0].equal(x.sum(0, True) * 2 + out)
    torch.library.opcheck(kernel.ops.scale_into.default, (out, x, 2.0), test_utils="test_schema")


@pytest.mark.gpu  # Minutes with the full headers, and only a CUDA build of PyTorch has them all.
def test_the_copy_compiles_alone_with_the_builders_flags(exported, kernel, tmp_path):
    include = Path(kernel.torch.__path__[0], "include")
    folders = (include, include / "torch/csrc/api/include", sysconfig.get_path("include"))
    flags = ["-std=c++20", "--expt-relaxed-constexpr", "-DPy_LIMITED_API=3", "-ptx"]
    source = exported.folder / "host_ops_cuda/kernels.cu"
    run(need_nvcc(), *flags, *(f"-I{each}" for each in folders), source, "-o", tmp_path / "out.ptx")
    assert "scale_kernel" in (tmp_path / "out.ptx").read_text()


def test_no_host_function_is_an_error_that_shows_one(refusal, tmp_path):
    need_module("torch")
    (tmp_path / "k.cu").write_text(
        "#include <torch/csrc/stable/tensor.h>\n"
        "static torch::stable::Tensor hidden(torch::stable::Tensor x) { return x; }"
    )
    message = refusal(tmp_path / "k.cu")
    assert "k.cu defines no host function" in message
    assert "expected one such as" in message


def schema_of(result, **parameters):
    """Types are spelled as the compiler reports them."""
    typed = tuple((name, parse(spelling)) for name, spelling in parameters.items())
    function = HostFunction("_Z1f", "f", (), typed, parse(result), False)
    return host_binding([function]).operators[0].schema


@pytest.mark.parametrize(
    "registration",
    [
        'ops.def(SCHEMA); ops.impl("f", &f);',
        'ops.def("f(Tensor x, " OUTPUT ") -> Tensor"); ops.impl("f", &f);',
        'ops.def(#name "(Tensor x, Tensor! y) -> Tensor"); ops.impl(#name, &f);',
        "REGISTER_IN_PLACE(ops, f);",
        'ops.def("other(Tensor x, Tensor! y) -> Tensor"); ops.impl(NAME, &f);',
        'ops.def("g(Tensor! y) -> ()"); ops.impl("g", [](Tensor y) { f(y, y); });',
    ],
)
def test_a_schema_that_cannot_be_read_hides_no_write(registration):
    def function_that_returns(result):
        parameters = tuple((name, parse("at::Tensor const &")) for name in "xy")
        function = HostFunction("_Z1f", "f", (), parameters, parse(result), False)
        text = f"TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {{ {registration} }}"
        return chosen_by(text, HostCode([function], None, [], False))[0].functions[0]

    void, other = function_that_returns("void"), function_that_returns("at::Tensor")
    assert host_binding([void]).operators[0].schema == "f(Tensor(a!) x, Tensor(b!) y) -> ()"
    assert "schema could not be read" in operator_fields(other)["obstacle"]
    with pytest.raises(CompileError, match="schema could not be read"):
        host_binding([other])


def test_the_variant_holds_no_path_of_this_machine(exported, kernel):
    paths = [Path.home(), SOURCE.parent, Path(kernel.torch.__path__[0]), Path(need_nvcc()).parent]
    for file in exported.folder.rglob("*"):
        if file.is_file() and file.suffix != ".pyc":
            assert [each for each in paths if f"{each}/".encode() in file.read_bytes()] == [], file


def test_each_written_tensor_gets_a_mark_of_its_own():
    lists = "std::vector<at::Tensor, std::allocator<at::Tensor> > &"
    schema = schema_of("void", a="at::Tensor", b=lists, c="std::optional<at::Tensor> &")
    assert schema == "f(Tensor(a!) a, Tensor(b!)[] b, Tensor(c!)? c) -> ()"


@pytest.mark.parametrize(
    ("result", "parameters", "message"),
    [
        ("at::Tensor", {"s": "CUstream_st *"}, r"parameter `s` is a CUstream_st \*"),
        ("at::Tensor", {"n": "long int &"}, "parameter `n` is a int64_t&"),
        ("at::Tensor", {"v": "std::vector<int, std::allocator<int> >"}, "std::vector<int>"),
        ("at::Tensor", {"v": "std::vector<long int, Pool<long int> >"}, "parameter `v`"),
        ("c10::ArrayRef<long int>", {"x": "at::Tensor"}, "returns a at::ArrayRef"),
        ("void", {"x": "at::Tensor const &"}, "no tensor is an output"),
        ("at::Tensor &", {"a": "at::Tensor &", "b": "at::Tensor &"}, "which argument it returns"),
    ],
)
def test_no_schema_is_guessed(result, parameters, message):
    with pytest.raises(CompileError, match=message) as caught:
        schema_of(result, **parameters)
    assert caught.value.hint


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_without_a_shape_the_error_says_what_to_write(kernel):
    torch = kernel.torch
    with pytest.raises(Exception, match=r"register_fake\(kernel.ops.scale.default\)"):
        torch.compile(lambda x: kernel.scale(x, 2.0), fullgraph=True)(torch.ones(1))
    ramp = torch.compile(lambda: kernel.ramp([1], 3, 4, None, "")[0] + 1, backend="eager")
    assert ramp().tolist() == [8]


def test_a_write_raises_the_version_counter(kernel):
    torch = kernel.torch
    x, out = torch.ones(1), torch.ones(1)
    kernel.ops.copy.default.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), x, out)
    assert x._version == 0
    assert out._version == 2  # Its call of copy_ counts too.


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
@pytest.mark.filterwarnings("ignore:.*an autograd kernel was not registered")
def test_a_compiled_call_has_its_gradient_or_is_an_error(kernel):
    torch, operator = kernel.torch, kernel.ops.mix.default
    x = torch.ones(2, requires_grad=True)

    def gradient(function, **options):
        torch.compiler.reset()
        result = torch.compile(function, backend="aot_eager", **options)(x)
        return torch.autograd.grad(result.sum(), x)[0].tolist()

    def mixed(x):
        return kernel.mix([x, x], None, 2, [0], True)[0] + x

    def doubled(x):
        return kernel.twice_(x + 1) + x

    def copied(x, copy=kernel.copy):
        out = torch.zeros(2)
        copy(x * 3, out)
        return out + x

    with torch.library._scoped_library(operator.namespace, "FRAGMENT") as library:
        as_if_on_a_gpu = torch.DispatchKeySet(torch.DispatchKey.CUDA)
        for each in (operator, kernel.ops._write_twice_.default, kernel.ops.copy.default):
            library.impl(each, partial(each.redispatch, as_if_on_a_gpu), "CPU")
        torch.library.register_fake(operator, lambda all, *_: [all[1] + 0], lib=library)
        assert gradient(mixed) == [6, 6]
        assert gradient(doubled) == [3, 3]
        assert gradient(copied) == [4, 4]
        with pytest.raises(Exception, match="no gradient for copy"):
            gradient(copied, fullgraph=True)
        with pytest.raises(Exception, match=r"no gradient for \S+copy"):
            gradient(lambda x: copied(x, kernel.ops.copy.default))
        with pytest.raises(Exception, match="no gradient for mix"):
            gradient(mixed, fullgraph=True)
        with torch.no_grad():
            assert torch.compile(mixed, backend="eager", fullgraph=True)(x).tolist() == [6, 6]

        def backward(_, given):
            return [given[0] * 10, given[0]], None, None, None, None

        torch.library.register_autograd(operator, backward, lib=library)
        assert gradient(mixed, fullgraph=True) == [12, 12]
