"""A table with `sources` makes a module, wherever its files lie and whatever they are called."""

import pytest

from support.projects import KERNEL, PYX, Project, cuwheel, plain_module, returning


def table(name, *sources, more=""):
    return f'[tool.cuwheel.modules."{name}"]\nsources = {list(sources)}\n{more}\n'


def test_in_a_package_and_at_the_top_level_with_one_compile_of_what_they_share(project, editable):
    project.write({f"/wrap/{name}.cc": plain_module(name) for name in ("Solver", "other", "inner")})
    project.write({"/csrc/value.cpp": returning(7), "/wrap/value.cxx": returning(8)})
    project.configure(
        table("Solver", "csrc/*.cpp", "wrap/Solver.cc")
        + table("other", "wrap/other.cc", "csrc/value.cpp")
        + table("pkg.inner", "wrap/inner.cc", "wrap/*.cxx")
    )
    built = project.build()
    assert built.names == {"Solver.so", "other.so", "pkg/__init__.py", "pkg/inner.so"}
    assert built.value("Solver") == 7
    assert built.value("other") == 7
    assert built.value("pkg.inner") == 8
    assert [step for step in built.ran + built.cached if "csrc" in step] == ["c++ csrc/value.cpp"]
    assert "cuwheel: warning" not in built.log
    assert next(built.site.glob("*/top_level.txt")).read_text().split() == [
        "Solver",
        "other",
        "pkg",
    ]
    assert editable(project)("import Solver; print(Solver.get())") == "7"


@pytest.mark.slow
def test_a_flat_project_of_one_top_level_module_from_its_sdist_and_in_place(tmp_path, editable):
    project = Project(tmp_path / "project", package=".")
    project.write({"__init__.py": None, "wrap.cpp": plain_module("adder"), "v.cpp": returning(3)})
    project.configure(table("adder", "*.cpp"))
    unpacked = project.unpacked_sdist()
    assert unpacked.build().wheel.read_bytes() == project.build().wheel.read_bytes()
    assert editable(project)("import adder; print(adder.get())") == "3"
    project.write({"wrap.cpp": plain_module("summer")}).configure(table("summer", "*.cpp"))
    editable(project)
    assert [file.name.partition(".")[0] for file in project.root.glob("*.so")] == ["summer"]


@pytest.mark.slow
def test_top_level_cython_and_kernel_modules_merge_under_their_names(
    project, cuda12, cuda13, editable
):
    project.write(
        {
            "/wrap/wrapper.pyx": PYX,
            "/csrc/k.cu": KERNEL,
            "/gpu/fill.cu": "__global__ void fill(int* out) { *out = 1; }",
        }
    )
    project.configure(
        '[tool.cuwheel]\narchs = "75"\n'
        + table("adder", "wrap/wrapper.pyx", "csrc/k.cu")
        + table("handles", "gpu/fill.cu")
    )
    merged = project.merged()
    code = "import adder, handles; print(adder.__name__, adder.get(), handles.fill is not None)"
    for major in (12, 13):
        assert merged.output(code, PKG_CUDA_MAJOR=major) == f"adder {major} True"
    editable(project)
    assert editable(project)(code).endswith("True")  # The first one's folder is no package.


@pytest.mark.parametrize(
    ("toml", "expected"),
    [
        (table("pkg.m", "csrc/*.cxx"), 'modules."pkg.m".sources: csrc/*.cxx matches no source'),
        (table("pgk.m", "csrc/m.cpp"), 'modules."pgk.m": there is no package pgk'),
        (table("my-m", "csrc/m.cpp"), 'modules."my-m": Python cannot import this name'),
        (table("pkg", "csrc/m.cpp"), 'modules."pkg": the package src/pkg/ has this name too'),
        (table("pkg.m", "csrc/v.cpp"), 'modules."pkg.m": no such module, and its sources define'),
        (table("pkg.n", "csrc/*.cpp"), 'modules."pkg.n": pkg.n would not import'),
        (table("m", "csrc/*.pyx"), "csrc/a.pyx and csrc/b.pyx would both be the module m"),
        (table("m", "csrc/m.cpp", more='binding = "nanobnd"'), "did you mean nanobind?"),
        (table("m", "csrc/m.cpp", more='binding = "cython"'), "none of its sources is a .pyx"),
    ],
)
def test_a_mistake_names_its_key(project, toml, expected):
    project.write({"/csrc/m.cpp": plain_module("m"), "/csrc/v.cpp": returning(1)})
    project.write({"/csrc/a.pyx": "", "/csrc/b.pyx": ""}).configure(toml)
    error = project.failure().partition("cuwheel: error:")[2]
    assert expected in error
    assert "pyproject.toml: tool.cuwheel.modules." in error
    assert error.count("\n") <= 3


def test_plan_lists_named_modules_and_libraries(project):
    project.write({"/csrc/m.cpp": plain_module("m"), "/csrc/v.cpp": returning(1)})
    project.configure(
        table("m", "csrc/m.cpp")
        + '[tool.cuwheel.shared-libraries."pkg.core"]\nsources = ["csrc/v.cpp"]'
    )
    listed = "pkg.core (shared library)\n  csrc/v.cpp\nm (c-api)\n  csrc/m.cpp\n"
    assert cuwheel("plan", project.root).stdout.startswith(listed)


def test_files_can_be_taken_out_of_globs_and_of_the_rule(project):
    project.write({f"/csrc/{name}": "" for name in ("a.c", "b.cc", "main.c", "old/x.c", "r.cc")})
    project.write({"m.pyx": '# distutils: sources = ../gone.c\ninclude "part.pyx"', "part.pyx": ""})
    project.write({"_cpp/m/kept.c": "", "_cpp/m/test_it.c": ""})
    sources = table("pkg.m", "csrc/**/*.{c,cc}", "!csrc/main.c", "!**/test_*")
    assert "`exclude-sources` can name it" in cuwheel("plan", project.root, status=1).stderr
    project.configure(f'[tool.cuwheel]\nexclude-sources = ["../gone.c"]\n{sources}')
    assert "also built as pkg.part; if that is no module" in project.plan_log()
    excluded = ["../gone.c", "**/part.pyx", "csrc/old", "csrc/r.*"]
    project.configure(f"[tool.cuwheel]\nexclude-sources = {excluded}\n{sources}")
    (module,) = project.plan()["modules"]
    assert module["sources"] == ["src/pkg/m.pyx", "src/pkg/_cpp/m/kept.c", "csrc/a.c", "csrc/b.cc"]
    assert "r.cc" not in project.plan_log()


def test_what_would_be_missed_in_silence_gets_a_warning(tmp_path):
    project = Project(tmp_path / "project", package="pkg")
    project.write({"/src/impl.pyx": "", "/src/impl.pxd": "cdef class A:\n    cdef int x"})
    log = project.configure(table("other", "src/impl.pyx")).plan_log()
    assert "pkg/ is not in the wheel: since a src/ folder exists" in log
    assert "src/impl.pxd is not used for other: Cython looks for src/other.pxd" in log
