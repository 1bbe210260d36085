"""What a compile or a link must not do in silence, and valid input that it must take."""

import os
import shutil

import pytest

import cuwheel
from support.needs import need_program
from support.projects import KERNEL, PYX, plain_module, returning, run

SHARED_STATIC = (
    "struct Config { static int& tile() { static int tile = TILE; return tile; } };\n"
    "template <class T> struct Box { static T size; };\n"
    "template <class T> T Box<T>::size = TILE;\n"
    + returning("10 * Config::tile() + Box<int>::size")
)
TINY = "import sys; tiny = sys.float_info.min; import pkg._m; print(tiny / 2 > 0)"


@pytest.mark.parametrize("ending", ["cpp", "cu"])
@pytest.mark.slow
def test_each_module_has_its_own_inline_statics(project, cuda13, ending):
    project.write({"_a.cpp": plain_module("_a"), "_b.cpp": plain_module("_b")})
    project.write({f"/common.{ending}": SHARED_STATIC}).configure(f"""
        [tool.cuwheel]
        archs = "75"
        cxx-flags = ["-fvisibility=default", "-O0"]
        modules."pkg._a" = {{ sources = ["common.{ending}"], defines = ["TILE=1"] }}
        modules."pkg._b" = {{ sources = ["common.{ending}"], defines = ["TILE=2"] }}
    """)
    assert project.build().output("from pkg import _a, _b; print(_a.get(), _b.get())") == "11 22"


@pytest.mark.parametrize(
    ("env", "flags"),
    [({}, "-ffast-math"), ({}, "-Ofast"), ({"CXXFLAGS": "-funsafe-math-optimizations"}, "-O2")],
)
def test_fast_math_stays_in_the_modules_own_code(project, env, flags):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1)})
    built = project.build(env, cxx_flags=flags)
    assert built.output(TINY) == "True"
    assert "warning: pkg._m" not in built.log


def test_fast_math_that_the_link_is_asked_for_gets_a_warning_if_it_takes_effect(project):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1)})
    built = project.build(link_flags="-ffast-math")
    assert (built.output(TINY) == "False") == ("subnormal numbers" in built.log)  # Up to gcc 12.


@pytest.mark.parametrize("folder", ["", "_cpp/", "_include/"])
@pytest.mark.slow
def test_a_packages_files_never_replace_the_systems_headers(project, folder):
    own = {"version": "1.0", "math.h": "#define OWN 5\n", "sys/types.h": "#error not the system's"}
    own |= {"sys/more.h": "#define MORE 20\n", "other.h": "#define OTHER 100\n"}
    source = '#include <version>\n#include <cmath>\n#include <sys/types.h>\n#include "math.h"\n'
    source += "#include <sys/more.h>\n#include <other.h>\n"
    project.write({folder + name: text for name, text in own.items()})
    project.write(
        {"_m.cpp": plain_module(), "_cpp/m/v.cpp": source + returning("OWN + MORE + OTHER")}
    )
    assert project.build().value() == 125
    assert project.build().ran == []
    assert project.write({f"{folder}other.h": "#define OTHER 200\n"}).build().value() == 225


@pytest.mark.slow
def test_data_files_named_like_the_headers_that_cython_quotes(project):
    pyx = PYX.replace("int value()\n", "int value() except +\n")
    project.write({"_m.pyx": pyx, "_m.pxd": "", "_cpp/m.cpp": returning(3), "new": "?", "ios": "?"})
    assert project.build(cxx_flags="-O0").value() == 3


def test_the_same_holds_for_load(tmp_path, cuda13):
    (tmp_path / "version").write_text("1.0")
    (tmp_path / "k.cu").write_text("#include <version>\n__global__ void k() {}")
    assert list(cuwheel.load(tmp_path / "k.cu", archs="75").KERNELS) == ["k"]


@pytest.mark.parametrize("source", ["m.cu", "m.cpp"])
@pytest.mark.parametrize("way", ["CPLUS_INCLUDE_PATH", "CXXFLAGS"])
@pytest.mark.slow
def test_the_toolkits_headers_in_a_system_folder(project, cuda13, source, way):
    code = "#include <cuda_runtime_api.h>\n" + KERNEL.partition("\n")[2]
    project.write({"_m.cpp": plain_module(), f"_cpp/{source}": code})
    value = f"{'-isystem' if way == 'CXXFLAGS' else ''}{cuda13.include_dir}"
    built = project.build({way: value, "CUDA_PATH": cuda13.root, "CUWHEEL_ARCHS": "75"})
    assert built.value() == 13
    assert built.record["builds"][0]["cuda"] == cuda13.release


@pytest.mark.slow
def test_nvccs_flags_meet_no_shell(project, cuda13, tmp_path):
    text = f"$HOME `touch {tmp_path}/x` $(touch {tmp_path}/x)"
    same = " + ".join(f'!std::strcmp(SPELL({name}), "$HOME")' for name in "BCD")
    source = "#include <cstring>\n#define QUOTE(x) #x\n#define SPELL(x) QUOTE(x)\n"
    source += returning(f'!std::strcmp(A, "{text}") + {same}')
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": source}).configure(f"""
        [tool.cuwheel]
        archs = "75"
        nvcc-flags = [
            '-DA="{text}"', "-D", "B=$HOME", "-Xcompiler=-DC=$HOME", "-Xcompiler", "-DD=$HOME"
        ]
    """)
    assert project.build().value() == 4
    assert not (tmp_path / "x").exists()
    assert "would act on its ';'" in project.failure(nvcc_flags=f"'-Xptxas=-v;touch {tmp_path}/x'")


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ({}, {"link_flags": "vendor/libg.a"}),
        ({}, {"link_flags": "-Lvendor -lg"}),
        ({"LDFLAGS": "-Lvendor"}, {"libraries": "g,m"}),
    ],
)
@pytest.mark.slow
def test_device_code_in_an_archive_reaches_the_device_link(project, cuda13, env, settings):
    caller = "__device__ int g(int);\n__global__ void k(int* x) { *x = g(*x); }\n"
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": caller + returning(1)})
    project.write({"/vendor/g.cu": "__device__ int g(int x) { return 3 * x; }"})
    vendor = project.root / "vendor"
    run(cuda13.nvcc, "-arch=sm_75", "-dc", "-Xcompiler=-fPIC", "g.cu", cwd=vendor)
    run("ar", "rcs", "libg.a", "g.o", cwd=vendor)
    built = project.build(env, rdc="true", archs="75", **settings)
    assert built.value() == 1
    assert "cuwheel: warning" not in built.log
    assert project.build(env, rdc="true", archs="75", **settings).ran == []


@pytest.mark.slow
def test_more_objects_than_a_shell_command_holds(project, cuda13):
    name = "_" + "m" * 150  # It is in each object's name, so few sources are enough.
    sources = {f"_cpp/{name[1:]}/{'s' * 60}{i}.c": "" for i in range(560)}
    project.write(sources | {f"{name}.cpp": plain_module(name), f"_cpp/{name[1:]}/k.cu": KERNEL})
    assert project.build(archs="75", cuda="13", cache="off").value(f"pkg.{name}") == 13


def test_the_newer_of_two_host_compilers_links(project, cuda12, tmp_path):
    newer = tmp_path / "g++-99"
    # The symbol stands for one that only the newer compiler's C++ library has.
    newer.write_text(f"""#!/bin/sh
        case "$*" in *-shared*) set -- "$@" {tmp_path}/new.o;; esac
        case "$*" in *-dM*) set -- "$@" -U__GNUC__ -D__GNUC__=99;; esac
        exec g++ "$@"
    """)
    newer.chmod(0o755)
    (tmp_path / "new.cpp").write_text(returning(7))
    run("g++", "-c", "-fPIC", "new.cpp", cwd=tmp_path)
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": "__global__ void k() {}"})
    assert project.build({"CXX": newer, "CUDAHOSTCXX": "g++"}, cuda="12", archs="75").value() == 7


@pytest.mark.parametrize(
    ("files", "hint"),
    [
        (
            {"_cpp/m/v.c": "int value(void) { return 1; }"},
            'defined in C, and declared as C++: put extern "C"',
        ),
        ({"_cpp/m.cpp": "int value(int) { return 1; }"}, "but what is defined is value(int)"),
        ({"_m.cpp": plain_module("_other")}, "it defines PyInit__other"),
        ({"_m.cpp": ""}, "a module needs a block such as PYBIND11_MODULE(_m, m)"),
        ({"_cpp/m.cpp": '#include "cuda_helpers.h"'}, "put the header beside the sources"),
        ({"_cpp/m.cpp": 'auto s = "Killed: out of memory" oops;'}, ""),
    ],
)
def test_a_hint_names_the_real_cause_or_is_left_out(project, files, hint):
    log = project.write({"_m.cpp": plain_module()} | files).failure()
    assert hint in log.partition("\nhint:")[2]
    assert ("\nhint:" in log) == bool(hint)


def test_a_glibc_too_new_for_the_toolkit_is_named(project, cuda12):
    newer = "#include_next <bits/mathcalls.h>\n__MATHCALL (sinpi,, (_Mdouble_ __x));\n"
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL, "/glibc/bits/mathcalls.h": newer})
    log = project.failure(cuda="12", archs="75", cxx_flags="-isystem glibc")
    assert "hint: this glibc declares" in log


def test_a_binary_too_large_to_link_is_named(project):
    # Space that takes none in the object stands for gigabytes of GPU code.
    source = 'asm(".bss\\n.skip 2200000000\\nfar: .skip 4\\n.text");\n'
    source += 'extern "C" [[gnu::visibility("hidden")]] int far;\n' + returning("far")
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": source})
    assert "hint: one binary can hold 2 GiB" in project.failure()


def test_a_profiler_finds_the_text_that_load_was_given(cuda13):
    text = "__global__ void lined(int* x) { *x = 1; }"
    ptx = cuwheel.load(source=text, archs="75", nvcc_flags=["-lineinfo"]).PTX
    with open(ptx.partition(".file")[2].split('"')[1]) as source:
        assert source.read() == text


@pytest.mark.slow
def test_a_generators_whole_code_is_in_its_key(project, tmp_path, cuda13):
    library = shutil.copytree(cuwheel.__path__[0], tmp_path / "library/cuwheel")
    project.env = {"PYTHONPATH": library.parent, "CUWHEEL_ARCHS": "75"}
    project.write({"_k.cu": "__global__ void k() {}"}).build()
    with (library / "errors.py").open("a") as far_away:
        far_away.write("# An edit.\n")
    assert project.build().ran == ["bind _k.cu"]


@pytest.mark.slow
def test_ccache_posing_as_the_compiler_serves_and_is_never_stale(project, tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("gcc", "g++"):
        (tmp_path / "bin" / name).symlink_to(need_program("ccache"))
    project.env = {
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
        "CCACHE_DIR": tmp_path / "ccache",
    }
    project.write({"_m.cpp": plain_module(), "_cpp/m/v.cpp": '#include "v.h"\n' + returning("V")})
    project.write({"_include/v.h": "#define V 1\n"})
    for header in project.package.rglob("*.*"):
        os.utime(header, (1e9, 1e9))  # ccache keeps no list of headers that are brand new.
    assert [project.build(cache="off").value() for _ in range(2)] == [1, 1]
    assert "direct_cache_hit\t2" in run("ccache", "--print-stats", env=project.env).stdout
    assert project.write({"_cpp/v.h": "#define V 2\n"}).build(cache="off").value() == 2
