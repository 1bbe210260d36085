"""Keep what compilers write beside their objects, such as coverage notes and split debug files."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cuwheel._console.messages import say, warn
from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._project.causes import listing


def keep_by_products(stage: Stage, names: Sequence[str], root: Path | None) -> None:
    """Copy these files of the stage to ``.cuwheel/`` in the project's root, if there is one.

    They keep their names, by which a binary tells gdb and gcov where to look from that root.
    """
    if not names:
        return
    shown = listing(sorted(Path(name).name for name in names), most=3)
    if root is None:
        warn(f"the compilers also wrote {shown}, which only a plain build keeps")
        return
    folder = root / WORK_DIR
    try:
        for name in names:
            destination = folder / name.removeprefix(f"{WORK_DIR}/")
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(stage.path(name), destination)
        (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        warn(f"the compilers also wrote {shown}, and {folder} cannot take that: {error.strerror}")
        return
    say(f"cuwheel: the compilers also wrote {shown}; see {folder}")
