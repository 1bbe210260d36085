"""Compress the built files for a wheel, and date them.

Compressing the binaries would be a quarter of a build that compiles nothing, so that is cached too.
"""

import hashlib
import os
import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cuwheel._engine.jobs import budget_for
from cuwheel._engine.store import Store
from cuwheel._wheelfile.output import Packed, file_chunks
from cuwheel._wheelfile.record import format_hash
from cuwheel._wheelfile.zip_reader import Timestamp, ZipEntry
from cuwheel.errors import ProjectError

_EARLIEST_ZIP_TIME = 315532800
_LEAST_CACHED_BYTES = 2**15
# A large binary is compressed and cached in pieces, so that it is never in memory whole.
_PIECE_BYTES = 4 * 2**20


def source_date() -> int | None:
    """Return ``SOURCE_DATE_EPOCH``, if it is set."""
    text = os.environ.get("SOURCE_DATE_EPOCH", "").strip()
    if text and not text.isdecimal():
        raise ProjectError(f"SOURCE_DATE_EPOCH={text} is not valid", "give seconds since 1970")
    return int(text) if text else None


def wheel_date() -> Timestamp:
    """Return the date that every file in a wheel gets."""
    return time.gmtime(max(source_date() or 0, _EARLIEST_ZIP_TIME))[:6]


class DeflatedFiles:
    """Compresses built files through the cache. The bytes wait beside each, in the stage."""

    def __init__(self, store: Store, date: Timestamp) -> None:
        self._store = store
        self._date = date

    def pack_all(self, built: Mapping[str, Path]) -> dict[str, Packed]:
        """Compress the files side by side, and return them by their paths in the wheel."""
        paths = set(built.values())
        with ThreadPoolExecutor(budget_for(None).steps) as pool:
            packed = dict(zip(paths, pool.map(self._pack, paths), strict=True))
        return {name: packed[path] for name, path in built.items()}

    def packed_chunks(self, member: ZipEntry) -> Iterator[bytes]:
        """Yield a file's compressed bytes."""
        return file_chunks(Path(member.name))

    def _pack(self, path: Path) -> Packed:
        waiting = path.with_name(f"{path.name}.deflated")
        size = path.stat().st_size
        crc = 0
        hasher = hashlib.sha256()
        with path.open("rb") as source, waiting.open("wb") as packed:
            for start in range(0, max(size, 1), _PIECE_BYTES):
                piece = source.read(_PIECE_BYTES)
                hasher.update(piece)
                crc = zlib.crc32(piece, crc)
                is_last = start + _PIECE_BYTES >= size
                # The digest of all so far identifies the piece too, with no second pass over it.
                packed.write(self._deflate(piece, hasher.hexdigest(), is_last))
            packed_size = packed.tell()
        member = ZipEntry(
            name=str(waiting),
            size=size,
            packed_size=packed_size,
            crc=crc,
            method=zipfile.ZIP_DEFLATED,
            executable=path.suffix == ".so" or os.access(path, os.X_OK),
            modified=self._date,
            header_offset=0,
        )
        return Packed(member, format_hash("sha256", hasher.digest()), self)

    def _deflate(self, piece: bytes, digest: str, is_last: bool) -> bytes | memoryview:
        """Compress a piece by itself. One after another, the results make one deflate stream."""
        key = f"deflated/{digest}-{zlib.ZLIB_RUNTIME_VERSION}-{'last' if is_last else 'inner'}"
        deflated: bytes | memoryview | None = self._store.read(key)
        if deflated is None:
            deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
            ending = zlib.Z_FINISH if is_last else zlib.Z_SYNC_FLUSH
            deflated = deflater.compress(piece) + deflater.flush(ending)
            if len(piece) >= _LEAST_CACHED_BYTES:
                self._store.write(key, deflated)
        self._store.mark_used(key)
        return deflated
