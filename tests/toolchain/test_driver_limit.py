"""A build that names no CUDA takes one that this machine's driver can run."""

import pytest

from support.environments import without_toolkits
from support.projects import REPOSITORY, cuwheel, plain_module, returning, run
from support.standin import compile_driver

HOST_CODE = "#include <cuda_runtime_api.h>\n" + returning("CUDART_VERSION / 1000")
SCRIPT = """
    import os, pathlib, subprocess, setuptools
    version = subprocess.check_output([os.environ.get("CUDACXX", "true"), "--version"], text=True)
    pathlib.Path("seen.txt").write_text(version)
    setuptools.setup()
"""


@pytest.fixture(scope="module")
def old_driver(tmp_path_factory, cuda12, cuda13):
    """The variables of a machine with a CUDA 12.4 driver, and both toolkits with 13 first."""
    folder = tmp_path_factory.mktemp("driver")
    compile_driver(folder / "libcuda.so.1")
    return without_toolkits(folder) | {
        "LD_LIBRARY_PATH": folder,
        "STANDIN_DRIVER_VERSION": 12040,
        "CUDA_PATH": cuda13.root,
        "CUDA_HOME": cuda12.root,
    }


@pytest.fixture
def only_13(old_driver):
    return old_driver | {"CUDA_HOME": None}


@pytest.fixture
def host_code(project):
    return project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": HOST_CODE})


@pytest.mark.slow
def test_the_driver_chooses_unless_cuda_is_set(host_code, old_driver):
    assert host_code.build(old_driver).value() == 12
    assert host_code.build(old_driver, cuda="13").value() == 13
    assert host_code.build(old_driver | {"STANDIN_DRIVER_VERSION": 13000}).value() == 13


@pytest.mark.parametrize("settings", [{}, {"archs": "75"}])
def test_with_no_toolkit_that_it_runs_the_error_has_the_remedy(host_code, only_13, settings):
    log = host_code.failure(only_13, **settings)
    assert "driver supports CUDA 12.4, not 13" in log
    assert "run `cuwheel toolkit install 12`, or update the driver" in log
    assert "-C cuda=13" in log


def test_a_driver_that_runs_no_toolkit_must_be_updated(host_code, old_driver):
    log = host_code.failure(old_driver | {"STANDIN_DRIVER_VERSION": 11080}, archs="75")
    assert "hint: update the driver" in log


def test_cuda_13_is_not_fetched_from_pypi(host_code, old_driver):
    bare = old_driver | {"CUDA_PATH": None, "CUDA_HOME": None}
    assert host_code.requirements(bare, archs="75") == []


def test_optional_cuda_gives_a_cpu_build_and_says_why(project, only_13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1)})
    built = project.build(only_13, cuda="optional")
    assert built.record["builds"] == []
    assert "driver supports CUDA 12.4" in built.log


@pytest.mark.slow
def test_a_build_script_gets_the_same_choice(project, old_driver, only_13):
    project.write({"/setup.py": SCRIPT}).build(old_driver)
    assert "release 12." in (project.root / "seen.txt").read_text()
    assert "cuwheel toolkit install 12" in project.failure(only_13)
    project.write({"/setup.py": "import setuptools; setuptools.setup()"})
    assert project.build(only_13).names == {"pkg/__init__.py"}


def test_doctor_says_the_same(project, only_13):
    done = cuwheel("doctor", project.root, env=only_13, status=1)
    assert "driver supports CUDA 12.4, not 13" in done.stderr


@pytest.mark.slow
def test_gpus_that_cuda_13_has_dropped_take_cuda_12(host_code, old_driver, tmp_path):
    source = REPOSITORY / "tests/wheels/standin_driver.c"
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        run("gcc", "-shared", "-fPIC", source, "-o", tmp_path / name)
    machine = old_driver | {"LD_LIBRARY_PATH": tmp_path, "STANDIN_DRIVER": 13000}
    assert host_code.build(machine | {"STANDIN_GPUS": "70"}).value() == 12
    assert host_code.build(machine | {"STANDIN_GPUS": "70,90"}).value() == 13
