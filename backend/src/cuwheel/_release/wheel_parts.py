"""Take some files out of a wheel that may lie on a server, and check them against its RECORD."""

import csv
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

import remotezip

from cuwheel._wheelfile.record import format_hash

_LONGEST_GAP = 2**18  # Between two wanted files, this is cheaper to read than a new request.


def extract_checked(archive: ZipFile, pattern: re.Pattern[str], folder: Path) -> None:
    """Write the matching files into a folder. Raises ``BadZipFile`` where RECORD disagrees."""
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    records = [each for each in members if each.filename.partition(".dist-info/")[2] == "RECORD"]
    if not records:
        raise BadZipFile("it has no RECORD")
    record = min(records, key=lambda each: each.filename.count("/"))
    wanted = [each for each in members if pattern.search(each.filename) and not each.is_dir()]
    rows = filter(None, csv.reader(archive.read(record).decode().splitlines()))
    hashes = {row[0]: row[1].rstrip("=") for row in rows if pattern.search(row[0])}
    if isinstance(archive, remotezip.RemoteZip):
        archive.fp.set_position_to_size(_runs(members, wanted, archive.start_dir))
    for member in wanted:
        stated = hashes.pop(member.filename, "")
        algorithm = stated.partition("=")[0] or "sha256"
        with open(archive.extract(member, folder), "rb") as file:
            digest = hashlib.file_digest(file, algorithm).digest()
        if format_hash(algorithm, digest) != stated:
            raise BadZipFile(f"{member.filename} does not match the wheel's RECORD")
    if hashes:
        raise BadZipFile(f"{min(hashes)} is in the wheel's RECORD, but not in the wheel")


def _runs(members: Sequence[ZipInfo], wanted: Sequence[ZipInfo], end: int) -> dict[int, int]:
    """Map each wanted file's offset to the bytes from there to the end of its wanted neighbours.

    Left to itself, the library makes one request for each of some ten thousand headers.
    """
    starts = [member.header_offset for member in members]
    ends = dict(zip(starts, [*starts[1:], end], strict=True))
    sizes: dict[int, int] = {}
    following = run_end = None
    for start in (member.header_offset for member in reversed(wanted)):
        if run_end is None or following is None or following - ends[start] > _LONGEST_GAP:
            run_end = ends[start]
        sizes[start], following = run_end - start, start
    return sizes
