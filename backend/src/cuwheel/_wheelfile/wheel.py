"""Open a wheel, and read its ``.dist-info``."""

from collections.abc import Iterator
from contextlib import contextmanager
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from cuwheel._wheelfile import build_record
from cuwheel._wheelfile.record import find_dist_info
from cuwheel._wheelfile.zip_reader import GET_IT_AGAIN, Archive
from cuwheel.errors import WheelError


class Wheel:
    """An open wheel: its archive, name and version, and the headers of METADATA and WHEEL."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.path = archive.path
        self.dist_info = find_dist_info(archive.members, str(self.path))
        for name in (f"{self.dist_info}/METADATA", f"{self.dist_info}/WHEEL"):
            if name not in archive.members:
                raise WheelError(f"{self.path}: {name} is missing", GET_IT_AGAIN)
        self.metadata = self._read_headers("METADATA")
        self.wheel_file = self._read_headers("WHEEL")
        self.name = self.metadata.get("Name", "").strip()
        try:
            canonicalize_name(self.name, validate=True)
            self.version = Version(self.metadata.get("Version", ""))
        except (InvalidName, InvalidVersion) as error:
            raise WheelError(f"{self.path}: METADATA is wrong ({error})", GET_IT_AGAIN) from None
        format_version = self.wheel_file.get("Wheel-Version", "none").strip()
        if not format_version.startswith("1."):
            raise WheelError(
                f"{self.path}: its Wheel-Version is {format_version}, and this cuwheel reads 1.x",
                GET_IT_AGAIN if format_version == "none" else "upgrade cuwheel",
            )

    def recorded_builds(self) -> list[build_record.CudaBuild]:
        """Return the builds in the wheel's build record; none if it has no such record."""
        name = f"{self.dist_info}/{build_record.FILE_NAME}"
        if name not in self.archive.members:
            return []
        return build_record.parse(self.archive.read(name), str(self.path))

    def _read_headers(self, name: str) -> Message:
        return HeaderParser().parsestr(self.archive.read_text(f"{self.dist_info}/{name}"))


@contextmanager
def open_wheel(path: Path) -> Iterator[Wheel]:
    """Open the wheel at `path` for the length of a ``with`` block."""
    if not path.is_file():
        fault = "is no file" if path.exists() else "does not exist"
        raise WheelError(f"{path} {fault}", "give the path of a .whl file")
    with path.open("rb") as file:
        yield Wheel(Archive(path, file))
