import os
import shutil
import sys

import pytest

from cuwheel._build.requirements import needs_toolkit
from cuwheel._settings.configuration import Configuration, read_pyproject
from cuwheel._settings.values import CudaRequest
from cuwheel._toolchain import discovery
from cuwheel._toolchain.toolkit import toolkit_of
from support.environments import pypi_packages, without_toolkits
from support.in_process import as_the_build_sees
from support.needs import need_module, need_program
from support.projects import KERNEL, cuwheel, plain_module, returning, run

LIBCUDACXX = (
    "#include <cuda/std/array>\n" + "int three() { return cuda::std::array<int, 3>{}.size(); }"
)
CUDA_PROJECT = {"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL, "_cpp/m.cpp": LIBCUDACXX}
# Enough to show which toolkit a build takes, and much quicker to compile.
HOST_PROJECT = {
    "_m.cpp": plain_module(),
    "_cpp/m.cpp": "#include <cuda_runtime_api.h>\n" + returning("CUDART_VERSION / 1000"),
}


@pytest.fixture(scope="module")
def bare(tmp_path_factory, cuda12, cuda13):
    return without_toolkits(tmp_path_factory.mktemp("bare"))


@pytest.fixture(scope="module")
def pypi_site(run_folder):
    return pypi_packages(run_folder, "pypi-nvcc", "cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]==13.1.*")


@pytest.fixture
def machine(bare, monkeypatch):
    for name, value in bare.items():
        monkeypatch.setenv(name, str(value or ""))
    return monkeypatch


@pytest.mark.slow
def test_the_order(machine, bare, tmp_path, cuda12, cuda13, pypi_site):
    def origin():
        return discovery.require_toolkit(None).origin

    assert discovery.find_toolkit(None) is None
    (tmp_path / "cuda-13").symlink_to(cuda13.root)
    machine.setenv("CUWHEEL_SYSTEM_DIRS", str(tmp_path))
    assert origin() == "the system's folders"
    (tmp_path / "12.9/bin").mkdir(parents=True)
    (tmp_path / "12.9/bin/nvcc").symlink_to(cuda12.nvcc)
    (tmp_path / "12.9/cuwheel-toolkit.json").write_text(
        '{"format": 1, "cuda": "12.9", "parts": []}'
    )
    machine.setenv("CUWHEEL_TOOLKITS_DIR", str(tmp_path))
    assert origin() == "cuwheel's own installs"
    machine.setenv("PATH", f"{bare['PATH']}:{cuda13.root}/bin")
    assert origin() == "PATH"
    machine.setenv("CONDA_PREFIX", str(cuda12.root))
    assert origin() == "CONDA_PREFIX"
    machine.setattr(sys, "path", [*sys.path, str(pypi_site)])
    assert origin() == "the build environment's PyPI packages"
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        machine.setenv(variable, str(cuda12.root))
        assert origin() == variable
    assert discovery.require_toolkit(CudaRequest(13)).release == "13.1"


@pytest.mark.slow
def test_the_pypi_layout_builds(project, bare, pypi_site):
    built = project.write(CUDA_PROJECT).build(bare | {"PYTHONPATH": pypi_site}, archs="75")
    assert built.value() == 13
    assert built.record["builds"][0]["cuda"] == "13.1"


@pytest.mark.parametrize("major", [12, 13])
@pytest.mark.parametrize("form", ["link", "script"])
def test_an_nvcc_on_path_may_lie_anywhere(project, bare, tmp_path, request, major, form):
    nvcc, real = tmp_path / "nvcc", request.getfixturevalue(f"cuda{major}").nvcc
    if form == "link":
        nvcc.symlink_to(real)
    else:
        nvcc.write_text(f'#!/bin/sh\nexec "{real}" "$@"\n')
        nvcc.chmod(0o755)
    env = bare | {"PATH": f"{tmp_path}:{bare['PATH']}"}
    # Both forms lead to the toolkit's own nvcc, so one of them compiles a kernel with it.
    files = CUDA_PROJECT if form == "link" else HOST_PROJECT
    assert project.write(files).build(env, archs="75").value() == major
    assert toolkit_of(nvcc, "PATH").nvcc == real


def test_variables_that_disagree_get_a_warning(project, bare, cuda12, cuda13):
    env = bare | {"CUDA_PATH": cuda12.root, "CUDA_HOME": cuda13.root}
    built = project.write(HOST_PROJECT).build(env, archs="75")
    assert built.value() == 12
    assert f"warning: CUDA_HOME={cuda13.root} is not" in built.log


def test_places_that_the_user_may_not_enter_are_passed_over(project, bare, tmp_path, cuda13):
    closed = tmp_path / "closed"
    (closed / "cuda-13/bin").mkdir(parents=True)
    closed.chmod(0)
    places = ("CUDA_HOME", "CONDA_PREFIX", "CUWHEEL_TOOLKITS_DIR")
    env = bare | dict.fromkeys(places, closed / "inside")
    env["PATH"] = f"{closed}:{closed}/bin:~no-such-user/bin:{bare['PATH']}"
    env["PYTHONPATH"] = closed
    (tmp_path / "cuda").symlink_to(cuda13.root)
    (tmp_path / "cuda-99").symlink_to(closed / "cuda-13")
    env["CUWHEEL_SYSTEM_DIRS"] = f"{closed}:{tmp_path}"
    # Modes bind root only once it has given up these two powers.
    powers = "--bounding-set=-dac_override,-dac_read_search"
    as_user = [need_program("setpriv"), powers] if os.getuid() == 0 else []
    project.write(HOST_PROJECT)
    command = project.hook_command("build_wheel", tmp_path / "out", settings={"archs": "75"})
    try:
        log = run(*as_user, *command, cwd=project.root, env=env).stderr
        report = run(*as_user, sys.executable, "-m", "cuwheel", "doctor", "-Carchs=75", env=env)
    finally:
        closed.chmod(0o755)
    assert f"CUDA {cuda13.release} at {cuda13.root}" in log
    assert "inside/bin/nvcc cannot be read: Permission denied" in report.stdout


def test_with_no_toolkit_the_error_names_the_places_searched(project, bare):
    log = project.write(CUDA_PROJECT).failure(bare, cuda="12")
    assert "searched: CUDA_PATH, CUDA_HOME" in log
    assert str(bare["CUWHEEL_SYSTEM_DIRS"]) in log


def test_the_wrong_major_is_never_used(project, bare, cuda13):
    log = project.write(CUDA_PROJECT).failure(bare | {"CUDA_PATH": cuda13.root}, cuda="12")
    assert f"CUDA_PATH: CUDA {cuda13.release} at {cuda13.root}, not CUDA 12" in log
    assert "run `cuwheel toolkit install 12`" in log


def test_a_compiler_and_headers_of_different_minors(project, bare, tmp_path, cuda13):
    mixed = tmp_path / "mixed"
    (mixed / "include").mkdir(parents=True)
    (mixed / "bin").mkdir()
    shutil.copy(cuda13.nvcc, mixed / "bin")
    (mixed / "include/cuda_runtime_api.h").write_text("#define CUDART_VERSION  13090\n")
    log = project.write(CUDA_PROJECT).failure(bare | {"CUDA_PATH": mixed}, archs="75")
    assert f"mixes nvcc {cuda13.release} with the headers of CUDA 13.9" in log


def test_what_needs_no_toolkit(project, bare):
    project.write(CUDA_PROJECT)
    assert project.sdist(bare).exists()
    for kind in ("wheel", "editable"):
        folder = project.output_folder()
        name, _ = project.hook(f"prepare_metadata_for_build_{kind}", folder, env=bare)
        assert "Name: pkg" in (folder / name / "METADATA").read_text()
    project.write({"_cpp/m.cu": None, "_cpp/m.cpp": returning(5)})
    built = project.build(bare | {"CUWHEEL_ARCHS": "90"})
    assert built.value() == 5
    assert built.record["builds"] == []
    log = project.write({"_cpp/m.cpp": "#include <cuda_runtime.h>\n"}).failure(bare)
    assert 'set cuda = "13"' in log


@pytest.mark.parametrize(
    "setting",
    [
        'libraries = ["cublas"]',
        'link-flags = ["-lcublas"]',
        'link-flags = ["-Wl,-lcufft_static"]',
        'cuda-runtime = "shared"',
        'modules."pkg._m".rdc = true',
        'modules."pkg._m".archs = "80"',
        'modules."pkg._m".nvcc-flags = ["-O3"]',
    ],
)
def test_what_needs_a_toolkit(project, setting):
    def needs_one():
        configuration = Configuration(read_pyproject(project.root))
        return needs_toolkit(as_the_build_sees(project, configuration))

    project.write({"_m.cpp": plain_module()})
    assert not needs_one()
    project.configure(f"[tool.cuwheel]\n{setting}")
    assert needs_one()


def test_build_requirements(project, bare, cuda12):
    project.write(CUDA_PROJECT | {"_other.pyx": ""})
    project.configure(
        "[tool.cuwheel]\ncu12.build-requires = ['twelve']\ncu13.libraries = ['cufft']"
    )
    tools = ["Cython>=3.1"]
    compiler = "cuda-toolkit[nvcc,nvvm,crt,cudart,cccl,cufft]"
    assert project.requirements(bare) == [*tools, f"{compiler}==13.*"]
    assert project.requirements(bare, cuda="13.1") == [*tools, f"{compiler}==13.1.*"]
    assert project.requirements(bare, cuda="12") == [*tools, "twelve"]
    assert project.requirements(bare | {"CUDA_PATH": cuda12.root}) == [*tools, "twelve"]


def test_doctor(bare, cuda12, cuda13, tmp_path):
    env = bare | {"CUDA_PATH": cuda12.root, "CUDA_HOME": cuda13.root}
    report = cuwheel("doctor", "-C", "cuda=13", "-C", "archs=75", cwd=tmp_path, env=env).stdout
    assert f"- CUDA_PATH: CUDA {cuda12.release} at {cuda12.root}, not CUDA 13" in report
    assert f"* CUDA_HOME: CUDA {cuda13.release}" in report
    assert "a trial kernel compiled and linked for sm_75" in report
    assert "toolkit install 13" in cuwheel("doctor", cwd=tmp_path, env=bare, status=1).stderr


@pytest.mark.slow
def test_installing_a_toolkit(project, bare, tmp_path):
    need_module("rattler")
    home = tmp_path / "tool kits"
    env = bare | {"CUWHEEL_TOOLKITS_DIR": home}
    assert "13.99" in cuwheel("toolkit", "install", "13.99", env=env, status=1).stderr
    unknown_part = cuwheel("toolkit", "install", "13", "--with", "x", env=env, status=1)
    assert "choose from" in unknown_part.stderr
    assert "No toolkit" in cuwheel("toolkit", "list", env=env).stdout

    (home / ".partial/prefix").mkdir(parents=True)  # As kill -9 would leave it.
    done = cuwheel("toolkit", "install", "13", "--with", "nvrtc,driver", env=env)
    (line,) = done.stderr.splitlines()
    assert line.startswith("cuwheel: installing CUDA 13 from conda-forge: ")
    assert not (home / ".partial").exists()
    assert cuwheel("toolkit", "list", env=env).stdout == done.stdout
    assert cuwheel("toolkit", "install", "13", "--with", "NVRTC", env=env).stderr == ""

    uses_parts = "#include <cuda.h>\n#include <nvrtc.h>\n"
    uses_parts += "int f(int* v) { return nvrtcVersion(v, v) + cuInit(0); }"
    project.write(CUDA_PROJECT | {"_cpp/m.cpp": LIBCUDACXX + "\n" + uses_parts})
    built = project.build(env, archs="75", libraries="nvrtc,cuda")
    assert built.record["builds"][0]["shared_libraries"] == ["nvrtc"]
    shutil.rmtree(home)
