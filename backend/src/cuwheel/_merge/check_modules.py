"""The checks of a merged wheel that concern modules outside packages."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping

from cuwheel._merge.packages import (
    init_files,
    is_surely_extension,
    module_name,
    outermost,
    parents,
)
from cuwheel._wheelfile.binaries.inspection import Binary
from cuwheel._wheelfile.binaries.misfits import find_misfits


def missing_modules(
    modules: Mapping[str, Mapping[int, str]], paths: Iterable[str]
) -> Iterator[str]:
    """Describe each build that a module's selector names, and that the wheel lacks."""
    present = set(map(module_name, paths))
    for module, folders in modules.items():
        parent, name = posixpath.split(module)
        for folder in folders.values():
            build = posixpath.normpath(posixpath.join(parent, folder, name))
            if build not in present:
                yield f"the module {build}, which {module}.py loads"


def missing_selectors(
    home: str, majors: Iterable[int], selected: Collection[str], paths: Collection[str]
) -> list[str]:
    """Describe each package and extension module in a home's trees that no import can reach."""
    trees = [f"{home}/cu{major}/" for major in majors]
    inside = {path.removeprefix(tree) for tree in trees for path in paths if path.startswith(tree)}
    packages = init_files(inside)
    wanted = {package: f"{package}/__init__.py" for package in outermost(packages)}
    for path in filter(is_surely_extension, inside):
        if (module := module_name(path)) and packages.keys().isdisjoint(parents(path)):
            wanted.setdefault(module, f"{module}.py")
    return sorted(f"the selector {file}" for name, file in wanted.items() if name not in selected)


def hiding_selectors(modules: Collection[str], paths: Iterable[str]) -> list[str]:
    """List the extension modules that Python would import in place of a selector."""
    return [path for path in paths if module_name(path) in modules and not path.endswith(".py")]


def unmerged_modules(
    binaries: Mapping[str, Binary], majors: Iterable[int], *packages: Collection[str]
) -> list[str]:
    """Describe each extension module outside the packages that does not suit every major."""
    folders = set[str]().union(*packages)
    loose = {
        path: binary
        for path, binary in binaries.items()
        if is_surely_extension(path) and folders.isdisjoint(parents(path))
    }
    misfits = {each.name: str(each) for major in majors for each in find_misfits(loose, major)}
    return list(misfits.values())
