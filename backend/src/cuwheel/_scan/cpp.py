"""What a C, C++ or CUDA text says, as far as that shows without a preprocessor."""

import functools
import re
from collections.abc import Collection

# One pattern for both, so that a // in a string starts no comment, nor a " in a comment a string.
_COMMENT_OR_LITERAL = re.compile(
    r"""
    (?P<comment> //(?:\\\r?\n|[^\n])* | /\*.*?(?:\*/|\Z) )
    | (?P<kept> \#[ \t]*include[ \t]*(?:"[^"\n]*"|<[^>\n]*>) | "C" )
    | R"(?P<fence>\w*)\(.*?\)(?P=fence)"
    | "(?:\\.|[^"\\\n])*"
    | '(?:\\.|[^'\\\n])\w*'
    """,
    re.S | re.X,
)
_INCLUDE = re.compile(r"""^[ \t]*\#[ \t]*include[ \t]*["<]([^">\n]+)""", re.M)
_CONDITION = re.compile(r"[ \t]*#[ \t]*(if|el|endif)")
_IF_DEFINED = re.compile(r"[ \t]*#[ \t]*if(?:def|[ \t]+defined)[ \t(]+(\w+)[\s)]*$")
_GUARD = re.compile(r"\#[ \t]*if(?:ndef| *! *defined)[ \t(]+(\w+)[\s)]*\#[ \t]*define[ \t]+\1\b")
_ALWAYS = "__include_guard__"


def without_comments(text: str) -> str:
    """Return a text without its comments. Its lines keep their numbers."""

    def replacement(found: re.Match[str]) -> str:
        return _blank(found[0]) if found["comment"] else found[0]

    return _COMMENT_OR_LITERAL.sub(replacement, text)


# A build reads the same headers for each module, and for each PyTorch release.
@functools.lru_cache(maxsize=4096)
def bare_code(text: str) -> str:
    """Return a text without its comments and literals, but for included names and ``"C"``."""

    def replacement(found: re.Match[str]) -> str:
        return found["kept"] or _blank(found[0])

    return _COMMENT_OR_LITERAL.sub(replacement, text)


def included_names(text: str) -> list[str]:
    """List the names in a text's ``#include`` lines."""
    return _INCLUDE.findall(bare_code(text))


def unconditional_lines(code: str, defined: Collection[str] = ()) -> str:
    """Return the lines that stand in no ``#if``, but for include guards and known ``#ifdef``s."""
    lines = []
    is_certain: list[bool] = []  # For each #if that is open.
    for line in _GUARD.sub(f"#ifdef {_ALWAYS}", code).splitlines():
        condition = _CONDITION.match(line)
        if condition is None:
            if all(is_certain):
                lines.append(line)
        elif condition[1] == "if":
            asked = _IF_DEFINED.match(line)
            is_certain.append(asked is not None and (asked[1] == _ALWAYS or asked[1] in defined))
        elif is_certain:
            is_certain.pop()
            if condition[1] == "el":
                is_certain.append(False)
    return "\n".join(lines)


def _blank(text: str) -> str:
    return " " + "\n" * text.count("\n")
