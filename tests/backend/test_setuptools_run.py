"""setuptools' own part of the wheel is cached too, and is as little stale as the modules."""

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
    """The tests' own environment has setuptools-scm, and any plug-in rules the cache out."""
    return make_venv(tmp_path_factory.mktemp("venv"), cuwheel_wheel(run_folder), "pybind11")


@pytest.fixture
def warm(project, python):
    project.python = python
    files = {"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1), "data.txt": "", "run.py": ""}
    project.write(files | {"/docs/intro.md": "Old", "/LICENSE": "Old"})
    project.configure('readme = "docs/intro.md"\n')
    return project


def starts_setuptools(project, env=None):
    done = run(project.python, "-c", BUILD, project.output_folder(), cwd=project.root, env=env)
    return done.stdout.split()[-1] == "True"


def test_an_edited_source_does_not_start_setuptools_unless_it_has_a_plug_in(warm, tmp_path):
    warm.build()
    assert not starts_setuptools(warm.write({"_cpp/m.cpp": returning(2)}))
    plug_in = tmp_path / "site/plug_in-1.dist-info"
    plug_in.mkdir(parents=True)
    (plug_in / "METADATA").write_text("Name: plug-in\nVersion: 1\n")
    (plug_in / "entry_points.txt").write_text("[setuptools.file_finders]\nall = glob:glob\n")
    assert starts_setuptools(
        warm.write({"_cpp/m.cpp": returning(3)}), {"PYTHONPATH": plug_in.parent}
    )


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
    assert previous != warm.build().wheel.read_bytes() == warm.build(cache="off").wheel.read_bytes()


def test_a_dynamic_version_is_always_read(warm):
    pyproject = (
        warm.configure('[tool.setuptools.dynamic]\nversion.file = "V"').root / "pyproject.toml"
    )
    pyproject.write_text(pyproject.read_text().replace('version = "1.0"', 'dynamic = ["version"]'))
    names = [warm.write({"/V": version}).build().wheel.name for version in ("1.1", "1.2")]
    assert [name.split("-")[1] for name in names] == ["1.1", "1.2"]
