"""Follow includes through a project's own files, with no compiler."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from cuwheel._project.project import Project
from cuwheel._scan import named_files
from cuwheel._scan.cython import read_cython_source
from cuwheel._scan.header_walk import walk
from cuwheel._scan.source_rule import HEADER_SUFFIXES, SOURCE_SUFFIXES
from cuwheel._settings.flag_paths import PathRole, paths_with_role

_MACRO_FLAG = re.compile(r"(?:-D|--define-macro=?)\n?(\w+)(.*)")
_CODE_ENDINGS = (*HEADER_SUFFIXES, *SOURCE_SUFFIXES, ".def")
_SETTINGS = Path("pyproject.toml")

_Text = tuple[str, Path]
"""Some words, and the file that holds them."""


class Includes:
    """All that some files may include or embed, at any depth. Paths start at the project's root.

    With ``certain`` it is only what a compiler will read whatever else is defined.
    """

    def __init__(self, project: Project, certain: bool = False) -> None:
        self._root = project.root
        self._certain = certain
        self.files: set[Path] = set()
        self.folders: set[Path] = set()
        """The folders that must exist for a ``..`` to lead through them, as ``a`` in ``a/../b``."""
        self.outside: dict[str, Path] = {}
        """Each included name that leaves the project, and a file that uses it."""
        self.others: dict[str, Path] = {}
        """Each included name that is no file of the project's, and a file that uses it."""
        self._macros: dict[str, list[_Text]] = defaultdict(list)
        self._defined_by_flags = {"__cplusplus"}
        self._computed: list[_Text] = []
        """What follows each ``#include`` that names its file through macros."""
        self._computed_names: set[str] = set()
        self._pasted_endings: set[str] = set()
        self._scanned: set[Path] = set()
        self._on_search_path: dict[str, list[Path]] = {}
        self._search_path: list[Path] = []
        self._offered: set[Path] = set()
        """The folders that were offered for the search path, be they the project's or not."""
        for each in project.on_all_platforms:
            for module in each.compiled:
                for folder in module.include_dirs:
                    self.search(folder)
        for options in project.all_options():
            flags = (*options.cxx_flags, *options.c_flags, *options.nvcc_flags)
            for name in (*paths_with_role(flags, PathRole.HEADER_FOLDER), *options.include_dirs):
                self.search(Path(name))
            defines = [f"-D{define}" for define in options.defines]
            self.note_flags([*defines, *flags])

    def search(self, folder: Path) -> None:
        """Put one more folder on the include path."""
        if folder in self._offered:
            return
        self._offered.add(folder)
        if is_inside(folder) and os.path.isdir(self._root / folder):
            self._search_path.append(folder)
            self._on_search_path.clear()

    def note_flags(self, flags: Iterable[str]) -> None:
        """Remember the macros that flags define."""
        for name, value in _MACRO_FLAG.findall("\n".join(flags)):
            self._macros[name].append((value, _SETTINGS))
            self._defined_by_flags.add(name)

    def follow(self, files: Iterable[Path]) -> None:
        """Add these files of code, and all that they lead to."""
        starts = list(files)
        while starts:
            self.files.update(walk(starts, self._named_in))
            if not self._computed:
                return
            # Only now are all the macros known that those files define.
            starts = sorted(self._named_by_macros() - self._scanned)

    def may_be_computed(self, file: Path) -> bool:
        """Whether macros could put this file's name together for an ``#include``."""
        return file.suffix in self._pasted_endings or file.name in self._computed_names

    def find(self, name: str, user: Path, from_root: bool = False) -> list[Path]:
        """List the project's files that a name in the file ``user`` may mean."""
        if name not in self._on_search_path:
            self._on_search_path[name] = self._existing(name, self._search_path)
        nearby = [user.parent]
        if from_root:
            nearby.append(Path())
        written = self._existing(name, nearby) + self._on_search_path[name]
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
        if not written:
            self.others.setdefault(name, user)
        return found[:1] if self._certain else found

    def _named_in(self, file: Path) -> Iterator[Path]:
        """Yield the files of code that a file names, and note the rest. Each is read once."""
        if file in self._scanned:
            return
        self._scanned.add(file)
        defined = self._defined_by_flags if self._certain else None
        for named in named_files.named_in_file(self._root / file, defined):
            for name, value in named.macros:
                self._macros[name].append((value, file))
            for name in named.included:
                yield from self.find(name, file, from_root=named.has_assembler_include)
            for line in named.embeddings:
                self._add_embedded(line, file)
            for line in named.computed:
                self._computed.append((line, file))
                self._pasted_endings.update(named_files.pasted_endings(line))
        if named_files.is_cython(file.name):
            yield from self._cimported_by(file)

    def _add_embedded(self, line: str, user: Path) -> None:
        """Take the data that a line embeds. It is no code, so it leads nowhere."""
        embedded = []
        for name in named_files.quoted_names(line):
            embedded += self.find(name, user, from_root=True)
        self.files.update(embedded)
        if not embedded:
            self._computed.append((line, user))

    def _cimported_by(self, file: Path) -> Iterator[Path]:
        for name in read_cython_source(self._root / file).cimports:
            path = name.lstrip(".").replace(".", "/")
            if path:
                yield from self.find(f"{path}.pxd", file, from_root=True)
                yield from self.find(f"{path}/__init__.pxd", file, from_root=True)

    def _named_by_macros(self) -> set[Path]:
        """Return the files that the macros of computed includes name, through any others."""
        texts = list(self._computed)
        expanded: set[str] = set()
        for text, _ in texts:  # The list grows on the way.
            for name in set(re.findall(r"\w+", text)) - expanded:
                expanded.add(name)
                texts += self._macros.get(name, ())
        words = _file_words(texts)
        if not self._certain:
            # A macro's own name may be pasted together, as Boost's are. Those lead only to code.
            for values in self._macros.values():
                for word, origin in _file_words(values):
                    if word.endswith(_CODE_ENDINGS):
                        words.append((word, origin))
        files: set[Path] = set()
        for word, origin in set(words):
            self._computed_names.add(os.path.basename(word))
            files.update(self.find(word, origin, from_root=True))
        return files

    def _existing(self, name: str, folders: Iterable[Path]) -> list[Path]:
        files = []
        for folder in folders:
            if os.path.isfile(os.path.join(self._root, folder, name)):
                files.append(folder / name)
        return files

    def _is_same(self, first: Path, second: Path) -> bool:
        return (self._root / first).resolve() == (self._root / second).resolve()


def is_inside(path: str | Path) -> bool:
    """Whether a path, as it is written, would also lead to its file in a copy of the project."""
    return not os.path.isabs(path) and os.path.normpath(path).split(os.sep)[0] != ".."


def _file_words(texts: Iterable[_Text]) -> list[_Text]:
    """List the words that could name a file."""
    words = []
    for text, origin in texts:
        for word in named_files.file_words(text):
            words.append((word, origin))
    return words
