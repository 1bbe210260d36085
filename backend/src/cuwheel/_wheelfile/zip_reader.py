"""Read a zip's members as a stream, compressed or not, from any number of threads."""

import os
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cuwheel._wheelfile.sizes import GIB, MIB, format_size
from cuwheel.errors import WheelError

# The largest wheels on PyPI have some 20,000 files and unpack to a few GiB.
MAX_MEMBERS = 250_000
MAX_UNPACKED = 64 * GIB
MAX_IN_MEMORY = 64 * MIB

GET_IT_AGAIN = "build or download the wheel again"

_CHUNK = 256 * 1024
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP64_END = struct.Struct("<4s28xQ16x4s")
_ZIP64_END_SIZE = 76  # The zip64 end record and its locator, which precede the classic end record.
_LONGEST_TAIL = _ZIP64_END_SIZE + 22 + 65_535  # Then the classic record and the longest comment.
_ENCRYPTED = 1

Timestamp = tuple[int, int, int, int, int, int]


class ZipEntry(NamedTuple):
    """One file in a zip, as the central directory describes it."""

    name: str
    size: int
    packed_size: int
    """The compressed size."""
    crc: int
    method: int
    executable: bool
    modified: Timestamp
    header_offset: int


class Archive:
    """An open zip file whose directory has been checked. `members` holds its files by name.

    ``zipfile`` only parses the directory. The data is read directly, so that compressed bytes can
    be copied as they are.
    """

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self._file = file
        self._position_lock = threading.Lock()
        self.size = os.fstat(file.fileno()).st_size
        self._check_count(self._declared_count())
        try:
            with zipfile.ZipFile(file) as directory:
                entries = directory.infolist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
            raise self._damaged(f"it is truncated, or is no zip file ({error})") from None
        self._check_count(len(entries))
        self.members: dict[str, ZipEntry] = {}
        dates: dict[Timestamp, Timestamp] = {}
        for entry in entries:
            # Most members have the same few dates, and there can be very many members.
            entry.date_time = dates.setdefault(entry.date_time, entry.date_time)
            self._add(entry)
        self._check_totals_and_folders()

    def packed_chunks(self, member: ZipEntry) -> Iterator[bytes]:
        """Yield the member's bytes as they lie in the archive, still compressed."""
        header = self._read(member, member.header_offset, _LOCAL_HEADER.size)
        signature, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        if signature != b"PK\3\4":
            raise self._damaged(f"{member.name} is not where the zip's directory says")
        start = member.header_offset + len(header) + name_length + extra_length
        end = start + member.packed_size
        for offset in range(start, end, _CHUNK):
            yield self._read(member, offset, min(_CHUNK, end - offset))

    def chunks(self, member: ZipEntry) -> Iterator[bytes]:
        """Yield the member's uncompressed content.

        Its size and checksum are verified only if the iterator runs to its end.
        """
        content = self.packed_chunks(member)
        if member.method == zipfile.ZIP_DEFLATED:
            content = inflate(content)
        size = crc = 0
        try:
            for chunk in content:
                size += len(chunk)
                if size > member.size:
                    break
                crc = zlib.crc32(chunk, crc)
                yield chunk
        except zlib.error as error:
            raise self._damaged(f"{member.name} does not unpack ({error})") from None
        if size != member.size or crc != member.crc:
            raise self._damaged(f"{member.name} lacks the size or checksum that the zip states")

    def read(self, name: str) -> bytes:
        """Return the whole content of a member that is small enough to hold in memory."""
        member = self.members[name]
        if member.size > MAX_IN_MEMORY:
            raise self._too_large(f"{name} is {format_size(member.size)}", "64 MiB for such a file")
        return b"".join(self.chunks(member))

    def read_text(self, name: str) -> str:
        """Return a member as UTF-8 text, with Unix line endings and no byte order mark."""
        try:
            return self.read(name).decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError as error:
            raise self._damaged(f"{name} is not UTF-8 ({error})") from None

    def _read(self, member: ZipEntry, offset: int, length: int) -> bytes:
        """Return exactly `length` bytes of the zip file, or raise an error that names `member`."""
        inside = 0 <= offset <= self.size
        data = self._read_at(offset, length) if inside else b""
        if len(data) != length:
            raise self._damaged(f"it is truncated in {member.name}")
        return data

    def _read_at(self, offset: int, length: int) -> bytes:
        # Windows has no pread.
        with self._position_lock:
            self._file.seek(offset)
            return self._file.read(length)

    def _declared_count(self) -> int:
        """Return the number of members in the zip64 end record, or 0 if there is none.

        With it, a huge directory is refused before ``zipfile`` reads it.
        """
        tail = self._read_at(max(0, self.size - _LONGEST_TAIL), _LONGEST_TAIL)
        start = tail.rfind(b"PK\5\6") - _ZIP64_END_SIZE
        if start < 0:
            return 0
        signature, count, locator = _ZIP64_END.unpack_from(tail, start)
        return int(count) if (signature, locator) == (b"PK\6\6", b"PK\6\7") else 0

    def _check_count(self, count: int) -> None:
        if count > MAX_MEMBERS:
            raise self._too_large(f"it has {count:,} members", f"{MAX_MEMBERS:,}")

    def _add(self, entry: zipfile.ZipInfo) -> None:
        """Check a directory entry, and add it to `members` unless it is a folder."""
        name = entry.orig_filename
        fault = _name_fault(name)
        if fault:
            raise self._damaged(f"the member name {name!r} {fault}")
        if name.endswith("/"):
            return
        if name in self.members:
            raise self._damaged(f"the member name {name!r} is a duplicate")
        if entry.flag_bits & _ENCRYPTED:
            raise self._damaged(f"{name} is encrypted")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise WheelError(
                f"{self.path}: {name} is compressed with zip method {entry.compress_type}, which "
                "not every installer reads",
                "repack it with `wheel unpack` and `wheel pack`",
            )
        self.members[name] = ZipEntry(
            name=name,
            size=entry.file_size,
            packed_size=entry.compress_size,
            crc=entry.CRC,
            method=entry.compress_type,
            executable=bool(entry.external_attr >> 16 & 0o111),  # The Unix mode is in the top bits.
            modified=entry.date_time,
            header_offset=entry.header_offset,
        )

    def _check_totals_and_folders(self) -> None:
        """Refuse impossible total sizes, and a name that is both a file and a folder."""
        unpacked = sum(member.size for member in self.members.values())
        if unpacked > MAX_UNPACKED:
            raise self._too_large(f"it unpacks to {format_size(unpacked)}", "64 GiB")
        if sum(member.packed_size for member in self.members.values()) > self.size:
            raise self._damaged("it is truncated, or its members overlap")
        for folder in {name.rpartition("/")[0] for name in self.members}:
            while folder:
                if folder in self.members:
                    raise self._damaged(f"{folder} is both a file and a folder")
                folder = folder.rpartition("/")[0]

    def _damaged(self, fault: str) -> WheelError:
        return WheelError(f"{self.path}: {fault}", GET_IT_AGAIN)

    def _too_large(self, fact: str, limit: str) -> WheelError:
        return WheelError(
            f"{self.path}: {fact}, and the limit is {limit}",
            "look for files that were packed by mistake, or split the distribution",
        )


def _name_fault(name: str) -> str:
    """Return what makes a member's name unsafe to install, or "" if nothing does."""
    parts = name.removesuffix("/").split("/")
    if name.startswith("/") or name[1:3] == ":/":
        return "is absolute"
    if ".." in parts:
        return "leaves its folder with '..'"
    if "\\" in name:
        return "has a backslash, where a zip needs '/'"
    if "" in parts or "." in parts or min(name) < " ":  # Control characters sort before a space.
        return "has an empty part, a '.' part or a control character"
    if len(name) > 4096:
        return "is longer than the limit of 4,096 characters"
    return ""


def inflate(packed: Iterator[bytes]) -> Iterator[bytes]:
    """Decompress a raw deflate stream, in pieces of bounded size."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    for data in packed:
        while not inflater.eof:
            chunk = inflater.decompress(data, 2 * _CHUNK)
            if not chunk:
                break
            yield chunk
            data = inflater.unconsumed_tail
    if not inflater.eof:
        raise zlib.error("the data ends early")
