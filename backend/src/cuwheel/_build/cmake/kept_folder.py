"""CMake's own folder, kept from one plain build to the next for as long as that is safe.

ninja goes by dates, and knows neither the compilers nor a header that has come to hide another.
So the folder has a record of what was read, and is emptied after any change that ninja would miss.
"""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from cuwheel._engine.store import Store, digest_of
from cuwheel._settings.model import Settings
from cuwheel._toolchain.folders import is_temporary_tree

_FOLDERS = "cmake-v1"
_RECORD = "record.json"
_UNUSED_SECONDS = 14 * 24 * 3600


def kept_place(settings: Settings, root: Path, *facts: object) -> Path | None:
    """Return the cache's folder for one core of this tree; None if it would not serve again."""
    store = Store(settings.cache_home, settings.cache_size, settings.cache)
    if not store.usable or is_temporary_tree(root):
        return None
    return store.home / _FOLDERS / digest_of(repr((str(root), *facts)).encode())[:16]


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other builds out of a folder, and delete those beside it that none has used for long."""
    import fcntl

    folder.parent.mkdir(mode=0o700, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as own:
        fcntl.flock(own, fcntl.LOCK_EX)
        for lock in folder.parent.glob("*.lock"):
            with contextlib.suppress(OSError), lock.open() as other:
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if time.time() - lock.stat().st_mtime > _UNUSED_SECONDS:
                    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
        yield


class BuildRecord:
    """What a build folder was made from. Making one empties a folder that could be stale."""

    def __init__(self, folder: Path, tools: object, sources: Collection[str]) -> None:
        self._file = folder / _RECORD
        self._tools = digest_of(repr(tools).encode())
        self._sources = sorted(sources)
        if not self._can_be_reused():
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        self._file.unlink(missing_ok=True)  # A build that is killed leaves no record.
        self._start = time.time_ns()

    def write(self, files_read: Iterable[str]) -> None:
        """Note what the build has read, whether or not it has succeeded."""
        files = {}
        for path in files_read:
            signature = signature_of(path)
            is_settled = True
            if signature:
                _, _, changed = signature
                is_settled = changed < self._start
            files[path] = signature if is_settled else "changed during the build"
        record = {"tools": self._tools, "sources": self._sources, "files": files}
        self._file.write_text(json.dumps(record | {"end": time.time_ns()}))

    def _can_be_reused(self) -> bool:
        try:
            record = json.loads(self._file.read_bytes())
        except (OSError, ValueError):
            return False
        if record["tools"] != self._tools:
            return False
        for path, earlier in record["files"].items():
            now = signature_of(path)
            if now and now != earlier:
                _, date, _ = now
                if date <= record["end"]:
                    return False  # It has changed, and its date does not show that.
        # A new file with the name of one that was read may now be included in its place.
        names_read = {os.path.basename(path) for path in record["files"]}
        new = set(self._sources) - set(record["sources"])
        return not any(os.path.basename(path) in names_read for path in new)


def signature_of(path: str | Path) -> list[int] | None:
    """Return a file's size, its date and the time of its last change of any kind."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
