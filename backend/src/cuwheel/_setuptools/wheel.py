"""Make ``bdist_wheel`` write the build record, and the same bytes for the same tree."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuwheel._setuptools.session import Session
from cuwheel._wheels import build_record

if TYPE_CHECKING:
    from setuptools.command.bdist_wheel import bdist_wheel as _Base
else:
    _Base = object

EARLIEST_ZIP_TIME = 315532800


class Wheel(_Base):
    session: Session

    def run(self) -> None:
        before = os.environ.get("SOURCE_DATE_EPOCH")
        try:
            super().run()
        finally:
            if before is None:
                os.environ.pop("SOURCE_DATE_EPOCH", None)

    def write_wheelfile(self, wheelfile_base: str, *args: Any, **options: Any) -> None:  # type: ignore[override,unused-ignore]
        super().write_wheelfile(wheelfile_base, *args, **options)
        if not self.distribution.have_run.get("build"):
            return  # An editable install, which writes this file before it builds.
        dist_info = Path(wheelfile_base)
        (dist_info / build_record.FILE_NAME).write_bytes(build_record.dump(self.session.record))
        # The archive is written next. The compilers are done, so they never see this date.
        if not os.environ.get("SOURCE_DATE_EPOCH"):
            os.environ["SOURCE_DATE_EPOCH"] = str(EARLIEST_ZIP_TIME)
        for parent, _, names in os.walk(dist_info.parent):
            for path in (Path(parent, name) for name in names):
                path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
