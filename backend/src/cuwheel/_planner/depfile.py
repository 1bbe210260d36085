"""Read the dependency files of compilers and linkers, which say what an output was made from."""

import os
import re
from pathlib import Path

_WORD = re.compile(r"(?:\\[ #]|\S)+")


def headers_in(depfile: str) -> list[str]:
    """List the source and the headers in a compiler's dependency file."""
    text = os.fsdecode(Path(depfile).read_bytes()).replace("\\\n", " ")
    # Only the first rule: -MP adds an empty one for each header.
    after_target = re.split(r":(?:\s|$)", text, maxsplit=1)[1]
    prerequisites, _, _ = after_target.partition("\n")
    names = []
    for word in _WORD.findall(prerequisites):
        # Make's escapes: a backslash before a space or a #, and $$ for $.
        names.append(re.sub(r"\\([ #])", r"\1", word).replace("$$", "$"))
    return list(dict.fromkeys(names))


def linked_files_in(depfile: str) -> list[str]:
    """List the objects and libraries in a linker's dependency file."""
    # Each file also stands alone on a line that ends in a colon. GNU ld escapes nothing there.
    lines = os.fsdecode(Path(depfile).read_bytes()).splitlines()[1:]
    names = [line.removesuffix(":").replace("\\ ", " ") for line in lines if line.endswith(":")]
    return list(dict.fromkeys(names))
