"""A release holds nothing of the machine that made it, and is right for the one that it names."""

import os
import shutil
import zipfile

import pytest

from cuwheel._settings.user_cache import user_cache_dir
from cuwheel._toolchain.toolkits_folder import toolkits_dir
from support.needs import need_module
from support.projects import Project, cuwheel, plain_module, returning

pytestmark = pytest.mark.slow

ASSERTING = """\
#include <cassert>
#include <vector>
#include <outside.h>
int value() { static std::vector<int> v(3); return v[checked(1)]; }
"""
KERNEL = """\
#include <array>
#include <outside.h>
__global__ void pick(int* out) {
  std::array<int, 2> both{1, *out};
  atomicAdd(out, both[checked(out[1])]);
}
"""
OUTSIDE = """\
#undef NDEBUG
#include <assert.h>
#ifdef __CUDACC__
__host__ __device__
#endif
inline int checked(int index) { assert(index < 2); return index; }
"""
SCRIPT = """
    import os, subprocess
    from setuptools import Extension, setup
    from setuptools.command.build_ext import build_ext

    class WithNvcc(build_ext):
        def run(self):
            nvcc = [os.environ["CUDACXX"], "-arch=sm_75", "-Xcompiler=-fPIC", "-I{outside}"]
            source = os.path.abspath("csrc/k.cu")
            subprocess.check_call([*nvcc, *{nvcc_flags}, "-c", source, "-o", "k.o"])
            super().run()

    module = Extension(
        "pkg._m", ["csrc/m.cpp", "csrc/value.cpp"], include_dirs=["{outside}"],
        extra_objects=["k.o"], libraries=["cudart_static"],
        library_dirs=[os.environ.get("CUDA_HOME", "") + "/lib64"],
        runtime_library_dirs=[os.path.realpath(os.environ.get("CUDA_HOME", "") + "/lib64")],
        extra_compile_args=["-g", "-D_GLIBCXX_ASSERTIONS"],
    )
    setup(ext_modules=[module], cmdclass={{"build_ext": WithNvcc}})
"""
LINE_INFO = ["-lineinfo", "--expt-relaxed-constexpr", "-Xfatbin=-compress=false"]


@pytest.fixture(scope="module", autouse=True)
def _tools():
    for name in ("auditwheel", "rattler", "twine"):
        need_module(name)


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/outside.h").write_text(OUTSIDE)
    return tmp_path / "outside"


def release(project, *arguments, env=None, status=0):
    command = ("release", "--python", "3.12", "--no-test", *arguments)
    done = cuwheel(*command, cwd=project.root, env=env, status=status)
    assert "Traceback" not in done.stderr, done.stderr
    return done.stderr


def binary_of(project):
    (wheel,) = project.root.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith(".so")]
        return archive.read(name)


def assert_names_no_folder(binary, *folders):
    assert b"bits/stl_vector.h" in binary
    assert b"outside.h" in binary
    for folder in (toolkits_dir(), user_cache_dir(), "cuwheel-release-", "tmpxft_", *folders):
        assert os.fsencode(folder) not in binary


def test_another_toolkits_folder_gives_the_same_bytes(project, outside, tmp_path):
    project.write({"_m.cpp": plain_module(), "_cpp/m/a.cpp": ASSERTING, "_cpp/m/k.cu": KERNEL})
    project.configure(f"""
        [tool.cuwheel]
        cuda = "13"
        archs = "75"
        debug = true
        rdc = true
        defines = ["_GLIBCXX_ASSERTIONS"]
        include-dirs = ["{outside}"]
        nvcc-flags = {LINE_INFO[1:]}
    """)
    release(project)
    first = binary_of(project)
    assert_names_no_folder(first, tmp_path)

    other = tmp_path / "other toolkits"
    other.mkdir()
    for folder in toolkits_dir().glob("*"):
        if folder.name.startswith(("13", "gcc", "python")):
            (other / folder.name).symlink_to(folder)
    shutil.rmtree(project.root / "dist")
    release(project, "-C", "cache=false", env={"CUWHEEL_TOOLKITS_DIR": other})
    assert binary_of(project) == first


def scripted(project, outside, nvcc_flags):
    script = SCRIPT.format(outside=outside, nvcc_flags=nvcc_flags)
    sources = {"/csrc/m.cpp": plain_module(), "/csrc/value.cpp": ASSERTING, "/csrc/k.cu": KERNEL}
    return project.write({"/setup.py": script, "/MANIFEST.in": "graft csrc", **sources})


def test_what_a_build_script_compiles_names_no_folder(project, outside, tmp_path):
    release(scripted(project, outside, LINE_INFO), "--cuda", "13")
    assert_names_no_folder(binary_of(project), tmp_path)


def test_a_scripts_nvcc_may_not_ask_for_this_gpu(project, outside):
    log = release(scripted(project, outside, ["-arch", "native"]), "--cuda", "13", status=1)
    assert "-arch native would tie the release to this machine's GPU" in log


OPTIONAL_EXTENSION = """
    from setuptools import Extension, setup
    fast = Extension("pkg.fast", ["m.c"], extra_compile_args=["@flags"], optional=True)
    setup(ext_modules=[fast])
"""
SETS_A_VARIABLE = """
    import os, setuptools
    os.environ["CXXFLAGS"] = "-march=native"
    setuptools.setup()
"""


@pytest.mark.parametrize("script", [OPTIONAL_EXTENSION, SETS_A_VARIABLE], ids=["file", "variable"])
def test_a_script_may_not_ask_for_this_processor(project, script):
    project.write({"/setup.py": script, "/m.c": "", "/flags": "-O3 -march=native"})
    project.write({"/MANIFEST.in": "include flags"})
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1)})
    log = release(project, status=1)
    assert "-march=native would tie the release to this machine's processor" in log
    assert not list(project.root.glob("dist/*"))


def test_a_path_that_a_generator_writes_is_refused(project):
    generator = """
        import pathlib, sys
        text = f'const char* python = "{sys.executable}"; int value() {{ return 1; }}'
        pathlib.Path(sys.argv[1], "g.h").write_text(text)
    """
    project.write({"_m.cpp": plain_module() + '#include "g.h"\n', "/gen.py": generator})
    project.configure('[tool.cuwheel]\ngenerate = [["{python}", "gen.py", "{generated}"]]')
    assert f"holds the path {toolkits_dir()}/" in release(project, status=1)


def test_cython_and_generators_see_arm_and_without_qemu_the_wheel_is_untested(tmp_path):
    generator = """
        import os, platform, subprocess, sys, sysconfig
        uname = subprocess.check_output(["uname", "-m"], text=True).strip()
        told = [os.environ["CUWHEEL_MACHINE"], platform.machine(), uname, sysconfig.get_platform()]
        with open(sys.argv[1] + "/g.h", "w") as header:
            header.write('#define TOLD "%s"' % " ".join(told))
    """
    module = """
        include "machine.pxi"
        cdef extern from "g.h":
            const char* TOLD
        told = TOLD
    """
    branches = '''
        cdef extern from *:
            """
            #define ARM "for Arm, and from nowhere"
            """
            const char* ARM
        IF UNAME_MACHINE == "aarch64" and UNAME_SYSNAME == "Linux" and not UNAME_NODENAME:
            branch = ARM
    '''
    project = Project(tmp_path / "project")
    project.write({"_m.pyx": module, "machine.pxi": branches, "/gen.py": generator})
    project.configure('[tool.cuwheel]\ngenerate = [["{python}", "gen.py", "{generated}"]]')
    programs = tmp_path / "programs"
    programs.mkdir()
    (programs / "uname").symlink_to(shutil.which("uname"))
    command = ("release", "--python", "3.12", "--machine", "aarch64", "-C", "cxx-flags=-O0")
    table = cuwheel(*command, cwd=project.root, env={"PATH": programs}).stdout
    assert table.endswith("  no: qemu-aarch64 is not installed\n")
    binary = binary_of(project)
    assert b"aarch64 aarch64 aarch64 linux-aarch64" in binary
    assert b"for Arm, and from nowhere" in binary
