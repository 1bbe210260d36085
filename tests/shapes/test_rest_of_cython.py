"""Cython beyond plain `.pyx` files."""

import pytest

from support.projects import Project

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _unoptimised(monkeypatch):
    """Optimising Cython's output is most of each build."""
    monkeypatch.setenv("CUWHEEL_CXX_FLAGS", "-O0")


@pytest.mark.parametrize("package", ["src/pkg", "pkg"])
def test_a_compiled_init(tmp_path, editable, package):
    project = Project(tmp_path / "project", package=package)
    project.write({"__init__.py": None, "__init__.pyx": "from pkg.plain import N\nM = N + 1"})
    project.write({"plain.py": "N = 1"})
    assert project.build().output("import pkg; print(pkg.M)") == "2"
    assert editable(project)("import pkg; print(pkg.M)") == "2"


def test_pure_python_mode(project):
    project.write({"calc.py": "import cython\ndef get(): return int(cython.compiled)\n"})
    project.write({"calc.pxd": 'cdef extern from "c.h":\n  int f()'})
    assert ".pxd" not in project.plan_log()
    project.write({"calc.pxd": "cpdef int get()"})
    assert 'binding = "cython" under [tool.cuwheel.modules."pkg.calc"]' in project.plan_log()
    built = project.configure('[tool.cuwheel.modules."pkg.calc"]\nbinding = "cython"').build()
    assert built.value("pkg.calc") == 1
    assert built.names == {"pkg/__init__.py", "pkg/calc.py", "pkg/calc.pxd", "pkg/calc.so"}


def test_templates_work_by_the_rule_and_never_go_stale(project):
    project.write(
        {
            "_m.pyx.in": 'include "more.pxi"\ndef get(): return {{N * 2}} + MORE + <int>three()',
            "_m.pxd.in": "cdef inline {{'in' + 't'}} three() noexcept: return 3",
            "more.pxi.in": "MORE = {{open('more.txt').read()}}",
            "/more.txt": "100",
        }
    ).configure("[tool.cuwheel]\ncython-env = { N = 5 }")
    built = project.build()
    assert built.value() == 113
    assert built.names == {"pkg/__init__.py", "pkg/_m.so", "pkg/_m.pxd", "pkg/more.pxi"}
    assert project.build().ran == []
    assert project.write({"/more.txt": "200"}).build().value() == 213
    assert "src/pkg/_m.pyx.in: NameError" in project.configure().failure()


def test_annotated_html_also_from_the_cache(project):
    project.write({"_m.pyx": "def get(): return 1"})
    page = project.root / "build/cython/pkg/_m.html"
    for _ in range(2):
        built = project.build(**{"cython-annotate": "true"})
        assert "Yellow lines" in page.read_text()
        assert built.names == {"pkg/__init__.py", "pkg/_m.so"}
        page.unlink()


def test_the_shared_utility_module(project):
    project.write({"_m.pyx": "def first(const unsigned char[:] x): return x[0]"})
    alone = project.build().binary().stat().st_size
    built = project.build(**{"cython-shared-utility": "pkg._cyutil"})
    code = "import sys, pkg._m as m; print(m.first(b'A'), 'pkg._cyutil' in sys.modules)"
    assert built.output(code) == "65 True"
    assert built.binary().stat().st_size < alone / 2


def test_the_toolkits_version_reaches_only_the_modules_that_name_it(project, cuda12, cuda13):
    project.write(
        {
            "_m.pyx": "IF CUDA_VERSION > 0:\n    def get(): return CUDA_VERSION",
            "_plain.pyx": "def get(): return 1",
            "_own.pyx": "CUDA_VERSION = 5\ndef get(): return CUDA_VERSION",
        }
    )
    for toolkit in (cuda12, cuda13):
        built = project.build(cuda=toolkit.major)
        assert built.value() == 1000 * toolkit.major + 10 * toolkit.version[1]
        assert built.value("pkg._own") == 5
    assert not any("_plain" in step for step in built.ran)


def test_each_module_fills_templates_with_its_own_constants(project):
    project.write(
        {
            "/wrap/t.pyx.in": 'include "near.pxi"\ninclude "far.pxi"\nget = lambda: {{N}} + A + B',
            "/wrap/near.pxi.in": "A = {{10 * N}}",
            "far.pxi.in": "B = {{100 * N}}",
            "one.pxd.in": "# {{N}}",
        }
    ).configure("""
        [tool.cuwheel.modules]
        "pkg.one" = { sources = ["wrap/t.pyx.in"], cython-env = { N = 1 } }
        "pkg.two" = { sources = ["wrap/t.pyx.in"], cython-env = { N = 2 } }
    """)
    built = project.unpacked_sdist().build()
    assert built.value("pkg.one") == 111
    assert built.value("pkg.two") == 222
    assert (built.site / "pkg/one.pxd").read_text() == "# 1"
