"""Write a zip from members that are compressed already, which ``zipfile`` cannot do.

The format is PKWARE's APPNOTE 6.3, sections 4.3 and 4.5.3.
"""

import stat
import struct
from collections.abc import Iterable
from typing import BinaryIO

from cuwheel._wheelfile.zip_reader import ZipEntry

# From these values on, the classic field holds all ones and a zip64 field holds the number.
_ZIP64_SIZE = 0xFFFF_FFFF
_ZIP64_COUNT = 0xFFFF

_UTF8_NAME = 0x800
_MADE_ON_UNIX = 3 << 8
_CLASSIC_VERSION = 20
_ZIP64_VERSION = 45


class ZipWriter:
    """A zip file being written: call `add` for each member, and then `finish`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offset = 0
        self._directory = bytearray()
        self._count = 0

    def add(self, name: str, member: ZipEntry, packed: Iterable[bytes]) -> None:
        """Write `member` under a new name; `packed` is its compressed data."""
        encoded = name.encode()
        large_file = max(member.size, member.packed_size) >= _ZIP64_SIZE
        large_offset = self._offset >= _ZIP64_SIZE
        wide_sizes = [member.size, member.packed_size] if large_file else []
        version = _ZIP64_VERSION if large_file or large_offset else _CLASSIC_VERSION
        year, month, day, hour, minute, second = member.modified
        # The fields that the central directory and the local header share. Dates are MS-DOS's.
        common = struct.pack(
            "<5H3IH",
            version,
            0 if name.isascii() else _UTF8_NAME,
            member.method,
            hour << 11 | minute << 5 | second // 2,
            (year - 1980) << 9 | month << 5 | day,
            member.crc,
            0xFFFF_FFFF if large_file else member.packed_size,
            0xFFFF_FFFF if large_file else member.size,
            len(encoded),
        )

        # The entry in the central directory, which `finish` writes.
        extra = _zip64_field([*wide_sizes, self._offset] if large_offset else wide_sizes)
        mode = stat.S_IFREG | (0o755 if member.executable else 0o644)
        offset = 0xFFFF_FFFF if large_offset else self._offset
        self._directory += b"PK\1\2" + struct.pack("<H", _MADE_ON_UNIX | version) + common
        self._directory += struct.pack("<H6xII", len(extra), mode << 16, offset) + encoded + extra
        self._count += 1

        # The local header and the data.
        extra = _zip64_field(wide_sizes)
        self._write(b"PK\3\4" + common + struct.pack("<H", len(extra)) + encoded + extra)
        for chunk in packed:
            self._write(chunk)

    def finish(self) -> None:
        """Write the central directory and the end records."""
        start = self._offset
        size = len(self._directory)
        count = self._count
        self._write(self._directory)
        if count >= _ZIP64_COUNT or max(start, size) >= _ZIP64_SIZE:
            versions = (_MADE_ON_UNIX | _ZIP64_VERSION, _ZIP64_VERSION)
            self._write(
                struct.pack("<4sQ2H8x4Q", b"PK\6\6", 44, *versions, count, count, size, start)
                + struct.pack("<4s4xQI", b"PK\6\7", start + size, 1)
            )
            count = min(count, 0xFFFF)
            size = min(size, 0xFFFF_FFFF)
            start = min(start, 0xFFFF_FFFF)
        self._write(struct.pack("<4s4x2H2I2x", b"PK\5\6", count, count, size, start))

    def _write(self, data: bytes | bytearray) -> None:
        self._file.write(data)
        self._offset += len(data)


def _zip64_field(numbers: list[int]) -> bytes:
    """Return the extra field for numbers that do not fit 32 bits; empty if there are none."""
    return struct.pack(f"<2H{len(numbers)}Q", 1, 8 * len(numbers), *numbers) if numbers else b""
