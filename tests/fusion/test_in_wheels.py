"""A `_<stem>.fuse.py` in a wheel, and the same functions compiled at their first call."""

import inspect
import struct
import sys
import tarfile
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest

import cuwheel
from cuwheel._kernels.fusion import jit
from cuwheel._kernels.fusion.module_text import fused_module_text
from cuwheel.errors import ProjectError
from fusion.machines import host_runners, play
from fusion.test_calls import axpy, whole_numbers
from fusion.test_in_pytorch import gradients
from support.needs import need_module, need_nvcc
from support.projects import Project, run
from support.standin import Driver, Interface, floats, on_standin, pass_off_cpu_tensors

ACT = '''
import cuwheel
from cuwheel import ops

@cuwheel.fuse
def _gate(a):
    return a * ops.sigmoid(a)

@cuwheel.fuse(dtypes=["float32", "bfloat16"])
def swiglu(a, b):
    """The gated "unit" \\\\ of both."""
    return _gate(a) * b

@cuwheel.fuse(dtypes=["float32", ("float16", int, float)])
def größe(int, n: float, *, limit=float("inf")):
    return ops.minimum(int**1 * n, limit), int > 0
'''


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need_nvcc()
    project = Project(tmp_path_factory.mktemp("act") / "project")
    return project, project.write({"_act.fuse.py": ACT, "py.typed": ""}).build(archs="75")


@pytest.fixture(scope="module")
def act(built, tmp_path_factory):
    folder = built[1].site / "pkg/_act"
    module = types.SimpleNamespace(__path__=[folder], PTX=(folder / "kernels.ptx").read_text())
    return on_standin(module, tmp_path_factory.mktemp("standin"))


def test_it_imports_with_no_compiler_and_no_cuwheel(built):
    wheel = built[1]
    code = "import pkg._act as m; print(m.__all__, m.swiglu.__doc__, '.entry' in m.PTX)"
    printed = run(
        sys.executable, "-S", "-c", code, cwd=wheel.site, env={"PATH": "", "PYTHONPATH": ""}
    )
    names = "['KERNELS', 'PTX', 'swiglu', 'größe']"
    assert printed.stdout == f'{names} The gated "unit" \\ of both. True\n'
    assert "pkg/_act.fuse.py" not in wheel.names
    with zipfile.ZipFile(wheel.wheel) as archive:
        assert b"cuwheel" not in archive.read("pkg-1.0.dist-info/METADATA")


def test_a_call_launches_the_kernel_for_its_dtypes(act, tmp_path):
    driver, halves = Driver(tmp_path), Interface(np.zeros(8, "float16"))
    x, out, signs = Interface(floats()), Interface(floats()), Interface(np.zeros(8, bool))
    assert act.swiglu(x, b=x, out=out) is out
    assert act.größe(halves, 3, out=(halves, signs)) == (halves, signs)
    symbols = [each["symbol"] for each in driver.launches]
    assert symbols == ["fused_swiglu_float32", "fused_gr_e_float16"]
    pointers = [struct.pack("Q", each.address) for each in (halves, halves, signs)]
    assert driver.arguments[1:] == [*pointers, struct.pack("f", 3), struct.pack("f", np.inf)]
    assert list(inspect.signature(act.größe).parameters) == ["int", "n", "limit", "out"]


def test_a_built_function_has_gradients_and_compiles(built, tmp_path, monkeypatch):
    need_module("torch")
    import torch

    cuda, _ = fused_module_text(built[0].root / "src/pkg/_act.fuse.py", Path("_act.fuse.py"))
    folder = built[1].site / "pkg/_act"
    module = types.SimpleNamespace(__path__=[folder], PTX=(folder / "kernels.ptx").read_text())
    act, driver = on_standin(module, tmp_path), Driver(tmp_path)
    runners = host_runners(cuda, list(act.KERNELS), tmp_path)
    driver.after_launch(lambda: play(driver.launches[-1], runners))
    pass_off_cpu_tensors(torch, monkeypatch)

    a, b = torch.randn(4, 6, requires_grad=True), torch.randn(6, requires_grad=True)
    expected = gradients(lambda a, b: a * a.sigmoid() * b, a, b)
    for function in (act.swiglu, torch.compile(act.swiglu, fullgraph=True, backend="aot_eager")):
        torch.testing.assert_close(gradients(function, a, b), expected)
        torch.testing.assert_close(gradients(function, a.detach(), b)[1], expected[1][1:])
    found = gradients(lambda a: act.größe(a, 2, limit=1)[0], a)
    torch.testing.assert_close(found, gradients(lambda a: (a * 2).clamp(max=1), a))
    torch.set_autocast_enabled("cuda", True)
    try:
        assert act.größe(a.half(), 2)[0].dtype == torch.float32
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert act.größe(a.half(), 2)[0].dtype == torch.float16
    torch.library.opcheck(act.swiglu.torch_operator(a, b), (a, b))
    with pytest.raises(ValueError, match="no second derivative was built"):
        torch.autograd.grad(act.swiglu(a, b).sum(), a, create_graph=True)


def test_other_dtypes_are_refused_with_those_that_were_built(act):
    x = Interface(floats())
    with pytest.raises(TypeError, match=r"not built for \(a: float32, b: Python float\), only for"):
        act.swiglu(x, 2.0)
    with pytest.raises(TypeError, match=r"\(a: bfloat16, b: bfloat16\)\. Add to its dtypes"):
        act.swiglu(x, Interface(np.zeros(8)))


def test_mypy_knows_the_parameters(built):
    need_module("mypy")
    code = """from pkg._act import größe
class Array:
    def __dlpack__(self, *args: object, **keywords: object) -> object: ...
a, b = größe(Array(), 2.0)
größe(Array(), "two")
größe(None, 2.0)
"""
    report = run(sys.executable, "-m", "mypy", "--strict", "-c", code, cwd=built[1].site, status=1)
    assert "<string>:5: error: Argument 2" in report.stdout
    assert "<string>:6: error: Argument 1" in report.stdout
    assert "Found 2 errors" in report.stdout


def test_only_a_change_of_the_kernels_compiles_again(built):
    project = built[0]
    assert project.write({"_act.fuse.py": ACT + "# a remark\n"}).build(archs="75").ran == []
    small = 'import cuwheel\nswiglu = cuwheel.fuse(lambda a, b: a > b, dtypes=["float32"])'
    project.write({"_act.fuse.py": small})
    assert "nvcc _act.fuse.cu" in project.build(archs="75").ran
    with tarfile.open(project.sdist()) as sdist:
        assert "pkg-1.0/src/pkg/_act.fuse.py" in sdist.getnames()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            ACT.replace("_gate(a) * b", "a if a > 0 else b"),
            "fuse.py:12: swiglu: a fused function can",
        ),
        (ACT.replace("_gate(a) * b", "a * isinstance(b, float)"), "_act.fuse.py:12)"),
        (ACT.replace("return _gate(a) * b", "a *= b; return a"), "would write to the array 'a'"),
        (ACT.replace("_gate", "gate"), "gate names no dtypes"),
        ("from . import helpers", "can import only cuwheel"),
        ("import cuwheel", "there is no @cuwheel.fuse"),
    ],
    ids=["branch", "type", "write", "no dtypes", "import", "empty"],
)
def test_a_fault_in_the_file_is_told_with_its_place(project, text, message):
    need_nvcc()
    assert message in project.write({"_act.fuse.py": text}).failure(archs="75")


def test_an_operation_is_known_only_to_the_file_that_registers_it(tmp_path, monkeypatch):
    def cuda(start):
        use = '@cuwheel.fuse(dtypes=["float32"])\ndef f(x): return ops.mine(x)\n'
        (tmp_path / "_a.fuse.py").write_text(
            f"import cuwheel\nfrom cuwheel import ops\n{start}\n{use}"
        )
        return fused_module_text(tmp_path / "_a.fuse.py", Path("_a.fuse.py"))[0]

    register = 'from cuwheel import ops; ops.register("mine", "{0} + 41")'
    (tmp_path / "shared_operations.py").write_text(register)
    monkeypatch.syspath_prepend(tmp_path)
    for start in (register, "import shared_operations", "import shared_operations"):
        assert "+ 41" in cuda(start)
        assert "mine" not in cuwheel.ops.names()
    with pytest.raises(ProjectError, match="division by zero"):
        cuda(f"{register}; 1 / 0")
    with pytest.raises(ProjectError, match="no elementwise operation 'mine'"):
        cuda("")
    with pytest.raises(ProjectError, match=r"cannot import name 'nothing'[^\n]*$"):
        cuda("from cuwheel import nothing")


def test_a_first_call_compiles_and_a_second_does_not(_host, monkeypatch, tmp_path):
    monkeypatch.setattr(jit, "runtime", lambda: _host.runtime)
    monkeypatch.setenv("CUWHEEL_ARCHS", "75")
    driver, x = Driver(tmp_path), Interface(floats())
    driver.library.standin_declare(b"fused_first_float32", 0, None)

    @cuwheel.fuse
    def first(x, scale):
        return x * scale

    first(x, 0.5, out=x)
    monkeypatch.setenv("CUWHEEL_ARCHS", "no arch at all")
    first(x, 2, out=x)
    assert len(driver.launches) == 2
    assert len(driver.calls("cuLibraryLoadData")) == 1


@pytest.mark.gpu
def test_the_wheel_computes_on_a_gpu(project, torch):
    pytest.importorskip("cupy")
    text = f"import cuwheel\n{inspect.getsource(axpy)}"
    text += 'axpy = cuwheel.fuse(axpy, dtypes=[(float, "float16", "float16")])'
    wheel = project.write({"_act.fuse.py": text}).build(archs="native")
    x = whole_numbers(3, 16, dtype="float16")
    code = f"""
import sys; sys.modules["cuwheel"] = None
import cupy, pkg._act
x = cupy.array({x.tolist()}, "float16")
print(pkg._act.axpy(2, x, x[0]).tolist())
"""
    assert wheel.output(code) == str(axpy(2, x, x[0]).tolist())
    code = """
import sys; sys.modules["cuwheel"] = None
import torch, pkg._act
x, y = (torch.ones(n, dtype=torch.half, device="cuda", requires_grad=True) for n in [(3, 2), (2,)])
for function in (pkg._act.axpy, torch.compile(pkg._act.axpy, fullgraph=True)):
    function(5, x, y).sum().backward()
print(x.grad[0].tolist(), y.grad.tolist())
"""
    assert wheel.output(code) == "[10.0, 10.0] [6.0, 6.0]"
