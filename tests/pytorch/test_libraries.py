"""Shared libraries that use PyTorch, and modules that are found by their files."""

import re
import sys

import pytest

from cuwheel._settings.values import OLDEST_TORCH
from support import torch_sources as sources
from support.needs import need_module
from support.projects import KERNEL, Project, cuwheel, plain_module, returning, run
from support.torch_sources import claimed_torch

pytestmark = pytest.mark.slow

SETTINGS = """\
[tool.cuwheel]
cxx-flags = ["-O0"]
libraries = ["pkg.core"]
shared-libraries."pkg.core".sources = ["core/*"]
"""
# Both modules must see the one tensor.
CORE = """\
#include <ATen/core/Tensor.h>
#include <torch/version.h>
at::Tensor& kept() { static auto* tensor = new at::Tensor; return *tensor; }
int size_and_minor() { return 100 * kept().numel() + TORCH_VERSION_MINOR; }
"""
KEEPS = """\
#include <ATen/core/Tensor.h>
#include <torch/library.h>
at::Tensor& kept();
static void keep(const at::Tensor& x) { kept() = x; }
TORCH_LIBRARY(pkg, m) { m.def("keep", keep); }
"""
FINDS = """\
import importlib.machinery, os, pathlib, torch
def by_spec():
    spec = importlib.machinery.PathFinder().find_spec("_C", [os.path.dirname(__file__)])
    torch.ops.load_library(spec.origin)
def by_glob():
    (file,) = pathlib.Path(__file__).parent.glob("_C*.so")
    torch.ops.load_library(file)
"""
USE = """
torch.ops.pkg.keep(torch.ones(3))
import pkg._m
print(pkg._m.get())
"""


@pytest.fixture(scope="module")
def sharing(tmp_path_factory, archs):
    project = Project(tmp_path_factory.mktemp("sharing") / "project").configure(SETTINGS)
    reads_no_torch = plain_module() + "int size_and_minor();\n" + returning("size_and_minor()")
    return project.write(
        {
            "/core/core.cpp": CORE,
            "/core/kernel.cu": KERNEL.replace("value", "runtime"),
            "_C.cpp": KEEPS,
            "_m.cpp": reads_no_torch,
            "__init__.py": FINDS,
        }
    )


@pytest.fixture(scope="module")
def minor(torch):
    return int(torch.__version__.split(".")[1])


@pytest.fixture(scope="module")
def built(sharing, archs, minor):
    need_module("remotezip")
    cuwheel("toolkit", "install", "--torch", OLDEST_TORCH)
    return sharing.build(archs=archs, torch=f"{OLDEST_TORCH},2.{minor}")


def test_modules_share_the_library_of_the_installed_release(built, minor):
    assert built.output(f"import torch, pkg._C{USE}") == str(300 + minor)
    libraries = {name for name in built.names if "/lib" in name}
    stems = ("gpu_code", f"torch2_{OLDEST_TORCH.minor}", f"torch2_{minor}")
    assert libraries == {f"pkg/libpkg.core.{stem}.so" for stem in stems}


@pytest.mark.parametrize(
    "start",
    [
        "pkg.by_spec()",
        "pkg.by_glob()",
        "pkg.by_spec(); pkg.by_glob(); import pkg._C",
        "import pkg._C; pkg.by_glob(); torch.ops.load_library(pkg._C.__file__)",
        "t = threading.Thread(target=pkg.by_spec); t.start(); t.join()",
    ],
)
def test_load_library_takes_the_file_that_a_search_finds(built, minor, start):
    assert built.output(f"import threading, torch, pkg\n{start}{USE}") == str(300 + minor)


def test_no_python_code_runs_while_the_dynamic_loader_holds_its_lock(built):
    code = """if True:
        import sys, torch, pkg
        pkg.by_spec()
        print("pkg._C" in sys.modules, hasattr(torch.ops.pkg, "keep"))
    """
    assert built.output(code) == "False True"


def test_load_library_under_another_pytorch_gives_the_imports_error(built, tmp_path):
    path = f"{claimed_torch(tmp_path, '2.13.0a0', '13.0')}:{built.site}"
    code = "import ctypes, torch, sys; ctypes.CDLL(sys.argv[1])"
    file = built.binary("pkg/_C/__init__")
    done = run(sys.executable, "-Pc", code, file, env={"PYTHONPATH": path}, status=1)
    assert "ImportError: pkg._C " in done.stderr
    assert "the one installed is 2.13.0a0" in done.stderr


def test_both_work_in_an_editable_install(sharing, built, archs, minor, tmp_path):
    sharing.hook("build_editable", tmp_path, settings={"archs": archs, "rebuild": "false"})
    code = f"import torch, pkg; pkg.by_spec(); pkg.by_glob(){USE}"
    done = run(sys.executable, "-c", code, cwd=sharing.package.parent)
    assert done.stdout.strip() == str(300 + minor)


def test_a_library_on_the_stable_abi_has_one_binary(project, archs):
    # The types of that ABI are hidden, and so is a function on them unless it says otherwise.
    size = '__attribute__((visibility("default"))) int64_t size(const torch::stable::Tensor& x)'
    module = re.sub(r"static int64_t size.*", f"{size};", sources.STABLE)
    library = f"#include <torch/csrc/stable/tensor.h>\n{size} {{ return x.numel(); }}"
    project.write({"_C.cpp": module, "/core/core.cpp": library})
    built = project.configure(f'dependencies = ["torch>=2.10"]\n{SETTINGS}').build()
    binaries = {name for name in built.names if name.endswith(".so")}
    assert binaries == {"pkg/libpkg.core.torch2_10_on.so", "pkg/_C/torch2_10_on.so"}
    code = "import torch, pkg._C; print(torch.ops.stable_pkg.size(torch.ones(4)))"
    assert built.output(code) == "4"
