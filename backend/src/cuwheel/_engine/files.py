"""What the files look like now: each is hashed, and each folder listed, once in a build."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable

from cuwheel._engine.digests import KnownDigests
from cuwheel._engine.stage import WORK_DIR, Stage

MISSING = "missing"
FOLDER = "folder"

# A file could change again within the same tick of its file system's clock.
_TRUSTED_AGE_NS = 2 * 10**9
_CLOCK_REALTIME_COARSE = 5


def file_clock() -> int:
    """Return the time that a file changed now would get, which lags the usual clock by a few ms."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def recorder_signature(status: os.stat_result) -> str:
    """Identify a file and its last change, in the words of the recorder's notes."""
    place = f"{status.st_dev} {status.st_ino}"
    return f"{place} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Files:
    """The files that one plan's steps see, by their names in the stage."""

    def __init__(self, stage: Stage, known: KnownDigests) -> None:
        self._stage = stage
        self._known = known
        self._states: dict[str, str] = {}
        self._statuses: dict[str, os.stat_result] = {}
        self._listings: dict[str, frozenset[str] | None] = {}
        self._lowered_listings: dict[str, frozenset[str]] = {}

    def state(self, name: str) -> str:
        """Return the digest of a file's content, or ``FOLDER``, or ``MISSING``."""
        state = self._states.get(name)
        if state:
            return state
        state = self._inspect(name)
        if state == MISSING and self._stage.is_in_work_dir(name):
            return state  # A step may yet write it.
        return self._states.setdefault(name, state)

    def date(self, name: str) -> int:
        """Return a file's modification time in whole seconds, as tools compare and copy it."""
        self.state(name)
        return int(self._statuses[name].st_mtime) if name in self._statuses else 0

    def listing(self, folder: str) -> frozenset[str] | None:
        """Return a folder's entries: an empty set if it is absent, None if listing is forbidden."""
        if folder in self._listings:
            return self._listings[folder]
        listing: frozenset[str] | None
        try:
            listing = frozenset(os.listdir(self._stage.path(folder)))
        except PermissionError:
            listing = None
        except OSError:
            listing = frozenset()
        if not self._stage.is_in_work_dir(folder):
            self._listings[folder] = listing
        return listing

    def first_present(self, folder: str, leaves: Iterable[str]) -> str | None:
        """Return one of these names that exists in a folder, whose name ends in its slash."""
        listing = self.listing(folder)
        if listing is not None:
            if not listing:
                return None
            # The listing only narrows the search: links dangle, and some folders ignore case.
            lowered = self._lowered_listings.get(folder) if folder in self._listings else None
            if lowered is None:
                lowered = frozenset(map(str.lower, listing)) | {"", ".", ".."}
                self._lowered_listings[folder] = lowered
            leaves = [leaf for leaf in leaves if leaf.lower() in lowered]
        for leaf in leaves:
            if self.state(folder + leaf) != MISSING:
                return folder + leaf
        return None

    def changed_since(self, name: str, start: int, signature_then: str) -> bool:
        """Whether a step that began at ``start`` may have read other bytes than were hashed."""
        # Hash the file before the checks below, so that they also see an edit during the hashing.
        is_file = self.state(name) not in (MISSING, FOLDER)
        if self._stage.is_in_work_dir(name) or not (is_file or signature_then):
            return False
        try:
            status = os.stat(self._stage.path(name))
        except OSError:
            return True
        now = recorder_signature(status)
        hashed = recorder_signature(self._statuses[name]) if name in self._statuses else ""
        if hashed != now or signature_then not in ("", now):
            return True
        return start <= status.st_ctime_ns <= time.time_ns()

    def entries_changed_since(self, folder: str, start: int) -> bool:
        """Whether a folder may have gained or lost an entry since ``start``."""
        # The stage's own folders change with the build, and Python's when it writes bytecode.
        path = self._stage.path(folder)
        if folder == "." or folder.startswith(WORK_DIR) or os.path.isdir(f"{path}/__pycache__"):
            return False
        return not os.path.isdir(path) or start <= os.stat(path).st_ctime_ns <= time.time_ns()

    def _inspect(self, name: str) -> str:
        path = self._stage.path(name)
        try:
            status = os.stat(path)
        except OSError:
            return MISSING
        if not stat.S_ISREG(status.st_mode):
            return FOLDER if stat.S_ISDIR(status.st_mode) else "special"
        status = self._statuses.setdefault(name, status)
        if self._stage.is_in_work_dir(name):
            return self._digest(path, status, remember=False)
        settled = status.st_ctime_ns < time.time_ns() - _TRUSTED_AGE_NS
        digest = self._digest(path, status, remember=settled)
        # Whether a file can be run decides a search for a program.
        is_executable = status.st_mode & 0o111
        return f"{digest}x" if is_executable else digest

    def _digest(self, path: str, status: os.stat_result, remember: bool) -> str:
        signature = recorder_signature(status)
        digest = self._known.get(signature) if remember else None
        if digest:
            return digest
        try:
            with open(path, "rb", buffering=0) as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
                unchanged = recorder_signature(os.fstat(stream.fileno())) == signature
        except OSError:
            return "unreadable"
        if remember and unchanged:
            self._known.add(signature, digest)
        return digest
