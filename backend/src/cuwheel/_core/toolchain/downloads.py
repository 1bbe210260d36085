"""The Pythons, compilers and packages that a release keeps beside the toolkits.

Each is a folder whose record is written last. One without a record is never used, and is made anew.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from cuwheel._core.toolchain.folders import folders_matching
from cuwheel._core.toolchain.installs import toolkits_dir

_RECORD = "cuwheel-download.json"
_FORMAT = 1


def kept_download(name: str, description: str, fill: Callable[[Path], object]) -> Path:
    """Return the folder of this name. Unless it is whole already, ``fill`` makes it first."""
    folder = toolkits_dir() / name
    if _description(folder):
        return folder
    import fcntl  # Windows has none, and can still list what is kept.

    locks = folder.with_name(".locks")
    locks.mkdir(parents=True, exist_ok=True)
    with (locks / name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _description(folder):
            return folder
        shutil.rmtree(folder, ignore_errors=True)  # What a killed run left.
        try:
            fill(folder)
            record = {"format": _FORMAT, "description": description}
            (folder / _RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    return folder


def short_digest(*facts: object) -> str:
    """Return a word for a folder's name that changes with any of these facts."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def kept_downloads() -> Iterator[tuple[str, Path]]:
    """Yield each whole folder with its description."""
    for folder in folders_matching(toolkits_dir(), "[a-z]*"):
        if description := _description(folder):
            yield description, folder


def _description(folder: Path) -> str:
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        return str(record["description"]) if record["format"] == _FORMAT else ""
    except (OSError, ValueError, KeyError, TypeError):
        return ""
