"""What a release makes of a project's own backend, setup.py, libraries and settings."""

import json

import pytest

from cuwheel._release.refusals import check_project
from cuwheel._settings.configuration import Configuration, read_pyproject
from cuwheel.errors import ProjectError
from support.in_process import as_the_build_sees
from support.projects import KERNEL, Project, plain_module, returning, run
from support.releases import (
    BOTH,
    ONE,
    checked_by,
    release,
    rows,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("release_tools")]


def refusal_for_both_machines(project, **settings):
    """What the settings and the layout are refused with, without the time that an sdist takes."""
    seen = as_the_build_sees(project, Configuration(read_pyproject(project.root), settings))
    with pytest.raises(ProjectError) as refusal:
        check_project(seen, [12, 13], ["x86_64", "aarch64"])
    return refusal.value.message


SETUP_PY = """
    import os
    from setuptools import Extension, setup
    os.environ["CPATH"] = os.path.abspath("more")
    setup(ext_modules=[Extension("pkg._theirs", ["theirs.cpp"])])
"""
WRAPPER = """
    import cuwheel.backend
    from cuwheel.backend import *

    def build_wheel(*arguments, **options):
        with open("src/pkg/stamp.py", "w") as stamp:
            stamp.write("by = 'the wrapper'")
        return cuwheel.backend.build_wheel(*arguments, **options)
"""
OWN_CODE_CHECK = """
    import json, os, pathlib
    from pkg import _m, _seven, _theirs, stamp
    token = os.environ["TOKEN"].encode()
    files = filter(os.path.isfile, pathlib.Path(os.environ["TMPDIR"]).rglob("*"))
    seen = {
        "prebuilt": _m.get(), "by CPATH": _seven.get(), "theirs": _theirs.get(), "stamp": stamp.by,
        "with the token": [str(file) for file in files if token in file.read_bytes()],
    }
    pathlib.Path(__file__ + ".json").write_text(json.dumps(seen))
"""
PREBUILT = '[tool.cuwheel.modules."pkg._m"]\nlibraries = ["outer"]\nlibrary-dirs = ["lib"]'


def with_prebuilt_libraries(project):
    project.write({"_m.cpp": plain_module(), "/lib/a.c": returning(3, "inner")})
    project.write({"/lib/b.cpp": 'extern "C" int inner();\n' + returning("inner()")})
    gcc = ("gcc", "-shared", "-fPIC", "-nostdlib")
    run(*gcc, "a.c", "-o", "libinner.so.2", "-Wl,-soname,libinner.so.2", cwd=project.root / "lib")
    run(*gcc, "b.cpp", "-o", "libouter.so", "libinner.so.2", cwd=project.root / "lib")
    return project.configure(PREBUILT)


def set_backend(project, lines):
    pyproject = project.root / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace('build-backend = "cuwheel.backend"', lines))


@pytest.fixture(scope="module")
def own_code(tmp_path_factory):
    """A release with a wrapper, a setup.py and prebuilt libraries, and what its test saw."""
    folder = tmp_path_factory.mktemp("own-code")
    project = with_prebuilt_libraries(Project(folder / "project"))
    project.write(
        {
            "/setup.py": SETUP_PY,
            "/wrapper.py": WRAPPER,
            "/theirs.cpp": plain_module("_theirs") + returning(5),
            "_seven.cpp": plain_module("_seven") + "#include <seven.h>",
            "/more/seven.h": returning(7),
            "/MANIFEST.in": "graft more\ngraft lib\ninclude wrapper.py",
        }
    )
    checked_by(project, OWN_CODE_CHECK, PREBUILT)
    set_backend(project, 'build-backend = "wrapper"\nbackend-path = ["."]')
    (folder / "temporary").mkdir()
    done = release(project, *ONE, env={"TMPDIR": folder / "temporary", "TOKEN": "made-up-secret"})
    return project, done, json.loads((project.root / "check.py.json").read_text())


def test_a_setup_py_that_compiles_is_released_for_this_machine_alone(own_code):
    project, done, seen = own_code
    assert list(rows(done)) == ["cp312-cp312-manylinux_2_28_x86_64"]
    assert seen["theirs"] == 5
    error = release(project, *ONE, *BOTH, status=1).stderr
    assert "setuptools itself compiles pkg._theirs, so the project cannot be cross-built" in error
    assert "releasing" not in error


def test_a_prebuilt_library_comes_with_those_that_it_needs(own_code):
    _, _, seen = own_code
    assert seen["prebuilt"] == 3


def test_only_the_variables_that_setup_py_sets_are_written_down(own_code):
    _, _, seen = own_code
    assert seen["by CPATH"] == 7
    assert seen["with the token"] == []


def test_it_goes_through_the_projects_own_backend(own_code):
    _, _, seen = own_code
    assert seen["stamp"] == "the wrapper"


STRICT_BACKEND = """
    def get_requires_for_build_sdist(config_settings=None):
        if config_settings:
            raise SystemExit("unknown settings")
        return []
"""


@pytest.mark.parametrize("backend", ["setuptools.build_meta", "strict"])
def test_another_backend_is_refused(project, tmp_path, backend):
    project.write({"/strict.py": STRICT_BACKEND})
    path = 'backend-path = ["."]' if backend == "strict" else ""
    set_backend(project, f'build-backend = "{backend}"\n{path}')
    error = release(project, *ONE, env={"TMPDIR": tmp_path}, status=1).stderr
    assert "the project's build backend is not cuwheel" in error


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"archs": "native"}, "this machine's GPU"),
        ({"gpus": "8.6"}, "other users without code"),
        ({"cxx-flags": "-march=native"}, "this machine's processor"),
        ({"cxx-flags": "-mavx2"}, "-mavx2 is for x86-64"),
    ],
)
def test_settings_that_suit_one_machine_are_refused(project, settings, message):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    assert message in refusal_for_both_machines(project, **settings)


def test_a_setting_of_the_command_is_refused_before_any_build(project):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cu": KERNEL})
    error = release(project, *BOTH, "-C", "archs=native", status=1).stderr
    assert "this machine's GPU" in error
    assert "releasing" not in error


def test_a_prebuilt_library_must_suit_the_machine_and_lie_in_the_project(project):
    with_prebuilt_libraries(project)
    assert "lib/libouter.so is for x86_64" in refusal_for_both_machines(project)
    outside = refusal_for_both_machines(project, library_dirs="../project/lib")
    assert "a release is built from the sdist" in outside
