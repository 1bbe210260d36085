"""A kept setup.py: it is told the toolkit, and what its commands write is built."""

import os
import shutil

import pytest

from support.environments import pypi_packages, without_toolkits
from support.projects import KERNEL, plain_module, returning, run

USES_NVCC = """\
import os, pathlib, shutil, subprocess, tempfile
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

home = os.environ["CUDA_HOME"]
from_nvcc = pathlib.Path(shutil.which("nvcc")).resolve().parents[1]
assert home == os.environ["CUDA_PATH"] == str(from_nvcc)
assert os.environ["CUDACXX"] == f"{home}/bin/nvcc"

class WithNvcc(build_ext):
    def build_extension(self, extension):
        with tempfile.TemporaryDirectory() as folder:
            nvcc = ["nvcc", "-Xcompiler", "-fPIC", "-Wno-deprecated-gpu-targets"]
            subprocess.run([*nvcc, "-c", "k.cu", "-o", f"{folder}/k.o"], check=True)
            subprocess.run([*nvcc, "-shared", f"{folder}/k.o", "-o", f"{folder}/k.so"], check=True)
            extension.extra_objects = [f"{folder}/k.o"]
            super().build_extension(extension)

theirs = Extension(
    "pkg._theirs",
    ["theirs.cpp"],
    include_dirs=[f"{home}/include"],
    library_dirs=[f"{home}/lib64"],
    runtime_library_dirs=[f"{home}/lib64"],
    libraries=["cudart"],
)
setup(ext_modules=[theirs], cmdclass={"build_ext": WithNvcc})
"""
CUDA_FILES = {
    "/setup.py": USES_NVCC,
    "/k.cu": KERNEL,
    "/theirs.cpp": "#include <cuda_runtime.h>\n" + plain_module("_theirs"),
}

WRITES = """\
import pathlib
from setuptools import setup
from setuptools.command.build_py import build_py

def write(files):
    for name, text in files.items():
        path = pathlib.Path("src/pkg", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

class Writing(build_py):
    def run(self):
        write({before!r})
        super().run()
        write({after!r})

setup(cmdclass={{"build_py": Writing}})
"""


@pytest.fixture
def own_cache(project, tmp_path, cuda12):
    """The folders that stand for toolkits go here, and not into the user's cache."""
    project.env = {"XDG_CACHE_HOME": tmp_path / "xdg", "CUDA_HOME": cuda12.root}
    return project


def test_it_builds_with_the_toolkit_that_was_asked_for(own_cache):
    own_cache.env |= {"CUDA_HOME": None, "CUDA_PATH": own_cache.env["CUDA_HOME"]}
    built = own_cache.write(CUDA_FILES).build(cuda="12")
    assert built.value("pkg._theirs") == 12  # It imports only if its run path has lasted.


@pytest.mark.slow
def test_pypis_toolkit_serves_and_an_editable_install_outlives_it(project, run_folder, tmp_path):
    packages = "cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]==13.1.*"
    site = shutil.copytree(pypi_packages(run_folder, "pypi-nvcc", packages), tmp_path / "site")
    project.env = {"PYTHONPATH": site, "XDG_CACHE_HOME": tmp_path / "xdg"}
    assert project.write(CUDA_FILES).build(cuda="13.1").value("pkg._theirs") == 13
    project.hook("build_editable", project.output_folder(), settings={"cuda": "13.1"})
    shutil.rmtree(site)
    code = "import pkg._theirs as m; print(m.get())"
    assert run(project.python, "-c", code, cwd=project.root / "src").stdout == "13\n"


@pytest.mark.parametrize(
    "hook",
    [
        "get_requires_for_build_wheel",
        "prepare_metadata_for_build_wheel",
        "build_sdist",
        "build_editable",
    ],
)
def test_every_hook_tells_it(own_cache, hook):
    setup_py = """\
        import os, subprocess, setuptools
        launcher, nvcc, flag = os.environ["NVCC"].split()
        for each in ("nvcc", nvcc):
            assert "release 12" in subprocess.check_output([launcher, each, flag], text=True)
        setuptools.setup()
        """
    own_cache.write({"/setup.py": setup_py}).env["NVCC"] = "env /another/bin/nvcc --version"
    arguments = [] if hook.startswith("get") else [own_cache.output_folder()]
    own_cache.hook(hook, *arguments, settings={"cuda": "12"})


def test_another_toolkit_never_stands_in(project, tmp_path, cuda13):
    project.env = without_toolkits(tmp_path / "machine") | {"CUDA_HOME": cuda13.root}
    project.write(CUDA_FILES)
    assert "no CUDA 12 toolkit was found" in project.failure(cuda="12")
    project.write({"/setup.py": "import setuptools; setuptools.setup()"})
    _, log = project.hook("build_sdist", project.output_folder(), settings={"cuda": "12"})
    assert "warning: no CUDA 12 toolkit was found" in log


MODULE = {"_m.cpp": plain_module()}
SOURCE = {"_cpp/m/value.cpp": returning(7)}
LISTED = "[tool.cuwheel.modules.'pkg._m']\nsources = ['src/pkg/made/*.cpp']"


@pytest.mark.parametrize(
    ("present", "before", "after", "toml", "module"),
    [
        (MODULE | {"_cpp/m/notes.txt": ""}, SOURCE | {"early.h": ""}, {}, "", "pkg._m"),
        (MODULE, {}, SOURCE | {"late.h": "", "late.py": ""}, "", "pkg._m"),
        ({}, MODULE | {"made/value.cpp": returning(7)}, {}, LISTED, "pkg._m"),
        ({}, {f"new/{n}": text for n, text in (MODULE | SOURCE).items()}, {}, "", "pkg.new._m"),
    ],
    ids=["a source", "after the copying", "the only module", "a package"],
)
@pytest.mark.slow
def test_the_first_wheel_has_what_a_command_writes(project, present, before, after, toml, module):
    project.configure(toml).write(present)
    (project.root / "setup.py").write_text(WRITES.format(before=before, after=after))
    project.requirements()
    first, second = project.build(), project.build()
    assert first.value(module) == 7
    assert first.wheel.name == second.wheel.name
    assert first.wheel.read_bytes() == second.wheel.read_bytes()


def test_an_editable_install_has_it_too(project):
    (project.root / "setup.py").write_text(WRITES.format(before={}, after=MODULE | SOURCE))
    project.hook("build_editable", project.output_folder())
    code = "import pkg._m as m; print(m.get())"
    assert run(project.python, "-c", code, cwd=project.root / "src").stdout == "7\n"


def test_a_source_that_no_command_writes_is_still_an_error(project):
    project.write(MODULE | {"/setup.py": "import setuptools; setuptools.setup()"}).configure(LISTED)
    assert "made/*.cpp matches no source" in project.failure()
    assert "made/*.cpp matches no source" in project.hook("build_sdist", project.output_folder())[1]


@pytest.mark.parametrize("modules", ["cythonize({})", "{}"], ids=["cythonize", "build_ext"])
@pytest.mark.slow
def test_cythons_leftover_is_never_reused(project, modules):
    extensions = modules.format('[Extension("pkg.m", ["src/pkg/m.pyx"])]')
    script = "from Cython.Build import cythonize\nfrom setuptools import Extension, setup\n"
    project.write({"/setup.py": f"{script}setup(ext_modules={extensions})"})
    for number in (1, 2):
        project.write({"m.pyx": f"def get(): return {number}"})
        os.utime(project.package / "m.pyx", (1e9, 1e9))
        assert project.build({"CFLAGS": "-O0"}).value("pkg.m") == number
