"""Find a project's modules: by the source rule, and by the tables that name their sources."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from cuwheel._bindings import binding_of, translator_of
from cuwheel._bindings.binding import Binding, Module
from cuwheel._bindings.c_api import CApi
from cuwheel._bindings.cython import Cython
from cuwheel._bindings.kernels import Kernels
from cuwheel._bindings.placeholders import has_placeholder
from cuwheel._project import causes
from cuwheel._project.choose_binding import no_binding_error, with_binding
from cuwheel._project.layout import Packages, ProjectLayout
from cuwheel._project.source_patterns import exclusions, listed_sources
from cuwheel._scan import source_rule
from cuwheel._settings.globs import is_excluded
from cuwheel._settings.model import BuildOptions, Settings
from cuwheel._settings.tables import TOP, nearest
from cuwheel.errors import ProjectError

_TYPO_LIKENESS = 0.85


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
    """List the modules with their sources, and errors for what is absent."""
    finder = _Finder(root, layout, settings)
    return finder.find(files), finder.absent


def include_dirs_of(package: str, packages: Packages, rule_file: Path | None) -> tuple[Path, ...]:
    """List the folders that the source rule puts on the include path of a package's target."""
    folders: list[Path] = []
    while package:
        if package in packages:
            folder = packages[package]
            is_innermost = not folders
            folders += [folder, folder / source_rule.SOURCES_FOLDER]
            if rule_file and is_innermost:
                folders.append(source_rule.sources_folder_of(rule_file))
            folders.append(folder / "_include")
        package = package.rpartition(".")[0]
    return tuple(folders)


def missing_package(root: Path, layout: ProjectLayout, target: Module) -> ProjectError | None:
    """Return the error for a target whose name leads into none of the project's packages."""
    # A library is not imported, so it may be libmy-core.so.
    name = re.sub(r"[\w+-]+$", "x", target.name) if target.binding.is_library else target.name
    if not all(part.isidentifier() for part in name.split(".")):
        raise ProjectError(
            f"{target.key}: Python cannot import this name", "use letters, digits and _, and dots"
        )
    if not target.package or target.package in layout.packages:
        return None
    cause = causes.why_no_package(root, layout, target.package)
    return ProjectError(f"{target.key}: there is no package {target.package}", cause)


class _Finder:
    def __init__(self, root: Path, layout: ProjectLayout, settings: Settings) -> None:
        self._root = root
        self._layout = layout
        self._settings = settings
        self._modules: dict[str, Module] = {}
        self._lacking_sources: set[str] = set()
        """The names of the tables with a pattern that matches no source."""
        self._excluded: set[str] = set()
        """The names of the modules of which ``exclude-sources`` leaves nothing."""
        self.absent: list[ProjectError] = []

    def find(self, files: Mapping[str, list[Path]]) -> list[Module]:
        """Return the rule's modules, then the named ones."""
        tables = self._settings.modules
        candidates = list(self._by_rule(files))
        counts = Counter(module.name for module in candidates)
        named: dict[str, Module] = {}
        for name in sorted(tables.keys() - counts.keys()):
            of_table = self._by_table(name)
            if of_table is not None:
                named[name] = of_table
        taken = self._listed_as_sources([*candidates, *named.values()])
        for module in candidates:
            is_rival = counts[module.name] > 1
            is_declared = bool(module.table.sources or module.table.binding) and not is_rival
            is_taken = module.file in taken and not is_declared
            if not is_taken and module.file not in self._layout.built_elsewhere:
                self._add_by_rule(module)
        for module in named.values():
            self._add_by_table(module)
        accounted_for = self._modules.keys() | named.keys() | self._lacking_sources
        if self._settings.sources_vary:  # Their tables are for other majors or machines.
            accounted_for |= self._excluded
        for name in sorted(tables.keys() - accounted_for):
            if name in self._layout.extensions:
                raise ProjectError(
                    f"{_key(name)}: setuptools is told to build {name} too",
                    "delete that extension from setup.py or `ext-modules`, or delete this table",
                )
            cause = causes.why_no_module(self._root, self._layout, name, self._modules)
            self.absent.append(ProjectError(f"{_key(name)}: no such module", cause))
        self._add_shared_utility()
        return list(self._modules.values())

    def _by_rule(self, files: Mapping[str, list[Path]]) -> Iterator[Module]:
        for package, own in files.items():
            for file in own:
                if file.parent != self._layout.packages[package]:
                    continue
                binding = binding_of(self._root / file)
                if binding is None:
                    continue
                stem = file.name.partition(".")[0]
                name = package if stem == "__init__" else f"{package}.{stem}"
                if is_excluded(file, self._settings.exclude_sources):
                    self._excluded.add(name)
                else:
                    listed = self._listed(name, file)
                    yield self._module(name, binding, [file, *listed], by_rule=True)

    def _by_table(self, name: str) -> Module | None:
        package, _, leaf = name.rpartition(".")
        folder = self._layout.packages.get(package, self._layout.top_level)
        is_for_other_builds = self._settings.sources_vary and name in self._excluded
        if name in self._layout.extensions or is_for_other_builds:
            return None
        listed = self._listed(name, folder / leaf)
        plain_python = folder / f"{leaf}.py"
        is_cython = (self._settings.modules[name].binding or "").lower() == Cython.name
        translated = [file for file in listed if translator_of(file)]
        if is_cython and not translated and (self._root / plain_python).is_file():
            translated.append(plain_python)
        if not translated and not listed:
            if self._settings.modules[name].sources:
                self._excluded.add(name)
            return None
        own = translated[0] if translated else listed[0]
        if not has_placeholder(own):
            listed += self._named_in(own)
        return self._module(name, CApi, [own, *listed], by_rule=False)

    def _listed(self, name: str, file: Path) -> list[Path]:
        """Find the sources that a module's table names, and those that its own file does."""
        patterns = self._settings.options_for(name).sources
        sources, unmatched = listed_sources(
            self._root, patterns, f"{_key(name)}.sources", file, self._settings
        )
        if unmatched:
            self.absent += unmatched
            self._lacking_sources.add(name)
        return sources + self._named_in(file)

    def _named_in(self, file: Path) -> list[Path]:
        """Find the sources that a file in a binding's own language names."""
        row = translator_of(file)
        if row is None:
            return []
        patterns = row.options_in(self._root / file).sources
        sources, unmatched = listed_sources(self._root, patterns, str(file), file, self._settings)
        remedy = "that is from its `# distutils: sources`; `exclude-sources` can name it"
        for error in unmatched:
            self.absent.append(ProjectError(error.message, error.hint or remedy))
        return sources

    def _module(
        self, name: str, binding: type[Binding], files: list[Path], by_rule: bool
    ) -> Module:
        file, *others = dict.fromkeys(files)
        table = self._settings.modules.get(name, BuildOptions())
        module = Module(name, binding, file, tuple(others), (), _key(name), table, by_rule)
        folders = include_dirs_of(module.package, self._layout.packages, file if by_rule else None)
        return replace(module, include_dirs=folders)

    def _listed_as_sources(self, modules: list[Module]) -> set[Path]:
        """Return the files that the rule makes no module of, since a list of sources has them."""
        taken: set[Path] = set()
        for module in modules:
            listed = module.sources if module.by_rule else module.files
            for file in listed:
                # A module for the CPU may be made of the very file of the one for the GPU.
                if not (file.suffix == ".cu" and module.table.cu_as_cpp):
                    taken.add(file)
        for name, table in self._settings.shared_libraries.items():
            sources, _ = listed_sources(self._root, table.sources, name, Path(name), self._settings)
            taken.update(sources)
        return taken

    def _add_by_rule(self, module: Module) -> None:
        file = module.file
        if not module.name.rpartition(".")[2].isidentifier():
            raise ProjectError(
                f"{file}: Python cannot import this name", "use letters, digits and _"
            )
        if module.name in self._modules:
            other = self._modules[module.name]
            raise ProjectError(
                f"{other.file} and {file} would both be the module {module.name}",
                f"rename one, or move it into {source_rule.sources_folder_of(file)}/ to make it "
                "a source",
            )
        try:
            by_rule = source_rule.sources_of(self._root / file)
        except ProjectError as error:
            by_rule = []
            self.absent.append(error)
        by_rule = [source.relative_to(self._root) for source in by_rule]
        excluded = exclusions(module.table.sources, self._settings)
        sources = []
        for source in dict.fromkeys([*by_rule, *module.sources]):
            if not is_excluded(source, excluded):
                sources.append(source)
        module = replace(module, sources=tuple(sources))
        bound = with_binding(module, self._root.joinpath, self._settings)
        self._modules[module.name] = bound or module

    def _add_by_table(self, module: Module) -> None:
        bound = with_binding(module, self._root.joinpath, self._settings)
        error = missing_package(self._root, self._layout, bound or module)
        # Bare kernels prove no module, so they may be the sources of one whose name is misspelt.
        if bound is None or (bound.binding is Kernels and not module.table.binding):
            guess = self._rule_module_meant(module.name)
            if guess:
                self.absent.append(no_binding_error(module, guess))
                return
        if bound is None:
            self.absent.append(error or no_binding_error(module))
            return
        if error:
            self.absent.append(error)
        elif bound.name in self._layout.packages and bound.package != bound.name:
            raise ProjectError(
                f"{bound.key}: the package {self._layout.packages[bound.name]}/ has this name too",
                f"name the module {bound.name}._something, or make its file __init__.pyx",
            )
        else:
            self._modules[bound.name] = bound

    def _rule_module_meant(self, name: str) -> str | None:
        """Return the rule's module of which a table's name seems a misspelling."""
        by_rule = [module.name for module in self._modules.values() if module.by_rule]
        without_table = set(by_rule) - self._settings.modules.keys()
        return causes.name_meant(name, by_rule) or nearest(name, without_table, _TYPO_LIKENESS)

    def _add_shared_utility(self) -> None:
        name = self._settings.cython_shared_utility
        key = f"{TOP}.cython-shared-utility"
        if name is None or not any(each.binding is Cython for each in self._modules.values()):
            return
        if name in self._modules or name in self._layout.packages:
            raise ProjectError(f"{key}: {name} exists already", "give a new name; Cython writes it")
        file = Path("pyproject.toml")  # It has no source, so the file with the setting stands in.
        module = Module(name, Cython, file, (), (), key, BuildOptions(), by_rule=False)
        error = missing_package(self._root, self._layout, module)
        if error:
            raise error
        self._modules[name] = module


def _key(name: str) -> str:
    return f'{TOP}.modules."{name}"'
