"""The toolkits that ``cuwheel toolkit install`` has put on this machine.

Each is a conda prefix with a record in it. They outlive the release that installed them, so every
later release must read format 1.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from cuwheel._settings.user_cache import user_cache_dir
from cuwheel._toolchain.folders import folders_matching

_RECORD = "cuwheel-toolkit.json"
_FORMAT = 1


class Install(NamedTuple):
    """One installed toolkit, with the parts that were asked for."""

    root: Path
    version: tuple[int, int]
    parts: tuple[str, ...]


def toolkits_dir() -> Path:
    """Return the folder that toolkits are installed in."""
    chosen = os.environ.get("CUWHEEL_TOOLKITS_DIR", "").strip()
    return Path(os.path.expanduser(chosen)).absolute() if chosen else user_cache_dir() / "toolkits"


def installed_toolkits() -> list[Install]:
    """List the whole installs, newest first."""
    installs = []
    for root in folders_matching(toolkits_dir(), "[0-9]*"):
        try:
            record = json.loads((root / _RECORD).read_bytes())
            if record["format"] == _FORMAT:
                major, minor = map(int, record["cuda"].split("."))
                installs.append(Install(root, (major, minor), tuple(record["parts"])))
        except (OSError, ValueError, KeyError, TypeError):
            continue  # Not whole, so not installed; installing it again replaces it.
    return sorted(installs, key=lambda install: install.version, reverse=True)


def write_record(root: Path, release: str, parts: list[str]) -> None:
    """Mark a folder as a whole toolkit."""
    record = {"format": _FORMAT, "cuda": release, "parts": parts}
    (root / _RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
