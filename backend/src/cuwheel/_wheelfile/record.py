"""A wheel's RECORD: the list of its files, with their hashes and sizes."""

import base64
import contextlib
import csv
import io
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cuwheel._wheelfile.zip_reader import GET_IT_AGAIN, Archive
from cuwheel.errors import WheelError

UNLISTED = ("RECORD", "RECORD.jws", "RECORD.p7s")
"""The files in ``.dist-info`` that RECORD cannot hold a hash of: itself and its signatures."""


class RecordRow(NamedTuple):
    """The hash and size that RECORD states for one file. Either may be empty."""

    hash: str
    size: str

    @property
    def algorithm(self) -> str:
        """The name of the hash function, such as ``sha256``."""
        return self.hash.partition("=")[0]


def format_hash(algorithm: str, digest: bytes) -> str:
    """Return a digest as RECORD writes it: ``sha256=`` and URL-safe base64 with no padding."""
    return f"{algorithm}={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"


def find_dist_info(names: Collection[str], origin: str) -> str:
    """Return a wheel's own ``.dist-info``, with its RECORD. A vendored package's lies deeper."""
    tops = {name.partition("/")[0] for name in names}
    found = sorted(top for top in tops if top.endswith(".dist-info"))
    if len(found) != 1:
        raise WheelError(
            f"{origin}: a wheel has one .dist-info folder, and this has "
            f"{', '.join(found) or 'none'}",
            GET_IT_AGAIN,
        )
    if f"{found[0]}/RECORD" not in names:
        raise WheelError(f"{origin}: {found[0]}/RECORD is missing", GET_IT_AGAIN)
    return found[0]


def read_record(archive: Archive, name: str) -> dict[str, RecordRow]:
    """Return the rows of the archive's RECORD file `name`, by path."""
    return parse_record(archive.read(name), str(archive.path))


def parse_record(data: bytes, origin: str) -> dict[str, RecordRow]:
    """Return a wheel's RECORD by path. Errors name the wheel as `origin`."""
    rows: dict[str, RecordRow] = {}
    for path, row in _rows(data, origin):
        if rows.setdefault(path, row) != row:
            raise WheelError(f"{origin}: RECORD has two rows for {path}", GET_IT_AGAIN)
    return rows


def installed_files(dist_info: Path) -> dict[str, RecordRow]:
    """Return the RECORD of an installed distribution by path, as far as it can be read.

    Debian and others install without one, and a stranger's damaged one must not stop a build.
    """
    rows = {}
    with contextlib.suppress(OSError, WheelError):
        for path, row in _rows((dist_info / "RECORD").read_bytes(), str(dist_info)):
            rows[path] = row
    return rows


def _rows(data: bytes, origin: str) -> Iterator[tuple[str, RecordRow]]:
    reader = csv.reader(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig"))
    try:
        for fields in reader:
            if fields:
                path, hash_, size = fields
                yield path, RecordRow(hash_.rstrip("="), size)
    except (ValueError, csv.Error):
        raise WheelError(
            f"{origin}: line {reader.line_num} of RECORD is not 'path,hash,size' in UTF-8",
            GET_IT_AGAIN,
        ) from None


def format_record(rows: Iterable[tuple[str, str, int]], own_name: str) -> bytes:
    """Return a RECORD with these paths, hashes and sizes, and a last row for itself."""
    data = io.BytesIO()
    with io.TextIOWrapper(data, "utf-8", newline="", write_through=True) as text:
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows(rows)
        writer.writerow((own_name, "", ""))
        return data.getvalue()
