"""Add the built files and the build record to the wheel that setuptools made without them.

Compressing the binaries would be a quarter of a build that compiles nothing, so that is cached too.
"""

import hashlib
import os
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cuwheel._core.engine.jobs import default_jobs
from cuwheel._core.engine.store import Store
from cuwheel._wheels.archive import build_record
from cuwheel._wheels.archive.output import Packed, Spool, file_chunks, write_wheel
from cuwheel._wheels.archive.record import format_hash, read_record
from cuwheel._wheels.archive.zip_reader import Archive, Timestamp, ZipEntry
from cuwheel._wheels.building.build import Build
from cuwheel.errors import ProjectError

_EARLIEST_ZIP_TIME = 315532800
_WORTH_CACHING = 2**15


def source_date() -> int | None:
    """Return ``SOURCE_DATE_EPOCH``, if it is set."""
    text = os.environ.get("SOURCE_DATE_EPOCH", "").strip()
    if text and not text.isdecimal():
        raise ProjectError(f"SOURCE_DATE_EPOCH={text} is not valid", "give seconds since 1970")
    return int(text) if text else None


def pack_wheel(base: Path, built: Mapping[str, Path], build: Build, destination: Path) -> None:
    """Write setuptools' wheel ``base`` again, with the built files and the build record."""
    store = build.engine.store
    date = time.gmtime(max(source_date() or 0, _EARLIEST_ZIP_TIME))[:6]
    destination.parent.mkdir(parents=True, exist_ok=True)
    with (
        base.open("rb") as stream,
        tempfile.TemporaryDirectory(prefix=".tmp-", dir=destination.parent) as folder,
    ):
        archive, spool = Archive(base, stream), Spool(Path(folder), date)
        record_name = max(name for name in archive.members if _is_record(name))
        rows, dist_info = read_record(archive, record_name), record_name.partition("/")[0]
        files = {
            name: Packed(member._replace(modified=date), rows[name].hash, archive)
            for name, member in archive.members.items()
            if name != record_name
        }
        files |= _Deflated(store, date).pack_all(built)
        files[f"{dist_info}/{build_record.FILE_NAME}"] = spool.pack(
            [build_record.dump(build.record)]
        )
        write_wheel(destination, files, dist_info, spool)
    store.keep_within_limit()


def _is_record(name: str) -> bool:
    return name.endswith(".dist-info/RECORD") and name.count("/") == 1


class _Deflated:
    """Compresses built files through the cache. The bytes wait beside each, in the stage."""

    def __init__(self, store: Store, date: Timestamp) -> None:
        self._store = store
        self._date = date

    def pack_all(self, built: Mapping[str, Path]) -> dict[str, Packed]:
        """Compress the files side by side, and return them by their paths in the wheel."""
        paths = set(built.values())
        with ThreadPoolExecutor(default_jobs()) as pool:
            packed = dict(zip(paths, pool.map(self._pack, paths), strict=True))
        return {name: packed[path] for name, path in built.items()}

    def packed_chunks(self, member: ZipEntry) -> Iterator[bytes]:
        """Yield a file's compressed bytes."""
        return file_chunks(Path(member.name))

    def _pack(self, path: Path) -> Packed:
        content = path.read_bytes()
        digest = hashlib.sha256(content).digest()
        key = f"deflated/{digest.hex()}-{zlib.ZLIB_RUNTIME_VERSION}"
        deflated: bytes | memoryview | None = self._store.read(key)
        if deflated is None:
            deflated = zlib.compress(content, wbits=-zlib.MAX_WBITS)
            if len(content) >= _WORTH_CACHING:
                self._store.write(key, deflated)
        self._store.mark_used(key)
        waiting = path.with_name(f"{path.name}.deflated")
        waiting.write_bytes(deflated)
        member = ZipEntry(
            name=str(waiting),
            size=len(content),
            packed_size=len(deflated),
            crc=zlib.crc32(content),
            method=zipfile.ZIP_DEFLATED,
            executable=path.suffix == ".so",
            modified=self._date,
            header_offset=0,
        )
        return Packed(member, format_hash("sha256", digest), self)
