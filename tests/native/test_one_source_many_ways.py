"""``variants`` and ``cpp-as-cu``, the tags of a wheel of libraries, and compilers' other files."""

import pytest

from support.needs import need_program
from support.projects import KERNEL, plain_module, returning, run

TEMPLATE = "template <int> int part();\ntemplate <> int part<DIM>() { return DIM * SCALE; }\n"
SUM = "template <int> int part();\n" + returning("part<1>() + part<2>() + part<3>()")
VARIANTS = """
defines = { SCALE = 1 }
variants = [{ DIM = 1 }, ["DIM=2", "SCALE=10"], "DIM=3 SCALE=100"]
"""
LIBRARY = '[tool.cuwheel.shared-libraries."pkg.core"]\nsources = ["a.cpp"]\n'


@pytest.mark.parametrize("unity", ["true", "false"])
def test_a_source_is_compiled_for_each_set_of_macros(project, unity):
    project.write({"_m.cpp": plain_module() + SUM, "_cpp/m/part.cpp": TEMPLATE})
    project.configure(
        f'[tool.cuwheel]\nunity = {unity}\n[tool.cuwheel.files."**/part.cpp"]{VARIANTS}'
    )
    built = project.build()
    assert built.value() == 321
    assert "c++ _cpp/m/part.cpp (DIM=2 SCALE=10)" in built.ran + built.cached
    assert (
        project.write({"_cpp/m/part.cpp": TEMPLATE.replace("DIM *", "2 *")}).build().value() == 222
    )


@pytest.mark.slow
def test_variants_of_relocatable_gpu_code_link(project, cuda13):
    kernel = "static __global__ void k() {}\nstatic void* keep = (void*)k;\n"
    project.write({"_m.cpp": plain_module() + SUM, "_cpp/m/part.cu": kernel + TEMPLATE})
    project.configure(f'[tool.cuwheel]\nrdc = true\n[tool.cuwheel.files."**/part.cu"]{VARIANTS}')
    assert project.build(cuda="13", archs="75").value() == 321


def test_a_cpp_file_may_be_cuda(project, cuda13):
    project.write({"_m.cpp": "#ifdef __CUDACC__\n#error\n#endif\n" + plain_module()})
    project.write({"_cpp/m/gpu.cpp": KERNEL})
    project.configure('[tool.cuwheel.files."**/gpu.cpp"]\ncpp-as-cu = true')
    built = project.build({"CUWHEEL_ARCHS": "75", "CUWHEEL_CUDA": "13"})
    assert built.value() == 13
    assert built.record["builds"][0]["archs"] == ["sm_75"]


@pytest.mark.parametrize(
    ("code", "is_for_any_python"),
    [
        ("int f() { return 1; }", True),
        ("#include <Python.h>\nvoid f(PyObject* x) { Py_INCREF(x); }", False),
        (
            'extern "C" void* PyLong_FromLong(long);\nvoid* f() { return PyLong_FromLong(1); }',
            False,
        ),
    ],
)
def test_a_wheel_is_for_any_python_unless_it_uses_the_api(project, code, is_for_any_python):
    built = project.write({"/a.cpp": code}).configure(LIBRARY).build()
    tags = built.wheel.stem.removeprefix("pkg-1.0-")
    assert tags.startswith("py3-none-linux_") == is_for_any_python
    assert f"Tag: {tags}\n" in next(built.site.glob("*.dist-info/WHEEL")).read_text()


def test_coverage_notes_are_kept_where_gcov_finds_them_also_from_the_cache(project):
    need_program("gcov")
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning(3)})
    project.configure('[tool.cuwheel]\ncxx-flags = ["--coverage"]\nlink-flags = ["-Wl,-Map=m.map"]')
    project.build()
    run("rm", "-r", project.root / ".cuwheel")
    built = project.build()
    assert built.ran == []
    assert "the compilers also wrote" in built.log
    assert (project.root / ".cuwheel/m.map").exists()
    run(
        built.python,
        "-c",
        "import pkg._m; pkg._m.get()",
        cwd=project.root,
        env={"PYTHONPATH": built.site},
    )
    (notes,) = project.root.glob(".cuwheel/objects/m.cpp-*.gcno")
    assert "1:    1:int value()" in run("gcov", "--stdout", notes, cwd=project.root).stdout
