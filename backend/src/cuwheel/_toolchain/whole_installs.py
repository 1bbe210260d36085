"""Make a folder whole or not at all, whatever fails, is killed or runs at the same time.

Toolkits, kept downloads, CUDA homes and the environments of editable installs are all made here.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path


def install_whole(
    find: Callable[[], Path | None], fill: Callable[[Path], Path], draft: Path, lock: Path | None
) -> Path:
    """Return the whole folder that ``find`` finds. If there is none, make it first.

    ``fill`` makes the folder ``draft``, and returns the place that it is then moved to. A folder
    that cannot be moved, such as a virtual environment, is its own draft; its ``fill`` must write
    last what ``find`` looks for.

    Processes that share a draft need a ``lock`` file. Only with one is an old folder replaced.
    """
    found = find()
    if found:
        return found
    draft.parent.mkdir(parents=True, exist_ok=True)
    with _locked(lock):
        found = find()  # Another process may have been making it.
        if found:
            return found
        replaced = draft.with_name(f".replaced-{draft.name}")
        _remove(draft, replaced)  # A wrong folder, or what a killed run left.
        try:
            folder = fill(draft)
            if folder != draft:
                if lock and folder.exists():
                    shutil.move(folder, replaced)
                _move(draft, folder)
        except BaseException:
            _remove(draft)
            raise
        finally:
            _remove(replaced)
    return folder


def make_once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Return a folder whose name stands for its content. ``fill`` makes it, under another name."""

    def find() -> Path | None:
        return folder if folder.is_dir() else None

    def fill_draft(draft: Path) -> Path:
        fill(draft)
        return folder

    # A draft of its own needs no lock, which Windows and some network file systems lack.
    draft = folder.with_name(f".partial-{os.urandom(8).hex()}")
    return install_whole(find, fill_draft, draft, lock=None)


@contextlib.contextmanager
def _locked(file: Path | None) -> Iterator[None]:
    if file is None:
        yield
        return
    import fcntl

    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        yield


def _move(draft: Path, folder: Path) -> None:
    try:
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
        _remove(draft)  # Another process has just made the same.


def _remove(*folders: Path) -> None:
    for folder in folders:
        # Out of sight first: a folder that is half deleted may still look whole.
        removed = folder.with_name(f".removed-{folder.name}")
        shutil.rmtree(removed, ignore_errors=True)
        try:
            folder.rename(removed)
        except OSError:  # It is absent, or in a lower layer of a container's image.
            removed = folder
        shutil.rmtree(removed, ignore_errors=True)
