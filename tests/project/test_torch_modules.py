"""Which modules are PyTorch extensions, and what their builds choose. Nothing is compiled."""

import sys
from pathlib import Path

import pytest

from cuwheel._settings.configuration import Configuration, read_pyproject
from cuwheel._settings.values import TorchRelease
from cuwheel._torch.chosen_releases import FOR_EVERY_MAJOR
from cuwheel._torch.extension import Torch
from cuwheel._torch.extension.reading import Entry
from cuwheel.errors import ProjectError
from support import torch_sources as sources
from support.environments import make_venv
from support.in_process import as_the_build_sees
from support.projects import KERNEL, run
from support.torch_sources import claimed_torch

TORCH = "#include <torch/extension.h>\n"
MODULE = "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}\n"


def seen(project):
    configuration = Configuration(read_pyproject(project.root))
    (module,) = as_the_build_sees(project, configuration).modules
    if module.binding is not Torch:
        return module.binding.name
    return Torch.use_in(module, project.root.joinpath, configuration.settings())


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"_C.cpp": TORCH + MODULE}, Entry.PYBIND11),
        ({"_C.cpp": f"\ufeff{TORCH}{MODULE}".replace("\n", "\r\n").encode()}, Entry.PYBIND11),
        ({"_C.cpp": MODULE, "_cpp/C/op.cu": '#  include "ATen/ATen.h"'}, Entry.PYBIND11),
        (
            {"_C.cpp": f'#include "a.h"\n{MODULE}', "a.h": f"#ifndef A\n#define A\n{TORCH}#endif"},
            Entry.PYBIND11,
        ),
        ({"_C.cpp": sources.REGISTERED}, Entry.EMPTY),
        ({"_C.cpp": f"{TORCH}PyObject* PyInit__C() {{}}"}, Entry.OWN),
        ({"_C.cpp": sources.FUNCTIONS}, Entry.GENERATED),
        ({"_ops.cu": "at::Tensor same(at::Tensor x) { return x; }"}, Entry.GENERATED),
        ({"_ops.cu": sources.REGISTERED}, Entry.GENERATED),
        ({"_ops.cu": sources.STABLE}, Entry.EMPTY),
        ({"_C.cpp": f"#include /* all */ \\\n  <torch/extension.h>\n{MODULE}"}, Entry.PYBIND11),
        # These built before there was a row for PyTorch, and must build the same.
        ({"_C.cpp": f"// {TORCH}/*\n{TORCH}*/{MODULE}"}, "pybind11"),
        ({"_C.cpp": f'auto text = R"--(\n{TORCH})--";\n{MODULE}'}, "pybind11"),
        ({"_C.cpp": f"#ifdef WITH_TORCH\n{TORCH}#endif\n{MODULE}"}, "pybind11"),
        ({"_C.cpp": f'#include "c10/half.h"\n{MODULE}', "c10/half.h": ""}, "pybind11"),
        ({"_ops.cu": f"#if 0\nat::Tensor f();\n#endif\n// at::Tensor\n{KERNEL}"}, "kernels"),
    ],
)
def test_the_sources_show_the_binding(project, files, expected):
    use = seen(project.write(files))
    assert getattr(use, "entry", use) == expected


def test_a_project_that_names_the_headers_itself_keeps_its_binding(project):
    project.write({"_C.cpp": TORCH + MODULE})
    assert (
        seen(project.configure('[tool.cuwheel]\ninclude-dirs = ["/x/torch/include"]')) == "pybind11"
    )


def test_only_the_sources_that_reach_a_header_are_compiled_for_each_release(project):
    files = {"_cpp/C/a.cu": KERNEL, "_cpp/C/b.cpp": '#include "b.h"', "_cpp/C/b.h": TORCH}
    readers = seen(project.write({"_C.cpp": TORCH + MODULE, **files})).readers
    assert {file.name for file in readers} == {"_C.cpp", "b.cpp"}


@pytest.mark.parametrize(
    ("start", "settings", "minor"),
    [
        ("", "", None),
        ("", 'defines = ["TORCH_TARGET_VERSION=0x020b000000000000"]', 11),
        ("", 'cxx-flags = ["-DTORCH_TARGET_VERSION=0x20C000000000000ULL"]', 12),
        ("#define TORCH_TARGET_VERSION TORCH_VERSION_2_10_0\n", "", 10),
        ("#define TORCH_TARGET_VERSION 0x020b'0000'0000'0000\n", "", 11),
        ("#define TORCH_TARGET_VERSION (((0ULL + 2) << 56) | \\\n ((0ULL + 11) << 48))\n", "", 11),
    ],
)
def test_the_stable_abi_and_its_target_version_are_read(project, start, settings, minor):
    project.write({"_C.cpp": start + sources.STABLE}).configure(f"[tool.cuwheel]\n{settings}")
    use = seen(project)
    assert use.is_stable
    assert use.target_version == (TorchRelease(2, minor) if minor else None)


def test_one_other_header_ends_the_stable_abi_and_a_bad_version_is_named(project):
    assert not seen(project.write({"_C.cpp": TORCH + sources.STABLE})).is_stable
    with pytest.raises(ProjectError, match=r"TORCH_TARGET_VERSION=2\.10"):
        seen(project.configure('[tool.cuwheel]\ndefines = ["TORCH_TARGET_VERSION=2.10"]'))


@pytest.fixture
def beside(project, tmp_path):
    def use(version, cuda):
        project.env["PYTHONPATH"] = claimed_torch(tmp_path, version, cuda, tmp_path)
        return project

    project.write({"_C.cpp": sources.REGISTERED, "_cpp/C/kernel.cu": KERNEL})
    return use


@pytest.mark.parametrize(("version", "cuda"), [("2.10.0+cu126", "12.6"), ("2.11.0", "13.0")])
def test_the_toolkit_follows_pytorch_and_another_major_is_refused(
    beside, cuda12, cuda13, version, cuda
):
    project, other = beside(version, cuda), str(25 - int(cuda[:2]))
    assert project.plan()["cuda"][:2] == cuda[:2]
    message = project.failure(cuda=other)
    assert f"CUDA {other} was asked for, but PyTorch {version} is built for CUDA {cuda}" in message
    assert f"-C torch={version[:4]}" in message
    assert project.plan("-C", f"cuda={other}", "-C", f"torch={version[:4]}")["cuda"][:2] == other


def test_optional_cuda_is_left_out_beside_a_cpu_build(beside, cuda13):
    project = beside("2.13.0+cpu", None).configure(
        '[tool.cuwheel]\ncuda = "optional"\nmodules."pkg._C".without-cuda = "host-only"'
    )
    assert "a CPU build, since PyTorch 2.13.0+cpu has no CUDA" in project.plan_log()


def test_a_plain_build_is_compared_with_the_requirement(beside, cuda13):
    project = beside("2.13.0", "13.0")
    assert "could never load" in project.configure('dependencies = ["torch<2.13"]').failure()
    assert "2.13 alone" in project.configure('dependencies = ["torch<2.14"]').plan_log()
    assert "warning" not in project.configure('dependencies = ["torch==2.13.*"]').plan_log()


@pytest.mark.parametrize(
    ("code", "is_served"),
    [
        ('torch.ops.load_library(next(here.glob("_C*.so")))', True),
        ('torch.ops.load_library(find_spec(f"{name}_cuda").origin)', True),
        ('from . import _C\n  # torch.ops.load_library(next(here.glob("_C*.so")))', False),
        ('from . import _C\ntorch.ops.load_library("libother.so")', False),
        ("print(find_spec('numpy').origin)", False),
    ],
)
def test_only_code_that_looks_for_the_binary_gets_a_file_to_find(beside, cuda13, code, is_served):
    steps = beside("2.13.0", "13.0").write({"__init__.py": code}).plan()["steps"]
    assert any("for load_library" in step["step"] for step in steps) == is_served


LIBRARY = '[tool.cuwheel.shared-libraries."pkg.core"]\nsources = ["core.cpp"]\n'


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({}, LIBRARY, "it uses PyTorch, and no module links it"),
        (
            {"_p.pyx": ""},
            LIBRARY + '[tool.cuwheel.modules."pkg._p"]\nlibraries = ["pkg.core"]',
            "a cython module cannot choose among those",
        ),
        ({}, LIBRARY + 'binding = "pybind11"', "a library is not bound to Python"),
        (
            {"_D.cpp": sources.REGISTERED},
            '[tool.cuwheel.modules."pkg._D"]\nlibraries = ["pkg._C"]',
            'under [tool.cuwheel.shared-libraries."pkg.core"]',
        ),
    ],
)
def test_a_library_that_could_not_be_loaded_is_refused(beside, files, settings, message):
    project = beside("2.13.0", "13.0").write({"/core.cpp": TORCH, **files}).configure(settings)
    assert message in project.failure()


def test_pytorchs_variable_narrows_the_projects_archs_and_no_others(beside, cuda13):
    project = beside("2.13.0", "13.0").configure('[tool.cuwheel]\narchs = "80,86,90,120"')
    project.env["TORCH_CUDA_ARCH_LIST"] = "8.9 9.0"
    assert project.plan()["archs"] == ["sm_86", "sm_90"]
    assert project.plan("-C", "gpus=12.1")["archs"] == ["sm_120"]
    assert project.plan("-C", "archs=75,100")["archs"] == ["sm_75", "sm_100"]
    as_in_a_merge = project.plan(f"-C{FOR_EVERY_MAJOR}=none")
    assert as_in_a_merge["archs"] == ["sm_80", "sm_86", "sm_90", "sm_120"]


def test_an_sdist_keeps_a_package_that_holds_only_the_module(beside, cuda13):
    project = beside("2.13.0", "13.0")
    project.write({"/ext.cpp": sources.REGISTERED, "/src/knn/.gitkeep": ""})
    project.configure('[tool.cuwheel.modules."knn._C"]\nsources = ["ext.cpp"]')
    assert "knn._C" in [module["name"] for module in project.unpacked_sdist().plan()["modules"]]


def test_what_cannot_work_is_refused_with_the_remedy(beside, cuda13):
    assert "install 2.10 or newer" in beside("2.9.1", "13.0").failure()
    project = beside("2.13.0", "13.0")
    assert "cuwheel toolkit install --torch 2.77" in project.failure(torch="2.77")
    project.write({"_C/__init__.py": ""})
    assert "_C/ is in the way of pkg._C" in project.failure()
    project.write({"_C/__init__.py": None, "_C.cpp": sources.PYBIND11})
    assert "TORCH_LIBRARY" in project.failure(**{"limited-api": "3.11"})


def test_kernels_in_a_library_are_not_built_for_another_vendors_pytorch(project, tmp_path, cuda13):
    project.write({"_C.cpp": sources.REGISTERED, "/kernel.cu": KERNEL}).configure(
        '[tool.cuwheel]\nmodules."pkg._C".libraries = ["pkg.kernels"]\n'
        'shared-libraries."pkg.kernels".sources = ["kernel.cu"]'
    )
    project.env["PYTHONPATH"] = claimed_torch(tmp_path, "2.13.0", None, tmp_path, xpu="2025")
    assert "could never load under PyTorch 2.13.0, which is for XPU" in project.failure()


def test_a_named_release_is_never_an_installed_snapshot(beside, cuda13):
    message = beside("2.77.0a0+git1a2b", "13.0").failure(torch="2.77")
    assert "cuwheel toolkit install --torch 2.77" in message


def test_an_isolated_build_asks_for_pytorch_only_where_it_finds_none(project, tmp_path):
    project.write({"_C.cpp": sources.REGISTERED}).configure('dependencies = ["torch>=2.12"]')
    backend = Path(sys.modules["cuwheel"].__file__).parents[1]
    users = make_venv(tmp_path / "users", "setuptools", "packaging")
    run(users, "-m", "venv", "--without-pip", tmp_path / "isolated")
    (site,) = tmp_path.glob("users/lib/*/site-packages")
    libraries = tmp_path / "libraries"
    libraries.mkdir()
    for entry in site.iterdir():
        (libraries / entry.name).symlink_to(entry)
    project.python = tmp_path / "isolated/bin/python"
    project.env = {
        "PYTHONPATH": f"{backend}:{libraries}",
        "VIRTUAL_ENV": None,
        "CONDA_PREFIX": None,
    }
    assert project.requirements() == ["torch>=2.12"]
    assert project.requirements(torch="2.12") == []
    (site / "torch").symlink_to(claimed_torch(tmp_path, "2.12.0", None) / "torch")
    assert project.requirements() == []
