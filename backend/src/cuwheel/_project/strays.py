"""Find the files that look like sources, and that nothing compiles, includes or ships."""

import functools
import itertools
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from cuwheel._project import causes, other_uses
from cuwheel._project.included_files import Includes
from cuwheel._project.project import Project
from cuwheel._scan import source_rule
from cuwheel._settings.globs import is_excluded
from cuwheel.errors import ProjectError

# Folders of code that is not meant for the wheel, or that is somebody else's.
_ASIDE = re.compile(
    r"_*(?:(?:\w+_)?tests?|testing|test_?data|examples?|samples?|demos?|tutorials?|docs?"
    r"|bench(?:es|marks?)?|(?:third|3rd)[-_]?party|vendor(?:ed|s)?|extern(?:als?)?|deps|submodules"
    r"|subprojects)",
    re.I,
)
_MADE_BY_TOOLS = re.compile(
    r"_*(?:sk)?build(?:[-_.].*)?|cmake-build-.*|dist|node_modules|site-packages|__pycache__"
)
# A folder with one of these is an environment, a build folder or a project of its own.
_FOREIGN_FOLDER_SIGNS = re.compile(
    r"pyvenv\.cfg|conda-meta|CACHEDIR\.TAG|CMakeCache\.txt|\.git|pyproject\.toml|setup\.py"
    r"|(?i:LICEN[CS]E|COPYING)(?:[-.].*)?"
)
_MOST_ENTRIES = 2000
"""Read below each top-level folder outside the packages, so that a data set costs no time."""
_DEVICE_CODE = re.compile(r".*\.(?:cu|ptx|cubin|fatbin|ltoir|a|o|so(?:\.[\d.]+)?)", re.I)


def stray_sources(project: Project) -> list[Path]:
    """List the unused sources, in the packages and outside, by paths from the project's root."""
    root = project.root
    excluded = project.settings.exclude_sources
    built = set(project.layout.built_elsewhere)
    for_cmake: set[Path] = set()
    for each in project.on_all_platforms:
        built |= each.module_files
        for core in each.cmake_cores:
            for_cmake |= core.files
    # In a package, an unbuilt source is likelier to be a misnamed module than CMake's.
    for_cmake -= project.package_files
    strays = []
    for file in _candidates(project):
        is_known = file in built or file in for_cmake or is_excluded(file, excluded)
        if not is_known and not source_rule.is_cython_output(root / file):
            strays.append(file)
    # Each further look costs more, and most projects need none.
    if strays:
        data = project.layout.named_as_data(root)
        strays = [file for file in strays if file not in data or not _can_be_data(file)]
    if strays:
        included = _included_files(project, built)
        strays = [file for file in strays if file not in included]
    if strays:
        for_others = _with_other_uses(project, strays, built)
        strays = [file for file in strays if file not in for_others]
    return strays


def unbuilt_cuda(project: Project) -> list[Path]:
    """List the stray ``.cu`` files of a project that compiles nothing at all."""
    if project.layout.extensions or any(each.builds_binaries for each in project.on_all_platforms):
        return []
    return [file for file in stray_sources(project) if file.suffix.lower() == ".cu"]


def refuse_empty_wheel(project: Project, shipped: Iterable[str]) -> None:
    """Refuse a wheel that would hold nothing of the project's CUDA code, in any form."""
    unbuilt = unbuilt_cuda(project)
    if unbuilt and not any(_DEVICE_CODE.fullmatch(name) for name in shipped):
        raise ProjectError(
            f"the project has no module, so its wheel would hold nothing of "
            f"{causes.listing(unbuilt)}",
            "the warnings above say why; a .cu that is compiled at run time ships if it lies in a "
            "package, outside _cpp/, and [tool.setuptools.package-data] names it",
        )


def is_set_aside(folder_name: str) -> bool:
    """Whether a folder's name says that it is not meant for the wheel."""
    return _ASIDE.fullmatch(folder_name) is not None


def _with_other_uses(project: Project, strays: list[Path], built: set[Path]) -> set[Path]:
    """Return the strays that are programs, other languages' bindings, or built by other tools."""
    root = project.root
    # In a project that builds nothing, a source is far likelier to have been forgotten.
    builds_some = bool(built or project.cmake_cores)
    doubtful = []
    for file in strays:
        if source_rule.SOURCES_FOLDER in file.parts:
            continue
        if file in project.package_files and (source_rule.has_module_name(file) or not builds_some):
            continue
        doubtful.append(file)
    programs = {file for file in doubtful if other_uses.is_program(root / file)}
    doubtful = [file for file in doubtful if not other_uses.is_for_python(root / file)]
    outside = [file for file in doubtful if file not in project.package_files]
    found = programs | {file for file in outside if other_uses.is_named_for_another_use(file)}
    if not builds_some:
        return found

    # A stray in the folder of a built source gets its warning even if another tool builds it.
    in_use = {file.parent for file in built}
    apart = [file for file in outside if file.parent not in in_use]
    with_programs = {file.parent for file in programs}
    found.update(file for file in apart if file.parent in with_programs)
    for core in project.cmake_cores:
        apart += core.files.intersection(doubtful)
    return found | other_uses.built_by_others(root, apart)


def _included_files(project: Project, built: set[Path]) -> set[Path]:
    """Return all that the built files and the packages' headers may include."""
    starts = []
    for file in built | project.package_files:
        is_code = file in built or file.suffix in source_rule.HEADER_SUFFIXES
        if is_code and (project.root / file).is_file():
            starts.append(file)
    includes = Includes(project)
    includes.follow(starts)
    return includes.files


def _can_be_data(file: Path) -> bool:
    is_misspelt_module = source_rule.has_module_name(file) and not file.suffix.islower()
    return source_rule.SOURCES_FOLDER not in file.parts and not is_misspelt_module


def _own_folders(project: Project) -> set[Path]:
    """Return the folders that are the project's own whatever they are called or hold."""
    folders = set(project.packages.values())
    tops = {folder for folder in folders if folder.parent not in folders}
    # A wide search also takes tests/ and third_party/ for packages.
    aside = {folder for folder in tops if is_set_aside(folder.name)}
    if aside != tops:
        tops -= aside
    for module in project.modules:
        if module.by_rule:
            tops.add(module.file.parent)
    return _with_parents(tops)


def _with_parents(folders: set[Path]) -> set[Path]:
    """Return the folders, with each one on the way to them from the root."""
    found = {Path(), *folders}
    for folder in folders:
        found.update(folder.parents)
    return found


def _candidates(project: Project) -> Iterator[Path]:
    """Yield all that looks like a source, outside the folders that are set aside."""
    own = _own_folders(project)

    @functools.cache
    def is_aside(folder: Path) -> bool:
        if folder in own or source_rule.SOURCES_FOLDER in folder.parts:
            return False
        if is_set_aside(folder.name):
            return True
        return _is_foreign_folder(_entries(project.root / folder, _MOST_ENTRIES))

    inside = (file for file in project.package_files if source_rule.looks_like_source(file.name))
    for file in sorted({*inside, *_outside_packages(project)}):
        if not any(is_aside(folder) for folder in file.parents):
            yield file


def _outside_packages(project: Project) -> Iterator[Path]:
    """Yield the sources in every other folder, the packages that were left out among them."""
    packages = set(project.packages.values())
    ways = _with_parents(packages)
    for way in sorted(ways):
        if ".." in way.parts or source_rule.SOURCES_FOLDER in way.parts:
            continue
        for entry in _entries(project.root / way):
            path = way / entry.name
            if not entry.is_dir(follow_symlinks=False):
                if way not in packages and _is_source(entry):
                    yield path
            elif path not in ways:
                yield from _below(project.root, path)


def _below(root: Path, top: Path) -> Iterator[Path]:
    """Yield the sources in a folder and below it, the nearest first."""
    folders = deque([top])
    count = 0
    while folders and count < _MOST_ENTRIES:
        folder = folders.popleft()
        name = folder.name
        if name.startswith(".") or _MADE_BY_TOOLS.fullmatch(name) or is_set_aside(name):
            continue
        entries = _entries(root / folder, _MOST_ENTRIES)
        if _is_foreign_folder(entries):
            continue
        for entry in entries:
            if _is_source(entry):
                yield folder / entry.name
            elif entry.is_dir(follow_symlinks=False):
                folders.append(folder / entry.name)
        count += len(entries)


def _is_foreign_folder(entries: list[os.DirEntry[str]]) -> bool:
    """Whether a folder's entries show that it is not part of the project."""
    return any(_FOREIGN_FOLDER_SIGNS.fullmatch(entry.name) for entry in entries)


def _is_source(entry: os.DirEntry[str]) -> bool:
    return source_rule.looks_like_source(entry.name) and os.path.isfile(entry)


def _entries(folder: Path, most: int | None = None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(itertools.islice(entries, most), key=lambda entry: entry.name)
    except OSError:
        return []  # A folder that cannot be read holds nothing that could be built.
