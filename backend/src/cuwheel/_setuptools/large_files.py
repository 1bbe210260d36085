"""Make ``bdist_wheel`` compress large files piece by piece. By itself it reads each one whole."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from setuptools.command.bdist_wheel import bdist_wheel

from cuwheel._setuptools.session import Session
from cuwheel._wheelfile.rewrite import rewrite_wheel

_LARGE_BYTES = 8 * 2**20


class LargeFiles(bdist_wheel):
    """Mixed in below a project's own ``bdist_wheel``, which so gets to see a whole wheel."""

    session: Session
    _set_aside: dict[str, Path] | None = None

    def run(self) -> None:
        """Write the wheel without its large files, and then add those."""
        self._set_aside = {}
        super().run()  # type: ignore[no-untyped-call,unused-ignore]
        if self._set_aside:
            _, _, file_name = self.distribution.dist_files[-1]
            wheel = Path(file_name)
            with rewrite_wheel(wheel, wheel.parent) as draft:
                for name, path in self._set_aside.items():
                    draft.files[name] = draft.spool.pack_file(path)
                    path.unlink()

    def write_wheelfile(self, wheelfile_base: str, *args: Any, **options: Any) -> None:
        """Write ``WHEEL``, the last file before the archive, and take the large ones away."""
        super().write_wheelfile(wheelfile_base, *args, **options)
        if self._set_aside is None:
            return  # An editable install calls this too.
        top = Path(wheelfile_base).parent
        folder = Path(tempfile.mkdtemp(dir=self.session.scratch))
        for number, file in enumerate(sorted(top.rglob("*"))):
            if file.is_file() and file.stat().st_size > _LARGE_BYTES:
                # A relative link would lead nowhere from its new place.
                move = shutil.copy if file.is_symlink() else shutil.move
                move(file, folder / str(number))
                file.unlink(missing_ok=True)
                self._set_aside[file.relative_to(top).as_posix()] = folder / str(number)
