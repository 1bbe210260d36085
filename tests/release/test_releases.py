"""Whole releases of small projects. Their tools are kept beside the user's toolkits."""

import os
import re
import shutil
import socket
from pathlib import Path

import pytest

from cuwheel._settings.release_table import PythonVersion
from cuwheel._toolchain.portable_gcc import portable_gcc
from cuwheel._toolchain.portable_python import conda_python
from support.needs import need_program
from support.projects import KERNEL, PYX, Project, cuwheel, plain_module, returning, run
from support.releases import (
    BOTH,
    ONE,
    checked_by,
    delivered,
    release,
    rows,
    unpacked,
)
from support.standin import compile_driver

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("release_tools")]

SHELL = {
    "CC": "false",
    "CUDAARCHS": "90",
    "CUDA_PATH": "/nowhere",
    "CUWHEEL_DEBUG": "1",
    "CXXFLAGS": "-Dvalue=broken",
    "LDFLAGS": "-Wl,-rpath,/from/the/shell",
    "TORCH_CUDA_ARCH_LIST": "9.0a",
}


def cuda_project(root):
    project = Project(root).write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    code = """
        import platform, sys, pkg._m
        with open(__file__ + ".log", "a") as log:
            print(sys.version_info[1], platform.machine(), pkg._m.get(), file=log)
    """
    settings = '[tool.cuwheel]\nlink-flags = ["-Wl,-rpath,/opt/lib:$ORIGIN/lib"]'
    return checked_by(project, code, settings, 'python = ["3.12", "3.14t"]')


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A release for two Pythons and two machines, from a shell with no compiler and bad habits."""
    folder = tmp_path_factory.mktemp("first")
    programs = folder / "programs"
    programs.mkdir()
    (programs / "qemu-aarch64").symlink_to(shutil.which("qemu-aarch64"))
    for name in ("rm", "sh"):
        (programs / name).symlink_to(shutil.which(name))
    project = cuda_project(folder / "project")
    return project, release(project, *BOTH, env=SHELL | {"PATH": programs})


def test_each_wheel_is_listed_and_has_run_under_each_major(first):
    project, done = first
    table = rows(done)
    assert {name: row[1:] for name, row in table.items()} == {
        f"{python}-manylinux_2_28_{machine}": ["2.28", "525", f"imports, test-command{note}"]
        for python in ("cp312-cp312", "cp314-cp314t")
        for machine, note in (("x86_64", ""), ("aarch64", " (qemu)"))
    }
    assert set(delivered(project)) == {"pkg-1.0.tar.gz", *(f"pkg-1.0-{each}.whl" for each in table)}
    ran = set((project.root / "check.py.log").read_text().splitlines())
    assert ran == {
        f"{minor} {machine} {major}"
        for minor in (12, 14)
        for machine in ("x86_64", "aarch64")
        for major in (12, 13)
    }


def test_it_warns_of_a_module_that_needs_the_gil(first):
    assert "warning: cp314t-x86_64-cu12: pkg._m turns the GIL back on" in first[1].stderr


def test_only_arm_gets_jetsons_archs(first):
    table = rows(first[1])
    intel = set(table["cp312-cp312-manylinux_2_28_x86_64"][0].split(","))
    arm = set(table["cp312-cp312-manylinux_2_28_aarch64"][0].split(","))
    assert {"50", "75", "80", "120+PTX"} <= intel
    assert arm - intel == {"87"}  # CUDA 13 alone has them, and there 110 is a family of its own.


def test_gpu_code_is_compiled_once_for_all_pythons(first):
    step = r"^\[\d+/\d+\] cp3\d+t?-(\S+): nvcc \S+ \([\d.]+ s\)$"
    compiled = sorted(re.findall(step, first[1].stderr, re.M))
    assert compiled == ["aarch64-cu12", "aarch64-cu13", "x86_64-cu12", "x86_64-cu13"]


def test_the_shell_is_ignored_aloud_and_no_absolute_run_path_ships(first, tmp_path):
    project, done = first
    assert f"a release ignores {', '.join(SHELL)};" in done.stderr
    for machine in ("x86_64", "aarch64"):
        binaries = list(unpacked(project, f"*cp312*{machine}", tmp_path / machine).rglob("*.so"))
        assert len(binaries) == 2
        for binary in binaries:
            listing = run(need_program("readelf"), "-d", binary).stdout
            assert re.findall(r"path: \[(.*)\]", listing) == ["$ORIGIN/lib"]


def test_again_from_another_folder_it_needs_no_network_and_no_step(first, tmp_path):
    project = cuda_project(tmp_path / "elsewhere")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        variables = dict.fromkeys(("https_proxy", "HTTPS_PROXY", "http_proxy"), address)
        done = release(project, *BOTH, *ONE, env=variables | {"PIP_NO_INDEX": "1"})
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert "cuwheel: 0 steps run" in done.stderr
    assert len(delivered(project)) == 3
    assert delivered(project).items() <= delivered(first[0]).items()


def test_with_no_cache_and_another_umask_it_gives_the_same_bytes(first, tmp_path):
    earlier = os.umask(0o077)
    try:
        project = cuda_project(tmp_path / "a folder")
        done = release(project, *ONE, "--no-test", "-C", "cache=false")
    finally:
        os.umask(earlier)
    compiled = re.findall(r"^\[\d+/\d+\] (\S+): nvcc \S+ \([\d.]+ s\)$", done.stderr, re.M)
    assert sorted(compiled) == ["cu12", "cu13"]
    assert [row[3] for row in rows(done).values()] == ["no: --no-test"]
    assert delivered(project).items() <= delivered(first[0]).items()


def test_toolkit_list_shows_what_it_brought(first):
    listing = cuwheel("toolkit", "list").stdout
    for each in ("Python 3.14t for x86_64", "aarch64 and glibc 2.28", "12.9 for aarch64"):
        assert each in listing


# Each line needs something that gcc 8's libstdc++.so.6 lacks, or state that only it may hold.
NEW_CXX = r"""
#include <charconv>
#include <filesystem>
#include <future>
#include <iostream>
#include <regex>
#include <sstream>
int value() {
  char digits[32];
  std::ostringstream text;
  text << std::string(digits, std::to_chars(digits, digits + 32, 0.1).ptr) << ' ' << 2.5;
  try { (void)std::filesystem::file_size("/no/such/file"); }
  catch (const std::exception&) { text << " thrown"; }
  text << ' ' << std::async(std::launch::async, [] { return 7; }).get();
  std::cerr << text.str() << std::endl;
  return std::regex_match(text.str(), std::regex(R"(0\.1 2\.5 \w+ 7)"));
}
"""


def test_new_cxx_without_cuda_runs_on_the_oldest_system(project, tmp_path):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": NEW_CXX})
    checked_by(project, "import pkg._m\nassert pkg._m.get() == 1")
    done = release(project, *BOTH, *ONE)
    assert [row[:3] for row in rows(done).values()] == [["none", "2.28", "none"]] * 2
    site = unpacked(project, "*x86_64", tmp_path / "wheel")
    assert sorted(os.listdir(site / "pkg")) == ["__init__.py", "_m.cpython-312-x86_64-linux-gnu.so"]

    gcc, python = portable_gcc("x86_64", "2.28"), conda_python(PythonVersion(12))
    loader = [gcc.sysroot / "lib64/ld-linux-x86-64.so.2", "--library-path", gcc.sysroot / "lib64"]
    code = f"""if True:
        import ctypes, os
        ctypes.CDLL("{gcc.runtime_dir}/libstdc++.so.6")
        import pkg._m
        loaded = {{line.split()[-1] for line in open("/proc/self/maps") if "libstdc++" in line}}
        print(os.confstr("CS_GNU_LIBC_VERSION"), len(loaded), pkg._m.get())
    """
    assert run(*loader, python, "-c", code, cwd=site).stdout == "glibc 2.28 1 1\n"


THREADS = """
import ctypes, os, sys, threading
driver = ctypes.CDLL(os.environ["DRIVER"])
driver.standin_reset(b"driver.log")
driver.standin_declare(b"fill", 2, (ctypes.c_int * 2)(8, 4))
from pkg import _m, _ops
assert _m.get() == 3
if sys.abiflags == "t":
    assert not sys._is_gil_enabled()
start = threading.Barrier(8)

def launch(number):
    interface = {"typestr": "<i4", "shape": (1,), "data": ((1 << 56) + 4 * number, False)}
    array = type("Array", (), {"__cuda_array_interface__": interface})()
    start.wait()
    for _ in range(200):
        _ops.fill[1, 1](array, number)

threads = [threading.Thread(target=launch, args=(number,)) for number in range(8)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
log = open("driver.log").read()
assert log.count("cuLibraryLoadData") == 1
for number in range(8):
    assert log.count(f'["{4 * number:02x}00000000000001", "{number:02x}000000"]') == 200
"""


def test_abi3_and_free_threaded_wheels_launch_kernels_from_many_threads(project, tmp_path):
    kernel = 'extern "C" __global__ void fill(int* out, int value) { *out = value; }'
    project.write({"_m.pyx": PYX, "_cpp/m.cpp": returning(3), "_ops.cu": kernel})
    settings = """[tool.cuwheel]
cuda = "12"
archs = "80+PTX"
limited-api = "3.12"
cython-directives = {freethreading_compatible = true}
"""
    checked_by(project, THREADS, settings + 'cxx-flags = ["-O0"]')
    driver = compile_driver(tmp_path / "libcuda.so.1")
    done = release(project, "--python", "3.12,3.14t", env={"DRIVER": driver})
    row = ["80+PTX", "2.28", "525", "imports, test-command"]
    assert rows(done) == {
        "cp312-abi3-manylinux_2_28_x86_64": row,
        "cp314-cp314t-manylinux_2_28_x86_64": row,
    }
    assert "limited-api" not in done.stderr


SHAPES = """[tool.cuwheel]
cuda = "optional"
archs = "80+PTX"
generate = [["{python}", "gen.py", "{generated}"]]
nvcc-flags = ["--compress-mode=size"]  # This needs a later driver.

[tool.cuwheel.shared-libraries."pkg.core"]
sources = ["csrc/core.cu"]

[tool.cuwheel.modules.Solver]
sources = ["csrc/solver.cpp"]
libraries = ["pkg.core"]

[tool.cuwheel.modules."pkg.host"]
sources = ["csrc/host.cpp", "{generated}/*.cpp"]
"""
GENERATOR = """
import pathlib, sys, setuptools  # It sees the build's requirements.
pathlib.Path(sys.argv[1], "value.cpp").write_text("int value() { return 7; }")
"""


def test_modules_by_name_libraries_and_generated_sources_with_optional_cuda(project):
    sources = {
        "core.cu": KERNEL,
        "solver.cpp": plain_module("Solver"),
        "host.cpp": plain_module("host"),
    }
    project.write(
        {f"/csrc/{name}": text for name, text in sources.items()} | {"/gen.py": GENERATOR}
    )
    code = """
        import os, pkg.host
        assert pkg.host.get() == 7
        major = os.environ["PKG_CUDA_MAJOR"]
        assert bool(major) == hasattr(pkg, "__cuda_major__")
        if major not in ("", "cpu"):
            import Solver
            assert Solver.get() == int(major)
    """
    checked_by(project, code, SHAPES)
    done = release(project, *ONE, *BOTH)
    assert [row[:3] for row in rows(done).values()] == [["80+PTX", "2.28", "550"]] * 2
    done = release(project, *ONE, "--cuda", "none")
    assert "left out Solver" in done.stderr
    assert [row[0] for row in rows(done).values()] == ["none"]


def test_a_shared_library_that_does_not_load_stops_the_release(project, tmp_path):
    failing = "#include <cstdlib>\nstatic int loaded = (std::exit(3), 0);"
    project.configure('[tool.cuwheel.shared-libraries."pkg.core"]\nsources = ["core.cpp"]')
    project.write({"/core.cpp": failing})
    error = release(project, *ONE, env={"TMPDIR": tmp_path}, status=1).stderr
    assert "importing it in Python 3.12 failed" in error


def test_a_failure_names_its_cell_and_log_and_keeps_the_compiles(project, tmp_path):
    faulty = "#ifdef __aarch64__\n#error not for Arm\n#endif\n" + returning(41)
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": faulty, "/dist/pkg-0.9.tar.gz": "old"})
    variables = {"TMPDIR": tmp_path}

    def failure(*arguments):
        error = release(project, *ONE, *arguments, env=variables, status=1).stderr
        assert delivered(project) == {"pkg-0.9.tar.gz": b"old"}
        return error, Path(re.search(r"^log: (.+)", error, re.M)[1]).read_text()

    error, log = failure(*BOTH)
    assert "cuwheel: error: cp312-aarch64-cpu: " in error
    assert "not for Arm" in log

    checked_by(project, "raise SystemExit('a wrong sum')")
    error, log = failure("-v")
    assert "cuwheel: error: cp312-x86_64-cpu: `test-command` in Python 3.12 failed" in error
    assert "a wrong sum" in log
    assert "c++ _m.cpp (cached)" in error


def test_a_module_that_does_not_import_stops_the_release(project, tmp_path):
    importing = 'return PyImport_ImportModule("undeclared") ? PyModule_Create(&definition) : 0'
    source = plain_module().replace("return PyModule_Create(&definition)", importing)
    project.write({"_m.cpp": source + returning(1)})
    error = release(project, *ONE, env={"TMPDIR": tmp_path}, status=1).stderr
    assert "No module named 'undeclared'" in error
    assert "belongs in `dependencies`" in error
    assert delivered(project) == {}


def test_the_tests_get_the_wheel_and_not_a_flat_trees_old_binary(tmp_path):
    project = Project(tmp_path / "project", package="pkg")
    project.write({"_m.cpp": plain_module() + returning(1), "/tests/__init__.py": ""})
    project.write({"/tests/test_it.py": "import pkg._m\ndef test_it(): assert pkg._m.get() == 2"})
    project.write({"_m.py": "def get(): return 2"})  # It stands for what an editable install left.
    project.configure('[tool.cuwheel.release]\ntest-command = "pytest {project}/tests"')
    assert "assert 1 == 2" in release(project, *ONE, env={"TMPDIR": tmp_path}, status=1).stderr


def test_a_cpu_release_that_leaves_every_module_out(project):
    project.write({"_k.cu": KERNEL}).configure('[tool.cuwheel]\ncuda = "optional"')
    assert [row[0] for row in rows(release(project, *ONE, "--cuda", "none")).values()] == ["none"]
