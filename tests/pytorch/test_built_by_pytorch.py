"""On Windows and for ROCm, PyTorch's own ``CUDAExtension`` compiles a PyTorch module.

Here that runs on Linux, with the real nvcc, hipify and hipcc.
"""

import importlib.util
import sys
from pathlib import Path

import pytest

from support import torch_sources as sources
from support.needs import need_module, need_program
from support.projects import KERNEL, returning, run
from support.torch_sources import claimed_torch

pytestmark = pytest.mark.slow

AS_ON_WINDOWS = {"_CUWHEEL_AS_ON_ANOTHER_SYSTEM": "1", "CUWHEEL_ARCHS": "80,90+PTX"}
SIZE = "import torch, pkg._C; print(torch.ops.stable_pkg.size(torch.ones(2)))"
TIMES = "import torch, pkg._C; print(int(torch.ops.pkg.times(torch.ones(1))))"
FOR_BOTH_VENDORS = """\
#include "launch.cuh"
__global__ void fill(int* out) { *out = FROM_FLAGS; }
void launch(int* out, cudaStream_t stream) { fill<<<1, 1, 0, stream>>>(out); }
int value() { return is_good(cudaSuccess) * FROM_FLAGS * FROM_DEFINES; }
"""
HEADER = "#include <cuda_runtime.h>\ninline int is_good(cudaError_t error) { return !error; }\n"


@pytest.fixture(autouse=True)
def _tools():
    need_module("torch")
    need_program("ninja")


def torch_for(folder, libraries, **facts):
    """A folder for PYTHONPATH with the installed PyTorch, which says that it is for some GPUs."""
    real, package = Path(importlib.util.find_spec("torch").origin).parent, folder / "site/torch"
    for inner in ("", "lib", "utils"):
        (package / inner).mkdir(parents=True, exist_ok=True)
        for entry in (real / inner).iterdir():
            if entry.name not in ("lib", "utils", "__pycache__"):
                (package / inner / entry.name).symlink_to(entry)
    additions = {
        "version.py": "".join(f"{name} = {value!r}\n" for name, value in facts.items()),
        "utils/cpp_extension.py": "",
    }
    for name, addition in additions.items():
        text = (real / name).read_text().replace("torch.cuda._is_compiled()", "True")
        (package / name).unlink()
        (package / name).write_text(text + addition)
    for name in libraries:
        if not (package / f"lib/lib{name}.so").exists():
            run("gcc", "-shared", "-xc", "/dev/null", "-o", package / f"lib/lib{name}.so")
    return package.parent


def beside(built, site, *library_dirs):
    """The variables for an import. A real build of PyTorch would load its GPU libraries itself."""
    folders = ":".join(map(str, [site / "torch/lib", *library_dirs]))
    return {"PYTHONPATH": f"{built.site}:{site}", "LD_LIBRARY_PATH": folders}


def files_of(project):
    return sorted(path for path in project.root.rglob("*") if "egg-info" not in str(path))


def test_a_module_with_kernels_and_a_library(project, tmp_path, cuda13):
    site = torch_for(tmp_path, ["c10_cuda", "torch_cuda"], cuda="13.0", hip=None)
    project.env = AS_ON_WINDOWS | {"PYTHONPATH": site}
    project.write(
        {
            "_C.cpp": sources.REGISTERED,
            "_cpp/C/op.cu": FOR_BOTH_VENDORS,
            "_cpp/C/op.cpp": 'static_assert(sizeof TEXT == 7, ""); int one(); auto kept = one;',
            "_cpp/C/launch.cuh": HEADER,
            "/one.cpp": returning(1, "one"),
        }
    ).configure("""
        [tool.cuwheel]
        nvcc-flags = ["-DFROM_FLAGS=3", "--use_fast_math"]
        defines = ["FROM_DEFINES=5", 'TEXT="a, $b "']
        libraries = ["pkg.one"]
        shared-libraries."pkg.one".sources = ["one.cpp"]
    """)
    before = files_of(project)
    built = project.build()
    assert files_of(project) == before
    assert built.record["builds"][0]["archs"] == ["sm_80", "sm_90", "compute_90"]
    assert built.output(TIMES, **beside(built, site, cuda13.library("cudart").parent)) == "15"
    other = claimed_torch(tmp_path, "2.77.0", "13.0")
    done = run(sys.executable, "-c", TIMES, env={"PYTHONPATH": f"{built.site}:{other}"}, status=1)
    assert "but the one installed is 2.77.0" in done.stderr


def test_a_cpu_build_of_the_stable_abi(project, editable):
    project.env = AS_ON_WINDOWS
    project.write({"_C.cpp": sources.STABLE, "_cpp/C.cu": KERNEL}).configure("""
        [tool.cuwheel]
        cuda = "none"
        limited-api = "3.11"
        modules."pkg._C".without-cuda = "host-only"
    """)
    built = project.build()
    assert "-cp311-abi3-" in built.wheel.name
    assert built.output(SIZE) == "2"
    assert editable(project)(SIZE) == "2"


def test_under_a_pytorch_for_rocm(project, tmp_path):
    need_program("hipcc")
    site = torch_for(tmp_path, ["c10_hip", "torch_hip"], cuda=None, hip="5.2.0")
    project.env = {"PYTHONPATH": site}
    project.write(
        {
            "_C.cpp": sources.REGISTERED,
            "_cpp/C/op.cu": FOR_BOTH_VENDORS,
            "/include/launch.cuh": HEADER,
        }
    ).configure("""
        [tool.cuwheel]
        archs = "80"
        include-dirs = ["include"]
        nvcc-flags = ["-DFROM_FLAGS=3", "--use_fast_math", "-Xptxas", "-O3"]
        defines = ["FROM_DEFINES=5"]
        cu13.defines = ["FROM_DEFINES=13"]
    """)
    assert "PYTORCH_ROCM_ARCH=gfx90a" in project.failure()
    before = files_of(project)
    built = project.build(env={"PYTORCH_ROCM_ARCH": "gfx90a"})
    assert files_of(project) == before
    assert built.record["builds"] == []
    (binary,) = built.site.glob("pkg/_C/*.so")
    assert b"amdgcn-amd-amdhsa--gfx90a" in binary.read_bytes()
    assert built.output(TIMES, **beside(built, site)) == "15"
    done = run(sys.executable, "-c", TIMES, env={"PYTHONPATH": built.site}, status=1)
    assert "install a PyTorch for ROCm" in done.stderr
