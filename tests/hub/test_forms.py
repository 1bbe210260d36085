"""The forms that kernels on the Hub have, both loaded and exported."""

import re
from pathlib import Path

import pytest

import cuwheel
from cuwheel.errors import CompileError, ProjectError
from support.needs import has_gpu, need_module

SOURCES = Path(__file__).parent / "sources"
STABLE = SOURCES / "stable/kernels.cu"
NUMBERS = SOURCES / "numbers/numbers.cu"
SHAPE = """\
@torch.library.register_fake(ops.added.default)
def _(x, by, shape):
    return x.new_empty(shape)
"""
TOO_LARGE = (
    "__global__ void k(int* x) { __shared__ int s[1 << 20]; s[*x] = 1; __syncthreads(); *x = *s; }"
)

# PyTorch's own, of the modules that its compiler imports.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def torch():
    need_module("torch")
    import torch

    return torch


@pytest.fixture(scope="module")
def load(export, torch):
    archs = "native" if has_gpu() else "75"
    return lambda *given, **named: cuwheel.load(*given, **{"archs": archs} | named)


@pytest.fixture(scope="module")
def loaded_stable(load, torch):
    ops = load(STABLE, load_cpp_source=True)
    torch.library.register_fake(ops.added.torch_operator())(lambda x, by, shape: x.new_empty(shape))
    return ops


@pytest.fixture(scope="module")
def exported_stable(export, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stable")
    (folder / "shape.py").write_text(SHAPE)
    more = "--cpp", STABLE.with_name("torch_binding.cpp"), "--python", folder / "shape.py"
    return export(STABLE, folder, *more, "--build", name="stable-ops")


@pytest.fixture(scope="module")
def stable(exported_stable, torch):
    """Its operators take CPU tensors too, which the sources serve with a loop."""
    kernel = exported_stable.load()
    as_if_on_a_gpu = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    for name in ("add", "added", "count", "_write_add_", "_write_add_into"):
        operator = getattr(kernel.ops, name).default

        def on_cpu(*given, operator=operator):
            return operator.redispatch(as_if_on_a_gpu, *given)

        torch.library.impl(operator.name(), "cpu", on_cpu)
    return kernel


@pytest.fixture(scope="module")
def exported_numbers(export, tmp_path_factory):
    return export(NUMBERS, tmp_path_factory.mktemp("numbers"), "--build", name="number-ops")


@pytest.fixture(scope="module")
def numbers(exported_numbers):
    return exported_numbers.load()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def x(request, torch):
    torch.compiler.reset()
    return torch.arange(6.0, device=request.param)


@pytest.fixture(params=["loaded_stable", "stable"])
def either(request):
    return request.getfixturevalue(request.param)


def test_stable_functions_run_and_compile(either, torch, x):
    def step(x):
        out = torch.empty_like(x)
        either.add(out, x.sin(), 2.0)
        return either.added(either.add_(out, 3.0), None, [2, 3]) * 2

    assert sorted(either.__all__) == ["add", "add_", "add_into", "added", "count"]
    compiled = torch.compile(step, fullgraph=True, backend="inductor" if x.is_cuda else "aot_eager")
    for function in (step, compiled):
        torch.testing.assert_close(function(x), (x.sin() + 6).view(2, 3) * 2)
    with pytest.raises(RuntimeError, match="the sizes differ"):
        either.add(x[:2], x, 1.0)


def test_stable_operators_pass_opcheck(loaded_stable, stable, torch, x):
    for name, given in [("add", (x.clone(), x, 1.0)), ("add_", (x, 1.0)), ("added", (x, 2, [6]))]:
        torch.library.opcheck(getattr(loaded_stable, name).torch_operator(), given)
        torch.library.opcheck(getattr(stable.ops, name).default, given)


def test_a_stable_export_serves_later_releases(exported_stable):
    exported_stable.check_with_the_kernels_package()
    assert exported_stable.variant.name.startswith("torch-stable-abi210-")
    assert (
        "torch/types.h" not in (exported_stable.folder / "stable_ops_cuda/kernels.cu").read_text()
    )


def test_a_graph_keeps_the_writes_that_the_binding_marks(either, torch, x):
    def step(x):
        extra, one, out = torch.zeros(3, 6, device=x.device).unbind()
        either.count(x, extra, [one])
        either.count(x, None, [one])
        either.add_into(x, out).mul_(2)
        return torch.stack([extra, one, out])

    compiled = torch.compile(step, fullgraph=True, backend="inductor" if x.is_cuda else "aot_eager")
    for function in (step, compiled):
        assert function(x).equal(torch.stack([x + 10, x * 0 + 2, 2 * x + 2]))


def test_a_mark_that_fits_no_function_gets_a_warning(
    load, loaded_stable, export, exported_stable, tmp_path, capsys
):
    load(STABLE, load_cpp_source=True)
    export(STABLE, tmp_path, "--cpp", STABLE.with_name("torch_binding.cpp"))
    warning = (
        "no function fits the schema of lost, so torch.compile may lose a write of add_, added;"
    )
    assert capsys.readouterr().err.count(warning) == 2


@pytest.mark.filterwarnings("ignore:dynamo_pgo")
@pytest.mark.parametrize("grad_mode", ["no_grad", "inference_mode"])
def test_a_graph_writes_to_the_right_part_of_a_storage(either, torch, x, grad_mode):
    def step(tail, first, second):
        part = tail[1:3]
        either.add(part, part, 100.0)
        either.count(first, None, [first, second, second])

    whole = torch.zeros(12, device=x.device)
    with getattr(torch, grad_mode)(), torch.compiler.config.patch(force_disable_caches=True):
        torch.compile(step, fullgraph=True)(x[2:], whole[:2], whole[4:6])
    assert x.tolist() == [0, 1, 2, 103, 104, 5]
    assert whole.tolist() == [1, 1, 0, 0, 2, 2, 0, 0, 0, 0, 0, 0]


def test_a_write_to_a_saved_tensor_is_autograds_error(either, torch, x):
    weight, other = torch.ones_like(x, requires_grad=True), x.clone()
    read, written = (weight * other).sum(), (weight * x).sum()
    either.add(x, other, 1.0)
    read.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        written.backward()
    given = [x.clone() for _ in range(3)]
    either.count(given[0], given[1], given[2:])
    assert [each._version for each in given] == [0, 1, 1]


def test_a_parameter_and_an_inference_tensor_can_be_written(either, torch, x):
    with torch.inference_mode():
        frozen = x.clone()
    for out in (frozen, torch.nn.Parameter(x.clone())):
        either.add(out, x, 1.0)
        assert out.equal(x + 1)
    assert torch.is_grad_enabled()


def test_pytorchs_number_types_have_their_dtypes(load):
    module = load(NUMBERS)
    text = Path(module.__file__).read_text()
    assert set(re.findall(r'pointer\("(\w+)"', text)) == {
        *("bfloat16", "float16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"),
        *("float32", "int32", "uint16"),
    }
    assert "c10::Half by" in module.widen.__doc__


def test_a_bare_operator_counts_only_its_writes(exported_numbers, numbers, torch):
    exported_numbers.check_with_the_kernels_package()
    assert "stable" not in exported_numbers.variant.name
    tensors = [torch.ones(2, dtype=each) for each in (torch.float32, torch.bfloat16, torch.float16)]
    as_if_on_a_gpu = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    with pytest.raises(RuntimeError, match="must be a CUDA tensor"):
        numbers.ops.widen.default.redispatch(as_if_on_a_gpu, *tensors, 1.0, [1], [2])
    assert [each._version for each in tensors] == [1, 0, 0]
    tensors[0].untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="'out' has elements but no memory"):
        numbers.ops.widen.default.redispatch(as_if_on_a_gpu, *tensors, 1.0, [1], [2])


@pytest.mark.gpu
def test_bare_kernels_match_pytorch(load, numbers, torch):
    x, y = torch.randn(2, 32, device="cuda")
    x, y = x.bfloat16(), y.half()
    first, second = torch.zeros(2, 32, device="cuda")
    load(NUMBERS).widen[1, 32](first, x, y, 0.5)
    numbers.widen(second, x, y, 0.5, [1], [32])
    for out in (first, second):
        torch.testing.assert_close(out, x.float() + 0.5 * y.float())
    assert x._version == 0
    torch.library.opcheck(numbers.ops.widen.default, (second.clone(), x, y, 0.5, [1], [32]))

    small = torch.tensor([0.5, -2.0], device="cuda")
    out = torch.empty(2, dtype=torch.float8_e4m3fn, device="cuda")
    numbers.narrow_c10_Float8_e4m3fn(out, small.to(torch.float8_e5m2), [1], [2])
    assert out.float().equal(small)


@pytest.mark.gpu
def test_an_exported_kernel_may_wait_for_its_grid(numbers, torch):
    x = torch.arange(64, dtype=torch.int32, device="cuda")
    expected = x.roll(-1)
    with pytest.raises(RuntimeError, match=r"rotate\(\): too many blocks"):
        numbers.rotate(x, [1 << 20], [1])
    numbers.rotate(x, [64], [1])
    assert x.equal(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "opening",
    ["", "#include <ATen/core/TensorBase.h>\n[[maybe_unused]] static void f(const at::Tensor&) {}"],
    ids=["no header", "ATen"],
)
def test_kernels_with_no_host_function_get_handles(load, opening):
    module = load(source=f"{opening}\n__global__ void fill(at::Half* x) {{ *x = 1; }}")
    assert list(module.KERNELS) == ["fill"]


def test_a_header_under_an_if_changes_nothing(load):
    """PyTorch's macros would take these operators away."""
    opening = "#ifdef WITH_TORCH\n#include <c10/util/Half.h>\n#endif\n#include <cuda_fp16.h>\n"
    assert load(source=opening + "__global__ void twice(__half* x) { *x += *x; }").twice


def test_an_error_of_ptxas_starts_no_second_compile(load, capsys):
    source = (
        f"#include <torch/csrc/stable/tensor.h>\nvoid f(torch::stable::Tensor) {{}}\n{TOO_LARGE}"
    )
    with pytest.raises(CompileError, match="too much shared data"):
        load(source=source, archs="75,80")
    assert "implicit headers" not in capsys.readouterr().err


def test_a_missing_operator_of_half_names_the_flag_for_it(load):
    opening = "#include <torch/headeronly/macros/Macros.h>\n#include <cuda_fp16.h>\n"
    source = opening + "__global__ void twice(__half* x) { *x = *x + *x; }"
    with pytest.raises(CompileError, match=r"hint: .* -U__CUDA_NO_HALF_OPERATORS__"):
        load(source=source)


def test_the_binding_of_a_hub_kernel_is_suggested(load, tmp_path):
    for name in ("relu/cuda/k.cu", "torch-ext/torch_binding.cpp"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    with pytest.raises(ProjectError, match=r"hint: give load_cpp_source.*torch_binding\.cpp"):
        load(tmp_path / "relu/cuda/k.cu", load_cpp_source=True)


def test_of_several_cpp_files_none_is_guessed(load, tmp_path):
    for name in ("k.cu", "one.cpp", "two.cpp"):
        (tmp_path / name).touch()
    with pytest.raises(ProjectError, match=r"(?s)k\.cpp: no such file.*one\.cpp.*two\.cpp"):
        load(tmp_path / "k.cu", load_cpp_source=True)
    with pytest.raises(CompileError, match=r"two\.cpp defines no host function"):
        load(tmp_path / "k.cu", load_cpp_source=tmp_path / "two.cpp")
    with pytest.raises(ProjectError, match=r"not a C\+\+ source"):
        load(tmp_path / "k.cu", load_cpp_source=[tmp_path / "k.cu"])


def test_only_the_kernel_that_waits_for_its_grid_starts_cooperatively(exported_numbers, numbers):
    text = (exported_numbers.folder / "torch-ext/torch_binding.cpp").read_text()
    assert re.findall(r"address_of_(\w+).*Start::cooperative", text) == ["rotate"]
    assert "narrow_c10_Float8_e4m3fn" in numbers.__all__
