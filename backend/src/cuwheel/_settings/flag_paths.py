"""Find the paths and the libraries in the flags of gcc, clang, nvcc and the linker."""

import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple


class PathRole(Enum):
    """What a flag means by its path."""

    HEADER_FOLDER = auto()
    LIBRARY_FOLDER = auto()
    OTHER = auto()
    """Any other word or value. It is a path only if something of that name exists."""


class FlagPath(NamedTuple):
    """A path, and where it stands: in which flag, and from which character."""

    role: PathRole
    path: str
    flag: int
    start: int


# In each pattern a long option goes before a short one that it starts with.
_PATH_OPTIONS = {
    PathRole.HEADER_FOLDER: re.compile(
        r"(?:--include-path|--include-directory|--system-include|-iquote|-isystem|-idirafter|-I)=?"
    ),
    PathRole.LIBRARY_FOLDER: re.compile(r"(?:--library-path|--library-directory|-L)=?"),
    PathRole.OTHER: re.compile(r"(?:--pre-include|--?include|-imacros|-B|-T|@)=?"),
}
# These take a value that is no path of the build: a macro, a library's name or a run path.
_NO_PATH = re.compile(r"(?:--define-macro|--?rpath(?!-)|--?soname|-[DUl](?!ineinfo))=?")
# These hand a list, separated by commas, to another tool.
_FORWARDING = re.compile(
    r"-W[alp],|(?:-X(?:compiler|linker|preprocessor|assembler)|--(?:compiler|linker)-options)=?"
)
_LIST_ITEM = re.compile("[^,]+")


def paths_in(flags: Sequence[str]) -> Iterator[FlagPath]:
    """Yield every path, joined to its option or after it, and inside ``-Wl,`` and its kin."""
    words = _words(flags)
    for word in words:
        if _NO_PATH.match(word.path):
            if _NO_PATH.fullmatch(word.path):
                next(words, None)  # Its value is the next word.
            continue
        found = _path_from(word, words)
        if found:
            yield found


def _path_from(word: FlagPath, following: Iterator[FlagPath]) -> FlagPath | None:
    """Return the path in a word. For a bare option such as ``-I``, take the next word."""
    for role, pattern in _PATH_OPTIONS.items():
        option = pattern.match(word.path)
        if not option:
            continue
        if option.end() < len(word.path):
            return _rest_of(word, option.end())._replace(role=role)
        value = next(following, None)
        return value._replace(role=role) if value else None
    if not word.path.startswith("-"):
        return word
    if "=" in word.path:
        return _rest_of(word, word.path.index("=") + 1)
    return None


def paths_with_role(flags: Sequence[str], role: PathRole) -> list[str]:
    """List the paths of one role, in their order."""
    return [found.path for found in paths_in(flags) if found.role is role]


def libraries_in(flags: Sequence[str]) -> list[str]:
    """List the names in ``-lm``, ``-l m`` and ``-Wl,-lm``. ``-l:libm.a`` gives ``:libm.a``."""
    names = []
    words = (word.path for word in _words(flags))
    for word in words:
        if word == "-l":
            names.append(next(words, ""))
        elif word.startswith("-l") and word != "-lineinfo":
            names.append(word.removeprefix("-l"))
    return names


def with_paths_replaced(flags: Sequence[str], replacement: Callable[[str], str]) -> list[str]:
    """Return the flags with each path exchanged for what the function makes of it."""
    changed = list(flags)
    for found in reversed(list(paths_in(flags))):  # Backwards, so that the positions hold.
        flag = changed[found.flag]
        end = found.start + len(found.path)
        changed[found.flag] = flag[: found.start] + replacement(found.path) + flag[end:]
    return changed


def _words(flags: Sequence[str]) -> Iterator[FlagPath]:
    """Yield the words that the tools see in the end, once forwarded lists are split."""
    is_forwarded = False
    for index, flag in enumerate(flags):
        whole = FlagPath(PathRole.OTHER, flag, index, 0)
        forwarding = _FORWARDING.match(flag)
        if forwarding and forwarding.end() == len(flag):
            is_forwarded = True  # The list is the next flag.
        elif forwarding or is_forwarded:
            is_forwarded = False
            list_start = forwarding.end() if forwarding else 0
            for item in _LIST_ITEM.finditer(flag, list_start):
                yield whole._replace(path=item[0], start=item.start())
        else:
            yield whole


def _rest_of(word: FlagPath, position: int) -> FlagPath:
    return word._replace(path=word.path[position:], start=word.start + position)
