"""What the files look like now: each is hashed, and each folder listed, once in a build."""

import hashlib
import os
import time
from collections.abc import Collection, Iterable, Mapping

from cuwheel._core.engine.digests import KnownDigests
from cuwheel._core.engine.stage import Stage
from cuwheel._core.engine.store import digest_of

MISSING = "missing"

# A file could change again within the same tick of its file system's clock.
_SETTLED_NS = 2 * 10**9
_CLOCK_REALTIME_COARSE = 5


def file_clock() -> int:
    """Return the time that a file changed now would get, which lags the usual clock by a few ms."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def _signature(status: os.stat_result) -> str:
    place = f"{status.st_dev} {status.st_ino}"
    return f"{place} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Files:
    """The files that one plan's steps see, by their names in the stage."""

    def __init__(self, stage: Stage, known: KnownDigests) -> None:
        self._stage = stage
        self._known = known
        self._digests: dict[str, str] = {}
        self._signatures: dict[str, str] = {}
        self._listings: dict[str, frozenset[str]] = {}

    def digest(self, name: str) -> str:
        """Return the digest of a file's content, or ``MISSING``."""
        return self._digests.get(name) or self._digests.setdefault(name, self._hash(name))

    def combined_digest(self, names: Iterable[str | os.PathLike[str]]) -> str:
        """Return one digest for the files' contents, wherever they lie."""
        return digest_of(" ".join(self.digest(os.fspath(name)) for name in names).encode())

    def _hash(self, name: str) -> str:
        path = self._stage.path(name)
        try:
            status = os.stat(path)
            signature = self._signatures.setdefault(name, _signature(status))
            settled = status.st_ctime_ns < time.time_ns() - _SETTLED_NS
            reusable = settled and not self._stage.owns(name)
            if reusable and (digest := self._known.get(signature)):
                return digest
            with open(path, "rb", buffering=0) as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
                unchanged = _signature(os.fstat(stream.fileno())) == signature
        except OSError:
            return MISSING
        if reusable and unchanged:
            self._known.add(signature, digest)
        return digest

    def changed_since(self, name: str, start: int) -> bool:
        """Whether a step that began at ``start`` may have read other bytes than were hashed."""
        if self._stage.owns(name):
            return False
        try:
            status = os.stat(self._stage.path(name))
        except OSError:
            return True
        hashed = self._signatures.get(name, _signature(status))
        return hashed != _signature(status) or start <= status.st_ctime_ns <= time.time_ns()

    def matches(self, folders: Iterable[str], names: Mapping[str, Collection[str]]) -> set[str]:
        """Return the names, grouped by their own folder part, that exist in any of the folders."""
        found: set[str] = set()
        for folder in folders:
            prefix = "" if folder == "." else f"{folder.rstrip('/')}/"
            top = self._listing(prefix)
            for below, leaves in names.items():
                first = below.partition("/")[0]
                if not below or first in top or first in ("", ".", ".."):
                    place = below if below.startswith("/") else prefix + below
                    found.update(place + leaf for leaf in self._listing(place).intersection(leaves))
        return found

    def _listing(self, folder: str) -> frozenset[str]:
        if (listing := self._listings.get(folder)) is None:
            try:
                listing = frozenset(os.listdir(self._stage.path(folder)))
            except OSError:
                listing = frozenset()
            listing = self._listings.setdefault(folder, listing)
        return listing
