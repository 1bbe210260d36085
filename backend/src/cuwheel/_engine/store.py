"""The cache folder: checked, atomic files under a size limit.

Every file is written whole and renamed into place, and starts with a digest of itself. So no lock
is needed, and a damaged file is never believed. Any trouble costs a recompile and one warning.
"""

import contextlib
import hashlib
import os
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cuwheel._console.messages import warn

FORMAT = 4
_DIGEST_LENGTH = 64
_CLEARED = ("steps", "nvcc-trials", "sources", "cmake")
_LEDGER = "ledger"
_PARTIAL = ".partial"
_ABANDONED_AFTER_SECONDS = 3600
_TRIMMED_SHARE = 0.9
_COUNTING = threading.Lock()


class Usage(NamedTuple):
    """How many files the cache holds, and their size in bytes."""

    files: int
    size: int


class _File(NamedTuple):
    path: Path
    status: os.stat_result


def digest_of(data: bytes | memoryview) -> str:
    """Return the SHA-256 of some bytes, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


class Store:
    """The cache's files, by name. A disabled store holds and keeps nothing."""

    def __init__(self, home: Path, limit: int, enabled: bool = True) -> None:
        self.home = home
        self.folder = self.home / f"steps-v{FORMAT}"
        self.limit = limit
        self.usable = enabled
        self._warnings: set[str] = set()
        self._bytes_written = 0
        if self.usable:
            self._open()

    def _open(self) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = self.folder.stat()
            if status.st_uid != os.getuid():
                # Whoever can write here decides what goes into our binaries.
                raise PermissionError(0, "it belongs to another user")
            if status.st_mode & 0o077:
                self.folder.chmod(status.st_mode & 0o700)
        except OSError as error:
            self.usable = False
            self._warn_once(f"the cache {self.folder} is not used: {error.strerror}")

    def read(self, name: str) -> memoryview | None:
        """Return a file's content, or None if it is absent or damaged."""
        if not self.usable:
            return None
        path = self.folder / name
        try:
            content = unsealed(name, path.read_bytes())
        except OSError:
            return None
        if content is not None:
            return content
        self._warn_once(f"a damaged entry of the cache {self.folder} is being rebuilt")
        self.remove(name)
        return None

    def write(self, name: str, content: bytes) -> None:
        """Keep a file, whole or not at all."""
        if not self.usable:
            return
        path = self.folder / name
        partial = path.with_name(f"{os.urandom(8).hex()}{_PARTIAL}")
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)  # It may have been cleared.
            for folder in reversed(Path(name).parents[:-1]):
                (self.folder / folder).mkdir(exist_ok=True)
            partial.write_bytes(sealed(name, content))
            partial.replace(path)
        except (FileNotFoundError, FileExistsError):
            pass  # The cache is being cleared or pruned, so a folder came and went.
        except OSError as error:
            self._warn_once(
                f"the cache {self.folder} cannot be written ({error.strerror}), so the next "
                "build will compile again"
            )
            with contextlib.suppress(OSError):
                partial.unlink()
        else:
            with _COUNTING:
                self._bytes_written += _DIGEST_LENGTH + len(content)

    def newest_in(self, folder: str) -> list[str]:
        """List the files in one of the cache's folders, the most recently used first."""
        if not self.usable:
            return []
        found = []
        with contextlib.suppress(OSError):
            for entry in os.scandir(self.folder / folder):
                if not entry.name.endswith(_PARTIAL):
                    with contextlib.suppress(OSError):
                        found.append((entry.stat().st_mtime_ns, f"{folder}/{entry.name}"))
        return [name for _, name in sorted(found, reverse=True)]

    def mark_used(self, name: str) -> None:
        """Move a file to the end of the queue for pruning."""
        with contextlib.suppress(OSError):
            os.utime(self.folder / name)

    def remove(self, name: str) -> None:
        """Delete a file, if it is there."""
        with contextlib.suppress(OSError):
            (self.folder / name).unlink()

    def keep_within_limit(self) -> None:
        """Prune the cache if it has outgrown its limit.

        Builds add what they wrote to a ledger, so that few of them have to walk the cache.
        """
        written, self._bytes_written = self._bytes_written, 0
        if not written:
            return
        with contextlib.suppress(OSError):
            with (self.folder / _LEDGER).open("a+b") as ledger:
                ledger.write(b"%d\n" % written)
                ledger.seek(0)
                sizes = ledger.read().split()
            # A new ledger does not count what the cache held before it.
            new_or_damaged = len(sizes) == 1 or not all(size.isdigit() for size in sizes)
            if new_or_damaged or sum(int(size) for size in sizes) > self.limit:
                self.prune(self.limit, down_to=int(self.limit * _TRIMMED_SHARE))

    def usage(self) -> Usage:
        """Measure the cache."""
        sizes = [file.status.st_size for file in self._files()]
        return Usage(len(sizes), sum(sizes))

    def prune(self, limit: int, down_to: int) -> None:
        """If the cache is over the limit, remove the least recently used files."""
        files = sorted(self._files(), key=lambda file: file.status.st_mtime_ns)
        size = sum(file.status.st_size for file in files)
        target = down_to if size > limit else size
        for path, status in files:
            if path.name.endswith(_PARTIAL):
                unwanted = status.st_mtime < time.time() - _ABANDONED_AFTER_SECONDS
            else:
                unwanted = size > target
            if unwanted:
                size -= status.st_size
                path.unlink(missing_ok=True)
                if path.parent != self.folder:
                    with contextlib.suppress(OSError):
                        path.parent.rmdir()
        if self.folder.is_dir():
            (self.folder / _LEDGER).write_bytes(b"0\n%d\n" % size)

    def clear(self) -> None:
        """Remove what builds have cached, in every format, and nothing else in the folder."""
        folders: list[Path] = []
        for name in _CLEARED:
            folders += self.home.glob(f"{name}-v[0-9]*")
        for folder in folders:
            # Out of sight first, since running builds go on writing into it.
            removed = folder.with_name(f"{folder.name}-{os.urandom(8).hex()}")
            with contextlib.suppress(FileNotFoundError):
                folder.rename(removed)
            shutil.rmtree(removed, ignore_errors=True)

    def _files(self) -> Iterator[_File]:
        for parent, _, names in os.walk(self.folder):
            for name in names:
                with contextlib.suppress(OSError):
                    if name != _LEDGER:
                        yield _File(Path(parent, name), os.stat(os.path.join(parent, name)))

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            warn(text)


def sealed(name: str, content: bytes | memoryview) -> bytes:
    """Return a file's content with the digest by which damage shows."""
    return _seal(name, content) + content


def unsealed(name: str, data: bytes) -> memoryview | None:
    """Return the content of a sealed file, or None if it is damaged."""
    content = memoryview(data)[_DIGEST_LENGTH:]
    return content if data[:_DIGEST_LENGTH] == _seal(name, content) else None


def _seal(name: str, content: bytes | memoryview) -> bytes:
    """Return the digest with which a file starts."""
    # With the name, so that a whole file in the wrong place counts as damaged too.
    digest = hashlib.sha256(name.encode())
    digest.update(content)
    return digest.hexdigest().encode()
