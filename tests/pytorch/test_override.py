"""cuwheel.torch.override and cuwheel new-kernel, on CPU tensors unless marked."""

import threading
from pathlib import Path

import pytest

import cuwheel
from cuwheel._cli.main import main
from cuwheel.errors import CompileError, ProjectError

BROKEN_CUDA = '#include "absent.h"\n'


def implement(root, folder, body="return args[0].new_full((1,), 7)", version="v1"):
    file = root / folder / f"{folder}_implementation_{version}.py"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"import torch\ndef {folder}_kernel_impl(*args, **kwargs):\n    {body}\n")
    return file


def new_kernel(root, operator):
    assert main(["new-kernel", operator, "-o", str(root)]) == 0


def override(root, **options):
    return cuwheel.torch.override(root, device="cpu", **options)


@pytest.fixture
def x(torch):
    return torch.tensor([-1.0, 2.0])


@pytest.mark.parametrize(
    ("folder", "operator"),
    [
        ("add__Tensor", "add.Tensor"),
        ("add___Tensor", "add_.Tensor"),
        ("relu", "relu"),
        ("relu__default", "relu"),
        ("relu_", "relu_"),
        ("relu___default", "relu_"),
        ("sum__dim_IntList", "sum.dim_IntList"),
        ("_softmax__default", "_softmax"),
        ("__and____Tensor", "__and__.Tensor"),
    ],
)
def test_a_folder_names_its_operator(torch, tmp_path, folder, operator):
    file = implement(tmp_path, folder)
    with override(tmp_path) as active:
        assert active == {f"aten::{operator}": file}


def test_an_override_lasts_for_the_block_even_if_that_fails(tmp_path, x, recwarn):
    implement(tmp_path, "relu")
    with pytest.raises(KeyError), override(tmp_path):
        assert x.relu().tolist() == [7]
        raise KeyError
    assert x.relu().tolist() == [0, 2]
    assert not recwarn


def test_overrides_nest_and_can_call_what_they_replace(tmp_path, x):
    implement(tmp_path, "neg", "return torch.neg(args[0]) * 10")
    with override(tmp_path):
        with override(tmp_path):
            assert (-x).tolist() == [100, -200]
        assert (-x).tolist() == [10, -20]
    assert (-x).tolist() == [1, -2]


def test_another_thread_is_not_taken_for_a_call_from_inside(tmp_path, torch, x):
    implement(tmp_path, "neg", "getattr(args[0], 'hook', int)(); return args[0] * 0")
    seen = []
    thread = threading.Thread(target=lambda: seen.append(-torch.ones(1)))
    x.hook = lambda: (thread.start(), thread.join())
    with override(tmp_path):
        x.neg()
    assert seen[0].tolist() == [0]


def test_numbers_promote_as_they_do_without_the_override(tmp_path, torch):
    implement(tmp_path, "mul__Tensor", "return torch.mul(*args)")
    dtypes = (torch.bool, torch.uint8, torch.int32, torch.float16, torch.float64)
    tensors = [torch.full(shape, 3).to(dtype) for dtype in dtypes for shape in ((), (2,))]
    pairs = [(tensor, number) for tensor in tensors for number in (True, 7, 0.1, 2j)]
    pairs = [pair for pair in pairs if (pair[0].dtype, pair[1]) != (torch.float16, 2j)]
    pairs.append((torch.full((2,), 1e-3, dtype=torch.float16), 1e6))
    pairs.append((torch.tensor(0.25, dtype=torch.float16), 65536.0))
    expected = [tensor * number for tensor, number in pairs]
    with override(tmp_path):
        results = [tensor * number for tensor, number in pairs]
    torch.testing.assert_close(results, expected)


def test_autograd_goes_on_working(tmp_path, x):
    implement(tmp_path, "sin", "return args[0] * 0")
    x.requires_grad_()
    with override(tmp_path):
        y = x.sin()
        y.sum().backward()
    assert y.tolist() == [0, 0]
    assert x.grad.equal(x.cos())


def test_the_highest_version_is_used_and_an_edit_is_seen(tmp_path, x):
    implement(tmp_path, "relu", "raise AssertionError", "v9")
    for value in (1, 2):
        implement(tmp_path, "relu", f"return args[0].new_full((1,), {value})", "v10")
        with override(tmp_path):
            assert x.relu().tolist() == [value]


def test_by_default_python_serves_the_device_that_is_there(tmp_path, torch, x):
    implement(tmp_path, "relu")
    with cuwheel.torch.override(tmp_path):
        assert x.to("cuda" if torch.cuda.is_available() else "cpu").relu().tolist() == [7]


def test_an_error_in_a_call_names_the_operator(tmp_path, x):
    implement(tmp_path, "relu", "raise ValueError('no')")
    with override(tmp_path), pytest.raises(ValueError, match="in the override of aten::relu"):
        x.relu()


@pytest.fixture
def faulty(tmp_path):
    """Folders that fail, each with what its report must say, beside a good one for relu."""
    implement(tmp_path, "relu")
    implement(tmp_path, "add__tensor")
    implement(tmp_path, "relu__default")
    implement(tmp_path, "cos").write_text("def broken(:")
    implement(tmp_path, "sin").write_text("import absent_module")
    implement(tmp_path, "tan").write_text("def other(): ...")
    implement(tmp_path, "exp").with_suffix(".cu").touch()
    implement(tmp_path, "log").rename(tmp_path / "log" / "kernel.py")
    for name in ("abs", "neg"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}_implementation_v1.cu").write_text(BROKEN_CUDA)
    return [
        "add__tensor: 'add__tensor' is not an ATen operator\nhint: did you mean add",
        "relu__default: relu is also aten::relu",
        "cos: cos_implementation_v1.py failed to import",
        "No module named 'absent_module'",
        "tan: tan_implementation_v1.py defines no function tan_kernel_impl",
        "exp: exp_implementation_v1.cu and exp_implementation_v1.py have the same version",
        "log: no file is named log_implementation_v1.cu",
        "abs_implementation_v1.cu:1:",
        "neg_implementation_v1.cu:1:",
    ]


def test_every_failure_is_reported_and_nothing_is_registered(faulty, tmp_path, archs, x):
    with pytest.raises(CompileError) as caught, override(tmp_path, archs=archs):
        pytest.fail("the block ran")
    assert [report for report in faulty if report not in str(caught.value)] == []
    assert x.relu().tolist() == [0, 2]


def test_failures_can_be_skipped_but_not_silently(faulty, tmp_path, archs, x, capsys):
    (tmp_path / "tanh").mkdir()
    with override(tmp_path, archs=archs, skip_failed=True) as active:
        assert list(active) == ["aten::relu"]
        assert x.relu().tolist() == [7]
    warnings = capsys.readouterr().err
    assert [report for report in [*faulty, "override, in tanh"] if report not in warnings] == []


def test_a_wrong_root_or_device_is_an_error(torch, tmp_path):
    for root, device, message in [
        (tmp_path / "absent", None, "no such folder"),
        (tmp_path, None, "holds no implementation"),
        (tmp_path, "tpu", "not valid"),
    ]:
        with pytest.raises(ProjectError, match=message):
            cuwheel.torch.override(root, device=device).__enter__()


def test_compiled_code_gets_the_schemas_arguments(tmp_path, archs, torch, x):
    """The other folder's failure does not stop this compile."""
    file = tmp_path / "sub__Tensor" / "sub__Tensor_implementation_v1.cu"
    file.parent.mkdir()
    file.write_text(
        "#include <ATen/core/Tensor.h>\n"
        "at::Tensor f(at::Tensor a, at::Tensor b) { return a.maximum(b); }"
    )
    (tmp_path / "abs").mkdir()
    (tmp_path / "abs" / "abs_implementation_v1.cu").write_text(BROKEN_CUDA)
    with override(tmp_path, archs=archs, skip_failed=True):
        assert (x - x.neg()).tolist() == [1, 2]
        assert (x - 1).tolist() == [-2, 1]
        with pytest.raises(TypeError, match="no parameter for alpha=3"):
            torch.sub(x, x, alpha=3)


def test_a_function_that_does_not_fit_the_schema_is_refused(torch):
    from cuwheel._kernels.pytorch.aten_operators import find_operator
    from cuwheel._kernels.pytorch.dispatching import positional

    operator = find_operator("sum.dim_IntList")
    for function in (lambda x: 0, lambda a, b, c, d, e: 0):
        with pytest.raises(ProjectError, match=r"does not fit aten::sum\.dim_IntList"):
            positional(operator, function)
    call = positional(operator, lambda x, dim, keep, dtype: (x, dim, keep, dtype))
    assert call("x", [0], dtype="d") == ("x", [0], False, "d")


@pytest.mark.parametrize(
    "spelling", ["aten::add.Tensor", "torch.ops.aten.add.Tensor", "add__Tensor"]
)
def test_new_kernel_takes_any_spelling_and_overwrites_nothing(torch, tmp_path, capsys, spelling):
    new_kernel(tmp_path, spelling)
    file = Path(capsys.readouterr().out.strip())
    assert file == tmp_path / "add__Tensor" / "add__Tensor_implementation_v1.cu"
    file.write_text("mine")
    with pytest.raises(SystemExit):
        new_kernel(tmp_path, spelling)
    assert "exists" in capsys.readouterr().err
    assert file.read_text() == "mine"


@pytest.mark.parametrize("name", ["add.tensor", "ad.Tensor", "../add.Tensor"])
def test_new_kernel_suggests_the_operator_that_was_meant(torch, tmp_path, capsys, name):
    with pytest.raises(SystemExit):
        new_kernel(tmp_path, name)
    assert "add.Tensor" in capsys.readouterr().err.partition("hint:")[2]
    assert not any(tmp_path.iterdir())


def test_python_starters_work(tmp_path, torch, x):
    for operator in ("empty_like", "random_.from", "index.Tensor"):
        new_kernel(tmp_path, operator)
    with override(tmp_path) as active:
        assert {file.suffix for file in active.values()} == {".py"}
        assert torch.empty_like(x).random_(3, 4).tolist() == [3, 3]
        assert x[x > 0].tolist() == [2]


@pytest.mark.gpu
def test_compiled_starters_match_pytorch(tmp_path, torch):
    calls = {
        "add.Tensor": lambda x: [torch.add(x, x, alpha=3), x + x[0], x + 1, x.half() + x],
        "add_.Tensor": lambda x: x.clone().add_(x, alpha=-0.5),
        "relu": lambda x: [x.relu(), x.t().relu(), x[:0].relu()],
        "mul.out": lambda x: torch.mul(x, x, out=torch.empty_like(x)),
        "max.dim": lambda x: tuple(x.max(1)),
        "sum.dim_IntList": lambda x: x.sum((0,), dtype=torch.float64),
        "constant_pad_nd": lambda x: torch.constant_pad_nd(x, (1, 2), 5),
        "cat": lambda x: torch.cat([x, x], 1),
    }
    x = torch.randn(33, 70, device="cuda")
    expected = [call(x) for call in calls.values()]
    for operator in calls:
        new_kernel(tmp_path, operator)
    with cuwheel.torch.override(tmp_path) as active:
        assert [file.suffix for file in active.values()] == [".cu"] * len(calls)
        with torch.profiler.profile() as profile:
            results = [call(x) for call in calls.values()]
            torch.cuda.synchronize()
    torch.testing.assert_close(results, expected)
    assert sum(event.name.startswith("elementwise(") for event in profile.events()) == 3
