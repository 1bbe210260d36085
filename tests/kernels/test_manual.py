"""Run the examples of docs/kernel-tools/kernels.md, and its benchmarks."""

import re
import sys

import pytest

from support.needs import need_nvcc
from support.projects import REPOSITORY, run

PAGE = (REPOSITORY / "docs/kernel-tools/kernels.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def example(code):
    return pytest.param(code, marks=[pytest.mark.gpu] if '"cuda"' in code else [])


@pytest.mark.parametrize(
    "code", list(map(example, blocks("python"))), ids=["launch", "load", "set"]
)
def test_an_example_prints_what_its_comments_say(code, tmp_path):
    need_nvcc()
    for source in blocks("cuda"):
        file = tmp_path / source.splitlines()[0].removeprefix("// ")
        file.parent.mkdir(exist_ok=True)
        file.write_text(source)
    printed = run(sys.executable, "-c", code, cwd=tmp_path).stdout
    assert printed.splitlines() == re.findall(r"^print.*  # (.*)", code, re.MULTILINE)


@pytest.mark.gpu
@pytest.mark.parametrize("script", ["benchmarks/kernel_load.py", "benchmarks/kernel_launch.py"])
def test_a_benchmark_runs(script, torch):
    pytest.importorskip("cupy")
    report = run(sys.executable, script, cwd=REPOSITORY)
    print(report.stdout, report.stderr)
    assert re.search(r"^cuwheel.* \d+\.\d+$", report.stdout, re.MULTILINE)
