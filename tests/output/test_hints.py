"""Slips that earlier users made get an answer that names the slip."""

import sys
import tarfile
from types import SimpleNamespace

import pytest

from cuwheel._release.majors import default_cuda
from cuwheel._release.publishing import deliver_release
from cuwheel._release.undeclared_libraries import undeclared_libraries
from cuwheel._settings.configuration import Configuration
from cuwheel._settings.model import KEYS
from cuwheel._settings.release_table import RELEASE_KEYS, release_settings
from cuwheel._settings.tables import RELEASE_ONLY_KEYS
from cuwheel._settings.values import TorchRelease
from cuwheel._torch.release.tested_with import Tried, describe_trials
from cuwheel.errors import ProjectError
from support import cmake_projects
from support.in_process import as_the_build_sees
from support.needs import need_module
from support.projects import cuwheel, plain_module, returning, run


def test_check_says_that_it_is_for_merged_wheels(project):
    wheel = project.write({"_m.cpp": plain_module() + returning(1)}).build().wheel
    report = cuwheel("check", wheel, status=1).stdout
    assert "this is no merged wheel" in report
    assert "--allow" not in report


def test_a_release_says_that_archs_made_it_one_for_cuda(project, capsys):
    sdist = project.write({"_m.cpp": plain_module()}).root.parent / "sdist.tar"
    with tarfile.open(sdist, "w") as archive:
        archive.add(project.root, "pkg-1.0")
    seen = as_the_build_sees(project, Configuration({}, {"archs": "75"}))
    assert [request.major for request in default_cuda(seen, sdist)] == [12, 13]
    assert "no source uses CUDA, but `archs` is set" in capsys.readouterr().err


def test_a_key_of_the_release_table_is_sent_there():
    assert set(RELEASE_ONLY_KEYS) == RELEASE_KEYS.keys() - KEYS.keys()
    with pytest.raises(ProjectError, match=r"put it under \[tool.cuwheel.release\]"):
        Configuration({"tool": {"cuwheel": {"host-requires": ["fftw"]}}})


def test_the_backends_short_name_is_put_right(project):
    need_module("build")
    file = project.root / "pyproject.toml"
    file.write_text(file.read_text().replace("cuwheel.backend", "cuwheel"))
    remedy = 'set build-backend = "cuwheel.backend"'
    assert remedy in cuwheel("release", project.root, status=1).stderr
    done = run(sys.executable, "-m", "build", "-nw", cwd=project.root, status=1)
    assert remedy in done.stdout + done.stderr


def test_libraries_that_name_a_cmake_table_are_told_its_libraries(project):
    for name in ("cmake", "ninja"):
        need_module(name)
    project.write(cmake_projects.FILES | cmake_projects.MODULE)
    table = "[tool.cuwheel.cmake.native]\nsource = 'native'"
    log = project.configure(f"[tool.cuwheel]\nlibraries = ['native']\n{table}").failure()
    assert "`libraries` names native, which is a CMake table and no library" in log
    assert "hint: name the libraries that it makes: base, core, helper" in log
    assert "] cmake native: Building CXX object" in log


def test_a_release_without_an_index_sets_the_earlier_ones_files_aside(project):
    sdist, dist = project.sdist(), project.root / "dist"
    with_index = release_settings({}, {"index": "https://example.invalid/simple/"})
    for place in ("previous", "previous/2"):
        deliver_release(sdist, [], with_index, dist, strict=False)
        assert (dist / "for-index").is_dir()
        deliver_release(sdist, [], release_settings({}, {}), dist, strict=False)
        assert not (dist / "for-index").exists()
        assert (dist / place / "for-index" / sdist.name).is_file()


@pytest.mark.parametrize(
    ("declared", "lacking"),
    [
        ([], ["cu12", "cu13"]),
        (['nvidia-cublas-cu12; extra == "cu12"', 'nvidia-cublas; extra == "test"'], ["cu13"]),
        (["cuda-toolkit[cuBLAS]"], []),
        (["torch>=2.10"], []),
    ],
)
def test_a_release_names_the_extras_for_nvidias_libraries(project, declared, lacking):
    settings = {"tool": {"cuwheel": {"libraries": ["cublas", "cuda", "z"]}}}
    seen = as_the_build_sees(project, Configuration(settings))
    lines = undeclared_libraries(seen, declared, [0, 12, 13]).splitlines()[1:]
    assert lines == [f'  {each} = ["cuda-toolkit[cublas]=={each[2:]}.*"]' for each in lacking]


def test_plan_names_what_a_script_cannot_import(project):
    project.write({"/setup.py": "import not_installed_here"})
    message = cuwheel("plan", project.root, status=1).stderr
    assert "imports not_installed_here" in message
    assert "Traceback" not in message


def test_a_module_that_is_declared_twice(project):
    script = "from setuptools import *; setup(ext_modules=[Extension('top', ['top.cpp'])])"
    project.write({"/setup.py": script, "/top.cpp": plain_module("top")})
    project.configure('[tool.cuwheel.modules.top]\nsources = ["top.cpp"]')
    assert "is told to build top too" in cuwheel("plan", project.root, status=1).stderr


def test_a_cores_cuda_target_in_a_cpu_build(project):
    need_module("cmake")
    lists = """
        cmake_minimum_required(VERSION 3.26)
        project(core CXX)
        add_library(core_c SHARED core.cpp)
        if(CMAKE_CUDA_COMPILER)
          add_library(core_cuda SHARED core.cu)
        endif()
    """
    project.write({"/CMakeLists.txt": lists, "/core.cpp": "int f() { return g; }", "/core.cu": ""})
    table = '[tool.cuwheel]\ncuda = "none"\ncmake.core.targets = ["{}"]'
    project.configure(table.format("core_cuda"))
    assert "core (CMake" in cuwheel("plan", project.root).stdout
    assert "under [tool.cuwheel.cu12.cmake.core] and" in project.failure()
    assert "hint:" not in project.configure(table.format("core_c")).failure()


def test_the_table_names_the_builds_that_were_not_imported():
    torch = SimpleNamespace(version="2.13.0+cpu", release=TorchRelease(2, 13))
    choice = SimpleNamespace(is_stable=False, releases=[TorchRelease(2, 12), torch.release])
    trials = [Tried(torch, 0, ran=True), Tried(torch, 12, ran=False)]
    text = describe_trials("imports", choice, trials, built=[0, 12, 13])
    assert text == "imports under 2.13.0+cpu (cpu); not cu12, cu13, 2.12"
