"""The generated files that an editable install has put into the tree.

Unlike its binaries, they bear no mark. So each folder with such files has a list of their digests.
A file that has been edited since is the user's own.
"""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path

LIST_NAME = ".cuwheel-placed.json"


def is_placed(file: Path) -> bool:
    """Whether an editable install has written this file, or it is the list of those."""
    if file.name == LIST_NAME:
        return True
    digest = _listed_in(file.parent).get(file.name)
    return digest is not None and file.is_file() and _digest(file) == digest


def placed_in(folder: Path) -> list[Path]:
    """List the files that an editable install has written into a folder."""
    return [folder / name for name in _listed_in(folder) if is_placed(folder / name)]


def note_placed(folder: Path, files: Collection[Path]) -> None:
    """Write a folder's list, or remove it if there are no such files."""
    listing = folder / LIST_NAME
    digests = {file.name: _digest(file) for file in sorted(files)}
    if not digests:
        listing.unlink(missing_ok=True)
    elif digests != _listed_in(folder):
        listing.write_text(json.dumps({"format": 1, "files": digests}, indent=2) + "\n")


def _listed_in(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / LIST_NAME).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
