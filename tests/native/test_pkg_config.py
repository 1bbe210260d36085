"""``pkg-config`` and ``system-include-dirs`` in plain builds."""

import pytest

from support.needs import need_module, need_program
from support.projects import plain_module, returning, run

STRICT = '[tool.cuwheel]\ncxx-flags = ["-Wall", "-Werror"]\n'
NOISY = "static int unused() { return 0; }\n#define SEVEN 7\n"


@pytest.fixture
def installed(project, tmp_path):
    """A project that calls a library in a prefix which only pkg-config knows."""
    need_program("pkg-config")
    prefix = tmp_path / "a prefix"
    for folder in ("include", "lib/pkgconfig"):
        (prefix / folder).mkdir(parents=True)
    (prefix / "include/thing.h").write_text(NOISY + 'extern "C" int thing();\n')
    (prefix / "thing.c").write_text("int thing(void) { return 30; }")
    run("gcc", "-shared", "-fPIC", "thing.c", "-o", "lib/libthing.so", cwd=prefix)
    (prefix / "lib/pkgconfig/thing.pc").write_text(
        f"prefix={str(prefix).replace(' ', chr(92) + ' ')}\nName: thing\nDescription: d\n"
        "Version: 2.1\nCflags: -I${prefix}/include -DEXTRA=100\nLibs: -L${prefix}/lib -lthing\n"
    )
    project.env = {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
    code = "#include <thing.h>\n" + returning("EXTRA + thing() + SEVEN")
    return project.write({"_m.cpp": plain_module() + code})


@pytest.mark.parametrize("table", ["", '[tool.cuwheel.modules."pkg._m"]\n'])
def test_headers_macros_and_the_library_are_found_with_no_path(installed, table):
    built = installed.configure(f'{STRICT}{table}pkg-config = ["thing>=2"]').build()
    assert built.value() == 137


@pytest.mark.parametrize(
    ("name", "message"),
    [("thing >= 3", "2.1"), ("absent", "PKG_CONFIG_PATH"), ("--help", "names such as fftw3")],
)
def test_what_pkg_config_refuses_is_shown_with_the_key(installed, name, message):
    log = installed.configure(f'[tool.cuwheel]\npkg-config = ["{name}"]').failure()
    assert "tool.cuwheel.pkg-config" in log
    assert message in log


def with_noisy_header(project):
    code = "#include <noisy.h>\n" + returning("SEVEN")
    return project.write({"_m.cpp": plain_module() + code, "/theirs/noisy.h": NOISY})


def test_system_headers_draw_no_warnings_and_are_still_followed(project):
    with_noisy_header(project).configure(STRICT + 'include-dirs = ["theirs"]')
    assert "unused" in project.failure()
    project.configure(STRICT + 'system-include-dirs = ["theirs"]')
    assert project.unpacked_sdist().build().value() == 7
    assert project.write({"/theirs/noisy.h": NOISY.replace("7", "8")}).build().value() == 8


def test_a_system_folder_still_comes_before_one_from_the_shell(project, tmp_path):
    (tmp_path / "noisy.h").write_text("#define SEVEN 0\n")
    with_noisy_header(project).configure('[tool.cuwheel]\nsystem-include-dirs = ["theirs"]')
    assert project.build({"CPATH": tmp_path}).value() == 7
    assert project.build({"CXXFLAGS": f"-I{tmp_path}"}).value() == 7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "code"),
    [
        ("numpy", "#include <numpy/arrayobject.h>\nPyMODINIT_FUNC PyInit__m() { return nullptr; }"),
        ("pybind11", "#include <pybind11/pybind11.h>\nPYBIND11_MODULE(_m, m) { m.doc() = 1; }"),
        ("nanobind", "#include <nanobind/nanobind.h>\nNB_MODULE(_m, m) { m.doc() = 1; }"),
    ],
    ids=["numpy", "pybind11", "nanobind"],
)
def test_the_bindings_headers_draw_no_warnings(project, package, code):
    need_module(package)
    flags = '["-O0", "-Wall", "-Wconversion", "-Wold-style-cast", "-Wpadded", "-Weffc++"]'
    project.write({"_m.cpp": code}).configure(f"[tool.cuwheel]\ncxx-flags = {flags}")
    assert ": warning" not in project.build().log
