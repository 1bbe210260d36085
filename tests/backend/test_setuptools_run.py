"""setuptools runs for every wheel: beside the steps, or before them if it may write a source."""

import pytest

from support.environments import cuwheel_wheel, make_venv
from support.projects import plain_module, returning, run

BUILD = """
import sys
from cuwheel import backend
backend.build_wheel(sys.argv[1])
print("setuptools" in sys.modules)
"""


@pytest.fixture(scope="module")
def python(run_folder, tmp_path_factory):
    """The tests' own environment has plug-ins; this one has no plug-in."""
    return make_venv(tmp_path_factory.mktemp("venv"), cuwheel_wheel(run_folder))


@pytest.fixture
def warm(project, python):
    project.python = python
    files = {"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1), "data.txt": "", "run.py": ""}
    project.write(files | {"/docs/intro.md": "Old", "/LICENSE": "Old"})
    project.configure('readme = "docs/intro.md"\n')
    return project


def runs_beside_the_steps(project, env=None):
    """Only the forked process imports setuptools then."""
    done = run(project.python, "-c", BUILD, project.output_folder(), cwd=project.root, env=env)
    return done.stdout.split()[-1] == "False"


def test_a_plug_in_that_writes_a_header_goes_first(warm, tmp_path):
    assert runs_beside_the_steps(warm)
    plug_in = tmp_path / "site/plug_in-1.dist-info"
    plug_in.mkdir(parents=True)
    (plug_in / "METADATA").write_text("Name: plug-in\nVersion: 1\n")
    (plug_in / "entry_points.txt").write_text("[setuptools.file_finders]\nall = writer:write\n")
    (plug_in.parent / "writer.py").write_text(
        "def write(_): open('src/pkg/v.h', 'w').write('#define V 5'); return []"
    )
    warm.write({"_cpp/m.cpp": '#include "v.h"\n' + returning("V"), "v.h": "#define V 4"})
    assert warm.build({"PYTHONPATH": plug_in.parent}).value() == 5


def test_what_setuptools_refuses_stops_the_steps(warm, tmp_path):
    endless = tmp_path / "endless"
    endless.write_text('#!/bin/sh\ncase "$*" in *" -c "*) exec sleep 600;; esac\nexec g++ "$@"\n')
    endless.chmod(0o755)
    warm.configure("keywords = 5")
    assert "setuptools refuses this project's configuration" in warm.failure({"CXX": endless})


def test_a_deleted_file_that_only_the_manifest_took_is_gone(warm):
    warm.write({"/MANIFEST.in": "graft src", "__pycache__/old.pyc": ""})
    warm.build()
    assert "pkg/__pycache__/old.pyc" not in warm.write({"__pycache__/old.pyc": None}).build().names


@pytest.mark.slow
def test_every_change_to_what_setuptools_reads_reaches_the_wheel(warm):
    changes = [
        {"run.py": "new = 1"},
        {"sub/new.py": ""},
        {"sub/new.py": None},
        {"_cpp/new.h": ""},
        {"/docs/intro.md": "New"},
        {"/LICENSE": "New"},
        {"/NOTICE": ""},
        {"/MANIFEST.in": "include src/pkg/*.txt"},
    ]
    previous = warm.build().wheel.read_bytes()
    for change in changes:
        current = warm.write(change).build().wheel.read_bytes()
        assert current != previous, change
        previous = current
    (warm.package / "data.txt").chmod(0o755)
    current = warm.build().wheel.read_bytes()
    assert current != previous
    assert current == warm.build(cache="off").wheel.read_bytes()


def test_a_dynamic_version_is_always_read(warm):
    warm.configure('[tool.setuptools.dynamic]\nversion.file = "V"')
    pyproject = warm.root / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace('version = "1.0"', 'dynamic = ["version"]'))
    for version in ("1.1", "1.2"):
        assert warm.write({"/V": version}).build().wheel.name.startswith(f"pkg-{version}-")


def test_a_frontend_may_call_the_hook_from_a_process_pool(warm):
    code = (
        "import multiprocessing, sys; from cuwheel import backend\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "    print(pool.apply(backend.build_wheel, sys.argv[1:]))"
    )
    folder = warm.output_folder()
    name = run(warm.python, "-c", code, folder, cwd=warm.root).stdout.split()[-1]
    assert (folder / name).is_file()
