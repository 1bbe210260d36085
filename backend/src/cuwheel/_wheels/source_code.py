"""Read C, C++ and CUDA sources with no compiler, to see how a module is bound."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

Locate = Callable[[str], str | Path]
"""Gives the path of a file that is named from the project's root."""

# Literals are matched too, so that a // inside one starts no comment.
_COMMENT_OR_LITERAL = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|(\#[ \t]*include[ \t]*"[^"\n]*"|"C")"""
    r"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])\w*'""",
    re.S,
)
_INCLUDE = re.compile(r"""^[ \t]*\#[ \t]*include[ \t]*["<]([^">\n]+)""", re.M)
_CONDITION = re.compile(r"[ \t]*#[ \t]*(if|endif)")
_MOST_READ = 2**22


def read_code(file: Path) -> str:
    """Return a source's text without its comments and literals. Its lines keep their numbers."""
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        text = stream.read(_MOST_READ)
    return _COMMENT_OR_LITERAL.sub(
        lambda found: found[2] or " " + "\n" * found[0].count("\n"), text
    )


class SourceCode:
    """A module's sources, and the project's headers that they include."""

    def __init__(self, locate: Locate, files: Sequence[Path], include_dirs: Sequence[Path]) -> None:
        self._locate = locate
        self.files = list(filter(self._exists, files))
        self._include_dirs = include_dirs
        self._texts: dict[Path, str] = {}

    def text(self, file: Path) -> str:
        """Return one file's code."""
        if file not in self._texts:
            self._texts[file] = read_code(Path(self._locate(file.as_posix())))
        return self._texts[file]

    def mentions(self, pattern: re.Pattern[str]) -> bool:
        """Whether any file that has been read so far holds a match."""
        return any(map(pattern.search, self._texts.values()))

    def unconditional_text(self) -> str:
        """Return the lines of all sources that stand in no ``#if``."""
        lines, depth = [], 0
        for file in self.files:
            for line in self.text(file).splitlines():
                if condition := _CONDITION.match(line):
                    depth += 1 if condition[1] == "if" else -1
                elif depth <= 0:
                    lines.append(line)
        return "\n".join(lines)

    def included_names(self) -> Iterator[str]:
        """Yield every name in an ``#include``, the sources' own first."""
        files, seen = list(self.files), set(self.files)
        for file in files:  # The list grows on the way.
            for name in names_included_by(self.text(file)):
                yield name
                places = (folder / name for folder in (file.parent, *self._include_dirs))
                found = next(filter(self._exists, places), None)
                if found and (plain := Path(os.path.normpath(found))) not in seen:
                    seen.add(plain)
                    files.append(found)

    def _exists(self, file: Path) -> bool:
        return os.path.isfile(self._locate(file.as_posix()))


def names_included_by(code: str) -> list[str]:
    """List the names in a text's ``#include`` lines."""
    return _INCLUDE.findall(code)
