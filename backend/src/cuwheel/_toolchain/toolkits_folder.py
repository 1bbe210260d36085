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
    return chosen_toolkits_dir() or user_cache_dir() / "toolkits"


def chosen_toolkits_dir() -> Path | None:
    """Return the folder that ``CUWHEEL_TOOLKITS_DIR`` names, if it is set."""
    chosen = os.environ.get("CUWHEEL_TOOLKITS_DIR", "").strip()
    return Path(os.path.expanduser(chosen)).absolute() if chosen else None


def installed_toolkits() -> list[Install]:
    """List the whole installs, newest first."""
    installs = []
    for root in folders_matching(toolkits_dir(), "[0-9]*"):
        try:
            installs.append(read_record(root))
        except (OSError, ValueError, KeyError, TypeError):
            continue  # Not whole, so not installed; installing it again replaces it.
    return sorted(installs, key=lambda install: install.version, reverse=True)


def read_record(root: Path) -> Install:
    """Describe the whole toolkit in a folder."""
    record = json.loads((root / _RECORD).read_bytes())
    if record["format"] != _FORMAT:
        raise ValueError(f"{root / _RECORD} has another format")
    major, minor = record["cuda"].split(".")
    return Install(root, (int(major), int(minor)), tuple(record["parts"]))


def write_record(root: Path, release: str, parts: list[str]) -> None:
    """Mark a folder as a whole toolkit."""
    record = {"format": _FORMAT, "cuda": release, "parts": parts}
    (root / _RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
