"""Run every command and example of the manual's pages on merging and on the selector."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from wheels.factory import ROOT, basic, contents, install, make_wheel, merge, python, run

PYPROJECT = """
[build-system]
requires = ["setuptools", "packaging"]
build-backend = "cuwheel.backend"
backend-path = ["backend"]
[project]
name = "demo"
version = "1.0"
"""


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found
    return found


def shell(script, folder):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = {"PYTHONPATH": folder / "site-packages"}
    return run("sh", "-ec", script, cwd=folder, PATH=path, **variables).stdout


@pytest.fixture
def merged(tmp_path):
    """In a folder with all that the examples name, and installed there."""
    for major, file_name in ((12, "A.whl"), (13, "B.whl")):
        files = basic(major) | {"demo/py.typed": ""}
        make_wheel(tmp_path, files, file_name=file_name)
        make_wheel(tmp_path, files, name=f"demo-cu{major}")
    (tmp_path / "ci").symlink_to(ROOT / "ci")
    wheel = merge(tmp_path, f"12={tmp_path / 'A.whl'}", f"13={tmp_path / 'B.whl'}")
    install(wheel, tmp_path)
    return wheel


def test_the_layout(merged):
    shown = [
        line.split()[0].rstrip("…")
        for line in blocks("guides/one-wheel.md", "text")[0].splitlines()
    ]
    names = [name for name in contents(merged) if ".dist-info/" not in name]
    assert all(name.startswith(tuple(shown)) for name in names)
    assert all(any(name.startswith(start) for name in names) for start in shown)


def test_merge_check_and_include_dir(tmp_path, merged):
    *guide, include_dir = blocks("guides/one-wheel.md", "sh")[1:]
    output = shell("".join([*guide, *blocks("reference/merging.md", "sh"), include_dir]), tmp_path)
    assert output.count("ok, with builds for CUDA 12 and 13") == 2
    assert Path(output.splitlines()[-1], "demo/__init__.py").read_text() == "BUILT_FOR = 13\n"


@pytest.mark.usefixtures("cuda12", "cuda13")
@pytest.mark.slow
def test_build(tmp_path):
    shutil.copytree(ROOT / "backend/src/cuwheel", tmp_path / "backend/cuwheel")
    (tmp_path / "pyproject.toml").write_text(PYPROJECT)
    (tmp_path / "src/demo").mkdir(parents=True)
    (tmp_path / "src/demo/__init__.py").touch()
    module = 'cdef extern from "cuda.h":\n    int CUDA_VERSION\nprint(CUDA_VERSION // 1000)\n'
    (tmp_path / "src/demo/_x.pyx").write_text(module)
    printed = shell(blocks("guides/one-wheel.md", "sh")[0], tmp_path)
    assert list(tmp_path.glob("dist/*.whl")) == [tmp_path / printed.strip()]
    site = install(tmp_path / printed.strip(), tmp_path)
    assert python(site, "import demo._x", DEMO_CUDA_MAJOR=12) == "12"
    assert python(site, "import demo._x", DEMO_CUDA_MAJOR=13) == "13"


def test_the_selector(tmp_path, merged):
    (example,) = blocks("concepts/selector.md", "python")
    assert re.fullmatch(r"1[23]\n.+", python(tmp_path / "site-packages", example))
    assert shell(*blocks("concepts/selector.md", "sh"), tmp_path) == "12\n"
