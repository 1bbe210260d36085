"""Take some files out of a wheel that may lie on a server, and check them against its RECORD."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

import remotezip

from cuwheel._wheelfile.record import RecordRow, find_dist_info, format_hash, parse_record

_LONGEST_GAP = 2**18  # Between two wanted files, this is cheaper to read than a new request.


def extract_checked(archive: ZipFile, pattern: re.Pattern[str], folder: Path) -> None:
    """Write the matching files into a folder. Raises ``BadZipFile`` where RECORD disagrees."""
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    wanted = [each for each in members if pattern.search(each.filename) and not each.is_dir()]
    record = f"{find_dist_info(archive.namelist(), 'the wheel')}/RECORD"
    rows = parse_record(archive.read(record), record)
    if isinstance(archive, remotezip.RemoteZip):
        archive.fp.set_position_to_size(_request_sizes(members, wanted, archive.start_dir))
    for member in wanted:
        row = rows.pop(member.filename, RecordRow("", ""))
        algorithm = row.algorithm or "sha256"
        with open(archive.extract(member, folder), "rb") as file:
            digest = hashlib.file_digest(file, algorithm).digest()
        if format_hash(algorithm, digest) != row.hash:
            raise BadZipFile(f"{member.filename} does not match the wheel's RECORD")
    for name in sorted(rows):
        if pattern.search(name):
            raise BadZipFile(f"{name} is in the wheel's RECORD, but not in the wheel")


def _request_sizes(
    members: Sequence[ZipInfo], wanted: Sequence[ZipInfo], end: int
) -> dict[int, int]:
    """Map each wanted file's offset to the bytes from there to the end of its wanted neighbours.

    Left to itself, remotezip makes one request for each of PyTorch's some ten thousand headers.
    """
    starts = [member.header_offset for member in members]
    ends = dict(zip(starts, [*starts[1:], end], strict=True))
    sizes: dict[int, int] = {}
    next_start = None
    run_end = end
    for member in reversed(wanted):
        start = member.header_offset
        if next_start is None or next_start - ends[start] > _LONGEST_GAP:
            run_end = ends[start]
        sizes[start] = run_end - start
        next_start = start
    return sizes
