"""A module's C, C++ and CUDA code, read with no compiler to see how the module is bound."""

import functools
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cuwheel._scan import cpp
from cuwheel._scan.header_walk import find_header, walk

Locate = Callable[[str], str | Path]
"""Gives the path of a file that is named from the project's root."""

_NEAREST_HEADERS = 100
_MOST_HEADERS = 20_000


class _Include(NamedTuple):
    name: str
    user: Path
    """The file that includes it."""
    found: Path | None
    """The project's file of that name."""


class SourceCode:
    """A module's sources, and the project's headers that they include."""

    def __init__(self, locate: Locate, files: Sequence[Path], include_dirs: Sequence[Path]) -> None:
        self._locate = locate
        self._include_dirs = include_dirs
        self._exists = functools.cache(self._is_file)
        self._find = functools.cache(self._search)
        self._texts: dict[Path, str] = {}
        self.files = [file for file in files if self._exists(file)]

    def text(self, file: Path) -> str:
        """Return one file's code, without comments and literals."""
        if file not in self._texts:
            self._texts[file] = cpp.bare_code(cpp.read(self._place_of(file)))
        return self._texts[file]

    @property
    def texts(self) -> list[str]:
        """The code of every file that has been read so far."""
        return list(self._texts.values())

    def mentions(self, pattern: re.Pattern[str]) -> bool:
        """Whether any file that has been read so far holds a match."""
        return any(pattern.search(text) for text in self.texts)

    def unconditional_text(self) -> str:
        """Return the lines of all sources that stand in no ``#if``."""
        return "\n".join(cpp.unconditional_lines(self.text(file)) for file in self.files)

    def included_names(self) -> set[str]:
        """Return every name in an ``#include``, of the sources or of the project's headers."""
        return {include.name for include in self._all_includes}

    def sources_including(self, start: re.Pattern[str]) -> set[Path]:
        """Return the sources that may include such a header, themselves or through others."""
        direct = []
        users: dict[Path, list[Path]] = defaultdict(list)
        for include in self._all_includes:
            if start.match(include.name):
                direct.append(include.user)
            elif include.found:
                users[include.found].append(include.user)
        return set(walk(direct, lambda header: users[header])).intersection(self.files)

    def always_includes(self, start: re.Pattern[str]) -> bool:
        """Whether it includes such a header from outside the project, whatever is defined.

        Every module is asked this, so the search ends before it is deep in a vendored library.
        """

        def finds(names_in: Callable[[Path], list[str]]) -> bool:
            for include in self._includes(names_in, _NEAREST_HEADERS):
                if start.match(include.name) and include.found is None:
                    return True
            return False

        # The quick search goes first, since it nearly always finds nothing.
        return finds(self._possible_names) and finds(self._certain_names)

    @functools.cached_property
    def _all_includes(self) -> list[_Include]:
        return list(self._includes(self._names, _MOST_HEADERS))

    def _includes(
        self, names_in: Callable[[Path], list[str]], most_headers: int
    ) -> Iterator[_Include]:
        """Yield the sources' includes, then those of the project's headers, the nearest first."""
        headers_of: dict[Path, list[Path]] = defaultdict(list)
        files = walk(self.files, lambda file: headers_of[file])
        for file in itertools.islice(files, len(self.files) + most_headers):
            for name in names_in(file):
                found = self._find(file.parent, name)
                if found is not None:
                    headers_of[file].append(found)
                yield _Include(name, file, found)

    def _names(self, file: Path) -> list[str]:
        return cpp.names_included_in(self.text(file))

    def _possible_names(self, file: Path) -> list[str]:
        return cpp.possibly_included_names(cpp.read(self._place_of(file)))

    def _certain_names(self, file: Path) -> list[str]:
        return cpp.names_included_in(cpp.unconditional_lines(self.text(file)))

    def _search(self, beside: Path, name: str) -> Path | None:
        return find_header(name, (beside, *self._include_dirs), self._exists)

    def _place_of(self, file: Path) -> Path:
        return Path(self._locate(file.as_posix()))

    def _is_file(self, file: Path) -> bool:
        return os.path.isfile(self._locate(file.as_posix()))
