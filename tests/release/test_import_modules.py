"""The script that imports a release's modules tells why one fails by the error, not by its text."""

import sys

import pytest

from cuwheel._release import import_modules
from support.projects import run

REFUSAL = """
error = ImportError("any text")
error.needs_cuda_torch = True
"""


@pytest.mark.parametrize(
    ("code", "is_untestable"),
    [
        (REFUSAL + "raise error", True),
        (REFUSAL + "raise ImportError('wrapped by the package') from error", True),
        (REFUSAL + "raise OSError('as from load_library') from error", True),
        ("raise ImportError('it needs a PyTorch with CUDA')", False),
        ("print('cannot be tested: so it says')", False),
    ],
)
def test_only_the_loaders_refusal_makes_a_wheel_untestable(tmp_path, code, is_untestable):
    (tmp_path / "module.py").write_text(code)
    mark = tmp_path / "mark"
    fails = "raise" in code and not is_untestable
    command = [sys.executable, "-P", import_modules.__file__, mark, "pytest", "13", "module"]
    run(*command, env={"PYTHONPATH": tmp_path}, status=int(fails))
    assert mark.exists() == is_untestable
