"""What is exported: a ``.cu``, a folder of them, a Python file's ``CUDA_SRC``, or text."""

import ast
import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cuwheel.errors import ProjectError

_VARIABLE = "CUDA_SRC"
_EXPECTED = f'expected one plain assignment at the top level: {_VARIABLE} = r"""..."""'


class Source(NamedTuple):
    """The CUDA to export, as either ``path`` or ``text``, and what it is compiled with."""

    path: Path | None = None
    text: str | None = None
    include_dirs: Sequence[Path] = ()
    defines: Sequence[str] = ()
    origin: tuple[Path, int] | None = None
    """The file and line at which ``text`` starts."""
    nvcc_flags: Sequence[str] = ()
    python: str = ""
    """Code to end the package's ``__init__.py`` with. It may use ``torch`` and ``ops``."""
    cpp_files: Sequence[Path] = ()
    """Host code that is exported too, and that names the functions to make operators of."""
    has_all_includes: bool = False
    """Whether ``text`` is known to name each header that it needs, so that its copy gets none."""


def read_source(path: Path, include_dirs: Sequence[Path], defines: Sequence[str]) -> Source:
    """Return the source that a path stands for. From a ``.py``, that is its ``CUDA_SRC``."""
    path = Path(os.path.expanduser(path))
    if path.is_file() and path.suffix not in (".cu", ".py"):
        raise ProjectError(
            f"{path} is neither a .cu nor a .py",
            f"give a .cu file, a folder of them, or a .py that assigns {_VARIABLE}",
        )
    if path.suffix != ".py" or not path.is_file():
        return Source(path, None, include_dirs, defines)
    value = _assigned_expression(path)
    origin = path.absolute(), value.lineno
    return Source(None, _constant_text(value, path), (path.parent, *include_dirs), defines, origin)


def read_python(file: Path) -> str:
    """Return the text of a Python file, having checked its syntax."""
    file = Path(os.path.expanduser(file))
    if not file.is_file():
        raise ProjectError(f"{file}: no such file")
    if any(getattr(each, "module", "") == "__future__" for each in _parsed(file).body):
        raise ProjectError(
            f"{file} imports from __future__, but goes at the end of another file",
            "remove that line: annotations are postponed there already",
        )
    return importlib.util.decode_source(file.read_bytes())


def _parsed(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), str(file))
    except (SyntaxError, ValueError) as error:
        raise ProjectError(f"{file} is not valid Python: {error}") from None


def _assigned_expression(file: Path) -> ast.expr:
    """Return the expression that the file assigns to ``CUDA_SRC``.

    It comes from the syntax tree: the file may import anything, or do anything, when it runs.
    """
    tree = _parsed(file)
    stores = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id == _VARIABLE and isinstance(node.ctx, ast.Store):
            stores.append(node)
    if not stores:
        raise ProjectError(f"{file} does not assign {_VARIABLE}", _EXPECTED)
    if len(stores) > 1:
        numbers = sorted(node.lineno for node in stores)
        lines = ", ".join(str(number) for number in numbers)
        raise ProjectError(f"{file} assigns {_VARIABLE} on lines {lines}", _EXPECTED)
    for statement in tree.body:
        match statement:
            case ast.Assign(targets, value) if stores[0] in targets:
                return value
            case ast.AnnAssign(target, value=ast.expr() as value) if target is stores[0]:
                return value
    raise _not_constant_error(file, stores[0])


def _constant_text(value: ast.expr, file: Path) -> str:
    """Evaluate a string literal, or a sum of them."""
    match value:
        case ast.Constant(str() as text):
            return text
        case ast.BinOp(left, ast.Add(), right):
            return _constant_text(left, file) + _constant_text(right, file)
    raise _not_constant_error(file, value)


def _not_constant_error(file: Path, node: ast.expr) -> ProjectError:
    return ProjectError(
        f"{file}:{node.lineno}: only running the file would tell the value of {_VARIABLE}",
        _EXPECTED,
    )
