"""Find a project's own shared libraries, in an order in which they can be linked."""

from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from cuwheel._bindings import translator_of
from cuwheel._bindings.binding import Module
from cuwheel._bindings.shared_library import SharedLibrary, library_path
from cuwheel._project.layout import ProjectLayout
from cuwheel._project.modules import include_dirs_of, missing_package
from cuwheel._project.source_patterns import listed_sources
from cuwheel._settings.model import Settings
from cuwheel._settings.tables import TOP, nearest
from cuwheel.errors import ProjectError

_TYPO_LIKENESS = 0.8


def find_libraries(
    root: Path, layout: ProjectLayout, settings: Settings
) -> tuple[list[Module], list[ProjectError]]:
    """List each library after those that it links, and errors for what is absent."""
    libraries, absent = [], []
    for name in _in_linking_order(settings):
        table = settings.shared_libraries[name]
        key = _key(name)
        if not table.sources:
            raise ProjectError(f"{key}: it has no `sources`", "list them, as in csrc/**/*.cu")
        package = name.rpartition(".")[0]
        nearby = layout.packages.get(package, layout.top_level) / name
        sources, unmatched = listed_sources(root, table.sources, f"{key}.sources", nearby, settings)
        absent += unmatched
        if not sources and not unmatched and not settings.sources_vary:
            raise ProjectError(f"{key}.sources: all of them are excluded")
        if not sources:
            continue
        for source in sources:
            if translator_of(source):
                raise ProjectError(
                    f"{key}.sources: {source} makes a module", "put it under `modules`"
                )
        file, *others = dict.fromkeys(sources)
        folders = include_dirs_of(package, layout.packages, None)
        library = Module(
            name, SharedLibrary, file, tuple(others), folders, key, table, by_rule=False
        )
        error = missing_package(root, layout, library)
        if error:
            absent.append(error)
        else:
            libraries.append(library)
    return libraries, absent


def check_library_names(settings: Settings, layout: ProjectLayout, modules: list[Module]) -> None:
    """Refuse a name in ``libraries`` that can only be meant as one of the project's own."""
    own = settings.shared_libraries
    importable = {module.name for module in modules if not module.binding.is_library}
    tables = {TOP: settings.options}
    for module in modules:
        tables[module.key] = module.table
    for key, table in tables.items():
        for name in table.libraries:
            # A module at the top level may well be named after the library that it wraps.
            if name in importable and "." in name and name not in own:
                raise ProjectError(
                    f"{key}.libraries: {name} is a module, and no module can link another",
                    'move the code that they share under [tool.cuwheel.shared-libraries."'
                    f'{name.rpartition(".")[0]}.core"], and name that in the `libraries` of both',
                )
            if not own or settings.cmake:  # Only its build shows which libraries CMake makes.
                continue
            guess = nearest(name, own, _TYPO_LIKENESS) if "." in name else None
            if name not in own and (guess or name.rpartition(".")[0] in layout.packages):
                raise ProjectError(
                    f"{key}.libraries: there is no shared library {name}",
                    f"did you mean {guess}?" if guess else f"there are {', '.join(own)}",
                )
    for name in own:
        for module in modules:
            if not module.binding.is_library and f"{module.path}.so" == library_path(name):
                raise ProjectError(
                    f"{_key(name)}: its file {library_path(name)} is also a name of the module "
                    f"{module.name}",
                    "rename one",
                )


def _in_linking_order(settings: Settings) -> list[str]:
    tables = settings.shared_libraries
    links = {}
    for name in sorted(tables):
        links[name] = [other for other in tables[name].libraries if other in tables]
    try:
        return list(TopologicalSorter(links).static_order())
    except CycleError as error:
        _, cycle = error.args
        circle = list(reversed(cycle))  # graphlib lists each library before the one that links it.
        raise ProjectError(
            f"{_key(circle[0])}.libraries: these link in a circle: {' -> '.join(circle)}",
            "move what they share into one library",
        ) from None


def _key(name: str) -> str:
    return f'{TOP}.shared-libraries."{name}"'
