import re
import shutil

import pytest

from cuwheel._merge.repair import repair_wheel
from support.environments import pypi_packages, without_toolkits
from support.needs import missing, need_module
from support.projects import KERNEL, Built, cuwheel, plain_module, returning, run
from wheels.factory import shared_library

SEPARATE = {
    "_m.cpp": plain_module(),
    "_cpp/m/callee.cu": "__device__ int callee() { return 1; }\n",
    "_cpp/m/caller.cu": "__device__ int callee();\n" + KERNEL.replace("= 1", "= callee()"),
}
NVRTC = """\
#include <cuda_runtime_api.h>
#include <nvrtc.h>
int value() {
  int major, minor, runtime;
  nvrtcProgram program;
  nvrtcCreateProgram(&program, "__global__ void kernel() {}", "kernel.cu", 0, nullptr, nullptr);
  // Only a compile makes NVRTC load its builtins.
  if (nvrtcCompileProgram(program, 0, nullptr) != NVRTC_SUCCESS) return -1;
  nvrtcVersion(&major, &minor);
  cudaRuntimeGetVersion(&runtime);
  return 100 * major + runtime / 1000;
}
"""


def dynamic(binary, tag):
    return re.findall(rf"\({tag}\).*\[(.*)\]", run("readelf", "-d", binary).stdout)


def nvidia_site(run_folder, toolkit):
    requirement = f"cuda-toolkit[nvrtc,cudart]=={toolkit.release}.*"
    return pypi_packages(run_folder, f"pypi-nvrtc-{toolkit.major}", requirement)


@pytest.mark.parametrize("major", [12, 13])
def test_rdc_gets_its_device_link(project, cuda12, cuda13, major):
    assert project.write(SEPARATE).build(cuda=str(major), archs="75", rdc="true").value() == major


@pytest.mark.slow
def test_forgetting_rdc_is_explained(project, cuda13):
    assert "needs `rdc = true`" in project.write(SEPARATE).failure(archs="75")
    assert "set `rdc = true`" in project.failure(archs="75", nvcc_flags="-rdc=true")


def test_a_release_is_static_stripped_and_has_no_run_path(project, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    binary = project.build({"LD_RUN_PATH": "/this/machine"}, archs="75").binary()
    assert [name for name in dynamic(binary, "NEEDED") if "cuda" in name] == []
    assert dynamic(binary, "R(?:UN)?PATH") == []
    assert ".symtab" not in run("readelf", "-S", binary).stdout


def test_debug_keeps_symbols_and_does_not_optimise(project):
    source = "#if defined(__OPTIMIZE__) || defined(NDEBUG)\n#error\n#endif\n" + returning(1)
    built = project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": source}).build(debug="true")
    sections = run("readelf", "-S", built.binary()).stdout
    assert built.value() == 1
    assert ".symtab" in sections
    assert ".debug_info" in sections


@pytest.mark.slow
@pytest.mark.parametrize("repair", ["no", "yes", "with a vendored library"])
def test_shared_libraries_come_from_pypi_merged_or_not(
    project, run_folder, tmp_path, monkeypatch, cuda12, cuda13, repair
):
    project.write({"sub/__init__.py": "", "sub/_m.cpp": plain_module(), "sub/_cpp/m.cpp": NVRTC})
    project.configure("[tool.cuwheel]\ncuda-runtime = 'shared'\nlibraries = ['nvrtc']")
    if repair == "with a vendored library":
        shared_library(tmp_path / "lib/libextra.so", "int extra;")
        project.env["LDFLAGS"] = f"-L{tmp_path}/lib -Wl,--no-as-needed -lextra"
        monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "lib"))
    sites = {toolkit.major: nvidia_site(run_folder, toolkit) for toolkit in (cuda12, cuda13)}
    halves = {n: project.build({"PYTHONPATH": site}, cuda=str(n)) for n, site in sites.items()}
    if repair != "no":
        need_module("auditwheel")
        for major, half in halves.items():
            repaired, _ = repair_wheel(half.wheel, project.output_folder(), ())
            halves[major] = Built(repaired, "")
    folder = project.output_folder()
    cuwheel("merge", *(half.wheel for half in halves.values()), "-o", folder)
    merged = Built(next(folder.glob("*.whl")), "")
    for major, half in halves.items():
        binary = half.binary("pkg/sub/_m")
        assert f"libcudart.so.{major}" in dynamic(binary, "NEEDED")
        assert all(p.startswith("$ORIGIN/") for p in dynamic(binary, "R(?:UN)?PATH")[0].split(":"))
        for built in (half, merged):
            (built.site / "nvidia").unlink(missing_ok=True)
            (built.site / "nvidia").symlink_to(sites[major] / "nvidia")
            code = (
                f"import os; os.environ['PKG_CUDA_MAJOR'] = '{major}'; import pkg.sub._m as m; "
                "print(m.get(), open('/proc/self/maps').read())"
            )
            result, maps = built.output(code).split(maxsplit=1)
            assert int(result) == 101 * major
            libraries = re.findall(r"\S*/lib(?:nvrtc|cudart)\.so\S*", maps)
            assert libraries
            assert all(path.startswith(str(sites[major])) for path in libraries)


@pytest.mark.slow
@pytest.mark.parametrize("major", [12, 13])
def test_an_editable_install_keeps_the_build_environments_libraries(
    project, run_folder, tmp_path, request, major
):
    toolkit = request.getfixturevalue(f"cuda{major}")
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": NVRTC})
    site = shutil.copytree(nvidia_site(run_folder, toolkit), tmp_path / "build-environment")
    settings = {"cuda": str(major), "libraries": "nvrtc"}
    project.hook(
        "build_editable", project.output_folder(), settings=settings, env={"PYTHONPATH": site}
    )
    shutil.rmtree(site)
    code = "import pkg._m as m; print(m.get())"
    assert run(project.python, "-c", code, cwd=project.root / "src").stdout == f"{101 * major}\n"


@pytest.mark.parametrize(
    ("major", "folders"),
    [
        (12, {"nvidia/npp", "nvidia/cusolver", "nvidia/cudnn", "nvidia/cu12", "cutensor"}),
        (13, {"nvidia/cu13", "nvidia/cudnn", "cutensor"}),
    ],
)
def test_run_paths_lead_to_pypi_wherever_the_linker_found_a_library(
    project, tmp_path, cuda12, cuda13, major, folders
):
    names = ["nppial", "cusolverMg", "cudnn", "cudss"]
    for name in (*names, "cutensor"):
        shared_library(tmp_path / f"lib/lib{name}.so", "")
    source = "#include <cuda_runtime_api.h>\n" + returning(1)
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": source})
    flags = f"-L{tmp_path}/lib -lcutensor"
    binary = project.build(cuda=str(major), libraries=names, link_flags=flags).binary()
    (run_path,) = dynamic(binary, "RPATH")
    assert set(re.findall(r"\$ORIGIN/\.\./(\w[^:]*)/lib", run_path)) == folders
    assert "cusolver,npp]" in project.requirements(without_toolkits(tmp_path), libraries=names)[-1]


@pytest.mark.slow
def test_nvjitlink_is_linked_in_the_toolkits_minor(project, run_folder, cuda13):
    if cuda13.library("nvJitLink"):
        missing("there is no CUDA 13 toolkit without nvJitLink")
    source = """\
        #include <nvJitLink.h>
        int value() {
          nvJitLinkHandle handle;
          const char* options[] = {"-arch=sm_75"};
          return nvJitLinkCreate(&handle, 1, options);
        }
        """
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": source})
    project.configure("[tool.cuwheel]\ncuda = '13'\nlibraries = ['nvJitLink']")
    asked = [each for each in project.requirements() if "nvjitlink" in each]
    built = project.build({"PYTHONPATH": pypi_packages(run_folder, "nvjitlink-asked", *asked)})
    oldest = pypi_packages(run_folder, "nvjitlink-own", f"nvidia-nvjitlink=={cuda13.release}.*")
    (built.site / "nvidia").symlink_to(oldest / "nvidia")
    assert built.value() == 0
    assert "cuwheel: warning" not in built.log
    newer = pypi_packages(run_folder, "nvjitlink-newer", "nvidia-nvjitlink==13.5.*")
    assert "warning: it links nvJitLink 13.5" in project.build({"PYTHONPATH": newer}).log


def test_a_part_that_the_toolkit_lacks(project, cuda12):
    if cuda12.library("nvjpeg"):
        missing("there is no CUDA 12 toolkit without nvjpeg")
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": "#include <nvjpeg.h>\n"})
    requirement = f"cuda-toolkit[nvjpeg]=={cuda12.release}.*"
    assert requirement in project.requirements(cuda="12", libraries="nvjpeg")
    log = project.failure(cuda="12")
    assert requirement in log
    assert f"install {cuda12.release} --with nvjpeg" in log


def test_a_missing_symbol_fails_the_build(project):
    log = project.write({"_m.cpp": plain_module()}).failure()
    assert "pkg._m would not import: nothing defines\n  value()" in log
    assert project.build(link_flags="-Wl,-z,undefs").names == {"pkg/__init__.py", "pkg/_m.so"}


def test_a_symbol_from_a_library_without_versions_is_not_missing(project):
    project.write({"_m.cpp": plain_module(), "/v.cpp": returning(6)})
    run("g++", "-shared", "-fPIC", "v.cpp", "-o", "src/pkg/libv.so", cwd=project.root)
    project.configure(
        "[tool.setuptools.package-data]\npkg = ['libv.so']\n[tool.cuwheel]\nlibraries = ['v']\n"
        "library-dirs = ['src/pkg']\nlink-flags = ['-Wl,-rpath,$ORIGIN']"
    )
    assert project.build().value() == 6
    project.write({"_cpp/m.cpp": "#include <cuda_runtime_api.h>\n"})  # Now it links with nvcc.
    assert project.build(cuda="13").value() == 6


def test_a_module_under_the_wrong_name_fails_the_build(project):
    project.write({"_m.cpp": plain_module("_other"), "_cpp/m.cpp": returning(1)})
    assert "PYBIND11_MODULE(_m, m)" in project.failure()


@pytest.mark.slow
def test_cuda_12s_nvvm_comes_from_pypi(project, run_folder, cuda12):
    source = """
        extern "C" int nvvmVersion(int*, int*);
        int value() { int major, minor; nvvmVersion(&major, &minor); return major; }
    """
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": source})
    built = project.build(cuda="12", libraries="nvvm")
    site = pypi_packages(run_folder, "pypi-nvvm-12", f"nvidia-cuda-nvcc-cu12=={cuda12.release}.*")
    (built.site / "nvidia").symlink_to(site / "nvidia")
    assert built.value() == 2
