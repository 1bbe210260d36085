"""Run the examples of docs/kernel-tools/fusion-functions.md, and check its tables."""

import re
import sys

import pytest

from cuwheel import ops
from cuwheel._kernels.fusion import numpy_functions, torch_functions
from support.needs import need_module
from support.projects import REPOSITORY, run

PAGE = (REPOSITORY / "docs/kernel-tools/fusion-functions.md").read_text(encoding="utf-8")


def listed(heading):
    return re.findall(r"`(\w+)`", PAGE.partition(f"| Group | {heading} |")[2].partition("\n\n")[0])


@pytest.mark.parametrize(
    "code", re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S), ids=lambda _: ""
)
def test_an_example_prints_what_its_comments_say(code):
    if "torch" in code:
        need_module("torch")
    assert run(sys.executable, "-c", code).stdout.splitlines() == re.findall(r"  # (.*)", code)


def test_the_tables_are_whole():
    assert sorted(listed("`cuwheel.ops`")) == [name for name in ops.names() if name in vars(ops)]
    formulas = torch_functions.FORMULAS  # An alias has the formula of another name.
    assert {formulas[name] for name in listed("torch")} == set(formulas.values())
    assert set(listed("NumPy")) == {*numpy_functions.UFUNCS, *numpy_functions.FUNCTIONS}
