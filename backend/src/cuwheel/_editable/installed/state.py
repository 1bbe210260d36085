"""How an editable install was built and from what, and whether any of that has changed."""

from __future__ import annotations

import marshal  # json would double the time that Python takes to start.
import os
import sys
import time

FILE_NAME = "state"
UNKNOWN = "unknown"
"""In place of the digest of a file that changed while the build was reading it."""
BUILDING = "_CUWHEEL_BUILDING"
"""Lists the projects whose builds have started this process. Their own code may import them."""

_FORMAT = 1
# A file could change again within the same tick of its file system's clock.
_SETTLED_NS = 2 * 10**9

Signature = tuple[int, int, int, int]
"""A path's inode, size, mtime and ctime."""
WatchedFile = tuple[str, bool]
"""Its digest, and whether it must exist. Others' headers need not: a runtime image lacks them."""
WatchedFolder = tuple[tuple[str, ...] | None, frozenset[str], frozenset[str]]
"""The endings to list, if any; what that listing gave; and names that must not appear."""


class Recipe:
    """All that it takes to run the install's build again."""

    def __init__(
        self,
        root: str,
        imports: dict[str, str],
        settings: dict[str, object],
        variables: dict[str, str | None],
        sites: list[str],
    ) -> None:
        self.root = root
        self.imports = imports
        """The outermost names that lead into the project, each with the folder that holds it."""
        self.settings = settings
        """Those that were given with ``-C``."""
        self.variables = variables
        """Those that steer the build. None stands for one that was not set."""
        self.sites = sites
        """The folders of the build's requirements."""


class Watched:
    """The files that a build read and wrote, and the folders in which it looked."""

    def __init__(self) -> None:
        self.python = sys.implementation.cache_tag
        self.blind_spot = ""
        """Why the build may have read more than is listed here, if it may."""
        self.files: dict[str, WatchedFile] = {}
        self.folders: dict[str, WatchedFolder] = {}
        self.outputs: list[str] = []
        """Those of the files that the build wrote."""
        self.signatures: dict[str, Signature] = {}
        """While a path has this signature, it is as described, and need not be read."""

    def first_change(self) -> str:
        """Say what has changed since the build, or return an empty text."""
        if self.blind_spot:
            return self.blind_spot
        if self.python != sys.implementation.cache_tag:
            return "it was built for another Python"
        for path, (digest, must_exist) in self.files.items():
            signature = signature_of(path)
            if signature is None:
                if must_exist:
                    return f"{path} is gone"
            elif signature != self.signatures.get(path):
                if digest_of(path) != digest:
                    return f"{path} changed"
                self._trust(path, signature)
        for path, folder in self.folders.items():
            signature = signature_of(path)
            if signature is None or signature != self.signatures.get(path):
                change = _change_in(path, folder)
                if change:
                    return change
                self._trust(path, signature)
        return ""

    def _trust(self, path: str, signature: Signature | None) -> None:
        if signature and is_settled(signature, time.time_ns()):
            self.signatures[path] = signature


def signature_of(path: str) -> Signature | None:
    """Return numbers that change with any edit of a file or folder, or None if it is absent."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_settled(signature: Signature, moment_ns: int) -> bool:
    """Whether a path's last change is so old at a moment that another would alter its signature."""
    _, _, mtime_ns, ctime_ns = signature
    return max(mtime_ns, ctime_ns) < moment_ns - _SETTLED_NS


def digest_of(path: str) -> str:
    """Return the SHA-256 of a file, or an empty text if it cannot be read."""
    import hashlib

    try:
        with open(path, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return ""


def listing_of(path: str, endings: tuple[str, ...]) -> frozenset[str]:
    """List a folder's subfolders, and its files with these endings."""
    names = set()
    try:
        entries = list(os.scandir(path))
    except OSError:
        entries = []
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__pycache__":
            continue
        if entry.name.endswith(endings) or entry.is_dir():
            names.add(entry.name)
    return frozenset(names)


def _change_in(path: str, folder: WatchedFolder) -> str:
    endings, listed, absent = folder
    if endings is not None:
        now = listing_of(path, endings)
        if now - listed:
            return f"{os.path.join(path, min(now - listed))} is new"
        if listed - now:
            return f"{os.path.join(path, min(listed - now))} is gone"
    if not os.path.isdir(path):
        return ""
    for name in absent:
        if os.path.exists(os.path.join(path, name)):
            return f"{os.path.join(path, name)} is new"
    return ""


def dump_state(recipe: Recipe, watched: Watched) -> bytes:
    """Return the state file's content. ``watched`` is packed apart, as most runs never need it."""
    return marshal.dumps((_FORMAT, vars(recipe), marshal.dumps(vars(watched))))


def parse_recipe(content: bytes) -> Recipe:
    """Read the recipe from the state file's content."""
    fields = marshal.loads(content)[1]
    return Recipe(**fields)


def parse_watched(content: bytes) -> Watched:
    """Read the watched paths from the state file's content."""
    watched = Watched()
    version, _, packed = marshal.loads(content)
    if version == _FORMAT:
        vars(watched).update(marshal.loads(packed))
    else:  # Since this process started, another cuwheel has rebuilt the install.
        watched.blind_spot = "cuwheel has changed"
    return watched


def is_being_built(root: str) -> bool:
    """Whether this process is part of a build of the project."""
    return root in os.environ.get(BUILDING, "").split("\n")


def first_change() -> str:
    """Say what has changed since this install's last build, or return an empty text."""
    content = read_state()
    watched = parse_watched(content)
    known = dict(watched.signatures)
    change = watched.first_change()
    if not change and watched.signatures != known:  # Spare the next process the reading.
        replace_own_file(FILE_NAME, dump_state(parse_recipe(content), watched))
    return change


def read_state() -> bytes:
    """Return the content of the state file that lies beside this code."""
    with open(os.path.join(os.path.dirname(__file__), FILE_NAME), "rb") as stream:
        return stream.read()


def replace_own_file(name: str, content: bytes) -> None:
    """Write a file beside this code, whole or not at all."""
    path = os.path.join(os.path.dirname(__file__), name)
    partial = f"{path}.{os.getpid()}"
    try:
        # Writing in place would also change uv's cache, to which it links installed files.
        with open(partial, "wb") as stream:
            stream.write(content)
        os.replace(partial, path)
    except OSError:
        # In a read-only environment, the next import only has the same work to do again.
        if os.path.exists(partial):
            os.unlink(partial)
