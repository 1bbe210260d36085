"""Tell whether setuptools will run code of the project's, or of a plug-in."""

import glob
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_PLUG_IN_GROUPS = ("[setuptools.", "[distutils.", "[egg_info.")
# These write no file that a compiler could read, except where setuptools-scm is told to.
_KNOWN_PLUG_INS = ("setuptools-", "wheel-", "setuptools_scm-", "vcs_versioning-")


def has_script(pyproject: Mapping[str, Any], root: Path = Path()) -> bool:
    """Whether the project has a ``setup.py``, or commands of its own."""
    setup_cfg = root / "setup.cfg"
    return (
        os.path.exists(root / "setup.py")
        or "cmdclass" in pyproject.get("tool", {}).get("setuptools", {})
        or (setup_cfg.is_file() and b"cmdclass" in setup_cfg.read_bytes())
    )


def may_write_sources(pyproject: Mapping[str, Any]) -> bool:
    """Whether setuptools runs code, the user's or a plug-in's, that the steps must wait for."""
    if has_script(pyproject) or os.path.exists("setup.cfg"):
        return True
    tools = pyproject.get("tool", {})
    for field in tools.get("setuptools", {}).get("dynamic", {}).values():
        if "attr" in field:
            return True  # setuptools may import the package to find the value.
    scm = tools.get("setuptools_scm", {}) | tools.get("vcs-versioning", {})
    for key in ("version_file", "write_to"):
        if key in scm and not str(scm[key]).endswith(".py"):
            return True
    return any(_has_unknown_plug_in(folder) for folder in sys.path)


def _has_unknown_plug_in(folder: str) -> bool:
    # Unlike pathlib's, this glob passes over a folder that may not be entered.
    for name in glob.glob("*-info/entry_points.txt", root_dir=folder or "."):
        path = Path(folder, name)
        if not path.parent.name.startswith(_KNOWN_PLUG_INS):
            text = path.read_text("utf-8", "replace")
            if any(group in text for group in _PLUG_IN_GROUPS):
                return True
    return False
