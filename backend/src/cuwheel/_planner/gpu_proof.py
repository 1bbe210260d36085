"""Show that two compiles of one source have the same GPU code, without compiling all of it.

Machine code follows from PTX. So the archs are put into groups for which the project's own text
is the same after preprocessing, and the PTX of one arch stands for its group. Within a group only
the headers of CUDA and PyTorch tell archs apart, and each release's are right for every arch.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypedDict

from cuwheel._engine.stage import WORK_DIR

_LINE_MARKER = re.compile(rb'^# \d+ "(.*)"[ \d]*$', re.MULTILINE)
_OF_CUDA_OR_PYTORCH = re.compile(rf"{re.escape(WORK_DIR)}/(?:cuda|torch)[/-]".encode())
# It must match a whole line, since inline assembly may put an instruction behind a `.loc`.
_LINE_INFORMATION = re.compile(
    rb"\.loc\s[ \d]+(?:, function_name [\w$+]+, inlined_at [ \d]+)?|\.file\s+\d+ \"[^\"]*\"[, \d]*"
)
_DEBUG_SECTION = re.compile(rb"\.section\s+\.debug_\w+\s*(?:\{\s*\}?)?")
_FUNCTION = re.compile(rb"(?:\.\w+\s+)*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)")
_OUTSIDE_FUNCTIONS = ""


class ArchGroup(TypedDict):
    """Archs for which the project's text is the same. It is stored as JSON."""

    archs: list[str]
    """The first is the one whose PTX was read."""
    functions: dict[str, str]
    """A digest of each function in that PTX."""


Proof = list[ArchGroup]


def read_proof(
    archs: Sequence[str], preprocessed: Callable[[str], Path], ptx: Callable[[str], Path]
) -> Proof:
    """Describe a source's GPU code, given a way to each arch's files."""
    groups: dict[str, list[str]] = {}
    for arch in archs:
        groups.setdefault(_digest_of_own_text(preprocessed(arch)), []).append(arch)
    proof = []
    for group in groups.values():
        proof.append(ArchGroup(archs=group, functions=_digests_of_functions(ptx(group[0]))))
    return proof


def difference(one: Proof, other: Proof) -> str | None:
    """Say how the GPU code of two compiles differs. None if it is the same."""
    if [group["archs"] for group in one] != [group["archs"] for group in other]:
        return "its text tells other archs apart"
    for ours, theirs in zip(one, other, strict=True):
        arch = f"compute_{ours['archs'][0]}"
        names = {*ours["functions"], *theirs["functions"]}
        # In reverse, _OUTSIDE_FUNCTIONS comes last: a function's name makes a better message.
        for name in sorted(names, reverse=True):
            if ours["functions"].get(name) == theirs["functions"].get(name):
                continue
            if name == _OUTSIDE_FUNCTIONS:
                return f"its variables or texts differ in the PTX for {arch}"
            return f"the PTX of {name} differs for {arch}"
    return None


def _digest_of_own_text(preprocessed: Path) -> str:
    """Hash all of the preprocessor's output that comes neither from CUDA nor from PyTorch."""
    digest = hashlib.sha256()
    # Each marker's file name, and then the text up to the next marker.
    _, *pieces = _LINE_MARKER.split(preprocessed.read_bytes())
    for file, text in zip(pieces[::2], pieces[1::2], strict=True):
        if not _OF_CUDA_OR_PYTORCH.search(file):
            # Whether the preprocessor writes empty lines or a marker depends on their number.
            for line in text.splitlines():
                if line.strip():
                    digest.update(line.strip() + b"\n")
    return digest.hexdigest()


def _digests_of_functions(ptx: Path) -> dict[str, str]:
    """Hash each function of a PTX file, and the rest of it, without the line information."""
    digests = {_OUTSIDE_FUNCTIONS: hashlib.sha256()}
    name = _OUTSIDE_FUNCTIONS
    in_debug_section = False
    with ptx.open("rb") as file:
        for line in file:
            text = line.strip()
            if _DEBUG_SECTION.fullmatch(text):
                in_debug_section = True
            if in_debug_section:
                in_debug_section = not text.endswith(b"}")
                continue
            if not text or _LINE_INFORMATION.fullmatch(text):
                continue
            function = _FUNCTION.match(line)
            if function:
                name = function[1].decode()
                digests.setdefault(name, hashlib.sha256())
            digests[name].update(text + b"\n")
            if line.startswith((b"}", b";")):  # The end of a definition or a declaration.
                name = _OUTSIDE_FUNCTIONS
    return {name: digest.hexdigest()[:32] for name, digest in digests.items()}
