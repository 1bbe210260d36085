"""Wheels of PyTorch extensions, built against the installed PyTorch and imported beside it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import cuwheel
from cuwheel._torch.options import _SYMBOLS
from support import torch_sources as sources
from support.projects import KERNEL, Project, plain_module, run
from support.torch_sources import claimed_torch

pytestmark = pytest.mark.slow

TRY = "try:\n    import {}\nexcept ImportError as error:\n    print(error)"
UNOPTIMISED = '[tool.cuwheel]\ncxx-flags = ["-O0"]\n'
COUNTS_GPUS = """\
#include <c10/cuda/CUDAFunctions.h>
int value() { return c10::cuda::device_count(); }
"""


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory, archs):
    project = Project(tmp_path_factory.mktemp("kinds") / "project").configure(UNOPTIMISED)
    return project.write(
        {
            "_C.cpp": sources.REGISTERED,
            "_cpp/C/kernel.cu": KERNEL,
            "_bound.cpp": sources.PYBIND11,
            "_bound.pyi": "from . import other\nminor: int\n",
            "_ops.cpp": sources.FUNCTIONS,
            "_stable.cpp": sources.STABLE,
            "_gpu.cpp": plain_module("_gpu") + COUNTS_GPUS,
        }
    )


@pytest.fixture(scope="module")
def built(every_kind, archs):
    return every_kind.build(archs=archs)


def test_each_kind_imports_before_torch_and_under_its_own_name(built, torch):
    code = """if True:
        import importlib, pickle, pkg._C, pkg._stable, torch
        from pkg import _bound, _ops
        x = torch.ones(2)
        print(torch.ops.pkg.times(x).tolist(), torch.ops.stable_pkg.size(x))
        print(_bound.twice(x).tolist(), _ops.shifted(x, by=2).tolist(), _bound.minor)
        print(pkg._C.__name__, _bound.twice.__module__, importlib.reload(_bound) is _bound)
        print(pickle.loads(pickle.dumps(_ops.shifted)) is _ops.shifted)
        torch.library.register_fake(_ops.shifted.torch_operator())(lambda x, by: x.new_empty(2))
        print(torch.compile(_ops.shifted, fullgraph=True, backend="eager")(x, 3.0).tolist())
        try:
            _ops.shifted(x, -1)
        except ValueError as error:
            print(error)
    """
    major = float(built.record["builds"][0]["cuda"][:2])
    assert built.output(code).splitlines() == [
        f"{[major, major]} 2",
        f"[2.0, 2.0] [3.0, 3.0] {torch.__version__.split('.')[1]}",
        "pkg._C pkg._bound True",
        "True",
        "[4.0, 4.0]",
        "by is negative",
    ]


def test_the_stub_moves_into_the_package(built):
    assert (built.site / "pkg/_bound/__init__.pyi").read_text().startswith("from .. import other")


def test_code_that_calls_cuda_says_so_under_a_cpu_build(built, torch):
    message = built.output(TRY.format("pkg._gpu") + "\n    assert error.needs_cuda_torch")
    if torch.version.cuda:
        assert message == ""
    else:
        assert "needs a PyTorch with CUDA" in message
        assert torch.__version__ in message
        assert "undefined symbol" not in message


def test_another_pytorch_is_named_with_what_the_wheel_holds(built, torch, tmp_path):
    release = ".".join(torch.__version__.split(".")[:2])
    major = int(built.record["builds"][0]["cuda"][:2])

    def refusal(module, version, cuda):
        path = f"{claimed_torch(tmp_path / module, version, cuda)}:{built.site}"
        return built.output(TRY.format(module), PYTHONPATH=path)

    message = refusal("pkg._C", "2.77.1+cu130", "13.0")
    assert (
        f"pkg._C is built for PyTorch {release}, but the one installed is 2.77.1+cu130" in message
    )
    assert f"pip install 'torch=={release}.*'" in message
    assert f"install one for CUDA {major}" in refusal("pkg._C", f"{release}.0", f"{25 - major}.1")
    assert "PyTorch 2.10 or newer" in refusal("pkg._stable", "2.9.1", None)
    absent = built.output(f"import sys; sys.modules['torch'] = None\n{TRY.format('pkg._C')}")
    assert "none is installed" in absent


def test_nothing_runs_again_and_an_editable_install_loads(every_kind, built, archs, tmp_path):
    assert every_kind.build(archs=archs).ran == []
    project = Project(tmp_path / "project")
    shutil.copytree(every_kind.root, project.root, dirs_exist_ok=True)

    def install():
        project.hook("build_editable", project.output_folder(), settings={"archs": archs})

    install()
    code = "import pkg._bound as m, torch; print(m.twice(torch.ones(1)).item())"
    assert built.output(code, PYTHONPATH=project.root / "src") == "2.0"
    project.write({"_bound.cpp": None})
    install()
    assert not (project.package / "_bound").exists()
    assert (project.package / "_bound.pyi").exists()


def test_a_function_that_nothing_defines_still_fails_the_build(project, archs):
    project.configure(UNOPTIMISED).write({"_m.cpp": sources.LIGHT_MODULE})
    assert "nothing defines\n  value()" in project.failure()


def test_a_shared_library_serves_an_abi3_extension(project, archs):
    project.write({"_C.cpp": sources.REGISTERED, "/kernels/kernel.cu": KERNEL}).configure(
        '[tool.cuwheel]\nlimited-api = "3.11"\nmodules."pkg._C".libraries = ["pkg.kernels"]\n'
        '[tool.cuwheel.shared-libraries."pkg.kernels"]\nsources = ["kernels/*.cu"]'
    )
    built = project.build(archs=archs, cxx_flags="-O0")
    assert "-cp311-abi3-" in built.wheel.name
    assert "torch_python" not in run("readelf", "-d", next(built.site.glob("pkg/_C/*.so"))).stdout
    code = "import pkg._C, torch; print(torch.ops.pkg.times(torch.ones(1)).item())"
    assert float(built.output(code)) > 11


CHECKED_LAUNCHES = """\
#include <c10/cuda/CUDAException.h>
void launch_in_library(int threads);
cudaError_t allocate_in_library(size_t bytes);
__global__ void nothing() {}
void launch(int64_t threads, bool in_library) {
  if (in_library) launch_in_library(threads);
  else nothing<<<1, threads>>>();
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
void allocate(int64_t bytes, bool in_library) {
  void* memory;
  C10_CUDA_CHECK(in_library ? allocate_in_library(bytes) : cudaMalloc(&memory, bytes));
}
"""
CHECKED_OPERATORS = """\
#include <torch/library.h>
void launch(int64_t threads, bool in_library);
void allocate(int64_t bytes, bool in_library);
TORCH_LIBRARY(checked, m) { m.def("launch", launch).def("allocate", allocate); }
"""
LAUNCHING_LIBRARY = """\
__global__ void idle() {}
void launch_in_library(int threads) { idle<<<1, threads>>>(); }
cudaError_t allocate_in_library(size_t bytes) { void* memory; return cudaMalloc(&memory, bytes); }
"""
AFTER_CAUGHT_ERRORS = """\
import pkg._checked, torch
ops = torch.ops.checked
for in_library in (False, True):
    for failing, size in ((ops.allocate, 2**60), (ops.launch, 4096)):
        try:
            failing(size, in_library)
        except RuntimeError:
            print("caught")
        ops.launch(1, False)
        ops.launch(1, True)
torch.cuda.synchronize()
"""


@pytest.fixture(scope="module")
def checking(tmp_path_factory):
    """A module that checks errors with PyTorch, a library that it links, and one it does not."""
    project = Project(tmp_path_factory.mktemp("checking") / "project")
    project.write({"/checked.cu": CHECKED_LAUNCHES, "/operators.cpp": CHECKED_OPERATORS})
    project.write({"/launching.cu": LAUNCHING_LIBRARY, "/apart.cu": KERNEL})
    return project.configure(
        f'{UNOPTIMISED}[tool.cuwheel.modules."pkg._checked"]\n'
        'sources = ["checked.cu", "operators.cpp"]\nlibraries = ["pkg.launching"]\n'
        '[tool.cuwheel.shared-libraries]\n"pkg.launching".sources = ["launching.cu"]\n'
        '"pkg.apart".sources = ["apart.cu"]\n'
    )


def test_only_code_that_calls_pytorchs_cuda_shares_its_runtime(checking, built, archs, torch):
    def shares(binary):
        return "[libcudart.so." in run("readelf", "-d", binary).stdout

    checked = checking.build(archs=archs)
    assert shares(next(checked.site.glob("pkg/_checked/*.so")))
    assert shares(checked.site / "pkg/libpkg.launching.so")
    assert not shares(checked.site / "pkg/libapart.so")
    assert not shares(next(built.site.glob("pkg/_C/*.so")))
    assert checked.record["builds"][0]["shared_libraries"] == ["cudart"]
    if not torch.version.cuda:
        assert "needs a PyTorch with CUDA" in checked.output(TRY.format("pkg._checked"))


@pytest.mark.gpu
def test_a_good_launch_succeeds_after_a_caught_error(checking, archs, tmp_path):
    checked = checking.build(archs=archs)
    driver = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH")}
    assert checked.output(AFTER_CAUGHT_ERRORS, **driver).split() == ["caught"] * 4
    editable = Project(tmp_path / "project")
    shutil.copytree(checking.root, editable.root, dirs_exist_ok=True)
    editable.hook("build_editable", editable.output_folder(), settings={"archs": archs})
    output = checked.output(AFTER_CAUGHT_ERRORS, PYTHONPATH=editable.root / "src", **driver)
    assert output.split() == ["caught"] * 4


@pytest.mark.gpu
def test_a_loaded_function_succeeds_after_a_caught_error(torch):
    source = """\
    #include <ATen/core/Tensor.h>
    #include <c10/cuda/CUDAException.h>
    __global__ void one(float* out) { *out = 1; }
    void fill(at::Tensor x, int64_t bytes) {
      void* memory;
      if (bytes) C10_CUDA_CHECK(cudaMalloc(&memory, bytes));
      one<<<1, 1>>>(x.data_ptr<float>());
      C10_CUDA_KERNEL_LAUNCH_CHECK();
    }
    """
    loaded, x = cuwheel.load(source=source), torch.zeros(1, device="cuda")
    with pytest.raises(RuntimeError, match="out of memory"):
        loaded.fill(x, 2**60)
    loaded.fill(x, 0)
    assert x.item() == 1


def test_a_snapshot_or_another_vendors_build_is_refused_by_name(built, torch):
    release = ".".join(torch.__version__.split(".")[:2])
    code = f"""if True:
        import importlib, torch
        def outcome(module, version, **facts):
            torch.__version__ = version
            vars(torch.version).update({{"__version__": version, "hip": None, "xpu": None}} | facts)
            try:
                importlib.import_module(module)
            except ImportError as error:
                return error
            return "loads"
        print(outcome("pkg._bound", "{release}.0a0+1a2b3c4d5e.nv26.05"))
        print(outcome("pkg._bound", "{release}.0.dev20260101+cpu"))
        print(outcome("pkg._C", "{release}.0+git1a2b", hip="7.2.0"))
        print(outcome("pkg._C", "{release}.0+xpu", xpu="20250301"))
        print(outcome("pkg._stable", "2.77.0a0+git1a2b"))
        print(outcome("pkg._bound", "{release}.1+rocm7.2", hip="7.2.0"))
    """
    ngc, nightly, rocm, xpu, stable, without_kernels = built.output(code).splitlines()
    assert f"ABI of PyTorch {release}, but the one installed is {release}.0a0+1a2b" in ngc
    assert "a nightly or a build from source" in nightly
    assert re.search(r"on NVIDIA's GPUs, but .* \(ROCm\)", rocm)
    assert re.search(r"on NVIDIA's GPUs, but .* \(XPU\)", xpu)
    assert stable == "loads"
    assert without_kernels == "loads"


def test_the_link_check_knows_what_pytorch_exports(torch):
    exported = []
    for name in ("c10", "torch_cpu", "torch_python"):
        library = Path(torch.__path__[0], f"lib/lib{name}.so")
        listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
        exported += re.findall(r" [TDB] (\S+)", listing)
    own = [
        name for name in exported if re.match(r"_Z\w{0,6}?N\w?(2at|3c10|5torch)\d|aoti_|THP", name)
    ]
    assert len(own) > 10_000
    assert [name for name in own if not re.match(_SYMBOLS, name)] == []
