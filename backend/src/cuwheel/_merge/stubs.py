"""Stubs: type checkers read them in place of a selector, which they cannot follow."""

import ast
import warnings
from collections.abc import Sequence

from cuwheel._merge.input_wheels import InputWheel, all_site_paths
from cuwheel._wheelfile.output import Packed, Spool

_SELECTOR_ATTRIBUTES = b"\n__cuda_major__: int\n__cuda_reason__: str\n"
_ANYTHING = b"from typing import Any\n\ndef __getattr__(name: str) -> Any: ...\n"


def module_stub(module: str, wheels: Sequence[InputWheel], spool: Spool) -> Packed:
    """Return the ``.pyi`` for a module outside packages, from the newest build that has types."""
    for wheel in reversed(wheels):
        if f"{module}.pyi" in wheel.site_files:
            return spool.pack([wheel.read(f"{module}.pyi"), _SELECTOR_ATTRIBUTES])
        if f"{module}.py" in wheel.site_files:
            return spool.pack([_as_stub(wheel.read(f"{module}.py")), _SELECTOR_ATTRIBUTES])
    # Without a stub, type checkers would read the selector, and find none of the module's names.
    return spool.pack([_ANYTHING, _SELECTOR_ATTRIBUTES])


def stub_files(package: str, wheels: Sequence[InputWheel], spool: Spool) -> dict[str, Packed]:
    """Return the files of ``pkg-stubs``; none if the package is untyped or has its own.

    Sources keep their ``.py`` ending. As ``.pyi`` they would stop re-exporting what they import.
    """
    top, slash, below = package.partition("/")
    folder = f"{top}-stubs{slash}{below}"
    prefix = f"{package}/"
    paths = all_site_paths(wheels)
    typed = any(path.startswith(prefix) and path.endswith("/py.typed") for path in paths)
    if not typed or any(path.startswith(f"{folder}/") for path in paths):
        return {}

    # The newest build speaks for a module that several have.
    modules: dict[str, tuple[InputWheel, str]] = {}
    for wheel in wheels:
        for ending in (".py", ".pyi"):
            for path in wheel.site_files:
                if path.startswith(prefix) and path.endswith(ending):
                    modules[path.removesuffix(ending)] = wheel, path
    files = {}
    for module, (wheel, path) in modules.items():
        name = path.removeprefix(prefix)
        file = wheel.site_files[path]
        if module == f"{prefix}__init__":
            text = wheel.read(path)
            # mypy takes the selector over pkg-stubs/__init__.py, but not over a .pyi.
            if name == "__init__.py" and package == top:
                name = "__init__.pyi"
                text = _as_stub(text)
            file = spool.pack([text, _SELECTOR_ATTRIBUTES])
        files[f"{folder}/{name}"] = file
    return files


def _as_stub(source: bytes) -> bytes:
    """Rewrite a module's source so that, as a ``.pyi``, it still exports what it imports."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return source  # Written for a newer Python. Its __all__ and definitions still count.
    return ast.unparse(_Reexport().visit(tree)).encode()


class _Reexport(ast.NodeTransformer):
    """A rewrite of imports to ``name as name``, the only form in which a stub exports them."""

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        """Return the import in exporting form, and an assignment for each name that it renames."""
        renames: list[ast.stmt] = []
        for alias in node.names:
            if alias.name == "*" or node.module == "__future__":
                continue
            if alias.asname in (None, alias.name):
                alias.asname = alias.name
            else:
                renames += ast.parse(f"{alias.asname} = _{alias.asname}_").body
                alias.asname = f"_{alias.asname}_"
        return [node, *renames]
