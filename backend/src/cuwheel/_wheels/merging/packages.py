"""Find the packages among a wheel's paths. A package is given as its folder: ``cuda/core``."""

from collections.abc import Collection, Iterable, Iterator

from cuwheel._wheels.installed import folder_major, folders_in_header, is_init
from cuwheel._wheels.merging.wheel import Wheel


def parents(path: str) -> Iterator[str]:
    """Yield the folders above a path, nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def outermost(folders: Collection[str]) -> list[str]:
    """Return, sorted, the folders that lie in none of the others."""
    return sorted(x for x in folders if not any(parent in folders for parent in parents(x)))


def init_files(paths: Iterable[str]) -> dict[str, str]:
    """Return the name of the ``__init__`` file of every importable package, at any depth."""
    found: dict[str, str] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        if not is_init(name) or not all(part.isidentifier() for part in folder.split("/")):
            continue
        # Python takes a compiled __init__ before the source.
        if name != "__init__.py" or folder not in found:
            found[folder] = name
    return found


def selectors(wheel: Wheel) -> dict[str, dict[int, str]]:
    """Return the packages that cuwheel has merged, each with its builds' relative folders."""
    found = {}
    for folder, name in init_files(wheel.archive.members).items():
        member = wheel.archive.members[f"{folder}/{name}"]
        start = next(wheel.archive.chunks(member), b"")
        if builds := folders_in_header(start.partition(b"\n")[0]):
            found[folder] = builds
    return found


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
    return next((majors for majors in majors_in.values() if len(majors) > 1), set())
