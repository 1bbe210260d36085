"""Unpack every member once, in parallel: verify it against RECORD and inspect the binaries."""

import hashlib
import itertools
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from cuwheel._wheelfile.binaries.inspection import Binary, inspect_file
from cuwheel._wheelfile.byte_count import ProgressCallback, progress
from cuwheel._wheelfile.record import UNLISTED, RecordRow, format_hash, read_record
from cuwheel._wheelfile.wheel import Wheel
from cuwheel._wheelfile.zip_reader import Archive, ZipEntry

# The wheel format asks for sha256 or better.
_STRONG_HASHES = {"sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b"}
_MAX_THREADS = 12


@dataclass
class WheelScan:
    """What reading all of one wheel's files has found."""

    hashes: dict[str, str] = field(default_factory=dict)
    """The sha256 of every member that RECORD can list, as RECORD writes it."""
    binaries: dict[str, Binary] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    """Where RECORD and the members disagree."""


class _ScanJob(NamedTuple):
    """One zip entry to verify, with its RECORD row and the scan that takes the result."""

    archive: Archive
    member: ZipEntry
    row: RecordRow
    scan: WheelScan


class _Unpacked(NamedTuple):
    """What unpacking one zip entry has found."""

    hashes: dict[str, str]
    """By algorithm: sha256, and RECORD's own if that is another."""
    binary: Binary | None


def scan_wheels(wheels: Sequence[Wheel]) -> list[WheelScan]:
    """Verify the wheels' files on several threads, and return a scan for each wheel."""
    scans = [WheelScan() for _ in wheels]
    all_jobs: list[_ScanJob] = []
    for wheel, scan in zip(wheels, scans, strict=True):
        all_jobs += _list_jobs(wheel, scan)
    total = sum(job.member.size for job in all_jobs)
    # Largest first, so that no thread is left with a large file at the end. Equal files end up
    # side by side, where groupby finds them.
    all_jobs.sort(key=lambda job: (-job.member.packed_size, job.row.hash))
    # Builds have many files in common. Comparing two packed copies is cheaper than unpacking one.
    groups = [tuple(jobs) for _, jobs in itertools.groupby(all_jobs, _fingerprint)]
    queue = iter(groups)  # All threads take from this one iterator.
    stop = threading.Event()

    def work() -> None:
        try:
            for jobs in queue:
                if stop.is_set():
                    return
                _scan_duplicates(jobs, advance)
        except BaseException:
            stop.set()
            raise

    # zlib and hashlib release the GIL.
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    threads = min(cores, _MAX_THREADS)
    with progress("verifying", total) as advance, ThreadPoolExecutor(threads) as pool:
        try:
            workers = [pool.submit(work) for _ in range(threads)]
            for worker in workers:
                worker.result()
        finally:
            stop.set()
    for scan in scans:
        scan.faults.sort()
    return scans


def _list_jobs(wheel: Wheel, scan: WheelScan) -> Iterator[_ScanJob]:
    """Yield a job for each file that can be verified, and add the others to the scan's faults."""
    archive = wheel.archive
    rows = read_record(archive, f"{wheel.dist_info}/RECORD")
    unlisted = {f"{wheel.dist_info}/{name}" for name in UNLISTED}
    for name, member in archive.members.items():
        row = rows.pop(name, None)
        if name in unlisted:
            continue
        if row is None:
            scan.faults.append(f"{name} is not in RECORD")
        elif row.algorithm not in _STRONG_HASHES:
            scan.faults.append(f"{name} has no sha256 or stronger hash in RECORD")
        else:
            yield _ScanJob(archive, member, row, scan)
    for name in rows:
        if not name.endswith("/"):
            scan.faults.append(f"{name} is in RECORD, but not in the wheel")


def _fingerprint(job: _ScanJob) -> object:
    """Return a key that is equal for entries that are probably copies of one file."""
    member = job.member
    return job.row.hash, member.size, member.packed_size, member.crc, member.method


def _scan_duplicates(jobs: Sequence[_ScanJob], advance: ProgressCallback) -> None:
    """Scan entries with one fingerprint, and unpack only those that differ from the first."""
    first, *others = jobs
    content = _unpack(first, advance)
    _record_result(first, content)
    for job in others:
        if _have_equal_bytes(first, job):
            advance(job.member.size)
            _record_result(job, content)
        else:
            _record_result(job, _unpack(job, advance))


def _have_equal_bytes(one: _ScanJob, other: _ScanJob) -> bool:
    """Compare the compressed bytes of two entries that have the same size."""
    ours = one.archive.packed_chunks(one.member)
    theirs = other.archive.packed_chunks(other.member)
    return all(our == their for our, their in zip(ours, theirs, strict=True))


def _unpack(job: _ScanJob, advance: ProgressCallback) -> _Unpacked:
    """Hash an entry and inspect it, in one pass where possible."""
    hashers = {name: hashlib.new(name) for name in {job.row.algorithm, "sha256"}}

    def hashed_chunks() -> Iterator[bytes]:
        for chunk in job.archive.chunks(job.member):
            for hasher in hashers.values():
                hasher.update(chunk)
            advance(len(chunk))
            yield chunk

    chunks = hashed_chunks()
    binary = inspect_file(chunks, lambda: job.archive.chunks(job.member))
    for _ in chunks:  # Hash whatever the inspection left unread.
        pass
    hashes = {name: format_hash(name, hasher.digest()) for name, hasher in hashers.items()}
    return _Unpacked(hashes, binary)


def _record_result(job: _ScanJob, content: _Unpacked) -> None:
    """Add an entry's hash and description to its scan, and a fault if RECORD disagrees."""
    _, member, row, scan = job
    sha256 = content.hashes["sha256"]
    # Reusing RECORD's equal string saves memory, as there can be very many files.
    scan.hashes[member.name] = row.hash if row.hash == sha256 else sha256
    if content.binary:
        scan.binaries[member.name] = content.binary
    if content.hashes[row.algorithm] != row.hash:
        scan.faults.append(f"{member.name} does not match its hash in RECORD")
    elif row.size not in ("", str(member.size)):
        scan.faults.append(f"{member.name} has {member.size} bytes, and RECORD says {row.size}")
