"""Where cuwheel keeps things for the user."""

import os
from pathlib import Path


def user_cache_dir() -> Path:
    """Return ``~/.cache/cuwheel``, or its place under ``XDG_CACHE_HOME``."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    # The XDG specification says to ignore a relative path.
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "cuwheel")
