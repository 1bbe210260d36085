"""Warnings about what a build would otherwise pass over in silence."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from cuwheel._core import source_rule
from cuwheel._core.settings.configuration import nearest
from cuwheel._wheels.binding import Module
from cuwheel._wheels.bindings import binding_of
from cuwheel._wheels.project.project import Project

_DEFINES_MODULE = re.compile(rb"PYBIND11_MODULE\s*\(|\bPyInit_\w")
_LEFT_OUT_ON_PURPOSE = ("test", "example", "bench")


def project_warnings(project: Project) -> Iterator[str]:
    """Yield a warning for each file or setting that seems to have no effect."""
    yield from project.configuration.misspellings
    yield from project.configuration.notices
    for package, files in project.files.items():
        yield from _unused_files(project, package, files)
        yield from _unlisted_subpackages(project, project.packages[package])
    settings = project.configuration.settings()
    for options in (settings.options, *settings.modules.values()):
        for folder in (*options.include_dirs, *options.library_dirs):
            if not (project.root / folder).is_dir():
                yield f"the settings name {folder}, which is no folder below {project.root}"
    if not project.modules and not project.built_elsewhere:
        yield (
            "no module was found: a module is _<stem>.pyx, _<stem>.cpp or _<stem>.cu inside one "
            f"of the packages, which are {', '.join(project.files) or 'none'}"
        )


def _unused_files(project: Project, package: str, files: list[Path]) -> Iterator[str]:
    folder = project.packages[package]
    stems = {source_rule.stem_of(m.file): m for m in project.modules if m.package == package}
    unclaimed: dict[Path, None] = {}
    for file in files:
        if file in project.module_files or file in project.built_elsewhere:
            continue
        parts = file.relative_to(folder).parts
        is_source = file.suffix.lower() in source_rule.SOURCE_SUFFIXES
        if file.suffix == ".gch":
            yield f"gcc reads {file} in place of its header, whatever you edit; delete it"
        elif file.suffix == ".pyx":
            yield f"{file} is not built: its folder is not one of the project's packages"
        elif is_source and parts[0] == source_rule.SOURCES_FOLDER:
            if file.suffix in source_rule.SOURCE_SUFFIXES:
                unclaimed[folder.joinpath(*parts[:2])] = None
            else:
                yield f"{file} is not compiled: write its ending in lower case"
        elif is_source and _is_misnamed_module(project.root / file):
            stem = source_rule.stem_of(file)
            yield f"{file} is not built: name it _{stem}.cpp to make it a module"
        elif is_source and "cpp" in file.parts:
            yield f"{file} is not compiled: the folder of sources is _cpp, with an underscore"
    for entry in unclaimed:
        yield _unclaimed(entry, stems)


def _is_misnamed_module(file: Path) -> bool:
    return (
        not source_rule.is_cython_output(file)
        and _DEFINES_MODULE.search(file.read_bytes()) is not None
    )


def _unclaimed(entry: Path, stems: Mapping[str, Module]) -> str:
    """Say why a file or folder in ``_cpp/`` is not compiled."""
    stem = entry.name.partition(".")[0]
    if module := stems.get(stem):
        folder = source_rule.sources_folder_of(module.file)
        if any(folder in source.parents for source in module.sources):
            return f"{entry} is unused, because {folder}/ holds the sources of {module.name}"
        return f"{entry} is unused: a single source ends in .cpp or .cu; move it into {folder}/"
    if guess := nearest(stem.lstrip("_").lower(), stems):
        advice = f"the nearest module is {stems[guess].name}, with _cpp/{guess}{entry.suffix}"
    else:
        advice = f"its module would be _{stem}.pyx or _{stem}.cpp"
    return f"no module claims {entry}, so it is not compiled; {advice}"


def _unlisted_subpackages(project: Project, folder: Path) -> Iterator[str]:
    for entry in os.scandir(project.root / folder):
        inner = folder / entry.name
        if (
            os.path.exists(f"{entry.path}/__init__.py")
            and inner not in project.packages.values()
            and not entry.name.lstrip("_").startswith(_LEFT_OUT_ON_PURPOSE)
            and any(map(binding_of, source_rule.files_below(Path(entry.path))))
        ):
            yield f"the modules in {inner}/ are not built: it is not one of the packages"
