"""Follow includes through a project's own files, with no compiler."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from cuwheel._project.project import Project
from cuwheel._scan import cpp
from cuwheel._scan.cython import read_cython_source
from cuwheel._scan.source_rule import CYTHON_TEMPLATES, HEADER_SUFFIXES, SOURCE_SUFFIXES
from cuwheel._settings.flag_paths import PathRole, paths_with_role

# In C, Cython and assembly. Inside a string, the quotes have a backslash.
_INCLUDE = re.compile(
    r"""(?:include(?:_next)?|extern[ \t]+from|\#[ \t]*import)[ \t(]*\\?["'<]+([^"'>\\\n\0]+)"""
)
_CERTAIN_INCLUDE = re.compile(
    r"""(?:^[ \t]*\#?[ \t]*include|\bextern[ \t]+from)[ \t]*["'<]([^"'>\\\n\0]+)""", re.M
)
_EMBEDDING_LINE = re.compile(r"(?:incbin|INCBIN|INCTXT|\#[ \t]*embed)(.*)")
_QUOTED = re.compile(r"""(?=["<]([^"<>\\\n\0]+)\\?[">])""")
_BY_MACRO = re.compile(r"\#[ \t]*(?:include|embed)[ \t]+([A-Za-z_].*)")
_DEFINE = re.compile(r"\#[ \t]*define[ \t]+(\w+)((?:\\\n|.)*)")
_FILE_WORD = re.compile(r"""(?<=["<])[\w./+-]+|[\w/+-]*(?:\.+[\w/+-]+)+""")
_PYTHON_COMMENT = re.compile(r"^[ \t]*#(?!include).*", re.M)
_CYTHON_ENDINGS = (".pyx", ".pxd", ".pxi", ".py", *CYTHON_TEMPLATES)
_CODE_ENDINGS = (*HEADER_SUFFIXES, *SOURCE_SUFFIXES, ".def")
_SIGNS = ("#", "inc", "INC", "extern")  # A table of numbers has none, and is passed over quickly.
_SETTINGS = Path("pyproject.toml")
_PIECE = 2**20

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
        """Those that a ``..`` leads through, and which must therefore exist."""
        self.outside: dict[str, Path] = {}
        """Each included name that leaves the project, and a file that uses it."""
        self._macros: dict[str, list[_Text]] = defaultdict(list)
        self._computed: list[_Text] = []
        """What follows each ``#include`` that names its file through macros."""
        self._computed_names: set[str] = set()
        self._pasted_endings: set[str] = set()
        self._scanned: set[Path] = set()
        self._on_search_path: dict[str, list[Path]] = {}
        folders = [folder for module in project.compiled for folder in module.include_dirs]
        for options in project.all_options():
            flags = (*options.cxx_flags, *options.c_flags, *options.nvcc_flags)
            folders += map(Path, paths_with_role(flags, PathRole.HEADER_FOLDER))
            folders += map(Path, options.include_dirs)
            self.note_flags([*(f"-D{define}" for define in options.defines), *flags])
        self._search_path = [f for f in dict.fromkeys(folders) if self._is_own_folder(f)]

    def search(self, folder: Path) -> None:
        """Put one more folder on the include path."""
        if folder not in self._search_path and self._is_own_folder(folder):
            self._search_path.append(folder)
            self._on_search_path.clear()

    def note_flags(self, flags: Iterable[str]) -> None:
        """Remember the macros that flags define."""
        for name, value in re.findall(r"(?:-D|--define-macro=?)\n?(\w+)(.*)", "\n".join(flags)):
            self._macros[name].append((value, _SETTINGS))

    def follow(self, files: Iterable[Path]) -> None:
        """Add these files of code, and all that they lead to."""
        pending = list(files)
        while pending:
            file = pending.pop()
            if file not in self._scanned:
                self._scanned.add(file)
                self.files.add(file)
                pending += self._named_in(file)
            if not pending and self._computed:
                pending += self._named_by_macros() - self._scanned

    def may_be_computed(self, file: Path) -> bool:
        """Whether macros could put this file's name together for an ``#include``."""
        return file.suffix in self._pasted_endings or file.name in self._computed_names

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
        return found[:1] if self._certain else found

    def _named_in(self, file: Path) -> Iterator[Path]:
        is_cython = file.name.endswith(_CYTHON_ENDINGS)
        for piece in _pieces(self._root / file):
            if not any(word in piece for word in _SIGNS):
                continue
            code = _PYTHON_COMMENT.sub("", piece) if is_cython else cpp.without_comments(piece)
            for name, value in _DEFINE.findall(piece if is_cython else code):
                self._macros[name].append((value, file))
            if self._certain:
                code = cpp.unconditional_lines(code, self._defined_by_flags())
            for name in (_CERTAIN_INCLUDE if self._certain else _INCLUDE).findall(code):
                yield from self.find(name, file, from_root=".include" in code)
            for line in _EMBEDDING_LINE.findall(code):
                names = _QUOTED.findall(line)
                embedded = [path for name in names for path in self.find(name, file, True)]
                self.files.update(embedded)
                if not embedded:
                    self._computed.append((line, file))
            for line in _BY_MACRO.findall(code):
                self._computed.append((line, file))
                self._pasted_endings.update(re.findall(r"\.\w+(?=\s*\))", line))
        if is_cython:
            for name in read_cython_source(self._root / file).cimports:
                path = name.lstrip(".").replace(".", "/")
                for pxd in (f"{path}.pxd", f"{path}/__init__.pxd") if path else ():
                    yield from self.find(pxd, file, from_root=True)

    def _defined_by_flags(self) -> set[str]:
        names = {"__cplusplus"}
        for name, values in self._macros.items():
            if values[0][1] == _SETTINGS:
                names.add(name)
        return names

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
                words += (each for each in _file_words(values) if each[0].endswith(_CODE_ENDINGS))
        self._computed_names.update(os.path.basename(word) for word, _ in words)
        return {path for word, origin in set(words) for path in self.find(word, origin, True)}

    def _existing(self, name: str, folders: Iterable[Path]) -> list[Path]:
        return [f / name for f in folders if os.path.isfile(os.path.join(self._root, f, name))]

    def _is_own_folder(self, folder: Path) -> bool:
        return is_inside(folder) and os.path.isdir(self._root / folder)

    def _is_same(self, first: Path, second: Path) -> bool:
        return (self._root / first).resolve() == (self._root / second).resolve()


def is_inside(path: str | Path) -> bool:
    """Whether a path, as it is written, would also lead to its file in a copy of the project."""
    return not os.path.isabs(path) and os.path.normpath(path).split(os.sep)[0] != ".."


def _file_words(texts: Iterable[_Text]) -> list[_Text]:
    """List the words that could name a file."""
    words = []
    for text, origin in texts:
        for word in _FILE_WORD.findall(text):
            if "." in word or not word.startswith("/"):  # Not /bin/sh.
                words.append((word, origin))
    return words


def _pieces(file: Path) -> Iterator[str]:
    """Yield a file's text in pieces that end with a line, since it may be a huge table."""
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        while piece := stream.read(_PIECE):
            yield piece + stream.readline(_PIECE)
