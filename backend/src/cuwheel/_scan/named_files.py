"""Every file that a text of C, C++, Cython or assembly may name for a compiler to read.

An sdist must lack none of them, so this errs towards too many. It also takes an ``#include``
inside a string, as code for NVRTC has it.
"""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from cuwheel._scan import cpp
from cuwheel._scan.source_rule import CYTHON_TEMPLATES

_CYTHON_ENDINGS = (".pyx", ".pxd", ".pxi", ".py", *CYTHON_TEMPLATES)
_PIECE = 2**20
_SIGNS = ("#", "inc", "INC", "extern")  # A table of numbers has none, and is passed over quickly.

# Inside a string, the quotes have a backslash.
_INCLUDE = re.compile(
    r"""(?:include(?:_next)?|extern[ \t]+from|\#[ \t]*import)[ \t(]*\\?["'<]+([^"'>\\\n\0]+)"""
)
_CERTAIN_INCLUDE = re.compile(
    r"""(?:^[ \t]*(?:\#[ \t]*)?include|\bextern[ \t]+from)[ \t]*["'<]([^"'>\\\n\0]+)""", re.M
)
_BY_MACRO = re.compile(r"\#[ \t]*(?:include|embed)[ \t]+([A-Za-z_].*)")
_EMBEDDING_LINE = re.compile(r"(?:incbin|INCBIN|INCTXT|\#[ \t]*embed)(.*)")
_ASSEMBLER_READS = re.compile(rb'\.incbin|\.include\s*\\?"')
_QUOTED = re.compile(r"""(?=["<]([^"<>\\\n\0]+)\\?[">])""")
_FILE_WORD = re.compile(r"""(?<=["<])[\w./+-]+|(?<![\w./+-])[\w/+-]*(?:\.+[\w/+-]+)+""")
_PASTED_ENDING = re.compile(r"\.\w+(?=\s*\))")
_PYTHON_COMMENT = re.compile(r"^[ \t]*#(?!include).*", re.M)


class NamedFiles(NamedTuple):
    """What one text says about other files."""

    included: list[str]
    has_assembler_include: bool
    """Whether it has ``.include``, whose names start at the folder in which the compiler runs."""
    embeddings: list[str]
    """The rest of each line with ``#embed`` or ``.incbin``."""
    computed: list[str]
    """The rest of each ``#include`` or ``#embed`` that names its file through macros."""
    macros: list[tuple[str, str]]


def is_cython(name: str) -> bool:
    """Whether a file of this name is read by Cython, and not by a C or C++ compiler."""
    return name.endswith(_CYTHON_ENDINGS)


def named_in_text(text: str, name: str, defined: Collection[str] | None = None) -> NamedFiles:
    """Read the text of the file ``name``.

    With ``defined``, take only what a compiler is certain to read, given just those macros.
    """
    if is_cython(name):
        code = _PYTHON_COMMENT.sub("", text)
        macros = cpp.macros_in(cpp.joined_lines(text))  # They stand in blocks of verbatim C.
    else:
        code = cpp.without_comments(text)
        macros = cpp.macros_in(code)
    if defined is None:
        included = _INCLUDE.findall(code)
    else:
        code = cpp.unconditional_lines(code, defined)
        included = _CERTAIN_INCLUDE.findall(code)
    return NamedFiles(
        included=included,
        has_assembler_include=".include" in code,
        embeddings=_EMBEDDING_LINE.findall(code),
        computed=_BY_MACRO.findall(code),
        macros=macros,
    )


def named_in_file(file: Path, defined: Collection[str] | None = None) -> Iterator[NamedFiles]:
    """Read a file in pieces that end with a line, since it may be a huge table."""
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        while True:
            piece = stream.read(_PIECE)
            if not piece:
                return
            piece += stream.readline(_PIECE)
            if any(sign in piece for sign in _SIGNS):
                yield named_in_text(piece, file.name, defined)


def quoted_names(line: str) -> list[str]:
    """List what stands between quotes or angle brackets, also where those are inside a string."""
    return _QUOTED.findall(line)


def file_words(text: str) -> list[str]:
    """List the words of a macro that could name a file: quoted ones, and those with a dot."""
    words = []
    for word in _FILE_WORD.findall(text):
        if "." in word or not word.startswith("/"):  # Not /bin/sh.
            words.append(word)
    return words


def pasted_endings(computed: str) -> list[str]:
    """List the endings that a computed include gives its file: ``.h`` for ``STR(NAME.h)``."""
    return _PASTED_ENDING.findall(computed)


def has_assembler_read(content: bytes) -> bool:
    """Whether code makes the assembler read a file, which the preprocessor then does not see."""
    return _ASSEMBLER_READS.search(content) is not None
