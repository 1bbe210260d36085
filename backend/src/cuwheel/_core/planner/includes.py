"""From a compiler's dependency file to all that the compile depended on.

The file lists the headers that were found. A new header of the same name earlier on the search
path, or one that ``__has_include`` asked for, would also change the result.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from cuwheel._core.engine.stage import WORK_DIR, Stage
from cuwheel._core.engine.step import Trace

_WORD = re.compile(r"(?:\\[ #]|\S)+")
_HAS_INCLUDE = re.compile(rb"""HAS_INCLUDE\w*\s*\(\s*["<]([^">\n]+)""", re.IGNORECASE)
# The project's own code may reach __has_include through any macro, with a name from any other.
_MACRO_LINE = re.compile(rb"^[ \t]*#[ \t]*(?:if|elif|define)\b(?:.*\\\r?\n)*.*", re.M)
_FILE_NAME = re.compile(rb"""["<]([\w./+-]+)\\?[">]""")
_CLOCK_MACRO = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
_INSTALLED = re.compile(
    rf"{WORK_DIR}/(?:cuda|python|pybind11|torch)|/usr/|/.*/(?:site-packages|lib/gcc|lib/clang|sysroot)/"
)


def read_depfile(path: str) -> list[str]:
    """List the files in a compiler's dependency file."""
    text = os.fsdecode(Path(path).read_bytes()).replace("\\\n", " ")
    # Only the first rule: -MP adds an empty one for each header.
    prerequisites = re.split(r":(?:\s|$)", text, maxsplit=1)[1].partition("\n")[0]
    words = (re.sub(r"\\([ #])", r"\1", word) for word in _WORD.findall(prerequisites))
    return list(dict.fromkeys(word.replace("$$", "$") for word in words))


def trace_includes(
    stage: Stage,
    command: Iterable[str],
    depfile: str,
    search_dirs: Iterable[str],
    log: str,
    epoch: str,
) -> Trace:
    """Work out what a compile depended on. ``epoch`` is ``SOURCE_DATE_EPOCH``."""
    files = read_depfile(stage.path(depfile))
    own = [name for name in files if not _INSTALLED.match(name)]
    # "x.h" is first looked for beside the file that includes it, and -include in the stage.
    folders = list(dict.fromkeys((*search_dirs, *(os.path.dirname(n) or "." for n in own), ".")))
    prefixes = {f"{each.rstrip('/')}/" for f in folders for each in (f, os.path.normpath(f))}
    names: set[str] = set()
    macros = list(map(os.fsencode, command))
    reads_clock = False
    for name in files:
        for spelling in {name, os.path.normpath(name)}:
            ends = (found.end() for found in re.finditer("/", spelling))
            names.update(spelling[end:] for end in ends if spelling[:end] in prefixes)
        names.add(os.path.basename(name) if os.path.isabs(name) else name)
        text = _content(stage.path(name))
        if b"has_include" in text or b"HAS_INCLUDE" in text:
            names.update(map(os.fsdecode, _HAS_INCLUDE.findall(text)))
        if not _INSTALLED.match(name):
            macros += _MACRO_LINE.findall(text)
            reads_clock = reads_clock or _CLOCK_MACRO.search(text) is not None
    names.update(map(os.fsdecode, _FILE_NAME.findall(b" ".join(macros))))
    # The date is part of the key only where the code asks for it.
    environment = {"SOURCE_DATE_EPOCH": epoch} if reads_clock else {}
    return Trace(log, files, folders, names, environment, repeatable=bool(epoch) or not reads_clock)


def _content(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""  # Deleted since the compile; the engine notices, and keeps nothing.
