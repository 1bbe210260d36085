"""Give files one fixed date, so that gcc tells equal headers apart in the same way everywhere."""

import os
from pathlib import Path


def clear_dates(folder: Path) -> None:
    """Date the files below a folder to 1970, unless they are links to files elsewhere."""
    for file in folder.rglob("*"):
        # Python goes by a source's date to tell whether its bytecode is fresh.
        if file.is_symlink() or file.suffix == ".py":
            continue
        if file.is_file() and file.stat().st_nlink == 1:
            os.utime(file, (0, 0))
