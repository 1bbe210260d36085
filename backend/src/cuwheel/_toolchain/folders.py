"""Search places that may be absent, or closed to this user."""

import glob
import os
from pathlib import Path


def folders_matching(parent: Path, pattern: str) -> list[Path]:
    """List the folders in ``parent`` that match, sorted; none if it cannot be entered."""
    # Unlike pathlib's, this glob takes every error for "no match", in every Python.
    return sorted(parent / name for name in glob.glob(f"{pattern}/", root_dir=parent))


def system_folders(machine: str) -> list[Path]:
    """List the folders that hold a system's libraries."""
    names = ("/usr/local/lib", f"/usr/lib/{machine}-linux-gnu", "/usr/lib64", "/usr/lib")
    return [Path(name) for name in names]


def is_writable(folder: Path) -> bool:
    """Whether this user can add to the folder, or make it if it is absent."""
    for nearest in (folder, *folder.parents):
        if os.path.exists(nearest):
            return os.access(nearest, os.W_OK | os.X_OK)
    return False


def is_temporary_tree(root: Path) -> bool:
    """Whether a frontend will delete a project: an unpacked sdist, or a clone that pip has made."""
    is_cloned = any(part.startswith(("pip-req-", "pip-install-")) for part in root.parts)
    return is_cloned or (root / "PKG-INFO").exists()
