"""Read C, C++ and CUDA sources with no compiler, to see how a module is bound."""

import functools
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
_ANY_INCLUDE = re.compile(r"""\#[ \t]*include[ \t]*["<]([^">\n]+)""")
_CONDITION = re.compile(r"[ \t]*#[ \t]*(if|endif)")
_GUARD = re.compile(r"\#[ \t]*if(?:ndef| *! *defined)[ \t(]+(\w+)[\s)]*\#[ \t]*define[ \t]+\1\b")
_MOST_READ = 2**22


def read_code(file: Path) -> str:
    """Return a source's text without its comments and literals. Its lines keep their numbers."""
    return _COMMENT_OR_LITERAL.sub(
        lambda found: found[2] or " " + "\n" * found[0].count("\n"), _read(file)
    )


class SourceCode:
    """A module's sources, and the project's headers that they include."""

    def __init__(self, locate: Locate, files: Sequence[Path], include_dirs: Sequence[Path]) -> None:
        self._locate = locate
        self._exists = functools.cache(self._is_file)
        self.files = list(filter(self._exists, files))
        self._include_dirs = include_dirs
        self._texts: dict[Path, str] = {}

    def text(self, file: Path) -> str:
        """Return one file's code."""
        if file not in self._texts:
            self._texts[file] = read_code(Path(self._locate(file.as_posix())))
        return self._texts[file]

    @property
    def texts(self) -> list[str]:
        """The code of every file that has been read so far."""
        return list(self._texts.values())

    def mentions(self, pattern: re.Pattern[str]) -> bool:
        """Whether any file that has been read so far holds a match."""
        return any(map(pattern.search, self.texts))

    def unconditional_text(self) -> str:
        """Return the lines of all sources that stand in no ``#if``."""
        return "\n".join(_unconditional(self.text(file)) for file in self.files)

    def included_names(self, files: Sequence[Path] = ()) -> Iterator[str]:
        """Yield every name in an ``#include`` that these sources reach; by default, all sources."""
        includes = self._includes(files or self.files, lambda f: names_included_by(self.text(f)))
        return (name for name, _ in includes)

    def always_includes(self, start: re.Pattern[str]) -> bool:
        """Whether it includes such a header from outside the project, whatever is defined."""

        def finds(names_in: Callable[[Path], list[str]]) -> bool:
            includes = self._includes(self.files, names_in)
            return any(start.match(name) and not is_own for name, is_own in includes)

        # Nearly always the quick look, which leaves the comments in, says no.
        return finds(
            lambda file: _ANY_INCLUDE.findall(_read(Path(self._locate(file.as_posix()))))
        ) and finds(lambda file: names_included_by(_unconditional(self.text(file))))

    def _includes(
        self, sources: Sequence[Path], names_in: Callable[[Path], list[str]]
    ) -> Iterator[tuple[str, bool]]:
        """Yield each included name, and whether it is the project's. Those are read in turn."""
        files, seen = list(sources), set(sources)
        asked: set[tuple[Path, str]] = set()
        for file in files:  # The list grows on the way.
            for name in names_in(file):
                if (file.parent, name) in asked:
                    continue
                asked.add((file.parent, name))
                places = (folder / name for folder in (file.parent, *self._include_dirs))
                found = next(filter(self._exists, places), None)
                yield name, found is not None
                if found and (plain := Path(os.path.normpath(found))) not in seen:
                    seen.add(plain)
                    files.append(found)

    def _is_file(self, file: Path) -> bool:
        return os.path.isfile(self._locate(file.as_posix()))


def names_included_by(code: str) -> list[str]:
    """List the names in a text's ``#include`` lines."""
    return _INCLUDE.findall(code)


def _read(file: Path) -> str:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(_MOST_READ)


def _unconditional(code: str) -> str:
    """Return the lines that stand in no ``#if``, other than an include guard."""
    lines: list[str] = []
    is_real: list[bool] = []
    for line in _GUARD.sub("#if-guard", code).splitlines():
        if not (condition := _CONDITION.match(line)):
            lines += [line] * (not any(is_real))
        elif condition[1] == "if":
            is_real.append("#if-guard" not in line)
        elif is_real:
            is_real.pop()
    return "\n".join(lines)
