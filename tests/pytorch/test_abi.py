"""A module fits the PyTorch that it is built against: its snapshot, its symbols, its pybind11."""

import platform
import re
import shutil
from pathlib import Path

import pytest

from cuwheel._toolchain.downloads import kept_download
from cuwheel._torch.exports import (
    COMMON_LIBRARIES,
    CUDA_LIBRARIES,
    exports_name,
)
from cuwheel._torch.installation import headers_name, torch_in
from support.torch_sources import LIGHT_MODULE, claimed_torch

pytestmark = pytest.mark.slow

MACHINE = platform.machine()
WITHOUT_CUDA = '[tool.cuwheel]\ncuda = "none"\ncxx-flags = ["-O0"]\n'


def calling(namespace, declaration, call):
    """A module that declares one of PyTorch's functions itself, to spare the headers."""
    declared = f"namespace {namespace} {{ {declaration}; }}"
    return {"_m.cpp": f"{LIGHT_MODULE}{declared}\nint value() {{ return {namespace}::{call}; }}\n"}


@pytest.fixture
def installed(torch):
    return torch_in(Path(torch.__path__[0]))


@pytest.fixture
def downloaded(installed, tmp_path, monkeypatch):
    """Kept headers of a 2.77: the installed ones, but for the version of pybind11's tables."""
    monkeypatch.setenv("CUWHEEL_TOOLKITS_DIR", str(tmp_path / "toolkits"))

    def fill(folder):
        include = folder / "torch/include"
        shutil.copytree(installed.include_dir / "pybind11", include / "pybind11")
        for name in ("c10", "torch"):
            (include / name).symlink_to(installed.include_dir / name)
        header = include / "pybind11/detail/internals.h"
        header.write_text(
            re.sub(r"(define \w+_INTERNALS_VERSION) \d+", r"\1 77", header.read_text())
        )
        (folder / "torch/version.py").write_text("__version__ = '2.77.0'\ncuda = '13.0'\n")

    return torch_in(kept_download(headers_name("2.77.0", MACHINE), "Headers", fill) / "torch")


def test_a_module_built_against_a_snapshot_loads_under_that_one_alone(project, installed, tmp_path):
    night = f"{installed.release}.0.dev20260101"
    snapshot = claimed_torch(
        tmp_path, f"{night}+cu130", None, installed.include_dir, git_version="1a2b"
    )
    project.write({"_m.cpp": LIGHT_MODULE + "int value() { return 7; }"}).configure(WITHOUT_CUDA)
    code = f"""if True:
        import torch
        for version, commit in [
            ("{installed.release}.0", "1a2b"),
            ("{installed.release}.0.dev20260102+cu130", "3c4d"),
            ("{night}+cu130", "3c4d"),
            ("{night}+cpu", "1a2b"),
        ]:
            torch.__version__, torch.version.git_version = version, commit
            try:
                import pkg._m
                print(pkg._m.get())
            except ImportError as error:
                print(error)
    """
    *refusals, same = project.build({"PYTHONPATH": snapshot}).output(code).splitlines()
    assert len(refusals) == 3
    for refusal in refusals:
        assert f"needs the very ABI of PyTorch {night}+cu130 (commit 1a2b)" in refusal
    assert same == "7"


def test_a_symbol_that_the_installed_pytorch_lacks_stops_the_build(project, installed):
    project.configure(WITHOUT_CUDA).write(
        calling("at", "int get_num_threads()", "get_num_threads()")
    )
    assert project.build().value() >= 1
    project.write(calling("at", "int get_num_threads(long)", "get_num_threads(1)"))
    assert f"{installed} does not define\n  at::get_num_threads(long)" in project.failure()
    project.configure(WITHOUT_CUDA + 'link-flags = ["-Wl,-z,undefs"]').build()


def test_a_cpu_build_refuses_nothing_that_a_cuda_build_has(project):
    project.configure(WITHOUT_CUDA).write(calling("at::cuda", "int warp_size()", "warp_size()"))
    assert "pkg/_m/__init__.py" in project.build().names


def test_the_limited_api_cannot_reach_pytorchs_python_library(project):
    declaration, call = "bool is_numpy_available()", "is_numpy_available()"
    project.configure(WITHOUT_CUDA).write(calling("torch::utils", declaration, call))
    assert project.build().value() in (0, 1)
    assert "is_numpy_available()" in project.failure(**{"limited-api": "3.11"})


def test_downloaded_headers_are_checked_by_their_kept_lists(project, installed, downloaded):
    def fill(folder):
        folder.mkdir()
        for name in (*COMMON_LIBRARIES, *CUDA_LIBRARIES):
            (folder / f"{name}.txt").write_text("_ZN2at4cuda9warp_sizeEv\n")

    project.configure(WITHOUT_CUDA).write(calling("at::cuda", "int warp_sise()", "warp_sise()"))
    project.build(torch="2.77")  # Without the lists, nothing is known.
    kept_download(exports_name(downloaded, MACHINE, with_cuda=True), "Symbols", fill)
    message = project.failure(torch="2.77")
    assert "PyTorch 2.77.0 does not define\n  at::cuda::warp_sise()" in message
    project.write(calling("at::cuda", "int warp_size()", "warp_size()")).build(torch="2.77")


def test_pybind11_modules_share_their_types_under_each_release(project, installed, downloaded):
    project.configure(WITHOUT_CUDA).write(
        {
            "shape.h": "#include <pybind11/pybind11.h>\nstruct Shape { int sides = 7; };\n",
            "_core.cpp": """\
                #include "shape.h"
                PYBIND11_MODULE(_core, m) {
                  pybind11::class_<Shape>(m, "Shape").def(pybind11::init<>());
                }
                """,
            "_ops.cpp": """\
                #include <c10/macros/Macros.h>
                #include "shape.h"
                PYBIND11_MODULE(_ops, m) { m.def("sides", [](Shape& s) { return s.sides; }); }
                """,
        }
    )
    use = "import pkg._ops; print(pkg._ops.sides(pkg._core.Shape()))"
    alone = f"import sys, pkg._core; print('torch' in sys.modules); {use}"
    for_one = project.build()
    assert "pkg/_core.so" in for_one.names
    assert for_one.output(alone).split() == ["False", "7"]
    for_two = project.build(torch=f"{installed.release},2.77")
    assert for_two.output(alone).split() == ["False", "7"]
    under_later = f"import torch; torch.__version__ = '2.77.0'; import pkg._core; {use}"
    assert for_two.output(under_later) == "7"
    without_torch = (
        "import sys; sys.modules['torch'] = None; import pkg._core; print(pkg._core.Shape)"
    )
    assert for_two.output(without_torch) == "<class 'pkg._core.Shape'>"
    for namesake in ("torch.py", "torch/__init__.py"):
        folder = project.output_folder()
        (folder / namesake).parent.mkdir(exist_ok=True)
        (folder / namesake).touch()
        (folder / "version.py").write_text("raise SystemExit('not PyTorch')")
        path = f"{folder}:{for_two.site}"
        assert for_two.output("import pkg._core; print('loads')", PYTHONPATH=path) == "loads"
