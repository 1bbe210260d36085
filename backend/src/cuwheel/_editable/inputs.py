"""Gather all that an editable build depends on, for the import hook to watch."""

import glob
import os
import sysconfig
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cuwheel._bindings.placeholders import has_placeholder
from cuwheel._build.own_reads import OwnReads, is_project_file
from cuwheel._editable.installed import state
from cuwheel._editable.installed.rebuild import PACKAGE_PREFIX
from cuwheel._engine.files import FOLDER, MISSING
from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._engine.step import Outcome
from cuwheel._project import shipping
from cuwheel._project.project import Project
from cuwheel._project.sdist_files import SdistFiles
from cuwheel._scan import source_rule
from cuwheel._settings.globs import alternatives
from cuwheel._wheelfile.binaries.elf import ELF_MAGIC

if TYPE_CHECKING:
    from cuwheel._build.build import Build

_CODE_ENDINGS = (
    *source_rule.SOURCE_SUFFIXES,
    *source_rule.CYTHON_TEMPLATES,
    *shipping.INTERFACE_SUFFIXES,
    ".pyx",
    ".fuse.py",
)
_LISTED_ENDINGS = (*_CODE_ENDINGS, "__init__.py")
_ANY_ENDING = ("",)
_CONFIGURATION_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SYSTEM_FOLDERS = (
    "/dev/",
    "/etc/",
    "/proc/",
    "/run/",
    "/sys/",
    "/usr/lib/locale/",
    "/usr/share/locale/",
)
_CLOCK_TICK_NS = 10**7  # A file's date may lag the clock by this much.


class _Listing(NamedTuple):
    """The names of a folder's subfolders, and of its files with these endings."""

    endings: tuple[str, ...]
    names: set[str]


class Inputs:
    """Filled in while the build runs. Making it marks the build's start."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._start = time.time_ns() - _CLOCK_TICK_NS
        self._digests: dict[str, str | None] = {}
        """Each file, with its digest if that is known of the very bytes that were used."""
        self._absent: dict[str, set[str]] = defaultdict(set)
        self._listings: dict[str, _Listing] = {}
        self._outputs: set[str] = set()
        self._named_folders: tuple[str, ...] = ()
        self._cache_folders: tuple[str, ...] = ()
        """What lies there changes with every build, or never."""
        self.are_steps_watched = True

    def add_project(self, project: Project) -> None:
        """Add what decides which modules there are. Call it before anything is compiled."""
        home = project.settings.cache_home
        self._cache_folders = (str(home / "steps-v"), str(home / "build-environments"))
        for name in _CONFIGURATION_FILES:
            if os.path.exists(self._path(name)):
                self.add_files([name])
            else:
                self.add_absent(name)
        self.add_files(project.module_files)
        folders = set(project.packages.values())
        for file in project.module_files:
            folders.add(file.parent)
        for file in project.package_files:
            folders.add(file.parent)
            if file.name.endswith(_CODE_ENDINGS):
                self.add_files([file])
        if project.layout.top_level != Path():  # The root has folders of every kind.
            folders.add(project.layout.top_level)
        for folder in folders:
            self._list(self._path(folder), _LISTED_ENDINGS)
            self.add_files((project.root / folder).glob("*.px[di].in"))
        for folder in project.packages.values():
            for parent, _, _ in os.walk(project.root / folder / source_rule.SOURCES_FOLDER):
                self._list(parent, _LISTED_ENDINGS)
        for options in project.all_options():
            for include_dir in options.include_dirs:
                if os.path.isabs(include_dir):
                    self._named_folders += (include_dir,)
            for pattern in options.sources:
                self._list_for_glob(pattern)

    def add_build(self, build: "Build") -> None:
        """Add what the steps of a finished build depend on."""
        for plan, outcomes in zip(build.plans, build.outcomes, strict=True):
            for outcome in outcomes.values():
                self._add_step(outcome, plan.stage)
        for install in build.installs:
            self._cache_folders += (str(install.folder.parent),)
            self.add_files(install.reads.files)
            for path in install.reads.absent:
                self.add_absent(path)
            for folder in {os.path.dirname(path) for path in install.reads.files}:
                if self._is_own(folder):  # CMake may find its sources by a glob.
                    self._list(folder, _LISTED_ENDINGS)
            for folder in install.reads.folders:
                if self._is_own(folder):
                    self._list(folder, _ANY_ENDING)
        if build.toolchain.torch:
            self.add_files([build.toolchain.torch.folder / "version.py"])

    def _add_step(self, outcome: Outcome, stage: Stage) -> None:
        """Add what one step of the engine has read, and what it has looked for in vain."""
        if outcome.answers is None:
            self.are_steps_watched = False
            for name in outcome.files_read:
                path = _real(name, stage)
                if path:
                    self.add_files([path])
            return
        for name, content in outcome.answers["file"].items():
            if content in (FOLDER, MISSING):
                continue
            path = _real(name, stage)
            if path:
                digest = content.removesuffix("x")  # The engine marks an executable file so.
                self._add_digest(self._path(path), digest)
        for name, leaves in outcome.answers["absent"].items():
            # The system's folders are searched for programs, which may come and go.
            if os.path.isabs(name) and not name.startswith(self._named_folders):
                continue
            folder = _real(name or ".", stage)
            if folder:
                self._absent[self._path(folder)].update(leaves)

    def add_by_reading(self, project: Project, pyproject: Mapping[str, Any], script: bool) -> None:
        """Add all that the sources and the settings name, for tools that were not watched."""
        self.add_files(SdistFiles(project, pyproject, script).files)

    def add_files(self, paths: Iterable[str | Path]) -> None:
        """Add files that the build has read."""
        for path in paths:
            self._digests.setdefault(self._path(path), None)

    def add_absent(self, path: str | Path) -> None:
        """Add a file that would change the install if it appeared."""
        folder, name = os.path.split(self._path(path))
        self._absent[folder].add(name)

    def add_output(self, path: str | Path) -> None:
        """Add a file that the build has put into the tree."""
        self._outputs.add(self._path(path))

    def add_output_folder(self, folder: Path) -> None:
        """Add a folder that the build has made, and that must keep its subfolders and binaries."""
        names = set(state.listing_of(str(folder), (".so",)))
        self._listings[str(folder)] = _Listing((".so",), names)

    def watched(self, own: OwnReads) -> state.Watched:
        """Return all that was added, once the build has ended."""
        self._add_own_reads(own)
        watched = state.Watched()
        for path, digest in sorted(self._digests.items()):
            if path in self._outputs or path.startswith(self._cache_folders):
                continue
            signature = state.signature_of(path)
            is_own = self._is_own(path)
            if not is_own and (not signature or _is_of_a_tool(path)):
                continue
            if digest is None:
                is_harmless = path in own.written or path in own.unharmed
                is_edited = not signature or self._is_newer(signature, is_own)
                digest = state.UNKNOWN if is_edited and not is_harmless else state.digest_of(path)
            watched.files[path] = (digest, is_own)
            if signature and state.is_settled(signature, self._start):
                watched.signatures[path] = signature
        for path in sorted(self._outputs):
            signature = state.signature_of(path)
            if signature:
                watched.files[path] = (state.digest_of(path), True)
                watched.signatures[path] = signature  # Only builds write it, and by renaming.
                watched.outputs.append(path)
        self._add_folders_to(watched)
        return watched

    def _is_newer(self, signature: state.Signature, is_own: bool) -> bool:
        """Whether a file has changed since the build started."""
        _, _, modified, changed = signature
        # uv gives an installed file a new change time whenever it links it into an environment.
        return self._start <= (changed if is_own else modified) <= time.time_ns()

    def _add_own_reads(self, own: OwnReads) -> None:
        for path in own.files:
            # Outside the project, a file that the build writes is a tool's cache or log.
            is_scratch = path in own.written and not self._is_own(path)
            is_derived = "__pycache__" in path or PACKAGE_PREFIX in path  # Python starts the hook.
            if os.path.isfile(path) and not is_scratch and not is_derived:
                self.add_files([path])
        for path in own.absent:
            if self._is_own(path) and "__pycache__" not in path and not os.path.exists(path):
                self.add_absent(path)
        for folder in own.listed:
            if self._is_own(folder):
                names = set(state.listing_of(folder, _ANY_ENDING))
                self._listings[folder] = _Listing(_ANY_ENDING, names)

    def _add_folders_to(self, watched: state.Watched) -> None:
        made = self._outputs | {os.path.dirname(path) for path in self._outputs}
        for path in sorted(made):
            folder, name = os.path.split(path)
            self._absent[folder].discard(name)
            listing = self._listings.get(folder)
            if listing and (os.path.isdir(path) or name.endswith(listing.endings)):
                listing.names.add(name)
        # setuptools makes this for a strict install, after the sources were listed.
        if self._root in self._listings and os.path.isdir(self._path("build")):
            self._listings[self._root].names.add("build")
        for folder in sorted(self._absent.keys() | self._listings.keys()):
            listing = self._listings.get(folder)
            absent = frozenset(self._absent[folder])
            if listing:
                watched.folders[folder] = (listing.endings, frozenset(listing.names), absent)
            else:
                watched.folders[folder] = (None, frozenset(), absent)
            signature = state.signature_of(folder)
            if signature and state.is_settled(signature, self._start):
                watched.signatures[folder] = signature

    def _add_digest(self, path: str, digest: str) -> None:
        earlier = self._digests.get(path)
        self._digests[path] = digest if earlier in (None, digest) else state.UNKNOWN

    def _list(self, folder: str, endings: tuple[str, ...]) -> None:
        if source_rule.is_generated_package(Path(folder)):
            return
        names = set()
        for name in state.listing_of(folder, endings):
            if not source_rule.is_generated_package(Path(folder, name)):
                names.add(name)
        self._listings[folder] = _Listing(endings, names)

    def _list_for_glob(self, pattern: str) -> None:
        """List each folder in which a new file or folder could give the glob another match."""
        if pattern.startswith("!") or has_placeholder(pattern):
            return
        for each in alternatives(pattern):
            endings = (*_LISTED_ENDINGS, ".py") if each.endswith(".py") else _LISTED_ENDINGS
            while glob.has_magic(each):
                each = os.path.dirname(each)
                for name in glob.glob(f"{each or '.'}/", root_dir=self._root, recursive=True):
                    self._list(self._path(name), endings)

    def _path(self, name: str | Path) -> str:
        # Not normalised: behind a link, `..` is another folder than it seems.
        return str(Path(self._root, name))

    def _is_own(self, path: str) -> bool:
        """Whether a path is the project's, and not that of a tool that is installed in it."""
        if not Path(path).is_relative_to(self._root):
            return False
        parts = Path(path).relative_to(self._root).parts
        names = [name for name in parts if name != ".."]
        return is_project_file(Path(*names))


def _real(name: str, stage: Stage) -> str | None:
    """Return the path that a name in the stage leads to, unless the build made that file itself."""
    path = stage.with_real_paths(name)
    if path.startswith(WORK_DIR):
        path = os.path.normpath(path)
    return None if path.startswith(WORK_DIR) else path


def _is_of_a_tool(path: str) -> bool:
    """Whether a file is part of a program. A binary is not out of date for a newer compiler."""
    if path.startswith(_SYSTEM_FOLDERS):
        return True
    if path.startswith(sysconfig.get_path("stdlib")) and "-packages" not in path:
        return True
    if ".so" not in os.path.basename(path) and not os.access(path, os.X_OK):
        return False
    with open(path, "rb") as stream:
        return stream.read(len(ELF_MAGIC)) == ELF_MAGIC and not path.endswith(".o")
