"""`cuwheel init` writes a package that builds and passes its own test, and overwrites nothing."""

import shutil
import sys
import tomllib

import pytest

from support.environments import cuwheel_wheel, make_venv
from support.needs import has_gpu, need_module, need_program
from support.projects import Project, cuwheel, run

SLOW_BINDINGS = ["cython", "pybind11", "nanobind", "kernels", "torch"]


def passed_tests(tmp_path, binding):
    need_module("torch" if binding == "torch" else "nanobind")
    project = Project(tmp_path / "My-Tool", package="src/my_tool")
    shutil.rmtree(project.root)
    cuwheel("init", project.root, "--binding", binding)
    built = project.unpacked_sdist().build(archs="native" if has_gpu() else "75", cxx_flags="-O0")
    assert "cuwheel: warning" not in built.log
    assert project.plan()["modules"][0]["binding"] == binding
    tests = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests")
    variables = {"PYTHONPATH": built.site, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    return run(*tests, cwd=project.root, env=variables).stdout


@pytest.mark.parametrize(
    "binding", ["c-api", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_BINDINGS)]
)
def test_it_builds_from_its_sdist_and_passes_its_test(tmp_path, cuda13, binding):
    assert " passed" in passed_tests(tmp_path, binding)


@pytest.mark.gpu
@pytest.mark.parametrize("binding", ["c-api", *SLOW_BINDINGS])
def test_its_kernel_runs(tmp_path, torch, binding):
    assert "2 passed" in passed_tests(tmp_path, binding)


@pytest.mark.slow
def test_an_isolated_editable_install_leaves_git_clean(tmp_path, run_folder, cuda13):
    python = make_venv(tmp_path / "venv", "pip", cuwheel_wheel(run_folder))
    root = tmp_path / "tool"
    run(python, "-m", "cuwheel", "init", root, "--binding", "Kernels")
    for command in (["init"], ["add", "."]):
        run(need_program("git"), *command, cwd=root)
    log = run(python, "-m", "pip", "install", "-v", "-C", "archs=75", "-e", root).stderr
    assert "steps run" in log
    run(python, "-c", "from tool import scale")
    assert run("git", "ls-files", "--others", "--exclude-standard", cwd=root).stdout == ""
    run(need_program("actionlint"), cwd=root)


def test_an_existing_project_keeps_every_file_and_gets_no_example(project):
    project.write({"/pyproject.toml": '[project]\nname = "pkg"\n', "/.gitignore": "mine\n"})
    before = project.tree()
    done = cuwheel("init", project.root)
    after = project.tree()
    assert {path: after[path] for path in before} == before
    new = {path.name for path in after.keys() - before.keys() if path.is_file()}
    assert new == {"release.yml"}
    advice = tomllib.loads(done.stderr.partition("pyproject.toml:\n")[2])
    assert advice["build-system"]["build-backend"] == "cuwheel.backend"
    project.write({"/pyproject.toml": None})
    cuwheel("init", project.root)
    assert project.tree().keys() == after.keys()


@pytest.mark.parametrize("name", ["2fast", "my tool", 'a"b', "class", "json"])
def test_a_name_that_cannot_be_imported_is_refused_before_any_file(tmp_path, name):
    assert "give --name" in cuwheel("init", tmp_path / name, status=1).stderr
    assert list(tmp_path.iterdir()) == []
