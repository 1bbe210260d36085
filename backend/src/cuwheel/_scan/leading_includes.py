"""Find the headers of PyTorch, Python and the C++ library that a source reads before all else."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from cuwheel._scan import cpp
from cuwheel._scan.header_walk import find_header

# Each of these may be included twice, to no effect.
_GUARDED = re.compile(r"(?:ATen|c10|torch|pybind11)/.+\.h|Python\.h|[a-z_]+")
_INCLUDE = re.compile(r"""\#\s*include\s*(?:"([^"]+)"|<([^>]+)>)""")
_IF_DEFINED = re.compile(r"\#\s*ifdef\s+(\w+)")
_GUARD = re.compile(r"\A\s*\#\s*ifndef\s+(\w+)\s*\#\s*define\s+\1[ \t]*$", re.M)
_NO_EFFECT = re.compile(r"(?:\#\s*(?:pragma\s+once|endif))?")
_DEEPEST = 8


def leading_includes(source: Path, folders: Sequence[Path], macros: Collection[str]) -> list[str]:
    """List those headers in order. Including them first cannot change what the source means.

    The project's own headers are followed, as long as they hold nothing but includes. ``macros``
    names those that are defined on the command line.
    """
    names: list[str] = []

    def holds_only_includes(file: Path, depth: int) -> bool:
        """Add a file's includes to ``names``. Stop with False at the first line of other code."""
        code = cpp.without_comments(cpp.read(file))
        guard = _GUARD.match(code)
        # A guard that is not named after its header may be a switch, as _USE_MATH_DEFINES is.
        if depth and guard and file.stem.upper() in guard[1].upper() and guard[1] not in macros:
            code = code[guard.end() :]
        for indented in code.splitlines():
            line = indented.strip()
            condition = _IF_DEFINED.fullmatch(line)
            if _NO_EFFECT.fullmatch(line) or (condition and condition[1] in macros):
                continue
            include = _INCLUDE.fullmatch(line)
            if include is None:
                return False
            quoted, bracketed = include.groups()
            name = quoted or bracketed
            searched = [file.parent, *folders] if quoted else folders
            own = find_header(name, searched, os.path.isfile)
            if _GUARDED.fullmatch(name) and (own is None or name == "Python.h"):
                names.append(name)
            elif own is None or depth == _DEEPEST or not holds_only_includes(own, depth + 1):
                return False
        return True

    holds_only_includes(source, 0)
    return names
