"""Follow includes through a project's own files, with no compiler.

A match in a comment or under ``#if 0`` only costs a needless file.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from cuwheel._core.flag_paths import PathRole, paths_with_role
from cuwheel._core.source_rule import CYTHON_TEMPLATES
from cuwheel._wheels.bindings.cython.source import read_cython_source
from cuwheel._wheels.project.project import Project

# In C, Cython and assembly. Inside a string, the quotes have a backslash.
_INCLUDE = re.compile(
    rb"""(?:include(?:_next)?|extern[ \t]+from|\#[ \t]*import)[ \t(]*\\?["'<]+([^"'>\\\n\0]+)"""
)
_EMBEDDING_LINE = re.compile(rb"(?:incbin|INCBIN|INCTXT|\#[ \t]*embed)(.*)")
_QUOTED = re.compile(rb"""(?=["<]([^"<>\\\n\0]+)\\?[">])""")
_BY_MACRO = re.compile(rb"\#[ \t]*(?:include|embed)[ \t]+([A-Za-z_].*)")
_DEFINE = re.compile(rb"""\#[ \t]*define[ \t]+\w+(.*["<./].*)""")
_FILE_WORD = re.compile(r"""(?<=["<])[\w./+-]+|[\w/+-]*(?:\.+[\w/+-]+)+""")
_PIECE = 2**20


class Includes:
    """All that some files include or embed, at any depth. Paths start at the project's root."""

    def __init__(self, project: Project) -> None:
        self._root = project.root
        self.files: set[Path] = set()
        self.folders: set[Path] = set()
        """Those that a ``..`` leads through, and which must therefore exist."""
        self.outside: dict[str, Path] = {}
        """Each included name that leaves the project, and a file that uses it."""
        self._macro_words: set[tuple[str, Path]] = set()
        self._pasted_endings: set[str] = set()
        self._has_computed_name = False
        self._scanned: set[Path] = set()
        self._on_search_path: dict[str, list[Path]] = {}
        folders = [folder for module in project.compiled for folder in module.include_dirs]
        for options in project.all_options():
            flags = (*options.cxx_flags, *options.c_flags, *options.nvcc_flags)
            folders += map(Path, paths_with_role(flags, PathRole.HEADER_FOLDER))
            folders += map(Path, options.include_dirs)
            self.note_macros([*options.defines, *(f for f in flags if "=" in f)])
        self._search_path = [f for f in dict.fromkeys(folders) if self._is_own_folder(f)]

    def search(self, folder: Path) -> None:
        """Put one more folder on the include path."""
        if folder not in self._search_path and self._is_own_folder(folder):
            self._search_path.append(folder)
            self._on_search_path.clear()

    def note_macros(
        self, definitions: Iterable[str], origin: Path = Path("pyproject.toml")
    ) -> None:
        """Remember the words in macros that could name a file."""
        for text in definitions:
            for word in _FILE_WORD.findall(text):
                if "." in word or not word.startswith("/"):  # Not /bin/sh.
                    self._macro_words.add((word, origin))

    def follow(self, files: Iterable[Path]) -> None:
        """Add these files of code, and all that they lead to."""
        pending = list(files)
        while pending:
            file = pending.pop()
            if file not in self._scanned:
                self._scanned.add(file)
                self.files.add(file)
                pending += self._named_in(file)
            if not pending and self._has_computed_name:
                named = (path for each in self._macro_words for path in self.find(*each, True))
                pending += set(named) - self._scanned

    def may_be_computed(self, file: Path) -> bool:
        """Whether macros could put this file's name together for an ``#include``."""
        return self._has_computed_name and (
            file.suffix in self._pasted_endings
            or any(os.path.basename(word) == file.name for word, _ in self._macro_words)
        )

    def find(self, name: str, user: Path, from_root: bool = False) -> list[Path]:
        """List the project's files that a name in the file ``user`` may mean."""
        if name not in self._on_search_path:
            self._on_search_path[name] = self._existing(name, self._search_path)
        nearby = self._existing(name, [user.parent, Path()] if from_root else [user.parent])
        written = nearby + self._on_search_path[name]
        found = []
        for path in written:
            plain = Path(os.path.normpath(path))
            if ".." in path.parts:
                self.folders.add(Path(*path.parts[: path.parts.index("..")]))
            # Behind a link to a folder, `..` means another place than it will in a copy.
            if is_inside(plain) and (plain == path or self._is_same(plain, path)):
                found.append(plain)
        if written and not found:
            self.outside.setdefault(name, user)
        return found

    def _named_in(self, file: Path) -> Iterator[Path]:
        for text in _pieces(self._root / file):
            for name in _INCLUDE.findall(text):
                yield from self.find(os.fsdecode(name), file, from_root=b".include" in text)
            for line in _EMBEDDING_LINE.findall(text):
                names = map(os.fsdecode, _QUOTED.findall(line))
                embedded = [path for name in names for path in self.find(name, file, True)]
                self.files.update(embedded)
                self._has_computed_name |= not embedded
            for line in map(os.fsdecode, _BY_MACRO.findall(text)):
                self._has_computed_name = True
                self._pasted_endings.update(re.findall(r"\.\w+(?=\s*\))", line))
                self.note_macros([line], file)
            self.note_macros(map(os.fsdecode, _DEFINE.findall(text)), file)
        if file.name.endswith((".pyx", ".pxd", ".pxi", ".py", *CYTHON_TEMPLATES)):
            for name in read_cython_source(self._root / file).cimports:
                path = name.lstrip(".").replace(".", "/")
                for pxd in (f"{path}.pxd", f"{path}/__init__.pxd") if path else ():
                    yield from self.find(pxd, file, from_root=True)

    def _existing(self, name: str, folders: Iterable[Path]) -> list[Path]:
        return [f / name for f in folders if os.path.isfile(os.path.join(self._root, f, name))]

    def _is_own_folder(self, folder: Path) -> bool:
        return is_inside(folder) and os.path.isdir(self._root / folder)

    def _is_same(self, first: Path, second: Path) -> bool:
        return (self._root / first).resolve() == (self._root / second).resolve()


def is_inside(path: str | Path) -> bool:
    """Whether a path, as it is written, would also lead to its file in a copy of the project."""
    return not os.path.isabs(path) and os.path.normpath(path).split(os.sep)[0] != ".."


def _pieces(file: Path) -> Iterator[bytes]:
    """Yield a file's text in pieces that end with a line, since it may be a huge table."""
    with file.open("rb") as stream:
        while piece := stream.read(_PIECE):
            yield piece + stream.readline(_PIECE)
