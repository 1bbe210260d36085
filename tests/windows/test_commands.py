"""The commands under Wine, and the errors that end a build there."""

import json
import shutil

import pytest

from support.projects import KERNEL, plain_module, returning
from support.windows_projects import RUNTIME_12, unpacked, windows_packages
from support.wine import windows_path

pytestmark = pytest.mark.slow

# The header's major, and that of the runtime which the module has loaded.
VERSIONS = """
#include <cuda_runtime_api.h>
#include <windows.h>
int value() {
  int version = 0;
  cudaRuntimeGetVersion(&version);
  int loaded = GetModuleHandleA("cudart64_12.dll") ? 12 : 0;
  loaded += GetModuleHandleA("cudart64_13.dll") ? 13 : 0;
  return CUDART_VERSION / 1000 * 100 + loaded;
}
"""


def as_installer_lays_it(packages, root, dlls):
    """Make a toolkit's folder of PyPI's packages, with its DLLs alone to link."""
    for folder in packages.glob("nvidia/*/include"):
        shutil.copytree(folder, root / "include", dirs_exist_ok=True)
    (root / dlls).mkdir(parents=True)
    for dll in packages.rglob("cudart64_*.dll"):
        shutil.copy(dll, root / dlls)
    return windows_path(root)


def test_each_major_of_a_merged_wheel_loads_its_own_runtime(project, nvcc_13, run_folder, tmp_path):
    runtime_12 = windows_packages(run_folder, "runtime 12", RUNTIME_12)
    toolkits = {
        "CUDA_PATH_V12_9": as_installer_lays_it(runtime_12, tmp_path / "v12.9", "bin"),
        "CUDA_PATH_V13_0": as_installer_lays_it(nvcc_13, tmp_path / "v13.0", "bin/x64"),
    }
    project.write({"_m.cpp": plain_module() + VERSIONS})
    project.configure("""
        optional-dependencies.cu13 = ["nvidia-cuda-runtime"]
        [tool.cuwheel]
        cuda-runtime = "shared"
    """)
    project.cuwheel("build", "--cuda", "12,13", "--no-isolation", **toolkits)
    (wheel,) = project.root.glob("dist/*.whl")
    assert wheel.name == "pkg-1.0-cp312-cp312-win_amd64.whl"
    site = unpacked(wheel)

    def value(*sites, **variables):
        code = "import pkg._m as m; print(m.get())"
        return project.python_for_windows("-c", code, sites=[site, *sites], **variables).stdout

    for major in ("12", "13"):
        assert value(runtime_12, nvcc_13, PKG_CUDA_MAJOR=major).strip() == major * 2
        assert value(PKG_CUDA_MAJOR=major, **toolkits).strip() == major * 2
    # With no word from the user, the selector goes by the runtime that is there.
    assert value(runtime_12).strip() == "1212"
    assert value(CUDA_PATH=toolkits["CUDA_PATH_V12_9"]).strip() == "1212"
    assert value(nvcc_13).strip() == "1313"

    checked = project.cuwheel("check", "--import", "12,13", wheel, **toolkits)
    assert "imported with CUDA 12: pkg, pkg._m" in checked.stderr
    checked = project.cuwheel("check", "--import", "13", wheel, check=False)
    assert checked.returncode == 1
    assert "cudart64_13.dll" in checked.stderr


def test_settings_for_linux_and_a_dll_that_is_absent(project, nvcc_13, tmp_path):
    toolkit = as_installer_lays_it(nvcc_13, tmp_path / "toolkit", "bin/x64")
    project.write({"_m.cpp": plain_module() + VERSIONS}).configure("""
        [tool.cuwheel]
        libraries = ["m", "dl"]
        link-flags = ["-lcudart", "-lpthread"]
        cxx-flags = ["-Wall", "-march=skylake"]
    """)
    site, log = project.installed(CUDA_PATH=toolkit)
    assert "left out for MSVC: -march=skylake;" in log
    done = project.python_for_windows("-c", "import pkg._m", sites=[site], check=False)
    assert "cudart64_13.dll was not found" in done.stderr


def test_a_folder_that_nvcc_cannot_name(project, nvcc_13, tmp_path):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    project.sites.append(nvcc_13)
    project.root = project.root.rename(tmp_path / "\u5f20\u4f1f")
    assert "move the project to a folder with a plain name" in project.failure(LC_ALL="C.UTF-8")


def test_plan_and_doctor(project, nvcc_13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    project.sites.append(nvcc_13)
    plan = json.loads(project.cuwheel("plan", "--json").stdout)
    assert plan["cuda"] == "13.0"
    assert plan["archs"] == ["sm_75"]
    assert plan["modules"][0]["sources"] == ["src/pkg/_m.cpp", "src/pkg/_cpp/m.cu"]
    report = project.cuwheel("doctor").stdout
    assert "cl.exe, MSVC 19.44" in report
    assert "a trial kernel compiled and linked for sm_75" in report


def test_no_msvc(project):
    project.write({"_m.cpp": plain_module() + returning(1)})
    del project.env["STANDIN_PROGRAM_FILES"]
    assert "install Visual Studio's Build Tools" in project.failure()
    assert "MSVC was not found" in project.cuwheel("doctor", check=False).stderr


def test_an_msvc_that_the_toolkit_rejects(project, nvcc_13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    project.sites.append(nvcc_13)
    message = project.failure(STANDIN_MSC_VER="1950")
    assert "this is MSVC 19.50, and CUDA 13.0 accepts MSVC 19.49 at most" in message
    assert "-vcvars_ver=14.4" in message


def test_a_kernel_module(project, nvcc_13):
    project.write({"_k.cu": KERNEL})
    project.sites.append(nvcc_13)
    assert "bind its kernels with pybind11" in project.failure()


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["release"], "cuwheel build --cuda 12,13"),
        (["toolkit", "install", "13"], "NVIDIA's installer"),
        (["build", "--repair"], "leave it out"),
    ],
)
def test_what_needs_linux(project, words, remedy):
    message = project.cuwheel(*words, check=False).stderr
    assert "runs on Linux only" in message
    assert remedy in message
    assert len(message.splitlines()) <= 2
