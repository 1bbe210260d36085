"""Apply the source rule to a whole project."""

import glob
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from cuwheel._core import source_rule
from cuwheel._core.settings.configuration import nearest
from cuwheel._core.settings.model import Settings
from cuwheel._core.source_rule import Binding
from cuwheel._wheels.project.cython_source import read_cython_source
from cuwheel._wheels.project.packages import Packages
from cuwheel.errors import ProjectError


@dataclass(frozen=True)
class Module:
    """Paths are relative to the project's root."""

    name: str
    binding: Binding
    file: Path
    sources: tuple[Path, ...]
    include_dirs: tuple[Path, ...]

    @property
    def package(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def needs_nvcc(self) -> bool:
        return self.binding in (Binding.KERNELS, Binding.FUSED) or any(
            source.suffix == ".cu" for source in self.sources
        )


def find_modules(
    root: Path,
    packages: Packages,
    files: Mapping[str, list[Path]],
    settings: Settings,
    built_elsewhere: Collection[Path],
) -> list[Module]:
    candidates = [
        (f"{package}.{file.name.partition('.')[0]}", binding, file)
        for package, own in files.items()
        for file in own
        if file.parent == packages[package] and (binding := source_rule.binding_of(root / file))
    ]
    listed = {
        file: _listed_sources(root, name, binding, file, settings)
        for name, binding, file in candidates
    }
    taken = {source for file, sources in listed.items() for source in sources if source != file}
    modules: dict[str, Module] = {}
    for name, binding, file in candidates:
        if file in taken or file in built_elsewhere:
            continue
        _check_name(name, file, modules)
        by_rule = [path.relative_to(root) for path in source_rule.sources_of(root / file)]
        sources = tuple(path for path in dict.fromkeys(by_rule + listed[file]) if path != file)
        modules[name] = Module(name, binding, file, sources, _include_dirs(name, file, packages))
    for name in settings.modules.keys() - modules.keys():
        guess = nearest(name, modules)
        raise ProjectError(
            f'pyproject.toml: tool.cuwheel.modules."{name}": no such module',
            f"did you mean {guess}?" if guess else "give the module's whole dotted name",
        )
    return list(modules.values())


def _check_name(name: str, file: Path, modules: Mapping[str, Module]) -> None:
    if not name.rpartition(".")[2].isidentifier():
        raise ProjectError(f"{file}: Python cannot import this name", "use letters, digits and _")
    if other := modules.get(name):
        raise ProjectError(
            f"{other.file} and {file} would both be the module {name}",
            f"rename one, or move it into {source_rule.sources_folder_of(file)}/ to make it a source",
        )


def _listed_sources(
    root: Path, name: str, binding: Binding, file: Path, settings: Settings
) -> list[Path]:
    where = f'pyproject.toml: tool.cuwheel.modules."{name}".sources'
    patterns = [(pattern, where) for pattern in settings.options_for(name).sources]
    if binding is Binding.CYTHON:
        patterns += [(each, str(file)) for each in read_cython_source(root / file).options.sources]
    sources = []
    for pattern, origin in patterns:
        literal = (root / pattern).is_file()
        matches = (
            [pattern] if literal else sorted(glob.glob(pattern, root_dir=root, recursive=True))
        )
        found = [match for match in matches if match.endswith(source_rule.SOURCE_SUFFIXES)]
        if not found:
            raise ProjectError(
                f"{origin}: {pattern} matches no source", "paths start at the project's root"
            )
        sources += [Path(os.path.relpath(root / match, root)) for match in found]
    return sources


def _include_dirs(name: str, file: Path, packages: Packages) -> tuple[Path, ...]:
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
