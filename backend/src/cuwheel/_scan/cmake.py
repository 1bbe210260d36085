"""Tell from a CMake project's text which files it needs, with no run of CMake.

Its folder may be a whole repository. So this takes only code, and the files that code names.
"""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cuwheel._scan import named_files, source_rule
from cuwheel._scan.licences import is_licence

_C_ENDINGS = (*source_rule.SOURCE_SUFFIXES, *source_rule.HEADER_SUFFIXES, ".tcc", ".txx", ".def")
_OTHER_CODE_ENDINGS = (".in", ".f", ".f90", ".fh", ".s", ".asm", ".c++", ".h++", ".hip", ".cl")
_NOT_THE_PROJECTS = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt", "CACHEDIR.TAG")
_NOT_THE_CORE = re.compile(r"tests?|examples?|(?:third|3rd)[-_]?party|vendor|extern(?:al)?", re.I)
_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|#.*')
_WORD = re.compile(r'[^\s()";]+')
_FOLDER_VARIABLE = re.compile(r"\$\{\w*(?:SOURCE|LIST)_DIR\}/")
_VARIABLE = re.compile(r"\$\{[^}]*\}")
_COMMAND = re.compile(r"(\w+)\s*\(([^()]*)\)")
_REFERENCE = re.compile(r"\$\{(\w+)\}")
_COPIES = ("DIRECTORY", "FILES", "COPY", "INSTALL")
_MOST_VALUES = 1000
_ASKS_FOR_CUDA = re.compile(
    r"\b(?i:project|enable_language|check_language|find_package)\s*\([^)]*\bCUDA(?:Toolkit)?\b"
)


@dataclass
class CMakeFiles:
    """What was found. Paths start at the project's root."""

    files: set[Path] = field(default_factory=set)
    folders: set[Path] = field(default_factory=set)
    uses_cuda: bool = False
    cuda_targets: set[str] = field(default_factory=set)
    """NVIDIA's libraries that it names: ``cufft`` for ``CUDA::cufft``."""


def read_cmake_folder(root: Path, source: Path) -> CMakeFiles:
    """Read the CMake project in ``source``, and the folders beside it that it names."""
    found = CMakeFiles()
    others: set[Path] = set()
    words: set[str] = set()
    texts: dict[Path, str] = {}
    walked: list[Path] = []
    folders = [source]
    for folder in folders:  # The list grows, as with add_subdirectory(../common).
        if any(folder == each or each in folder.parents for each in walked):
            continue
        walked.append(folder)
        for file in _files_below(root, folder):
            if file.name == "CMakeLists.txt" or file.suffix == ".cmake":
                text = _COMMENT.sub(r"\1", (root / file).read_text("utf-8", "replace"))
                parts_below = file.parts[len(folder.parts) :]
                if not any(_NOT_THE_CORE.fullmatch(part) for part in parts_below):
                    if _ASKS_FOR_CUDA.search(text):
                        found.uses_cuda = True
                    found.cuda_targets.update(re.findall(r"\bCUDA::(\w+)", text))
                own_words = set(_WORD.findall(text))
                words |= own_words
                named = _named_paths(root, own_words, (file.parent, source))
                found.files.add(file)
                found.files |= {path for path in named if (root / path).is_file()}
                found.folders |= {path for path in named if (root / path).is_dir()}
                texts[file] = text
                # `..` alone is an include path, and no reason to take all that lies there.
                folders += sorted((named & found.folders) - set(source.parents))
            elif file.suffix.lower() in (*_C_ENDINGS, *_OTHER_CODE_ENDINGS) or is_licence(file):
                found.files.add(file)
            else:
                others.add(file)
    for file in found.files:
        if file.suffix in _C_ENDINGS:
            for named_there in named_files.named_in_file(root / file, None):
                words.update(named_there.included)
    found.files |= _named_among(others, words) | _copied_files(root, source, texts)
    return found


def _copied_files(root: Path, source: Path, texts: dict[Path, str]) -> set[Path]:
    """Return what ``install`` and ``file(COPY)`` take: whole folders, and globs like ``a/*``."""
    values: dict[str, list[str]] = {}
    copied: list[tuple[Path, str]] = []
    for file, text in texts.items():
        for name, arguments in _COMMAND.findall(text):
            words = _WORD.findall(arguments)
            if len(words) < 2:
                continue
            if name.lower() in ("set", "foreach"):
                values.setdefault(words[0], []).extend(words[1:])
            elif words[0] in ("APPEND", "GLOB", "GLOB_RECURSE"):
                values.setdefault(words[1], []).extend(words[2:])
            # With FILES_MATCHING its patterns choose, as other globs do.
            elif words[0] in _COPIES and "DESTINATION" in words and "FILES_MATCHING" not in words:
                copied += [(file, word) for word in words[1 : words.index("DESTINATION")]]
    files: set[Path] = set()
    for file, word in copied:
        for value in _values_of(word, values):
            folder, name = os.path.split(value)
            is_glob = glob.has_magic(name)
            place = f"{folder or '.'}/" if is_glob else value
            for path in _named_paths(root, {place}, (file.parent, source)):
                below = [path] if (root / path).is_file() else _files_below(root, path)
                files.update(each for each in below if not is_glob or each.match(name))
    return files


def _values_of(word: str, values: dict[str, list[str]]) -> list[str]:
    """Return a word with each value in turn that the CMake files ever give to its variables."""
    words = [word]
    for each in words:  # The list grows.
        variables = [name for name in _REFERENCE.findall(each) if name in values]
        if not variables or len(words) >= _MOST_VALUES:
            continue
        # The first variable only: the loop comes to the new words, and replaces the others there.
        reference = "${" + variables[0] + "}"
        for value in values[variables[0]]:
            if reference not in value:
                words.append(each.replace(reference, value))
    return words


def _files_below(root: Path, top: Path) -> Iterator[Path]:
    """Yield a folder's files, without hidden ones, environments and build folders."""
    seen: set[str] = set()
    for parent, inner, names in os.walk(root / top, followlinks=True):
        real = os.path.realpath(parent)
        is_foreign = any(name in names or name in inner for name in _NOT_THE_PROJECTS)
        is_top = not seen
        if real in seen or (is_foreign and not is_top):
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__pycache__")))
        for name in sorted(names):
            path = Path(parent, name)
            if not name.startswith(".") and path.is_file():
                yield Path(os.path.relpath(path, root))


def _named_paths(root: Path, words: set[str], starts: tuple[Path, ...]) -> set[Path]:
    """Return the project's files and folders that some words lead to."""
    paths = set()
    for word in words:
        name = _FOLDER_VARIABLE.sub("", word)
        if "$" in name or os.path.isabs(name):
            continue
        for start in starts:
            path = Path(os.path.normpath(start / name))
            if os.pardir not in path.parts and os.path.exists(root / path):
                paths.add(path)
    return paths


def _named_among(files: set[Path], words: set[str]) -> set[Path]:
    """Return the files whose names are among the words, or fit a glob such as ``*.glsl``."""
    names = {_VARIABLE.sub("*", word).rpartition("/")[2] for word in words}
    globs = [name for name in names if re.fullmatch(r".*\*.*\.\w+", name)]
    named = set()
    for file in files:
        if file.name in names or any(fnmatch.fnmatchcase(file.name, glob) for glob in globs):
            named.add(file)
    return named
