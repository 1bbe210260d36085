"""Make ``bdist_wheel`` compress large files piece by piece. By itself it reads each one whole."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from setuptools.command.bdist_wheel import bdist_wheel

from cuwheel._setuptools.session import Session
from cuwheel._wheelfile.output import Packed, Spool, file_chunks, write_wheel
from cuwheel._wheelfile.record import read_record
from cuwheel._wheelfile.zip_reader import Archive

_LARGE = 8 * 2**20


class LargeFiles(bdist_wheel):
    """Mixed in below a project's own ``bdist_wheel``, which so gets to see a whole wheel."""

    session: Session
    _set_aside: dict[str, Path] | None = None
    _dist_info: str

    def run(self) -> None:
        """Write the wheel without its large files, and then add those."""
        self._set_aside = {}
        super().run()  # type: ignore[no-untyped-call,unused-ignore]
        if self._set_aside:
            wheel = Path(self.distribution.dist_files[-1][2])
            _add_files(wheel, self._dist_info, self._set_aside)

    def write_wheelfile(self, wheelfile_base: str, *args: Any, **options: Any) -> None:
        """Write ``WHEEL``, the last file before the archive, and take the large ones away."""
        super().write_wheelfile(wheelfile_base, *args, **options)
        if self._set_aside is None:
            return  # An editable install calls this too.
        top, self._dist_info = Path(wheelfile_base).parent, Path(wheelfile_base).name
        folder = Path(tempfile.mkdtemp(dir=self.session.scratch))
        for number, file in enumerate(sorted(top.rglob("*"))):
            if file.is_file() and file.stat().st_size > _LARGE:
                # A relative link would lead nowhere from its new place.
                move = shutil.copy if file.is_symlink() else shutil.move
                move(file, folder / str(number))
                file.unlink(missing_ok=True)
                self._set_aside[file.relative_to(top).as_posix()] = folder / str(number)


def _add_files(wheel: Path, dist_info: str, added: dict[str, Path]) -> None:
    record_name = f"{dist_info}/RECORD"
    with wheel.open("rb") as stream, tempfile.TemporaryDirectory(dir=wheel.parent) as folder:
        archive = Archive(wheel, stream)
        rows = read_record(archive, record_name)
        spool = Spool(Path(folder), archive.members[record_name].modified)
        files = {
            name: Packed(member, rows[name].hash, archive)
            for name, member in archive.members.items()
            if name != record_name
        }
        for name, path in added.items():
            executable = bool(path.stat().st_mode & 0o100)
            files[name] = spool.pack(file_chunks(path), executable=executable)
            path.unlink()
        write_wheel(wheel, files, dist_info, spool)
