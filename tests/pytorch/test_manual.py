"""Run the examples and commands of docs/kernel-tools/pytorch.md, also under torch.compile."""

import re
import shlex
import sys

import pytest

import cuwheel
from support import projects
from support.manual import blocks

PAGE = (projects.REPOSITORY / "docs/kernel-tools/pytorch.md").read_text(encoding="utf-8")
FENCED = re.findall(r"^```\w+\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
SOURCE, LOADING, NEW_KERNEL, OVERRIDING = FENCED
_, COMPILING, _ = blocks("docs/kernel-tools/torch-compile.md", "python")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, archs):
    folder = tmp_path_factory.mktemp("manual")
    (folder / SOURCE.split()[1]).write_text(SOURCE)
    projects.cuwheel(*shlex.split(NEW_KERNEL)[1:], cwd=folder)
    return folder


def test_the_starter_compiles_and_hands_on_what_it_does_not_cover(folder, archs, torch):
    x = torch.ones(3)
    root = folder / "generated_kernels"
    with cuwheel.torch.override(root, device="cpu", archs=archs):
        assert torch.add(x, x, alpha=2).tolist() == [3, 3, 3]
        with pytest.raises(RuntimeError, match="in the override of aten::add"):
            x + x[:2]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "code", [LOADING, COMPILING, OVERRIDING], ids=["load", "compile", "override"]
)
def test_an_example_prints_its_comments(folder, code):
    printed = projects.run(sys.executable, "-c", code, cwd=folder).stdout
    assert printed.splitlines() == re.findall(r"  # (.*)", code)
