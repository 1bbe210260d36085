"""What a C, C++ or CUDA text says, as far as that shows without a preprocessor.

A ``text`` is as it was saved; ``code`` has been through ``without_comments`` or ``bare_code``.
The time is linear in the length, also where a comment or a literal never ends: every pattern takes
such a one to the end of the line or of the text.
"""

import functools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

_MOST_READ = 2**22  # A longer file is a table of numbers, whose rest says nothing.

_CONTINUATION = re.compile(r"\\[ \t]*\n")
# One pattern for all, so that a // in a string starts no comment, nor a " in a comment a string.
# Each choice starts with a plain character, which lets the search skip quickly over the rest.
_TOKEN = re.compile(
    r"""
      //[^\n]*
    | /\*.*?(?:\*/|\Z)
    | \#[ \t]*include(?:_next)?[ \t]*(?:"[^"\n]*"?|<[^>\n]*>?)
    # A raw string. In PRIXPTR"(", the R is part of a macro's name.
    | "(?:(?<=\bR")|(?<=\b[LuU]R")|(?<=\bu8R"))
        (?P<fence>[^\s()\\]{0,16})\(.*?(?:\)(?P=fence)"|\Z)
    | "[^"\\\n]*(?:\\[^\n][^"\\\n]*)*"?
    # A character. After a digit, as in 0xFF'FF, the quote is a separator; but not in case'x'.
    | '(?:(?<![0-9A-Fa-f]')|(?<=u8')|(?<=se'))
        [^'\\\n]*(?:\\[^\n][^'\\\n]*)*'?
    """,
    re.S | re.X,
)
_DIRECTIVE = re.compile(r"^[ \t]*\#.*", re.M)
_INCLUDE = re.compile(r"""^[ \t]*\#[ \t]*include(?:_next)?[ \t]*(?:"([^"\n]+)|<([^>\n]+))""", re.M)
_LIKE_AN_INCLUDE = re.compile(r"""include(?:_next)?[ \t]*(?:["<]([^">\n]+)|/\*)""")
_DEFINE = re.compile(r"\#[ \t]*define[ \t]+(\w+)(.*)")
_CONDITION = re.compile(r"[ \t]*\#[ \t]*(if|el|endif)")
_IF_ZERO = re.compile(r"\#[ \t]*if[ \t]+0[ \t]*$", re.M)
_IF_DEFINED = re.compile(r"[ \t]*\#[ \t]*if(?:def|[ \t]+defined)[ \t(]+(\w+)[\s)]*$")
_GUARD = re.compile(r"\#[ \t]*if(?:ndef| *! *defined)[ \t(]+(\w+)[\s)]*\#[ \t]*define[ \t]+\1\b")
_ALWAYS_DEFINED = "__include_guard__"


def read(file: Path) -> str:
    """Return a source's text, whatever its encoding."""
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(_MOST_READ)


def without_comments(text: str) -> str:
    """Return a text with a space for each comment, and with its continued lines joined."""
    return _TOKEN.sub(_space_for_comment, joined_lines(text))


# A build reads the same headers for each module, and for each PyTorch release.
@functools.lru_cache(maxsize=4096)
def bare_code(text: str) -> str:
    """Return a text without its comments, its literals and what stands under ``#if 0``.

    Included names stay, and so does the ``"C"`` of ``extern "C"``.
    """
    # In two passes, since a comment may stand between an #include and its name.
    code = _TOKEN.sub(_space_for_literal, without_comments(text))
    if _IF_ZERO.search(code):
        return "\n".join(_live_lines(code))
    return code


def included_names(text: str) -> list[str]:
    """List the names in a text's ``#include`` lines, in their order."""
    return names_included_in(bare_code(text))


def names_included_in(code: str) -> list[str]:
    """List the included names of code that is bare already."""
    return [quoted or bracketed for quoted, bracketed in _INCLUDE.findall(code)]


def possibly_included_names(text: str) -> list[str]:
    """List the included names, and perhaps some from comments and strings. This is far quicker."""
    names = _LIKE_AN_INCLUDE.findall(joined_lines(text))
    if "" in names:  # A comment stands before a name.
        return included_names(text)
    return names


def with_include_renamed(content: bytes, old: str, new: str) -> bytes:
    """Return a source that includes ``new`` in place of ``old``, and is otherwise the same."""
    pattern = rf"""(\#[ \t]*include[ \t]*["<]){re.escape(old)}(?=[">])"""
    return re.sub(pattern.encode(), lambda found: found[1] + new.encode(), content)


def macros_in(code: str) -> list[tuple[str, str]]:
    """List the macros of code without comments: ``#define N 4`` gives ``("N", " 4")``."""
    return _DEFINE.findall(code)


def without_directives(code: str) -> str:
    """Return bare code without the lines that start with ``#``."""
    return _DIRECTIVE.sub("", code)


def unconditional_lines(code: str, defined: Collection[str] = ()) -> str:
    """Return the lines of code that a compiler is certain to read.

    They stand in no ``#if``, other than an include guard or an ``#ifdef`` of one of ``defined``.
    """
    lines = []
    is_certain: list[bool] = []  # For each #if that is open, whether all up to it are taken.
    for line in _GUARD.sub(f"#ifdef {_ALWAYS_DEFINED}", code).split("\n"):
        is_read = not is_certain or is_certain[-1]
        condition = _CONDITION.match(line)
        if condition is None:
            if is_read:
                lines.append(line)
        elif condition[1] == "if":
            asked = _IF_DEFINED.match(line)
            is_taken = asked is not None and (asked[1] == _ALWAYS_DEFINED or asked[1] in defined)
            is_certain.append(is_read and is_taken)
        elif is_certain:
            is_certain.pop()
            if condition[1] == "el":
                is_certain.append(False)
    return "\n".join(lines)


def joined_lines(text: str) -> str:
    """Return a text with plain line ends, with no BOM, and with its continued lines joined."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _CONTINUATION.sub("", text.removeprefix("\ufeff"))


def _space_for_comment(token: re.Match[str]) -> str:
    return " " if token[0].startswith("/") else token[0]


def _space_for_literal(token: re.Match[str]) -> str:
    return token[0] if token[0].startswith("#") or token[0] == '"C"' else " "


def _live_lines(code: str) -> Iterator[str]:
    """Yield all lines but those between an ``#if 0`` and its ``#else``, ``#elif`` or ``#endif``."""
    dead_depth = 0  # How many #ifs are open, from the #if 0 on.
    for line in code.split("\n"):
        condition = _CONDITION.match(line)
        kind = condition[1] if condition else None
        if dead_depth == 0:
            yield line
            if kind == "if" and _IF_ZERO.search(line):
                dead_depth = 1
        elif kind == "if":
            dead_depth += 1
        elif kind == "endif" or (kind == "el" and dead_depth == 1):
            dead_depth -= 1
            if dead_depth == 0:
                yield line
