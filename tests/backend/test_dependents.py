"""Editable installs, and projects that cimport or include other packages."""

import site
import sys
import zipfile

import pytest

from support.environments import make_venv, pypi_packages, uv
from support.projects import KERNEL, PYX, Built, Project, cuwheel, plain_module, returning, run

LIBRARY = {
    "_m.pyx": PYX + "cdef int major():\n    return value()\n",
    "_m.pxd": 'cdef int major()\ncdef extern from "limit.h":\n    int LIMIT\n',
    "_include/limit.h": "#define LIMIT 100\n",
    "_cpp/m.cu": KERNEL,
}
USER = {"_m.pyx": "from pkg._m cimport major, LIMIT\ndef get():\n    return LIMIT + major()\n"}


def venv_with_our_tools(folder):
    """An empty environment that can also see the one that runs the tests."""
    python = make_venv(folder)
    lines = (f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
    (next(folder.glob("lib/*/site-packages")) / "tools.pth").write_text("".join(lines))
    return python


@pytest.mark.parametrize(
    ("package", "mode"), [("src/pkg", "lenient"), ("src/pkg", "strict"), ("pkg", "lenient")]
)
def test_editable_installs(tmp_path, cuda12, cuda13, package, mode):
    library = Project(tmp_path / "library", package=package).write(LIBRARY)
    python = venv_with_our_tools(tmp_path / "venv")
    for major in ("12", "13"):
        folder = library.output_folder()
        settings = {"cuda": major, "archs": "75", "editable-mode": mode}
        wheel = folder / library.hook("build_editable", folder, settings=settings)[0]
        uv("pip", "install", "--python", python, "--reinstall", wheel)
        library.write({"__init__.py": f"edited = {major}"})
        code = "import pkg._m; print(pkg.edited, pkg._m.get())"
        assert run(python, "-B", "-c", code, cwd="/").stdout.split() == [major, major]
    made = {p.name for p in library.package.rglob("*.*")} - {n.split("/")[-1] for n in LIBRARY}
    assert sorted(name.rpartition(".")[2] for name in made) == ["py", "so"]

    user = Project(tmp_path / "user", "user", "src/user").write(USER)
    user.python = python
    assert user.build().value("user._m") == 113


def test_a_merged_dependency_gives_the_major_being_built(tmp_path, cuda12, cuda13):
    library = Project(tmp_path / "library").write(LIBRARY)
    halves = []
    for major in ("12", "13"):
        library.write({"_include/limit.h": f"#define LIMIT {major}00\n"})
        halves.append(library.build(cuda=major, archs="75").wheel)
    cuwheel("merge", *halves, "-o", tmp_path / "merged")
    installed = Built(next((tmp_path / "merged").glob("*.whl")), "").site

    user = Project(tmp_path / "user", "user", "src/user")
    header_only = {
        "_n.cpp": plain_module("_n"),
        "_cpp/n.cpp": "#include <pkg/_include/limit.h>\n" + returning("LIMIT"),
    }
    for major in (12, 13):
        env = {"PYTHONPATH": installed}
        assert user.write(header_only).build(env, cuda=str(major)).value("user._n") == 100 * major
        with zipfile.ZipFile(user.write(USER).build(env, cuda=str(major)).wheel) as archive:
            archive.extractall(tmp_path / f"site{major}")
        env = {"PYTHONPATH": f"{installed}:{tmp_path}/site{major}", "PKG_CUDA_MAJOR": major}
        code = "import user._m; print(user._m.get())"
        assert int(run(sys.executable, "-c", code, env=env).stdout) == 101 * major
        user.write({"_m.pyx": None})


def test_cuda_core_from_pypi_is_such_a_dependency(project, run_folder, cuda12):
    packages = pypi_packages(
        run_folder,
        "cuda-core-12",
        "cuda-core==1.3.1",
        "cuda-bindings==12.*",
        "cuda-toolkit[nvrtc,profiler]==12.9.*",
    )
    pyx = "from cuda.core._stream cimport Stream\ndef get():\n    return Stream.__module__\n"
    built = project.write({"_m.pyx": pyx}).build({"PYTHONPATH": packages}, cuda="12")
    code = f"import sys; sys.path.append({str(packages)!r}); import pkg._m; print(pkg._m.get())"
    assert built.output(code).endswith("_stream")
