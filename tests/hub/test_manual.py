"""Run the example of docs/kernel-tools/export.md."""

import json
import re
import shlex
import sys

import pytest

from support.needs import need_module
from support.projects import REPOSITORY, cuwheel, run

SOURCE, COMMAND, LISTING, USAGE = (
    block.partition("\n")[2]
    for block in (REPOSITORY / "docs/kernel-tools/export.md").read_text().split("```")[1::2]
)


@pytest.fixture(scope="module")
def folder(export, tmp_path_factory):
    need_module("torch")
    folder = tmp_path_factory.mktemp("manual")
    (folder / "saxpy.cu").write_text(SOURCE)
    cuwheel(*shlex.split(COMMAND)[1:], cwd=folder)
    return folder


def test_the_command_writes_what_the_page_lists(folder):
    files = (str(file.relative_to(folder)) for file in folder.glob("hub/**/*") if file.is_file())
    assert sorted(name for name in files if "/build/" not in name) == LISTING.split()


def test_by_default_no_gpu_is_left_out(folder):
    [metadata] = folder.glob("hub/*/build/*/metadata.json")
    archs = json.loads(metadata.read_text())["backend"]["archs"]
    assert {"8.0", "9.0"} < set(archs)
    assert archs[-1].endswith("+PTX")
    assert "cuda-capabilities" not in (folder / "hub/my-saxpy/build.toml").read_text()


@pytest.mark.gpu
def test_the_example_prints_its_comment(folder):
    need_module("kernels")
    printed = run(sys.executable, "-c", USAGE, cwd=folder, env={"HF_HUB_OFFLINE": 1}).stdout
    assert printed.splitlines() == re.findall(r"  # (.*)", USAGE)
