"""Find the packages among a wheel's paths. A package is given as its folder: ``cuda/core``."""

import re
from collections.abc import Collection, Iterable, Iterator

from cuwheel._wheelfile.merged_package import folder_major, folders_in_header, is_init
from cuwheel._wheelfile.wheel import Wheel

# Python's own endings for an extension module: with an ABI tag, or without.
_EXTENSION = re.compile(r"([^.]+)(\.(?:cpython-|pypy|graalpy|abi3|cp3)[^.]*)?\.(?:so|pyd)")
_SHARED_OBJECT = re.compile(r".+\.(so(\.[0-9]+)*|dll|pyd)")


def module_name(path: str) -> str | None:
    """Return ``acme/fast`` for ``acme/fast.py`` or ``acme/fast.abi3.so``; else None.

    A library such as ``libcore.so`` has a module's name too.
    """
    folder, slash, name = path.rpartition("/")
    extension = _EXTENSION.fullmatch(name)
    if extension:
        stem = extension[1]
    elif name.endswith(".py"):
        stem = name.removesuffix(".py")
    else:
        return None
    module = folder + slash + stem
    return module if _is_importable(module) else None


def _is_importable(path: str) -> bool:
    return all(part.isidentifier() for part in path.split("/"))


def is_shared_object(path: str) -> bool:
    """Return whether a file is named like an extension module or a shared library."""
    return _SHARED_OBJECT.fullmatch(path) is not None


def is_surely_extension(path: str) -> bool:
    """Return whether a file's name is one that only extension modules have."""
    extension = _EXTENSION.fullmatch(path.rpartition("/")[2])
    if not extension:
        return False
    has_abi_tag = bool(extension[2])
    return has_abi_tag or path.endswith(".pyd")


def parents(path: str) -> Iterator[str]:
    """Yield the folders above a path, nearest first."""
    folder = path.rpartition("/")[0]
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]


def outermost(folders: Collection[str]) -> list[str]:
    """Return, sorted, the folders that lie in none of the others."""
    every = set(folders)
    return sorted(folder for folder in folders if every.isdisjoint(parents(folder)))


def init_files(paths: Iterable[str]) -> dict[str, str]:
    """Return the name of the ``__init__`` file of every importable package, at any depth."""
    found: dict[str, str] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        if not is_init(name) or not _is_importable(folder):
            continue
        # Python takes a compiled __init__ before the source.
        if name != "__init__.py" or folder not in found:
            found[folder] = name
    return found


def selectors(wheel: Wheel) -> dict[str, dict[int, str]]:
    """Return the packages that cuwheel has merged, each with its builds' relative folders."""
    found = {}
    for folder, name in init_files(wheel.archive.members).items():
        builds = _builds_in_header(wheel, f"{folder}/{name}")
        if builds:
            found[folder] = builds
    return found


def module_selectors(wheel: Wheel) -> dict[str, dict[int, str]]:
    """Return the merged modules outside packages, each with its builds' relative folders."""
    packages = init_files(wheel.archive.members)
    found = {}
    for path in wheel.archive.members:
        if path.endswith(".py") and packages.keys().isdisjoint(parents(path)):
            builds = _builds_in_header(wheel, path)
            if builds:
                found[path.removesuffix(".py")] = builds
    return found


def _builds_in_header(wheel: Wheel, path: str) -> dict[int, str]:
    start = next(wheel.archive.chunks(wheel.archive.members[path]), b"")
    return folders_in_header(start.partition(b"\n")[0])


def merged_majors(wheel: Wheel) -> set[int]:
    """Return the majors of a merged wheel, whichever tool merged it; none for a plain wheel."""
    recorded = {build.major for build in wheel.recorded_builds()}
    if len(recorded) > 1:
        return recorded
    packages = init_files(wheel.archive.members)
    majors_in: dict[str, set[int]] = {package: set() for package in outermost(packages)}
    for package in packages:
        parent, _, name = package.rpartition("/")
        major = folder_major(name)
        if major and parent in majors_in:
            majors_in[parent].add(major)
    for majors in majors_in.values():
        if len(majors) > 1:
            return majors
    return set()
