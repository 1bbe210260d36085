"""Which PyTorch a build takes when uv starts it. Nothing is compiled."""

import shutil
import sys
from pathlib import Path

import packaging
import pytest
import setuptools

import cuwheel
from support.needs import need_program
from support.projects import run
from support.torch_sources import claimed_torch

# A backend that stops at the first hook, to show what cuwheel's answered and which PyTorch it saw.
REPORTING_BACKEND = """\
from pathlib import Path
from cuwheel import backend
from cuwheel._torch.chosen_releases import installed_torch

def get_requires_for_build_wheel(config_settings=None):
    asked = backend.get_requires_for_build_wheel(config_settings)
    Path("report").write_text(f"{installed_torch()} {asked}")
    raise SystemExit(1)

get_requires_for_build_editable = get_requires_for_build_wheel
"""
PYPROJECT = """\
[build-system]
requires = []
build-backend = "reporting"
backend-path = ["backend"]

[project]
name = "pkg"
version = "1.0"
"""


@pytest.fixture
def uv(project, tmp_path):
    """Run uv in a project with a PyTorch module, and return the backend's report."""
    need_program("uv")
    program = shutil.which("uv")
    project.write(
        {
            "_C.cpp": "#include <torch/library.h>\nTORCH_LIBRARY(pkg, m) {}\n",
            "/backend/reporting.py": REPORTING_BACKEND,
            "/pyproject.toml": PYPROJECT,
        }
    )
    for module in (cuwheel, packaging, setuptools):
        (project.root / "backend" / module.__name__).symlink_to(Path(module.__file__).parent)
    (project.root / "backend/_distutils_hack").symlink_to(
        Path(setuptools.__file__).parents[1] / "_distutils_hack"
    )
    common = {
        "UV_CACHE_DIR": tmp_path / "uv",
        "UV_OFFLINE": 1,
        "UV_NO_CONFIG": 1,
        "VIRTUAL_ENV": None,
        "CONDA_PREFIX": None,
        "PATH": "/usr/bin:/bin",
    }

    def report(*arguments, **variables):
        run(program, *arguments, cwd=project.root, env=common | variables, status=1)
        return (project.root / "report").read_text()

    return report


def environment_with(folder, version):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    if version:
        (site,) = folder.glob("lib/*/site-packages")
        (site / "torch.pth").write_text(f"{claimed_torch(folder, version, None)}\n")
    return folder


def test_it_is_that_of_the_environment_that_uv_installs_into(uv, project, tmp_path):
    environment_with(project.root / ".venv", "2.11.0")
    active = environment_with(tmp_path / "active", "2.12.0")
    named = environment_with(tmp_path / "named", "2.13.0")
    empty = environment_with(tmp_path / "empty", None)
    activated = {"VIRTUAL_ENV": active, "PATH": f"{active}/bin:/usr/bin:/bin"}
    assert uv("pip", "install", ".") == "PyTorch 2.11.0 []"
    assert uv("pip", "install", "-e", ".", **activated) == "PyTorch 2.12.0 []"
    assert uv("pip", "install", "--python", named, ".", **activated) == "PyTorch 2.13.0 []"
    assert uv("pip", "install", "--python", empty, ".", **activated) == "None ['torch']"


def test_uv_sync_builds_for_the_pytorch_that_it_has_locked(uv, project):
    environment_with(project.root / ".venv", "2.11.0+cpu")
    assert uv("sync") == "PyTorch 2.11.0+cpu []"
    lock = (project.root / "uv.lock").read_text()
    entry = '\n[[package]]\nname = "torch"\nversion = "{}"\nsource = {{ virtual = "torch" }}\n'
    project.write({"/uv.lock": lock + entry.format("2.11.0+cpu")})
    assert uv("sync", "--frozen") == "PyTorch 2.11.0+cpu []"
    project.write({"/uv.lock": lock + entry.format("2.12.1")})
    assert uv("sync", "--frozen") == "None ['torch==2.12.1']"
