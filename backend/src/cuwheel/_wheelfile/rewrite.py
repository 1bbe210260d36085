"""Write a wheel again with some files added or replaced. The others are copied still compressed."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from packaging.utils import parse_wheel_filename

from cuwheel._wheelfile.binaries.inspection import Binary, inspect_file
from cuwheel._wheelfile.contents import Binaries
from cuwheel._wheelfile.output import Packed, Spool, write_wheel
from cuwheel._wheelfile.record import find_dist_info, read_record
from cuwheel._wheelfile.zip_reader import GET_IT_AGAIN, Archive, Timestamp
from cuwheel.errors import WheelError


class Draft:
    """The new wheel's files by their paths. At first they are the old wheel's, `archive`."""

    def __init__(self, archive: Archive, path: Path, scratch: Path, date: Timestamp | None) -> None:
        self.archive = archive
        self.path = path
        """Where the new wheel will be."""
        self.dist_info = find_dist_info(archive.members, str(archive.path))
        record = f"{self.dist_info}/RECORD"
        self.spool = Spool(scratch, date or archive.members[record].modified)
        self.files: dict[str, Packed] = {}
        self._inspected: dict[Packed, Binary | None] = {}
        rows = read_record(archive, record)
        for name, member in archive.members.items():
            if name == record:
                continue
            if name not in rows:
                raise WheelError(f"{archive.path}: {name} is not in RECORD", GET_IT_AGAIN)
            dated = member._replace(modified=date) if date else member
            self.files[name] = Packed(dated, rows[name].hash, archive)

    def add(self, name: str, content: bytes) -> None:
        """Add a file with this content, or replace the one of that name."""
        self.files[name] = self.spool.pack([content])

    def read(self, name: str) -> bytes:
        """Return a file's content as it is now."""
        return b"".join(self.files[name].chunks())

    def binaries(self, skipped: Collection[str] = ()) -> Binaries:
        """Describe the compiled code that it holds now. Each file is read only once."""
        binaries = {}
        for name, file in self.files.items():
            if name in skipped:
                continue
            if file not in self._inspected:
                self._inspected[file] = inspect_file(file.chunks(), file.chunks)
            binary = self._inspected[file]
            if binary:
                binaries[name] = binary
        return binaries

    def rename(self, file_name: str) -> None:
        """Give the wheel another file name, and make ``WHEEL`` state the tags in that."""
        if file_name == self.path.name:
            return
        self.path = self.path.with_name(file_name)
        name = f"{self.dist_info}/WHEEL"
        lines = []
        for line in self.read(name).decode().splitlines():
            if line and not line.startswith("Tag:"):
                lines.append(f"{line}\n")
        _, _, _, tags = parse_wheel_filename(file_name)
        lines += sorted(f"Tag: {tag}\n" for tag in tags)
        self.add(name, "".join(lines).encode())


@contextmanager
def rewrite_wheel(source: Path, folder: Path, *, date: Timestamp | None = None) -> Iterator[Draft]:
    """Yield a draft of the wheel `source`, and write it into `folder` when the block ends.

    It may replace `source`, and nothing is written after an error. Every file gets `date` if that
    is given. Otherwise the old files keep theirs, and new ones get that of the old RECORD.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tmp-", dir=folder) as scratch:
        written = Path(scratch, "wheel")
        with source.open("rb") as stream:
            draft = Draft(Archive(source, stream), folder / source.name, Path(scratch), date)
            yield draft
            write_wheel(written, draft.files, draft.dist_info, draft.spool)
        # Only now, because Windows cannot replace a file that is open.
        written.replace(draft.path)
