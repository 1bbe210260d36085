"""``cuwheel build`` with the real toolkits."""

import sys
from pathlib import Path

import pytest

from cuwheel._cli import build as build_command
from cuwheel._settings.configuration import Configuration
from cuwheel._toolchain import toolkit_download as installer
from cuwheel._torch.chosen_releases import installed_torch, torch_to_follow
from cuwheel.errors import ToolchainError
from support import torch_sources
from support.in_process import as_the_build_sees
from support.needs import need_module
from support.projects import Project
from wheels.factory import TAG, contents, cuwheel, install, python, run, shared_library

PYPROJECT = """
[build-system]
requires = []
build-backend = "{backend}"
[project]
name = "demo"
version = "1.0"
"""

MODULE = """
cdef extern from "cuda_runtime_api.h":
    int CUDART_VERSION
cdef extern from *:
    "extern \\"C\\" int answer(); /* EXTRA comes from -C */"
    int answer()
    int EXTRA
value = CUDART_VERSION // 1000, answer() + EXTRA
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    (folder / "src/demo").mkdir(parents=True)
    (folder / "pyproject.toml").write_text(PYPROJECT.format(backend="cuwheel.backend"))
    (folder / "src/demo/__init__.py").touch()
    (folder / "src/demo/_x.pyx").write_text(MODULE)
    return folder


def build(project, *arguments, **variables):
    need_module("build")
    command = [sys.executable, "-m", "cuwheel", "build", "--no-isolation", *arguments]
    return run(*command, cwd=project, check=False, **variables)


@pytest.mark.slow
def test_build_repair_merge_and_check(tmp_path, project, cuda12, cuda13):
    need_module("auditwheel")
    library = shared_library(tmp_path / "lib/libanswer.so", "int answer() { return 40; }")
    settings = ["-Clibraries=answer", "-C", f"library-dirs={library.parent}", "-Cdefines=EXTRA=2"]
    settings += ["-Ccuda-runtime=shared", "-Ccxx-flags=-O0", "--install-toolkits"]
    earlier, unrelated = f"demo-0.9-{TAG}.whl", f"other-1.0-{TAG}.whl"
    dist = project / "dist"
    dist.mkdir()
    for name in (earlier, unrelated):
        (dist / name).touch()

    result = build(project, *settings, "--repair", LD_LIBRARY_PATH=library.parent)
    assert result.returncode == 0, result.stderr
    merged = project / result.stdout.strip()
    assert "manylinux" in merged.name
    assert sorted(str(path.relative_to(dist)) for path in dist.rglob("*") if path.is_file()) == [
        f"cu12/{merged.name}",
        f"cu13/{merged.name}",
        merged.name,
        unrelated,
        f"previous/{earlier}",
    ]
    assert not any("cudart" in name for name in contents(merged))

    # The runtime is found where NVIDIA's PyPI packages put it, and the library in the wheel.
    library.unlink()
    site = install(merged, tmp_path)
    for toolkit, folder in ((cuda12, "cuda_runtime"), (cuda13, "cu13")):
        major = toolkit.major
        link = site / f"nvidia/{folder}/lib/libcudart.so.{major}"
        link.parent.mkdir(parents=True)
        link.symlink_to(toolkit.library("cudart"))
        code = "from demo._x import value; print(value)"
        assert python(site, code, DEMO_CUDA_MAJOR=major) == f"({major}, 42)"


def test_a_failed_build_shows_its_cause_and_leaves_no_wheel(project, cuda12, cuda13):
    (project / "src/demo/_x.pyx").write_text("def broken(:\n")
    result = build(project)
    assert result.returncode == 1
    assert "_x.pyx:1" in result.stderr
    assert "the CUDA 12 build failed" in result.stderr
    assert list(project.glob("dist/*")) == []


def test_a_backend_that_ignores_the_major_is_refused(project):
    (project / "pyproject.toml").write_text(PYPROJECT.format(backend="setuptools.build_meta"))
    assert "-C cuda=12 had no effect" in build(project).stderr


def test_only_missing_toolkits_are_installed(project, cuda12, cuda13, monkeypatch):
    def offline(request):
        raise ToolchainError(f"cannot fetch CUDA {request}")

    monkeypatch.setattr(installer, "install_toolkit", offline)
    result = cuwheel("build", project, "--cuda=12,13,99", "--install-toolkits")
    assert "cannot fetch CUDA 99" in result.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--cuda=13"], "python -m build -w -C cuda=13"),
        (["--cuda=12,12.9"], "names CUDA 12 twice"),
        (["--cuda=11,12"], "from 12 on"),
        (["-Ccuda=12"], "use --cuda"),
        (["--exclude=libx.so"], "add --repair"),
    ],
)
def test_wrong_arguments_are_refused_before_any_build(project, arguments, cause):
    result = cuwheel("build", project, "-o", project / "dist", *arguments)
    assert result.code
    assert cause in result.err
    assert not Path(project, "dist").exists()


def test_a_folder_with_no_project(tmp_path):
    assert "has no pyproject.toml" in cuwheel("build", tmp_path).err


def test_its_pytorch_serves_each_major_and_chooses_none(tmp_path, monkeypatch):
    need_module("build")
    need_module("torch")
    project = Project(tmp_path / "project").write({"_C.cpp": torch_sources.STABLE})
    given = {}

    def failing_frontend(command, _variables):
        for word in map(str, command):
            if word.startswith("--config-setting="):
                _, key, value = word.split("=", 2)
                given[key] = value
        return 1

    monkeypatch.setattr(build_command, "relay", failing_frontend)
    cuwheel("build", project.root, "--no-isolation", "-o", tmp_path / "dist")
    assert torch_to_follow(as_the_build_sees(project, Configuration())) is not None
    seen = as_the_build_sees(project, Configuration({}, given))
    assert torch_to_follow(seen) is None
    assert str(installed_torch(seen).folder) in given.values()
