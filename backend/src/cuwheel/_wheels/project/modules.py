"""Apply the source rule to a whole project."""

import glob
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from cuwheel._core import source_rule
from cuwheel._core.settings.model import Settings
from cuwheel._wheels.binding import Binding, Module
from cuwheel._wheels.bindings import binding_of
from cuwheel._wheels.project import causes
from cuwheel._wheels.project.layout import Packages, ProjectLayout
from cuwheel.errors import ProjectError


def extension_sources(path_to_module_file: str | os.PathLike[str]) -> list[str]:
    """Return a module's own file, then its other sources from the ``_cpp/`` folder beside it.

    For ``_<stem>.pyx`` those are all the sources below ``_cpp/<stem>/``, sorted; where there are
    none, ``_cpp/<stem>.cpp`` and ``_cpp/<stem>.cu`` if they exist.
    """
    file = Path(path_to_module_file)
    if not file.is_file():
        raise ProjectError(f"{file}: no such file")
    if binding_of(file) is None:
        raise ProjectError(
            f"{file} is not a module",
            "a module is <name>.pyx, _<stem>.cpp, _<stem>.cu or _<stem>.fuse.py",
        )
    return [str(path) for path in (file, *source_rule.sources_of(file))]


def find_modules(
    root: Path, layout: ProjectLayout, files: Mapping[str, list[Path]], settings: Settings
) -> tuple[list[Module], list[ProjectError]]:
    """List the modules in the packages with their sources, and errors for what is absent."""
    packages = layout.packages
    candidates = []
    absent: list[ProjectError] = []
    for package, own in files.items():
        for file in own:
            if file.parent == packages[package] and (binding := binding_of(root / file)):
                name = f"{package}.{file.name.partition('.')[0]}"
                listed, unmatched = _listed_sources(root, name, binding, file, settings)
                absent += unmatched
                folders = _include_dirs(name, file, packages)
                candidates.append(Module(name, binding, file, tuple(listed), folders))
    taken = {source for each in candidates for source in each.sources if source != each.file}
    modules: dict[str, Module] = {}
    for module in candidates:
        if module.file in taken or module.file in layout.built_elsewhere:
            continue
        _check_name(module.name, module.file, modules)
        try:
            by_rule = source_rule.sources_of(root / module.file)
        except ProjectError as error:
            by_rule = []
            absent.append(error)
        sources = dict.fromkeys([*(path.relative_to(root) for path in by_rule), *module.sources])
        sources.pop(module.file, None)
        modules[module.name] = replace(module, sources=tuple(sources))
    for name in sorted(settings.modules.keys() - modules.keys()):
        message = f'pyproject.toml: tool.cuwheel.modules."{name}": no such module'
        absent.append(ProjectError(message, causes.why_no_module(root, layout, name, modules)))
    return list(modules.values()), absent


def _check_name(name: str, file: Path, modules: Mapping[str, Module]) -> None:
    if not name.rpartition(".")[2].isidentifier():
        raise ProjectError(f"{file}: Python cannot import this name", "use letters, digits and _")
    if other := modules.get(name):
        folder = source_rule.sources_folder_of(file)
        raise ProjectError(
            f"{other.file} and {file} would both be the module {name}",
            f"rename one, or move it into {folder}/ to make it a source",
        )


def _listed_sources(
    root: Path, name: str, binding: type[Binding], file: Path, settings: Settings
) -> tuple[list[Path], list[ProjectError]]:
    """Find the sources that the settings or the module's file name, and the patterns with none."""
    where = f'pyproject.toml: tool.cuwheel.modules."{name}".sources'
    patterns = [(pattern, where) for pattern in settings.options_for(name).sources]
    patterns += [(pattern, str(file)) for pattern in binding.options_in(root / file).sources]
    sources, unmatched = [], []
    for pattern, origin in patterns:
        if (root / pattern).is_file():  # Its name may hold a glob's characters.
            matches = [pattern]
        else:
            matches = sorted(glob.glob(pattern, root_dir=root, recursive=True))
        found = [match for match in matches if match.endswith(source_rule.SOURCE_SUFFIXES)]
        if not found:
            cause = causes.why_no_source(root, pattern, matches, file)
            unmatched.append(ProjectError(f"{origin}: {pattern} matches no source", cause))
        sources += [Path(os.path.relpath(root / match, root)) for match in found]
    return sources, unmatched


def _include_dirs(name: str, file: Path, packages: Packages) -> tuple[Path, ...]:
    """List the folders that the source rule puts on a module's include path."""
    own = file.parent
    folders = [
        own,
        own / source_rule.SOURCES_FOLDER,
        source_rule.sources_folder_of(file),
        own / "_include",
    ]
    package = name.rpartition(".")[0]
    while package := package.rpartition(".")[0]:
        if parent := packages.get(package):
            folders += [parent, parent / source_rule.SOURCES_FOLDER, parent / "_include"]
    return tuple(folders)
