"""Follow the pages on shipping."""

import textwrap

import pytest

from support.manual import blocks, follow
from support.needs import need_module
from support.projects import REPOSITORY, Project, cuwheel


@pytest.mark.slow
def test_publishing(fast):
    need_module("auditwheel")
    need_module("twine")
    (script,) = (each for each in blocks("docs/guides/release.md", "sh") if "--repair" in each)
    assert follow(script, fast).count("PASSED") == 2
    (merged,) = fast.root.glob("dist/*.whl")
    assert "manylinux" in merged.name


def test_ci():
    workflow = (REPOSITORY / ".github/workflows/ci.yml").read_text()
    assert textwrap.indent(*blocks("docs/guides/release.md", "yaml"), " " * 6) in workflow


@pytest.mark.usefixtures("cuda13")
def test_moving_from_cudaextension(tmp_path):
    need_module("torch")
    pyproject = blocks("docs/guides/pytorch-extensions.md", "toml")[0]
    sources = ("ext.cpp", "spatial.cu", "simple_knn.cu")
    files = {f"/{name}": "#include <torch/extension.h>\n" for name in sources}
    files["/ext.cpp"] += "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}\n"
    project = Project(tmp_path / "knn", "simple_knn", "simple_knn")
    project.write(files | {"/pyproject.toml": pyproject})
    plan = cuwheel("plan", "-v", cwd=project.root).stdout
    assert "simple_knn._C" in plan
    for name in sources:
        assert f"{name} for PyTorch" in plan
