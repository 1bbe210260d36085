"""Make ``sdist`` take all that the build reads, and write it repeatably, outside the tree."""

import gzip
import os
import tarfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuwheel._wheels.building.packing import source_date
from cuwheel._wheels.project import shipping
from cuwheel._wheels.project.sdist_files import sdist_files
from cuwheel._wheels.setuptools.session import Session

if TYPE_CHECKING:
    from setuptools.command.sdist import sdist as _Base
else:
    _Base = object


class Sdist(_Base):
    """Mixed into ``sdist``."""

    session: Session

    def make_distribution(self) -> None:
        """Write the archive, with all that a build reads."""
        session = self.session
        files = {Path(name) for name in self.filelist.files if not os.path.isabs(name)}
        files |= sdist_files(session.project, session.pyproject)
        names = sorted(str(file) for file in files if not shipping.is_build_product(file))
        tree = session.scratch / self.distribution.get_fullname()
        self.make_release_tree(str(tree), names)
        archive = Path(self.dist_dir, f"{tree.name}.tar.gz")
        archive.parent.mkdir(parents=True, exist_ok=True)
        _write_archive(tree, archive)
        self.archive_files = [str(archive)]

    def copy_file(self, infile: Any, outfile: Any, *args: Any, **options: Any) -> Any:
        """Copy a file into the release tree."""
        # Never a hard link, or a plug-in that rewrites the copy would change the user's file.
        options["link"] = None
        return super().copy_file(infile, outfile, *args, **options)


def _write_archive(tree: Path, archive: Path) -> None:
    date = source_date()
    date = int(time.time()) if date is None else date

    def neutral(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mtime = date
        member.mode = 0o755 if member.mode & 0o100 else 0o644
        return member

    with (
        gzip.GzipFile(archive, "wb", mtime=date) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        tar.add(tree, tree.name, filter=neutral)
