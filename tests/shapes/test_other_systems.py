"""On Windows and macOS, setuptools and nvcc compile without the engine.

The workflow runs this file on both. On Linux, a variable chooses that path.
"""

import sys

import pytest

from cuwheel._build.other_systems.adapted_flags import for_msvc
from cuwheel.errors import ProjectError
from support.projects import KERNEL, PYX, cuwheel, plain_module, returning

GENERATOR = "import sys; open(sys.argv[1] + '/made.h', 'w').write('#define MADE 3')"


@pytest.fixture
def project(project):
    project.env = {"_CUWHEEL_AS_ON_ANOTHER_SYSTEM": "1", "CUDA_PATH": None, "CUDA_HOME": None}
    return project


def test_modules_of_c_and_cpp_with_their_settings(project, editable):
    export = "#ifdef _WIN32\n__declspec(dllexport)\n#endif\n"
    project.write(
        {
            "_m.cpp": plain_module(),
            "_cpp/m/a.cpp": '#include "made.h"\nextern "C" int part();\n'
            + returning("MADE + part()"),
            "_cpp/m/b.c": returning("EXTRA", "part"),
            "/top.cu": plain_module("top") + returning(1),
            "/core.c": export + returning(5),
            "/gen.py": GENERATOR,
        }
    ).configure("""
        [tool.cuwheel]
        generate = [["{python}", "gen.py", "{generated}"]]
        cxx-flags = ["-std=c++20", "-Wextra"]
        files."**/b.c".defines = ["EXTRA=10"]
        modules.top = { sources = ["top.cu"], cu-as-cpp = true }
        shared-libraries."pkg.core".sources = ["core.c"]
    """)
    built = project.build()
    assert "setuptools compiles" in built.log
    assert built.value() == 13
    assert built.value("top") == 1
    load = "import ctypes, pkg; print(ctypes.CDLL(pkg.__path__[0] + '/libcore.so').value())"
    assert built.output(load) == "5"
    assert editable(project)("import pkg._m, top; print(pkg._m.get(), top.get())") == "13 1"


@pytest.mark.slow
def test_cython_pybind11_and_nanobind(project):
    pybind11 = '#include <pybind11/pybind11.h>\nPYBIND11_MODULE(_p, m) { m.attr("n") = 2; }'
    nanobind = '#include <nanobind/nanobind.h>\nNB_MODULE(_n, m) { m.attr("n") = 3; }'
    project.write({"_p.cpp": pybind11, "_n.cpp": nanobind, "_cpp/m.cpp": returning(1)})
    project.write({"_m.pyx": "from pkg.shared cimport FOUR\nn = FOUR\n" + PYX})
    project.write({"shared.pxd.in": "cdef enum:\n    FOUR = {{2 + 2}}"})
    built = project.build(cxx_flags="-O0") if sys.platform == "linux" else project.build()
    code = "from pkg import _m, _n, _p; print(_m.get(), _p.n, _n.n, _m.n)"
    assert built.output(code) == "1 2 3 4"


def test_a_toolkit_is_known_by_its_headers(project, tmp_path):
    (tmp_path / "toolkit/include").mkdir(parents=True)
    (tmp_path / "toolkit/include/cuda.h").write_text("#define CUDA_VERSION 12080\n")
    project.write(
        {"_m.cpp": plain_module() + "#include <cuda.h>\n" + returning("CUDA_VERSION + N")}
    )
    project.configure('[tool.cuwheel.cu12]\ndefines = ["N=1"]\nbuild-requires = ["twelve"]')
    project.env["CUDA_PATH"] = tmp_path / "toolkit"
    assert project.requirements() == ["twelve"]
    assert project.build().value() == 12081
    assert "no headers of CUDA 13 were found" in project.failure(cuda="13")


@pytest.mark.skipif(sys.platform != "linux", reason="tests/windows has its like for Windows")
def test_device_code_with_rdc_and_a_library_of_the_project(project, cuda13):
    built = with_device_code(project, "75").build()
    assert "nvcc compiles" in built.log
    assert built.record["builds"][0]["archs"] == ["sm_75"]
    assert built.value("pkg._m") // 1000 == 13


@pytest.mark.gpu
def test_that_code_runs_on_a_gpu(project):
    assert with_device_code(project, "native").build().value() % 1000 == 42


def with_device_code(project, archs):
    """Its value is 1000 times the runtime's major, and on a GPU 42 more."""
    caller = """
        __device__ int other();
        int major();
        __global__ void call(int* out) { *out = other(); }
        int value() {
          int result = 0, *out;
          if (cudaMalloc(&out, sizeof result) == cudaSuccess) {
            call<<<1, 1>>>(out);
            cudaMemcpy(&result, out, sizeof result, cudaMemcpyDeviceToHost);
          }
          return 1000 * major() + result;
        }
    """
    project.write({"_m.cpp": plain_module(), "/core.cu": KERNEL.replace("value", "major")})
    project.write({"_cpp/m/a.cu": caller, "_cpp/m/b.cu": "__device__ int other() { return 42; }"})
    return project.configure(f"""
        [tool.cuwheel]
        cuda = "13"
        archs = "{archs}"
        shared-libraries."pkg.core".sources = ["core.cu"]
        modules."pkg._m" = {{ rdc = true, libraries = ["pkg.core"] }}
    """)


def test_a_cpu_build_leaves_device_code_out(project):
    project.write({"_m.cpp": plain_module() + returning(1), "_k.cu": KERNEL})
    built = project.build(cuda="none")
    assert "left out pkg._k" in built.log
    assert built.value() == 1


def test_plan_lists_the_sources(project):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1)})
    text = cuwheel("plan", project.root, env=project.env).stdout
    assert "src/pkg/_cpp/m.cpp" in text.replace("\\", "/")
    assert "2 of 2 steps would run, since this build has no cache" in text


@pytest.mark.skipif(sys.platform != "linux", reason="it needs nvcc")
def test_a_failed_compile_names_what_the_toolkit_lacks(project, cuda13):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": "#include <nvjpeg.h>\n" + KERNEL})
    if cuda13.library("nvjpeg"):
        pytest.skip("this toolkit is whole")
    assert "the toolkit lacks nvjpeg" in project.failure(cuda="13", archs="75")


def test_flags_for_msvc():
    given = ["-std=gnu++20", "-Wextra", "-fopenmp", '-DS="a b"', "/bigobj", "-fPIC", "x.lib"]
    assert for_msvc(given) == ["/std:c++20", "/openmp", '-DS="a b"', "/bigobj", "x.lib"]


@pytest.mark.parametrize(
    ("given", "spelling"),
    [
        (["-D", "N=2"], "-DN=2"),
        (["-include", "C:/config.h"], "/FIC:/config.h"),
        (["-isystem", "third/include"], "-Ithird/include"),
        (["-funsigned-char"], "/J"),
        (["-std:c++20"], "/std:c++20"),
        (["-Zc:__cplusplus"], "/Zc:__cplusplus"),
        (["-bigobj"], "/bigobj"),
        (["-mavx2"], "/arch:AVX2"),
        (["-IC:/include"], "-IC:/include"),
        (["-L", "C:/lib"], "/LIBPATH:C:/lib"),
        (["-LIBPATH:C:/lib"], "/LIBPATH:C:/lib"),
        (["-fpack-struct=2"], "/Zp2"),
    ],
)
def test_a_flag_that_changes_the_meaning_reaches_msvc(given, spelling):
    assert for_msvc(["-O3", *given]) == [spelling]


@pytest.mark.parametrize("flag", ["-fwrapv", "-fshort-enums", "-Wp,-DN=2", "@flags.txt"])
def test_one_that_msvc_has_no_spelling_for_is_refused(flag):
    with pytest.raises(ProjectError, match=f"MSVC has no flag like {flag}"):
        for_msvc(["-O3", flag])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Wine stands in for Windows")
def test_under_wine_the_hooks_that_need_no_compiler(project):
    from support.wine import windows_python

    project.write({"_m.pyx": PYX, "_cpp/m.cpp": returning(1), "/gen.py": GENERATOR})
    project.configure('[tool.cuwheel]\ngenerate = [["{python}", "gen.py", "{generated}"]]')

    def hook(call, **options):
        code = f"from cuwheel import backend; print(backend.{call})"
        return windows_python(
            "-c", code, cwd=project.root, packages=["Cython", "cython"], **options
        )

    assert hook("get_requires_for_build_wheel()").stdout.strip() == "['Cython>=3.1']"
    assert hook("build_sdist('dist')").stdout.strip() == "pkg-1.0.tar.gz"
