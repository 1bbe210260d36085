"""Collect the compressed files of a new wheel, and write it atomically."""

import hashlib
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from cuwheel._wheelfile.byte_count import ProgressCallback, progress
from cuwheel._wheelfile.record import format_hash, format_record
from cuwheel._wheelfile.zip_reader import Timestamp, ZipEntry, inflate
from cuwheel._wheelfile.zip_writer import ZipWriter

_BUFFER = 256 * 1024


class PackedSource(Protocol):
    """Anything that holds the compressed bytes of zip entries, such as an archive or a spool."""

    def packed_chunks(self, member: ZipEntry) -> Iterator[bytes]:
        """Yield the entry's compressed bytes."""


class Packed(NamedTuple):
    """A file that is already compressed, and so can be copied into a zip as it is."""

    member: ZipEntry
    hash: str
    """The hash of the uncompressed content, as RECORD writes it."""
    store: PackedSource
    """Where the compressed bytes are read from."""

    def chunks(self) -> Iterator[bytes]:
        """Yield the uncompressed content."""
        packed = self.store.packed_chunks(self.member)
        return inflate(packed) if self.member.method == zipfile.ZIP_DEFLATED else packed


class Spool:
    """A scratch folder in which new or changed files wait for `write_wheel`.

    Every file that it packs gets the date `modified`. With `compress` off they are stored as they
    are, and so are the same with every zlib: Python for Windows brings another one than Linux.
    """

    def __init__(self, folder: Path, modified: Timestamp, *, compress: bool = True) -> None:
        self.folder = folder
        self._modified = modified
        self._compress = compress
        self._count = 0

    def pack(
        self, chunks: Iterable[bytes], *, executable: bool = False, compress: bool = False
    ) -> Packed:
        """Hash the content and keep it, compressed if the spool or `compress` says so."""
        compress = compress or self._compress
        self._count += 1
        name = f"packed-{self._count}"
        deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)  # Raw deflate, as a zip holds it.
        hasher = hashlib.sha256()
        size = crc = 0
        with (self.folder / name).open("wb") as file:
            for chunk in chunks:
                hasher.update(chunk)
                size += len(chunk)
                crc = zlib.crc32(chunk, crc)
                file.write(deflater.compress(chunk) if compress else chunk)
            if compress:
                file.write(deflater.flush())
            packed_size = file.tell()
        method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        member = ZipEntry(
            name, size, packed_size, crc, method, executable, self._modified, header_offset=0
        )
        return Packed(member, format_hash("sha256", hasher.digest()), self)

    def pack_file(self, path: Path) -> Packed:
        """Pack a file from the disk, piece by piece. It stays executable if it is."""
        return self.pack(file_chunks(path), executable=bool(path.stat().st_mode & 0o100))

    def packed_chunks(self, member: ZipEntry) -> Iterator[bytes]:
        """Yield the compressed bytes of a file that `pack` stored."""
        return file_chunks(self.folder / member.name)


def file_chunks(path: Path) -> Iterator[bytes]:
    """Yield a file's content in pieces."""
    with path.open("rb") as file:
        while chunk := file.read(_BUFFER):
            yield chunk


def write_wheel(path: Path, files: Mapping[str, Packed], dist_info: str, spool: Spool) -> None:
    """Write the files and their RECORD. The spool must be on the file system of `path`."""
    # The format asks for .dist-info at the end, where a range request finds it.
    names = sorted(files, key=lambda name: (name.startswith(dist_info), name))
    entries = [(name, files[name]) for name in names]
    record_name = f"{dist_info}/RECORD"
    rows = ((name, file.hash, file.member.size) for name, file in entries)
    entries.append((record_name, spool.pack([format_record(rows, record_name)])))

    unfinished = spool.folder / "unfinished"
    total = sum(file.member.packed_size for _, file in entries)
    with unfinished.open("wb", _BUFFER) as output, progress("writing", total) as advance:
        writer = ZipWriter(output)
        for name, file in entries:
            writer.add(name, file.member, _counted(file.store.packed_chunks(file.member), advance))
        writer.finish()
    os.replace(unfinished, path)


def _counted(chunks: Iterable[bytes], advance: ProgressCallback) -> Iterator[bytes]:
    """Pass the chunks through, and report their sizes as progress."""
    for chunk in chunks:
        yield chunk
        advance(len(chunk))
