"""Make ``sdist`` take all that the build reads, and write it repeatably, outside the tree."""

import gzip
import os
import shutil
import tarfile
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuwheel._build.packing import source_date
from cuwheel._build.requirements import asks_for_cuda
from cuwheel._console.messages import warn
from cuwheel._project import shipping
from cuwheel._project.causes import listing
from cuwheel._project.included_files import is_inside
from cuwheel._project.project import Project
from cuwheel._project.sdist_files import SdistFiles, paths_in_command
from cuwheel._project.warnings import project_warnings
from cuwheel._scan.licences import is_licence
from cuwheel._setuptools import sdist_record
from cuwheel._setuptools.generator_trial import try_generators
from cuwheel._setuptools.own_code import has_script
from cuwheel._setuptools.session import Session
from cuwheel._setuptools.withheld import (
    Reason,
    excluded_by_manifest,
    included_by_manifest,
    withheld_among,
)
from cuwheel._torch.chosen_releases import torch_modules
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
        project = self.session.look_again()
        draft, tree, warnings = self._write_draft(project, ())
        # The generators run after the packing, since they may write into the tree.
        outcome = try_generators(project, tree)
        self._refuse_for_generator(project, outcome.lacking)
        if outcome.includes:
            draft, tree, warnings = self._write_draft(project, outcome.includes)
        for warning in (*warnings, *outcome.warnings):
            warn(warning)
        os.makedirs(self.dist_dir, exist_ok=True)
        self.archive_files = [shutil.move(draft, os.path.join(self.dist_dir, draft.name))]

    def _write_draft(
        self, project: Project, generated_includes: Collection[str]
    ) -> tuple[Path, Path, list[str]]:
        """Return an archive, the folder that it was made of, and the warnings that go with it."""
        session = self.session
        script = has_script(session.pyproject)
        wanted = SdistFiles(
            project, session.pyproject, script, generated_includes=generated_includes
        )
        data, in_wheel = self._wheel_files()
        listed = set()
        for name in self.filelist.files:
            if not os.path.isabs(name):
                listed.add(Path(os.path.normpath(name)))
        listed -= self._private_tests(listed - in_wheel)
        pruned = excluded_by_manifest(self.distribution, in_wheel - listed)
        in_wheel -= pruned
        files = {file for file in listed | in_wheel if not shipping.is_build_product(file)}

        read = files - _inside(files)
        if session.script_reads:
            read |= session.script_reads.opened_near(session.root)
        withheld = withheld_among(self.distribution, _inside(wanted.files - files))
        guessed = _inside(wanted.files - wanted.included - files)
        for file in self._unused_links_out(project, guessed):
            withheld.setdefault(file, Reason.OUTSIDE)
        self._refuse_if_needed(project, withheld, generated_includes)
        files = _inside(files | (wanted.files - withheld.keys()))
        files.discard(Path(sdist_record.FILE_NAME))
        # Warn of the project now: a build from the sdist never sees the stray files.
        warnings = [*project_warnings(project), *_gaps(wanted, read, files)]
        if session.is_for_release:
            # The notices speak of the running Python alone, and a release builds with others.
            notices = set(session.configuration.notices)
            warnings = [warning for warning in warnings if warning not in notices]
        if pruned:
            warnings.append(
                f"MANIFEST.in leaves out {listing(sorted(pruned))}, so a wheel from the sdist "
                "lacks that, and one from the tree has it; to drop it from both, leave its "
                "package out of `packages`, or its data out of `package-data`"
            )
        for package, names in data.items():
            data[package] = [name for name in names if Path(name) not in pruned]
        tree = Path(tempfile.mkdtemp(dir=session.scratch), self.distribution.get_fullname())
        self.make_release_tree(str(tree), sorted(map(str, files)))
        for folder in wanted.folders:
            (tree / os.path.normpath(folder)).mkdir(parents=True, exist_ok=True)
        _mark_as_dynamic(tree / "PKG-INFO", _fields_that_wheels_change(project))
        packages = set(project.packages.values())
        others = {file for file in files - in_wheel if not packages.isdisjoint(file.parents)}
        sdist_record.write_sdist_record(tree, sdist_record.SdistRecord(data, others))
        draft = tree.parent / f"{tree.name}.tar.gz"
        _write_archive(tree, draft)
        return draft, tree, warnings

    def _private_tests(self, listed: set[Path]) -> set[Path]:
        """Return the ignored files that setuptools has taken for being named like tests."""
        tests = [file for file in listed if file.match("test*/test*.py")]
        private = set(withheld_among(self.distribution, tests))
        return private - included_by_manifest(self.distribution, private)

    def _unused_links_out(self, project: Project, files: set[Path]) -> set[Path]:
        """Return the links to files outside the project that are only likely to be needed."""
        links = set()
        for file in files:
            is_link_out = file.is_symlink() and not file.resolve().is_relative_to(project.root)
            if is_link_out and not is_licence(file):  # A monorepo links its licence in.
                links.add(file)
        if not links:
            return set()
        for major in (None, *project.configuration.majors):
            for command in project.configuration.settings(major).generate:
                links.difference_update(Path(name) for name in paths_in_command(command))
        certain = SdistFiles(project, self.session.pyproject, has_script=False, certain=True)
        return links - certain.files

    def _refuse_if_needed(
        self, project: Project, withheld: dict[Path, Reason], generated_includes: Collection[str]
    ) -> None:
        """Refuse an sdist that cannot build without a file which the project keeps to itself."""
        if not withheld:
            return
        pyproject = self.session.pyproject
        script = has_script(pyproject)
        certain = SdistFiles(
            project, pyproject, script, certain=True, generated_includes=generated_includes
        )
        # A script that names such a file is likely to write it.
        script_text = Path("setup.py").read_bytes() if os.path.exists("setup.py") else b""
        needed = {}
        for file in certain.files & withheld.keys():
            if os.fsencode(file.name) not in script_text:
                needed[file] = withheld[file]
        if needed:
            raise _withheld_error("the build", needed)

    def _refuse_for_generator(self, project: Project, lacking: set[Path]) -> None:
        """Refuse an sdist whose generator reads a file which the project keeps to itself."""
        withheld = withheld_among(self.distribution, lacking)
        for file in self._unused_links_out(project, lacking):
            withheld.setdefault(file, Reason.OUTSIDE)
        if withheld:
            raise _withheld_error("a generator", withheld)

    def _wheel_files(self) -> tuple[dict[str, list[str]], set[Path]]:
        """Return each package's data files, and all of the tree that goes into the wheel."""
        build_py: Any = self.get_finalized_command("build_py")
        data = {}
        for package, folder, _, names in build_py.data_files:
            if names:
                paths = [os.path.normpath(os.path.join(folder, name)) for name in names]
                data[package] = sorted(paths)
        shipped = list(build_py.get_source_files())
        for names in data.values():
            shipped += names
        return data, {Path(os.path.normpath(name)) for name in shipped}

    def copy_file(self, infile: Any, outfile: Any, *args: Any, **options: Any) -> Any:
        """Copy a file into the release tree."""
        # Never a hard link, or a plug-in that rewrites the copy would change the user's file.
        options["link"] = None
        return super().copy_file(infile, outfile, *args, **options)


def _fields_that_wheels_change(project: Project) -> list[str]:
    """Name the metadata in which a released wheel may differ from the sdist."""
    fields = []
    if torch_modules(project):  # It requires only the PyTorch releases that it holds.
        fields.append("requires-dist")
    if asks_for_cuda(project):  # A merged one has an extra for each major.
        fields.append("provides-extra")
    return fields


def _mark_as_dynamic(metadata: Path, fields: Sequence[str]) -> None:
    """Add ``Dynamic`` lines. Installers take any other field to hold for every wheel."""
    headers, blank, description = metadata.read_bytes().partition(b"\n\n")
    lines = headers.splitlines()
    for field in fields:
        line = f"Dynamic: {field}".encode()
        if line not in lines:
            lines.append(line)
    metadata.write_bytes(b"\n".join(lines) + (blank or b"\n") + description)


def _inside(files: Iterable[Path]) -> set[Path]:
    return {file for file in files if is_inside(file)}


def _gaps(needed: SdistFiles, read: set[Path], files: set[Path]) -> Iterator[str]:
    """Yield a warning for all that a build reads and the sdist lacks."""
    outside = needed.outside | {str(file) for file in read if not is_inside(file)}
    if outside:
        yield (
            f"the sdist builds only where these paths lead to the same files, since they are "
            f"absolute or leave the project: {listing(sorted(outside), most=20)}"
        )
    held = set(files)
    for file in files:
        held.update(file.parents)
    named = read | needed.other_folders | needed.included
    lacking = sorted(_inside(named - held))
    if lacking:
        yield (
            f"the sdist may not build, since it lacks what a source, a flag or the script names: "
            f"{listing(lacking, most=20)}; list in MANIFEST.in what is needed"
        )


def _withheld_error(reader: str, reasons: dict[Path, Reason]) -> ProjectError:
    lines = "".join(f"\n  {file}: {reason.value}" for file, reason in sorted(reasons.items()))
    return ProjectError(
        f"{reader} reads files that the sdist may not hold:{lines}",
        f"if they are meant to be published, end MANIFEST.in with a line for each, such as "
        f"`include {min(reasons).as_posix()}`; if not, the build must do without them",
    )


def _write_archive(tree: Path, archive: Path) -> None:
    date = source_date()

    def neutral(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mtime = int(member.mtime) if date is None else date
        member.mode = 0o755 if member.mode & 0o100 else 0o644
        return member

    with (
        gzip.GzipFile(archive, "wb", mtime=date) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        tar.add(tree, tree.name, filter=neutral)
