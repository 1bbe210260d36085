"""All that a build reads from the project, which the sdist must therefore hold."""

import itertools
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cuwheel._project import shipping
from cuwheel._project.included_files import Includes, is_inside
from cuwheel._project.project import Project
from cuwheel._project.strays import unbuilt_cuda
from cuwheel._scan import source_rule
from cuwheel._scan.licences import is_licence, licences_above
from cuwheel._settings.flag_paths import PathRole, paths_in
from cuwheel._settings.model import BuildOptions
from cuwheel._wheelfile.binaries.elf import read_linkage

_HEADER_ENDINGS = (*shipping.INTERFACE_SUFFIXES, ".def", ".h++", ".icc", ".tcc", ".txx")
_TEMPLATE_ENDINGS = (".in", ".j2", ".jinja", ".jinja2", ".mako", ".template", ".tmpl", ".tpl")
_OPTIONS_FILE = re.compile(r"(?:--options-file|-optf)=?")
_LIBRARY = re.compile(r"(?:^|,)-l([^,]+)")
_SCRIPT_WORD = re.compile(r'[^\s(),"]+')


class SdistFiles:
    """What the sdist may need, and what it cannot hold. Paths start at the project's root.

    With ``certain`` it is only what every build reads, without what a build is merely likely to.
    ``generated_includes`` are the names that generated sources include.
    """

    def __init__(
        self,
        project: Project,
        pyproject: Mapping[str, Any],
        has_script: bool,
        certain: bool = False,
        generated_includes: Collection[str] = (),
    ) -> None:
        self._root = root = project.root
        self._includes = Includes(project, certain)
        self._header_folders: set[Path] = set()
        self._library_folders: set[Path] = set()
        self._libraries: set[str] = set()
        self._forced = set(generated_includes)
        """Names that may be included though no source says so, as by ``-include``."""
        self._needed_folders: set[Path] = set()
        self.files: set[Path] = set()
        self.other_folders: set[Path] = set()
        """Named by a flag, for a use that cuwheel does not know."""
        self.outside: set[str] = set()

        theirs = [file for file in project.layout.built_elsewhere if (root / file).is_file()]
        sources = {file for file in theirs if self._accepts(file)}
        for package in project.packages.values():
            self._accepts(package)  # Only to note a package that lies outside.
        for each in project.on_all_platforms:
            sources.update(file for file in each.module_files if self._accepts(file))
            self._add_platform(each, certain)
        self._add_flags(project.settings.launcher[:1])
        self._add_libraries()
        self.included = self._follow(sources)
        """What the sources and the flags lead to."""
        self.files |= sources | self.included
        if not certain:
            self._add_nearby_code(project, sources, has_script)
            # So that a build from the sdist refuses an empty wheel, as one from the tree does.
            self.files.update(unbuilt_cuda(project))
            self.files.update(_backend_files(root, pyproject.get("build-system", {})))
        self.files = {Path(os.path.normpath(file)) for file in self.files}
        if not certain:
            inside = [file for file in self.files if is_inside(file)]
            self.files |= licences_above(root, inside)
        for name, user in self._includes.outside.items():
            self.outside.add(f"{name} (in {user})")

    @property
    def folders(self) -> set[Path]:
        """The folders that must exist, even if the sdist holds no file in them."""
        named = self._header_folders | self._library_folders | self._includes.folders
        return {folder for folder in named | self._needed_folders if is_inside(folder)}

    def _accepts(self, path: str | Path) -> bool:
        """Whether the sdist can hold a path. One that it cannot is noted."""
        if not is_inside(path):
            self.outside.add(str(path))
        return is_inside(path)

    def _add_platform(self, project: Project, certain: bool) -> None:
        """Take what the settings name for one system and machine."""
        # A package may hold nothing but a binary whose sources lie elsewhere.
        owners = {module.package for module in project.compiled}
        owners.update(core.package for core in project.cmake_cores)
        for name in owners & project.packages.keys():
            self._needed_folders.add(project.packages[name])
        for options in project.all_options():
            self._add_options(options)
        for core in project.cmake_cores:
            if not self._accepts(core.source):
                continue
            if certain:
                self.files.add(core.source / "CMakeLists.txt")
            else:
                self.files.update(file for file in core.files if is_inside(file))
                self._needed_folders |= core.folders
        if not certain:
            for settings in project.all_settings:
                for command in settings.generate:
                    self._add_generator(command)

    def _add_options(self, options: BuildOptions) -> None:
        for pattern in options.sources:
            if os.path.isabs(pattern):  # The others are known by their matches.
                self.outside.add(pattern)
        for folder in options.include_dirs:
            self._add_folder(folder, PathRole.HEADER_FOLDER)
        for folder in options.library_dirs:
            self._add_folder(folder, PathRole.LIBRARY_FOLDER)
        self._libraries.update(options.libraries)
        for flags in (options.cxx_flags, options.c_flags, options.nvcc_flags, options.link_flags):
            self._add_flags(flags)

    def _add_folder(self, name: str, role: PathRole) -> None:
        if not self._accepts(name) or not os.path.isdir(self._root / name):
            return
        if role is PathRole.HEADER_FOLDER:
            self._header_folders.add(Path(name))
            self._includes.search(Path(name))
        else:
            self._library_folders.add(Path(name))

    def _add_flags(self, flags: Sequence[str]) -> None:
        """Take what the flags name, and what their response files name in turn."""
        flags = list(_with_options_files_as_response_files(flags))
        self._includes.note_flags(flags)
        joined = ",".join(flags).replace("-l,", "-l")  # So that `-l m` and `-Wl,-lm` read as `-lm`.
        self._libraries.update(_LIBRARY.findall(joined))
        for found in paths_in(flags):
            path = self._root / found.path
            before_path = flags[found.flag][: found.start]
            if found.role is not PathRole.OTHER:
                self._add_folder(found.path, found.role)
            elif not os.path.exists(path):
                self._forced.add(found.path)  # -include also searches the include path.
            elif not self._accepts(found.path) or Path(found.path) in self.files:
                continue
            elif path.is_dir():
                self.other_folders.add(Path(os.path.normpath(found.path)))
            elif before_path.endswith("@"):
                self.files.add(Path(found.path))
                self._add_flags(_words_in(path))
            else:
                self._add_input(Path(found.path))

    def _add_generator(self, command: Sequence[str]) -> None:
        """Take the files that a command names, with the scripts and templates around them."""
        for name in paths_in_command(command):
            if not name or not os.path.exists(self._root / name) or not self._accepts(name):
                continue
            path = Path(os.path.normpath(name))
            folder = path
            if (self._root / path).is_file():
                self.files.add(path)
                folder = path.parent
            for file in _files_in(self._root, folder):
                if file.suffix in (".py", *_TEMPLATE_ENDINGS):
                    self.files.add(file)

    def _add_libraries(self) -> None:
        for folder in self._library_folders:
            for name in self._libraries:
                for file in sorted((self._root / folder).iterdir()):
                    if file.is_file() and _is_library(file.name, name):
                        self._add_input(folder / file.name)

    def _add_input(self, file: Path) -> None:
        """Take a file that a tool is given. A library, a thin archive or a script names more."""
        self.files.add(file)
        for name in _libraries_needed_by(self._root / file):
            for folder in (file.parent, *self._library_folders):
                other = folder / name
                if other not in self.files and is_inside(other) and (self._root / other).is_file():
                    self._add_input(other)
        with (self._root / file).open("rb") as stream:
            start = stream.read(2**20)
        is_thin = start.startswith(b"!<thin>")
        if b"\0" in start and not is_thin:
            return
        self._forced.add(str(file))
        if is_thin or re.search(rb"\b(?:INPUT|GROUP|INCLUDE)\b", start):
            for word in _SCRIPT_WORD.findall(os.fsdecode(start.replace(b"\0", b" "))):
                for folder in (Path(), file.parent, *self._library_folders):
                    other = Path(os.path.normpath(folder / word))
                    is_new = other not in self.files and os.path.isfile(self._root / other)
                    if is_new and self._accepts(other):
                        self._add_input(other)

    def _follow(self, sources: set[Path]) -> set[Path]:
        """Return what the sources include, with the files that flags include in them."""
        starts = set(sources)
        for name in self._forced:
            starts.update(self._includes.find(name, Path("pyproject.toml"), from_root=True))
        self._includes.follow(starts)
        return self._included_files()

    def _included_files(self) -> set[Path]:
        return {file for file in self._includes.files if not _is_rewritten(file)}

    def _add_nearby_code(self, project: Project, sources: set[Path], has_script: bool) -> None:
        """Take the other headers and sources, and of the other files only those that they name."""
        nearby = set(project.package_files)
        # A listed source outside the packages usually includes the headers that lie beside it.
        for folder in {file.parent for file in sources - nearby} | self._header_folders:
            nearby.update(_files_in(self._root, folder))
        nearby = {file for file in nearby if is_inside(file)}
        nearby = {file for file in nearby if not shipping.is_build_product(file)}
        code = set()
        for file in nearby:
            is_own_source = file in project.package_files and shipping.is_source(file)
            if is_own_source or _is_header(file):
                code.add(file)
            if is_licence(file):
                self.files.add(file)
        includes = self._includes
        includes.follow(code)
        includes.follow(file for file in nearby - includes.files if includes.may_be_computed(file))
        self.files.update(self._included_files())
        if has_script:  # Its commands do not run now, and may make sources from these.
            for file in nearby:
                if source_rule.SOURCES_FOLDER in file.parts or file.suffix in _TEMPLATE_ENDINGS:
                    self.files.add(file)


def paths_in_command(command: Sequence[str]) -> list[str]:
    """List the words of a generator's command that may be paths, with the modules after -m."""
    names = []
    for word in command:
        names.append(word.rpartition("=")[2] if word.startswith("-") else word)
    for flag, module in itertools.pairwise(command):
        if flag == "-m":
            path = module.replace(".", "/")
            names += [path, f"{path}.py"]
    return names


def _libraries_needed_by(file: Path) -> Sequence[str]:
    with file.open("rb") as stream:

        def read_at(offset: int, size: int) -> bytes:
            stream.seek(offset)
            return stream.read(size)

        linkage = read_linkage(read_at)
    return linkage.needed if linkage else ()


def _is_header(file: Path) -> bool:
    return file.suffix.lower() in _HEADER_ENDINGS or file.name.endswith((".pxd.in", ".pxi.in"))


def _is_library(file_name: str, linked_name: str) -> bool:
    if linked_name.startswith(":"):
        return file_name == linked_name[1:]
    endings = r"\.(?:a|so|dylib|lib)(?:\.\d+)*"
    return re.fullmatch(f"lib{re.escape(linked_name)}{endings}", file_name) is not None


def _is_rewritten(file: Path) -> bool:
    """Whether this is a header of Cython's, of which each build writes its own."""
    return file.suffix == ".h" and source_rule.is_cython_output(file)


def _files_in(root: Path, folder: Path) -> Iterator[Path]:
    if (root / folder).resolve() == root.resolve():
        # Below the root lie virtual environments and build folders.
        for file in root.glob("[!.]*"):
            if file.is_file():
                yield Path(file.name)
    else:
        for file in source_rule.files_below(root / folder):
            yield Path(os.path.relpath(file, root))


def _with_options_files_as_response_files(flags: Sequence[str]) -> Iterator[str]:
    """Yield the flags, with nvcc's ``--options-file a,b`` written as gcc's ``@a @b``."""
    rest = iter(flags)
    for flag in rest:
        option = _OPTIONS_FILE.match(flag)
        if option:
            names = flag[option.end() :] or next(rest, "")
            for name in names.split(","):
                yield f"@{name}"
        else:
            yield flag


def _words_in(response_file: Path) -> list[str]:
    text = os.fsdecode(response_file.read_bytes())
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _backend_files(root: Path, build_system: Mapping[str, Any]) -> Iterator[Path]:
    top = build_system.get("build-backend", "").partition(":")[0].partition(".")[0]
    for entry in build_system.get("backend-path", ()):
        if not is_inside(entry):
            continue
        folder = Path(os.path.normpath(entry))
        if folder == Path():
            if (root / f"{top}.py").exists():
                yield Path(f"{top}.py")
            folder /= top
        if (root / folder).is_dir():
            for file in _files_in(root, folder):
                if not file.parent.name.endswith(".egg-info"):
                    yield file
