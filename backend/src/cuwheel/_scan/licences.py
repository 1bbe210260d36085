"""Find the texts of licences among a project's or a library's files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

_LICENCE = re.compile(r"LICEN[CS]E|COPYING|COPYRIGHT|NOTICE", re.I)
# A file such as license.key or LICENSE.json holds a product's key, and not a licence's text.
_NO_TEXT = re.compile(
    r"\.(?:bin|cfg|conf|crt|dat|env|ini|json|jwt|key|lic|pem|toml|xml|ya?ml)", re.I
)
_CODE = re.compile(r"\.(?:c|cc|cmake|cpp|cu|cuh|cxx|h|hpp|pxd|py[cix]?|sh|so)")


def is_licence(path: Path) -> bool:
    """Whether a file's name is that of a licence's text."""
    is_text = not _NO_TEXT.fullmatch(path.suffix) and not _CODE.fullmatch(path.suffix)
    return is_text and _LICENCE.match(path.name) is not None


def licences_in(folder: Path) -> list[Path]:
    """List a folder's own licences, and the texts in its ``licenses/``."""
    found = []
    for entry in sorted(folder.glob("*")):
        if entry.is_file() and is_licence(entry):
            found.append(entry)
        elif entry.is_dir() and entry.name.lower() in ("licenses", "licences"):
            for file in sorted(entry.iterdir()):
                if file.is_file() and (file.suffix in (".txt", ".md") or is_licence(file)):
                    found.append(file)
    return found


def licences_above(root: Path, files: Iterable[Path]) -> set[Path]:
    """Return the licences in the folders that hold some files, as those of vendored code are.

    Paths start at the root, whose own licence is setuptools' to ship.
    """
    folders: set[Path] = set()
    for folder in {file.parent for file in files}:
        folders.update((folder, *folder.parents))
    licences = set()
    for folder in folders - {Path()}:
        for file in licences_in(root / folder):
            licences.add(Path(os.path.relpath(file, root)))
    return licences
