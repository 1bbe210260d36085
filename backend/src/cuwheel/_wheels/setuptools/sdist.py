"""Make ``sdist`` take all that the build reads, and write it repeatably, outside the tree."""

import gzip
import os
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuwheel._core.console import warn
from cuwheel._core.toolchain.discovery import DEFAULT_CUDA
from cuwheel._core.toolchain.python import running_python
from cuwheel._wheels.building.generators import generated
from cuwheel._wheels.building.packing import source_date
from cuwheel._wheels.project import shipping
from cuwheel._wheels.project.causes import listing
from cuwheel._wheels.project.includes import is_inside
from cuwheel._wheels.project.project import Project
from cuwheel._wheels.project.sdist_files import SdistFiles
from cuwheel._wheels.project.warnings import project_warnings
from cuwheel._wheels.setuptools import sdist_record
from cuwheel._wheels.setuptools.own_code import has_script
from cuwheel._wheels.setuptools.session import Session
from cuwheel.errors import ProjectError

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
        project = session.look_again()
        needed = SdistFiles(project, session.pyproject, has_script(session.pyproject))
        data, in_wheel = self._wheel_files()
        listed = {Path(os.path.normpath(n)) for n in self.filelist.files if not os.path.isabs(n)}
        files = {file for file in listed | in_wheel if not shipping.is_build_product(file)}
        read = session.script_reads.files(session.root)
        read.update(file for file in files if not is_inside(file))
        files = set(filter(is_inside, files | needed.files)) - {Path(sdist_record.FILE_NAME)}
        # A wheel that is built from the sdist never sees the files that these are about.
        for warning in (*project_warnings(project), *_gaps(needed, read, files)):
            warn(warning)
        if pruned := sorted(file for file in in_wheel - listed if file.suffix == ".py"):
            warn(
                f"MANIFEST.in leaves out {listing(pruned)}, but the wheel holds that, and so the "
                "sdist does too; to drop it from both, leave its package out of `packages`"
            )
        tree = session.scratch / self.distribution.get_fullname()
        self.make_release_tree(str(tree), sorted(map(str, files)))
        for folder in needed.folders:
            (tree / os.path.normpath(folder)).mkdir(parents=True, exist_ok=True)
        packages = set(project.packages.values())
        others = {file for file in files - in_wheel if not packages.isdisjoint(file.parents)}
        sdist_record.write_sdist_record(tree, sdist_record.SdistRecord(data, others))
        archive = Path(self.dist_dir, f"{tree.name}.tar.gz")
        archive.parent.mkdir(parents=True, exist_ok=True)
        _write_archive(tree, archive)
        self.archive_files = [str(archive)]
        for warning in _generator_gaps(project, tree):  # Last, since they may write into it.
            warn(warning)

    def _wheel_files(self) -> tuple[dict[str, list[str]], set[Path]]:
        """Return each package's data files, and all of the tree that goes into the wheel."""
        build_py: Any = self.get_finalized_command("build_py")
        data = {
            package: sorted(os.path.normpath(os.path.join(folder, name)) for name in names)
            for package, folder, _, names in build_py.data_files
            if names
        }
        names = [*build_py.get_source_files(), *(name for own in data.values() for name in own)]
        return data, {Path(os.path.normpath(name)) for name in names}

    def copy_file(self, infile: Any, outfile: Any, *args: Any, **options: Any) -> Any:
        """Copy a file into the release tree."""
        # Never a hard link, or a plug-in that rewrites the copy would change the user's file.
        options["link"] = None
        return super().copy_file(infile, outfile, *args, **options)


def _gaps(needed: SdistFiles, read: set[Path], files: set[Path]) -> Iterator[str]:
    """Yield a warning for all that a build reads and the sdist lacks."""
    outside = needed.outside | {str(file) for file in read if not is_inside(file)}
    if outside:
        yield (
            f"the sdist builds only where these paths lead to the same files, since they are "
            f"absolute or leave the project: {listing(sorted(outside), most=20)}"
        )
    held = files | {folder for file in files for folder in file.parents}
    if lacking := sorted(filter(is_inside, (read | needed.other_folders) - held)):
        yield (
            f"the sdist may not build, since it lacks what the build script or a flag names: "
            f"{listing(lacking, most=20)}; list in MANIFEST.in what is needed"
        )


def _generator_gaps(project: Project, tree: Path) -> Iterator[str]:
    """Yield a warning if the ``generate`` commands work in the project, and not in its sdist."""

    def failure_in(root: Path, commands: Sequence[Sequence[str]], major: int) -> str:
        try:
            with generated(commands, root, running_python(), major, os.environ):
                return ""
        except ProjectError as error:
            return error.message

    configuration = project.configuration
    majors = (DEFAULT_CUDA.major, *configuration.majors)
    for commands, major in {configuration.settings(each).generate: each for each in majors}.items():
        failure = failure_in(tree, commands, major) if commands else ""
        if failure and not failure_in(project.root, commands, major):
            yield (
                "the sdist may not build, since a generator fails there; list in MANIFEST.in what "
                f"it reads\n{failure}"
            )


def _write_archive(tree: Path, archive: Path) -> None:
    date = source_date()

    def neutral(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        # Otherwise a source keeps its date, which nvcc writes into line information.
        member.mtime = int(member.mtime) if date is None else date
        member.mode = 0o755 if member.mode & 0o100 else 0o644
        return member

    with (
        gzip.GzipFile(archive, "wb", mtime=date) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        tar.add(tree, tree.name, filter=neutral)
