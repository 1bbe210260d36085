"""Everything works with the lowest version that cuwheel declares of each thing that it needs."""

import json
import shutil
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from cuwheel import _bindings as bindings
from cuwheel._settings.release_table import STABLE_PYTHONS
from support.environments import checkout, make_venv, once, uv
from support.projects import REPOSITORY, Built, plain_module, returning, run

pytestmark = pytest.mark.slow


def declared():
    """Every dependency, extra and build requirement, but for PyTorch, which is too big."""
    pyproject = tomllib.loads((REPOSITORY / "backend/pyproject.toml").read_text())
    texts = [*pyproject["build-system"]["requires"], *pyproject["project"]["dependencies"]]
    for extra in pyproject["project"]["optional-dependencies"].values():
        texts += extra
    for row in bindings.all_bindings():
        texts += row.requires
    requirements = [Requirement(text) for text in texts]
    return [each for each in requirements if each.name not in ("cuwheel", "torch")]


@pytest.fixture(scope="module")
def python(run_folder):
    def make(folder):
        options = ["pip", "install", "--python", make_venv(folder)]
        uv(*options, "--resolution=lowest-direct", "--only-binary=:all:", *map(str, declared()))
        backend = shutil.copytree(checkout(run_folder) / "backend", folder / "backend")
        uv(*options, "--no-deps", "--no-build-isolation", backend)

    return once(run_folder / "lowest", make) / "bin/python"


def test_each_is_installed_at_its_own_lower_bound(python):
    command = [sys.executable, "-m", "uv", "pip", "list", "--python", python, "--format=json"]
    listing = json.loads(run(*command).stdout)
    installed = {each["name"]: each["version"] for each in listing}
    for requirement in declared():
        (bound,) = (each.version for each in requirement.specifier if each.operator == ">=")
        # A bound that another dependency overrules is too low, and cannot be tested.
        release = Version(bound).release
        assert Version(installed[requirement.name.lower()]).release[: len(release)] == release


def test_build_repair_merge_and_check(python, run_folder, tmp_path, cuda12, cuda13):
    project = shutil.copytree(checkout(run_folder), tmp_path / "mypkg")
    uv("pip", "install", "--python", python, "wheel")  # mypkg asks for it itself.
    command = [python, "-m", "cuwheel", "build", "--no-isolation", "--repair", "-Carchs=75"]
    wheel = project / run(*command, cwd=project).stdout.strip()
    assert "manylinux" in wheel.name
    assert "ok, with builds" in run(python, "-m", "cuwheel", "check", wheel).stdout
    for major in (12, 13):
        code = f"import os; os.environ['MYPKG_CUDA_MAJOR'] = '{major}'; import mypkg._runtime as m"
        assert f"/cu{major}/" in Built(wheel, "").output(f"{code}; print(m.__file__)")
    run(python, "-m", "build", "--sdist", "--no-isolation", cwd=project)


def test_install_a_toolkit(python, tmp_path):
    env = {"CUWHEEL_TOOLKITS_DIR": tmp_path}
    assert "CUDA 12." in run(python, "-m", "cuwheel", "toolkit", "install", "12", env=env).stdout


def test_release_for_the_newest_python_and_arm(python, project):
    project.write({"_m.cpp": plain_module(), "_cpp/m.cpp": returning(1)})
    options = ["--python", str(STABLE_PYTHONS[-1]), "--machine", "x86_64,aarch64"]
    table = run(python, "-m", "cuwheel", "release", *options, cwd=project.root).stdout
    assert "manylinux_2_28_aarch64.whl" in table
    assert "imports" in table
