"""Every way into an editable install leads through its check."""

import shutil

import pytest

from backend.test_rebuild import MODULE, Installed
from support.projects import Project, plain_module, returning

pytestmark = pytest.mark.slow


def test_a_top_level_extension_of_a_kept_setup_py(project):
    script = "from setuptools import *\nsetup(ext_modules=[Extension('top', ['top.cpp'])])"
    project.write({"/setup.py": script, "/top.cpp": plain_module("top") + returning(1)})
    edit = {"/top.cpp": plain_module("top") + returning(2)}
    assert Installed(project).rebuilt(edit, "import top; print(top.get())") == "2"


def test_a_script_in_the_package_and_a_strict_install_without_its_links(project):
    installed = Installed(project.write(MODULE), **{"editable-mode": "strict"})
    beside = f"import sys; sys.path.insert(0, {str(project.package)!r}); import _m; print(_m.get())"
    assert installed.rebuilt({"_cpp/m.cpp": returning(2)}, beside) == "2"
    shutil.rmtree(project.root / "build")
    assert installed.rebuilt() == "2"


def test_the_headers_of_an_editable_dependency(project, tmp_path):
    library = Project(tmp_path / "library", "library", "src/library")
    site = Installed(library.write({"_include/v.h": "#define V 4"})).site
    (site / "sitecustomize.py").write_text(f"import site; site.addsitedir({str(site)!r})")
    project.write(MODULE | {"_cpp/m.cpp": "#include <library/_include/v.h>\n" + returning("V")})
    installed = Installed(project, {"PYTHONPATH": site})
    assert installed.unchanged() == "4"
    library.write({"_include/v.h": "#define V 5"})
    assert installed.rebuilt() == "5"
