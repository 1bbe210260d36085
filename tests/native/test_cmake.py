"""A CMake core in plain, editable and merged builds."""

import os
import sys
import tarfile
import zipfile

import pytest

from cuwheel._scan.cmake import read_cmake_folder
from cuwheel._wheelfile.contents import inspect_paths
from support.cmake_projects import CUDA_FILES, FILES, LINKED, LISTS, MODULE, TABLE
from support.projects import Project, cuwheel, plain_module, run

pytestmark = pytest.mark.usefixtures("cmake")

CTYPES = "import ctypes, pkg; core = ctypes.CDLL(pkg.__path__[0] + '/libcore.so')\n"


def linked(project):
    return project.write(FILES | MODULE).configure(LINKED)


def compiled_by_cmake(built):
    return [line.rpartition("/")[2] for line in built.log.splitlines() if ": Building" in line]


def test_a_module_and_ctypes_share_the_library_that_cmake_installs(project):
    before = linked(project).tree()
    built = project.build()
    assert project.tree() == before
    assert built.names == {
        "pkg/__init__.py",
        "pkg/_m.so",
        *("pkg/libbase.so", "pkg/libcore.so", "pkg/libpkg.base.so", "pkg/libpkg.core.so"),
    }
    assert built.output(f"{CTYPES}import pkg._m; print(pkg._m.get(), core.next())") == "121 102"
    assert "cuwheel: warning" not in built.log
    assert {"cmake>=3.26", "ninja>=1.11"} < set(project.requirements())


def test_the_kept_folder_saves_work_and_is_never_stale(project):
    linked(project).configure(LINKED + "defines = { BONUS = 1000 }")
    assert project.build().value() == 1121
    again = project.build()
    assert compiled_by_cmake(again) == []
    assert again.ran == []
    assert "0 of " in cuwheel("plan", project.root).stdout

    # CMake's own cache would keep the value.
    without = project.configure(LINKED).build()
    assert without.value() == 121
    assert compiled_by_cmake(without) == ["core.cpp.o"]

    # ninja alone would take neither an older file nor one that hides another for a change.
    project.write({"/native/include/start.h": "#define START 200\n"})
    os.utime(project.root / "native/include/start.h", (1e9, 1e9))
    assert project.build().value() == 221
    assert project.write({"/native/first/start.h": "#define START 300\n"}).build().value() == 321


def test_two_projects_with_a_library_of_one_name_each_get_their_own(project, tmp_path):
    first = linked(project).build()
    other = linked(Project(tmp_path / "other", "other", "src/other"))
    second = other.write({"/native/include/start.h": "#define START 500\n"}).build()
    code = "import pkg._m, other._m; print(pkg._m.get(), other._m.get())"
    assert first.output(code, PYTHONPATH=f"{first.site}:{second.site}") == "121 521"


def test_named_targets_need_no_install_rule_and_the_others_are_not_built(project):
    lists = LISTS.replace("TARGETS base core helper", "TARGETS helper")
    project.write(FILES | {"/native/CMakeLists.txt": lists, "/native/helper.cpp": "#error built"})
    built = project.configure(TABLE + 'targets = ["core"]').build()
    assert built.output(f"{CTYPES}print(core.next())") == "101"
    assert built.wheel.name.startswith("pkg-1.0-py3-none-linux_")


def test_what_it_installs_under_a_package_ships_there(project):
    lists = LISTS.replace("TARGETS base core helper", "TARGETS base core DESTINATION pkg/lib")
    lists += "install(FILES table.txt DESTINATION pkg)\ninstall(FILES table.txt TYPE DOC)\n"
    project.write(FILES | {"/native/CMakeLists.txt": lists, "/native/table.txt": "1 2"})
    built = project.configure(TABLE).unpacked_sdist().build()
    assert built.names == {
        *("pkg/__init__.py", "pkg/table.txt", "pkg/lib/libcore.so"),
        *("pkg/lib/libbase.so", "pkg/lib/libpkg.lib.base.so"),
    }
    assert built.output(CTYPES.replace("/libcore", "/lib/libcore") + "print(core.next())") == "101"


@pytest.mark.slow
def test_an_editable_install_follows_an_edit_and_leaves_nothing_in_a_wheel(project, editable):
    output = editable(linked(project))
    code = "import sys; sys.stderr = sys.stdout; import pkg._m; print(pkg._m.get())"
    assert output(code) == "121"
    project.write({"/native/include/start.h": "#define START 200\n"})
    assert output(code).splitlines()[-1] == "221"
    assert output(code) == "221"
    assert not any("editable" in name for name in project.build().names)


DATA_RULES = """
file(STRINGS VERSION version)
include(${CMAKE_CURRENT_SOURCE_DIR}/local.cmake OPTIONAL)
file(WRITE ${CMAKE_BINARY_DIR}/version.txt "${version}")
set(tables ${CMAKE_CURRENT_SOURCE_DIR}/tables)
file(GLOB maps maps/*)
install(DIRECTORY ${tables}/ DESTINATION pkg/data)
install(FILES ${CMAKE_BINARY_DIR}/version.txt ${maps} DESTINATION pkg/data)
"""


def with_data(project, more=""):
    files = {"VERSION": "1", "tables/deep/a.dat": "a", "maps/m.dat": "m"}
    files["CMakeLists.txt"] = LISTS + DATA_RULES + more
    project.write(FILES | {f"/native/{name}": text for name, text in files.items()})
    return project.configure(TABLE)


@pytest.mark.slow
def test_installed_data_ships_through_the_sdist_and_private_files_do_not(project):
    with_data(project, "install(FILES key.txt DESTINATION pkg/data RENAME other.txt OPTIONAL)")
    private = {"/native/tables/token.txt": "1st", "/native/tables/notes.txt": "2nd"}
    rules = {"/.gitignore": "token.txt\nkey.txt", "/MANIFEST.in": "exclude native/tables/notes.txt"}
    built = project.write(private | rules | {"/native/key.txt": "3rd"}).build()
    data = {name for name in built.names if "/data/" in name}
    assert data == {"pkg/data/deep/a.dat", "pkg/data/m.dat", "pkg/data/version.txt"}
    assert "leaves out native/key.txt" in built.log

    run(sys.executable, "-m", "build", "-nx", "-o", project.root.parent / "both", project.root)
    (wheel,) = project.root.parent.glob("both/*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if "/data/" in name} == data

    project.write({"/MANIFEST.in": "include native/tables/token.txt"})
    assert "pkg/data/token.txt" in project.build().names


@pytest.mark.slow
def test_an_editable_install_follows_what_cmake_itself_reads(project, editable):
    output = editable(with_data(project))
    code = (
        "import pathlib, pkg; files = pathlib.Path(pkg.__path__[0], 'data').rglob('[!.]*.*')\n"
        "print(*sorted(file.read_text() for file in files))"
    )
    assert output(code) == "1 a m"
    for name, text, expected in [
        ("VERSION", "2", "2 a m"),
        ("local.cmake", "set(version 3)", "3 a m"),
        ("tables/deep/a.dat", "b", "3 b m"),
        ("tables/deep/c.dat", "c", "3 b c m"),
        ("maps/n.dat", "n", "3 b c m n"),
    ]:
        project.write({f"/native/{name}": text})
        assert output(code) == expected
    assert output(f"import sys; sys.stderr = sys.stdout\n{code}") == "3 b c m n"


def test_a_misspelt_option_is_named(project):
    project.write(FILES | {"/native/CMakeLists.txt": LISTS + 'option(WITH_EXTRAS "" OFF)'})
    log = (
        project.configure(TABLE + "defines = { WITH_EXTRA = true, OTHER = 1 }")
        .build(verbose="false")
        .log
    )
    assert "does not use WITH_EXTRA; did you mean WITH_EXTRAS?" in log
    assert "OTHER" not in log


def test_a_failure_shows_the_log_and_the_key(project):
    linked(project).write({"/native/core.cpp": "int next() { return missing; }"})
    log = project.failure()
    assert "tool.cuwheel.cmake.core: CMake could not build it" in log
    assert "missing" in log.partition("cuwheel: error")[2]
    project.write({"/native/CMakeLists.txt": LISTS + 'message(FATAL_ERROR "no luck")'})
    assert "no luck" in project.failure().partition("CMake could not configure it")[2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (TABLE + 'targets = ["cor"]', "CMake has no target cor\nhint: did you mean core?"),
        (TABLE + 'package = "pgk"', "there is no package pgk"),
        (TABLE + "define = { A = 1 }", "did you mean defines?"),
        (TABLE + 'defines = ["A"]', "a table such as"),
        (TABLE.replace("native", "nativ"), "nativ/CMakeLists.txt does not exist"),
        ('[tool.cuwheel.cmake]\nsource = "native"', "write [tool.cuwheel.cmake.core]"),
    ],
)
def test_a_wrong_table_is_named(project, settings, message):
    assert message in project.write(FILES).configure(settings).failure()


def test_a_python_module_from_cmake_is_refused(project):
    lists = LISTS + "find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)\n"
    lists += "Python_add_library(_m MODULE m.cpp)\ninstall(TARGETS _m DESTINATION pkg)\n"
    project.write(FILES | {"/native/CMakeLists.txt": lists, "/native/m.cpp": plain_module()})
    assert "_m.so uses Python's API" in project.configure(TABLE).failure()


def test_the_sdist_holds_what_cmake_names_and_nothing_else_of_the_repository(project):
    lists = """
        project(core CXX)  # Not notes.txt.
        file(READ VERSION version)
        file(GLOB shaders shaders/*.glsl)
        add_subdirectory(${CMAKE_CURRENT_SOURCE_DIR}/../common common)
    """
    needed = ["native/VERSION", "native/shaders/a.glsl", "common/c.cpp", "common/LICENSE"]
    private = ["native/notes.txt", "native/token.json", "native/.env", "native/secret.h"]
    private += ["native/build/CMakeCache.txt", "native/build/config.h", "elsewhere/e.cpp"]
    project.write({f"/{name}": "" for name in needed + private})
    project.write({"/native/CMakeLists.txt": lists, "/.gitignore": "secret.h\n"}).configure(TABLE)
    with tarfile.open(project.sdist()) as archive:
        names = {name.removeprefix("pkg-1.0/") for name in archive.getnames()}
    assert names >= set(needed)
    assert names.isdisjoint(private)


@pytest.mark.parametrize(
    ("file", "text", "uses_cuda"),
    [
        ("CMakeLists.txt", "project(a LANGUAGES CXX\r\n  CUDA)", True),
        ("cmake/gpu.cmake", "FIND_PACKAGE( CUDA 6.5 )", True),
        ("CMakeLists.txt", "project(a CXX)  # enable_language(CUDA)", False),
        ("third_party/eigen/CMakeLists.txt", "find_package(CUDAToolkit)", False),
    ],
)
def test_cuda_is_seen_in_its_files(project, file, text, uses_cuda):
    project.write({f"/native/{file}": text})
    folder = (project.root / "native").relative_to(project.root)
    assert read_cmake_folder(project.root, folder).uses_cuda == uses_cuda


@pytest.mark.slow
def test_each_major_gets_its_toolkit_and_its_archs(project, cuda12, cuda13):
    settings = '[tool.cuwheel]\narchs = "80+PTX"\n[tool.cuwheel.cu12]\narchs = "70"\n'
    merged = project.write(CUDA_FILES).configure(settings + TABLE).merged()
    assert "-py3-none-" in merged.wheel.name
    for major, archs in ((12, ["sm_70"]), (13, ["sm_80", "compute_80"])):
        assert merged.output("import pkg; print(pkg.core.version())", PKG_CUDA_MAJOR=major) == str(
            major
        )
        (binary,) = inspect_paths({"": merged.site / f"pkg/cu{major}/libcore.so"}).values()
        assert binary.archs == set(archs)
        assert merged.record["builds"][major - 12]["archs"] == archs


@pytest.mark.slow
def test_archs_that_cmake_overrides_are_reported_and_recorded(project, cuda13):
    lists = CUDA_FILES["/native/CMakeLists.txt"]
    lists += "set_target_properties(core PROPERTIES CUDA_ARCHITECTURES 75-real)"
    project.write(CUDA_FILES | {"/native/CMakeLists.txt": lists}).configure(TABLE)
    built = project.build(cuda="13", archs="90")
    assert "CMake has built no code for sm_90" in built.log
    assert built.record["builds"][0]["archs"] == ["sm_75"]


def with_static_cuda(project):
    lists = CUDA_FILES["/native/CMakeLists.txt"].replace("SHARED", "STATIC")
    lists += "set_target_properties(core PROPERTIES CUDA_SEPARABLE_COMPILATION ON)"
    project.write(CUDA_FILES | {"/native/CMakeLists.txt": lists, "__init__.py": ""})
    calls = 'extern "C" int version(), run();\nint value() { return version() * 10 + run(); }'
    project.write({"_m.cpp": plain_module() + calls})
    return project.configure(f'[tool.cuwheel]\nlibraries = ["core"]\n{TABLE}')


@pytest.mark.slow
def test_a_static_cuda_library_brings_the_runtime_and_the_device_link(project, cuda13):
    assert with_static_cuda(project).build(cuda="13", archs="75").value() // 10 == 13


@pytest.mark.gpu
def test_kernels_from_cmake_run(project, tmp_path):
    shared = project.write(CUDA_FILES).configure(TABLE).build(archs="native")
    assert shared.output("import pkg; print(pkg.core.run())") == "7"
    assert with_static_cuda(Project(tmp_path / "static")).build(archs="native").value() % 10 == 7


def test_a_cpu_build_hides_the_toolkit_and_takes_its_own_table(project):
    lists = LISTS + "include(CheckLanguage)\ncheck_language(CUDA)\nfind_package(CUDAToolkit)\n"
    lists += 'if(CMAKE_CUDA_COMPILER OR CUDAToolkit_FOUND)\nmessage(FATAL_ERROR "seen")\nendif()\n'
    linked(project).write({"/native/CMakeLists.txt": lists})
    project.configure(LINKED + "[tool.cuwheel.cpu.cmake.core]\ndefines = { BONUS = 5 }")
    assert project.build(cuda="none").value() == 126


def test_cache_clear_removes_the_kept_folder(project, tmp_path):
    project.write(FILES).configure(TABLE).env = {"CUWHEEL_CACHE_DIR": tmp_path / "cache"}
    project.build()
    assert list(tmp_path.glob("cache/cmake-*/*/build/build.ninja"))
    run("cuwheel", "cache", "clear", env=project.env)
    assert list(tmp_path.glob("cache/cmake-*")) == []
