"""PyTorch's real package for Windows builds a module under Wine.

The module keeps to the stable ABI, which is C, since MinGW cannot link with MSVC's C++.
"""

import os
import shutil

import pytest

from support import torch_sources as sources
from support.projects import KERNEL
from support.windows_projects import windows_packages

pytestmark = pytest.mark.slow

PACKAGES = ["torch==2.13.0", "filelock", "typing_extensions"]
WITH_A_KERNEL = sources.STABLE.replace("x.numel()", "x.numel() + value()").replace(
    "static int64_t", "int value();\nstatic int64_t"
)
SIZE = "import torch, pkg._C; print(torch.ops.stable_pkg.size(torch.ones(2)))"


@pytest.fixture
def cpu_torch(project, run_folder):
    project.env["KMP_AFFINITY"] = "disabled"  # Wine lacks a function that OpenMP would call.
    return windows_packages(run_folder, "torch", PACKAGES)


def test_a_module_for_the_cpu(project, cpu_torch):
    text = 'static_assert(sizeof TEXT == 5, "");\n'
    project.write({"_C.cpp": sources.STABLE + text})
    project.configure("[tool.cuwheel]\ndefines = ['TEXT=\"a, b\"']")
    project.sites.append(cpu_torch)
    site, _ = project.installed()
    done = project.python_for_windows("-c", SIZE, sites=[site, cpu_torch])
    assert done.stdout.strip() == "2"


def test_a_module_with_a_kernel(project, cpu_torch, nvcc_13, tmp_path):
    """PyPI has no PyTorch with CUDA for Windows, so this one only says that it has."""
    package = tmp_path / "for cuda/torch"
    shutil.copytree(cpu_torch / "torch", package, copy_function=os.link)
    version = (package / "version.py").read_text()
    (package / "version.py").unlink()
    (package / "version.py").write_text(f"{version}\ncuda = '13.0'\n")
    for name in ("c10_cuda", "torch_cuda"):
        (package / f"lib/{name}.lib").write_text("!<arch>\n")
    kernel = KERNEL.replace("version / 1000", "sizeof TEXT * CUDART_VERSION / 1000")
    project.write({"_C.cpp": WITH_A_KERNEL, "_cpp/C.cu": '#include "own.h"\n' + kernel})
    project.write({"/my headers/own.h": ""})
    past_32_kb = [f"A_MACRO_WITH_A_LONG_NAME_{'X' * 60}_{number}" for number in range(400)]
    defines = ['TEXT="a, b"', *past_32_kb]
    project.configure(f"[tool.cuwheel]\ninclude-dirs = ['my headers']\ndefines = {defines}")
    project.sites += [package.parent, cpu_torch, nvcc_13]
    site, _ = project.installed()
    done = project.python_for_windows("-c", SIZE, sites=[site, cpu_torch, nvcc_13])
    assert done.stdout.strip() == "67"
