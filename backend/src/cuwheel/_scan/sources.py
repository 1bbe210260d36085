"""Read C, C++ and CUDA sources with no compiler, to see how a module is bound."""

import functools
import os
import re
from collections import defaultdict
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
_NEAREST_HEADERS, _MOST_HEADERS = 100, 20_000

_Include = tuple[str, Path | None]
"""An included name, and the project's file of that name."""


def read_code(file: Path) -> str:
    """Return a source's text without its comments and literals. Its lines keep their numbers."""
    return _without_comments(_read(file))


class SourceCode:
    """A module's sources, and the project's headers that they include."""

    def __init__(self, locate: Locate, files: Sequence[Path], include_dirs: Sequence[Path]) -> None:
        self._locate = locate
        self._exists = functools.cache(self._is_file)
        self.files = list(filter(self._exists, files))
        self._include_dirs = include_dirs
        self._texts: dict[Path, str] = {}
        self._includes: dict[Path, list[_Include]] = {}
        self._find = functools.cache(self._search)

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

    def included_names(self) -> Iterator[str]:
        """Yield every name in an ``#include``, the sources' own first."""
        return (name for name, _ in _reached(self.files, self._includes_of))

    def sources_including(self, start: re.Pattern[str]) -> set[Path]:
        """Return the sources that may include such a header, themselves or through others."""
        wanted = set(filter(start.match, self.included_names()))
        included_by: dict[Path | None, list[Path]] = defaultdict(list)
        for file, includes in self._includes.items():
            for name, found in includes:
                if name in wanted or found:
                    included_by[None if name in wanted else found].append(file)
        files = included_by.pop(None, [])
        for file in files:  # The list grows on the way.
            files += included_by.pop(file, [])
        return set(files).intersection(self.files)

    def always_includes(self, start: re.Pattern[str]) -> bool:
        """Whether it includes such a header from outside the project, whatever is defined.

        Every module is asked this, so the search ends before it is deep in a vendored library.
        """

        def finds(names_in: Callable[[Path], list[str]]) -> bool:
            includes = _reached(self.files, lambda f: self._found(f, names_in(f)), _NEAREST_HEADERS)
            return any(start.match(name) and not own for name, own in includes)

        # Nearly always the quick look, which leaves the comments in, says no.
        return finds(
            lambda file: _ANY_INCLUDE.findall(_read(Path(self._locate(file.as_posix()))))
        ) and finds(lambda file: names_included_by(_unconditional(self.text(file))))

    def _includes_of(self, file: Path) -> list[_Include]:
        if file not in self._includes:
            self._includes[file] = self._found(file, names_included_by(self.text(file)))
        return self._includes[file]

    def _found(self, file: Path, names: list[str]) -> list[_Include]:
        return [(name, self._find(file.parent, name)) for name in names]

    def _search(self, beside: Path, name: str) -> Path | None:
        places = (folder / name for folder in (beside, *self._include_dirs))
        found = next(filter(self._exists, places), None)
        # The plain path stands for the file, unless `..` leaves a link.
        plain = found and Path(os.path.normpath(found))
        return plain if plain and self._exists(plain) else found

    def _is_file(self, file: Path) -> bool:
        return os.path.isfile(self._locate(file.as_posix()))


def names_included_by(code: str) -> list[str]:
    """List the names in a text's ``#include`` lines."""
    return _INCLUDE.findall(code)


def _reached(
    sources: Sequence[Path],
    includes_of: Callable[[Path], list[_Include]],
    most_headers: int = _MOST_HEADERS,
) -> Iterator[_Include]:
    """Yield the sources' includes, then those of the project's headers, the nearest first."""
    files, seen = list(sources), set(sources)
    for file in files:  # The list grows on the way.
        for name, found in includes_of(file):
            yield name, found
            if found and found not in seen and len(files) - len(sources) < most_headers:
                seen.add(found)
                files.append(found)


# A build reads the same headers for each module, and for each PyTorch release.
@functools.lru_cache(maxsize=4096)
def _without_comments(text: str) -> str:
    return _COMMENT_OR_LITERAL.sub(
        lambda found: found[2] or " " + "\n" * found[0].count("\n"), text
    )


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
