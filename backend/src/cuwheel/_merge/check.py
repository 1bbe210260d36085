"""Check a merged wheel: a clean top level, a true build for each major, and a right RECORD."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from cuwheel._merge.package_paths import (
    init_files,
    is_surely_extension,
    module_name,
    module_selectors,
    outermost,
    parents,
    selectors,
)
from cuwheel._merge.verification import scan_wheels
from cuwheel._settings.model import CPU
from cuwheel._wheelfile.binaries.inspection import Binary
from cuwheel._wheelfile.binaries.misfits import find_misfits
from cuwheel._wheelfile.merged_package import folder_major, is_builds_package, list_majors
from cuwheel._wheelfile.sizes import format_size
from cuwheel._wheelfile.wheel import Wheel, open_wheel

_DEFAULT_MAJORS = (12, 13)
_TOP_FILES = ("__init__.py", "_version.py")
_COMPILED = re.compile(r"\.(so(\.[0-9]+)*|pyd|dll|a|cubin|fatbin|ptx)$")


class TopLevelEntry(NamedTuple):
    """A file directly in a package, or a folder if its path ends in a slash.

    `size` is the unpacked size of its files, and `files` is their number.
    """

    path: str
    size: int
    files: int


@dataclass
class CheckReport:
    """What a check has found in one wheel."""

    majors: list[int]
    packages: list[str]
    has_cpu: bool = False
    """Whether it also has a build without CUDA."""
    builds: list[TopLevelEntry] = field(default_factory=list)
    stray: list[TopLevelEntry] = field(default_factory=list)
    """What is at a package's top level, and does not belong there."""
    missing: list[str] = field(default_factory=list)
    record: list[str] = field(default_factory=list)
    """Where RECORD and the wheel's files disagree."""
    other_major: list[str] = field(default_factory=list)
    """The binaries that belong to another major than their build, with the evidence."""
    is_unmerged: bool = False
    """Whether it is one build's wheel, with no selector and no folder for any major."""

    @property
    def ok(self) -> bool:
        """Whether the wheel has passed."""
        return not (self.stray or self.missing or self.record or self.other_major)


def check_wheel(
    path: Path, *, allow: Collection[str] = (), majors: Sequence[int] = ()
) -> CheckReport:
    """Check a merged wheel's layout, binaries and RECORD, and return the findings.

    `allow` holds names or patterns that may also be at a package's top level. `majors` holds the
    majors to expect, by default those in the build record, or else 12 and 13.
    """
    with open_wheel(path) as wheel:
        recorded = [build.major for build in wheel.recorded_builds()]
        modules = module_selectors(wheel)
        packages = _find_packages(wheel)
        has_cpu = any(CPU in folders for folders in (*modules.values(), *packages.values()))
        records_every_major = len(recorded) > 1 or has_cpu
        default_majors = recorded if records_every_major else _DEFAULT_MAJORS
        majors = sorted(majors or default_majors)
        (scan,) = scan_wheels([wheel])
        report = CheckReport(majors, list(packages), record=scan.faults, has_cpu=has_cpu)
        sizes = {name: member.size for name, member in wheel.archive.members.items()}
    if not packages and not modules:
        report.missing.append("a package (the wheel has no folder with an __init__.py)")
    inits = init_files(sizes)
    for package, folders in packages.items():
        builds = [folders.get(major, f"cu{major}") for major in majors]
        if CPU in folders or (has_cpu and is_builds_package(package)):
            builds.append(folders.get(CPU, "cpu"))
        _check_top_level(report, package, builds, sizes, allow)
        report.missing += _missing_builds(package, builds, inits, sizes)
    has_selector = bool(modules) or any(packages.values())
    report.is_unmerged = len(recorded) < 2 and not has_selector and not report.builds
    report.missing += _builds_without_code(report.builds, sizes)
    report.missing += _missing_modules(modules, sizes)
    for package, folders in packages.items():
        if _is_home(package, folders):
            report.missing += _missing_selectors(package, majors, [*modules, *packages], sizes)
    for name, size in sizes.items():
        # Python would import such an extension module in place of the selector.
        hides_selector = module_name(name) in modules and not name.endswith(".py")
        if hides_selector and not _is_allowed(name, allow):
            report.stray.append(TopLevelEntry(name, size, 1))
    report.other_major += _unmerged_modules(scan.binaries, majors, {*packages, *inits})
    for tree in report.builds:
        report.other_major += _misfits_in(tree.path, scan.binaries)
    return report


def format_report(path: Path, report: CheckReport) -> str:
    """Return a report as text: the verdict, and then a line for each finding."""
    verdict = f"ok, with builds for CUDA {list_majors(report.majors)}" if report.ok else "FAILED"
    if report.ok and report.has_cpu:
        verdict += ", and one for the CPU"
    lines = [f"{path}: {verdict}"]
    for entry in report.builds:
        lines.append(f"  build    {_format_entry(entry)}")
    for entry in report.stray:
        lines.append(f"  stray    {_format_entry(entry)}")
    for name in report.missing:
        lines.append(f"  missing  {name}")
    for fault in report.record:
        lines.append(f"  RECORD   {fault}")
    for fault in report.other_major:
        lines.append(f"  major    {fault}")
    if report.is_unmerged:
        lines.append(
            "  this is no merged wheel, and only those can pass; a wheel for one CUDA major needs "
            "no check, and `cuwheel build` or `cuwheel merge` makes one for several"
        )
        return "\n".join(lines)
    if report.other_major:
        lines.append("  build each input with its own major's toolkit, and merge again")
    if report.stray:
        total = sum(entry.size for entry in report.stray)
        lines.append(f"  {total:,} stray bytes; pass --allow NAME for an entry that belongs there")
    return "\n".join(lines)


def _format_entry(entry: TopLevelEntry) -> str:
    text = f"{format_size(entry.size):>10}  {entry.path}"
    if entry.path.endswith("/"):
        noun = "file" if entry.files == 1 else "files"
        text += f" ({entry.files:,} {noun})"
    return text


def _check_top_level(
    report: CheckReport,
    package: str,
    builds: Sequence[str],
    sizes: Mapping[str, int],
    allow: Collection[str],
) -> None:
    """Sort what lies directly in a package into the report's builds and stray entries."""
    # A build that starts with ".." lies in the main package, with the vendored libraries.
    build_folders = {f"{build.partition('/')[0]}/" for build in builds} - {"../"}
    entries = _top_level(package, sizes)
    for name, entry in entries.items():
        if name in build_folders:
            report.builds.append(entry)
        elif name not in _TOP_FILES and not _is_allowed(entry.path, allow):
            report.stray.append(entry)
    for name in _TOP_FILES:
        if name not in entries:
            report.missing.append(f"{package}/{name}")


def _missing_builds(
    package: str, builds: Sequence[str], inits: Collection[str], paths: Collection[str]
) -> Iterator[str]:
    """Yield each build's folder that the wheel lacks, or the ``__init__.py`` that it lacks."""
    for build in builds:
        folder = posixpath.normpath(f"{package}/{build}")
        if folder in inits:
            continue
        if not any(path.startswith(f"{folder}/") for path in paths):
            yield f"{folder}/"
        elif not is_builds_package(package):
            yield f"{folder}/__init__.py"


def _missing_modules(
    modules: Mapping[str, Mapping[int, str]], paths: Iterable[str]
) -> Iterator[str]:
    """Describe each build that a module's selector names, and that the wheel lacks."""
    present = {module_name(path) for path in paths}
    for module, folders in modules.items():
        parent, name = posixpath.split(module)
        for folder in folders.values():
            build = posixpath.normpath(posixpath.join(parent, folder, name))
            if build not in present:
                yield f"the module {build}, which {module}.py loads"


def _missing_selectors(
    home: str, majors: Iterable[int], selected: Collection[str], paths: Collection[str]
) -> list[str]:
    """Describe each package and extension module in a home's trees that no import can reach."""
    inside = set()
    for major in majors:
        tree = f"{home}/cu{major}/"
        for path in paths:
            if path.startswith(tree):
                inside.add(path.removeprefix(tree))
    packages = init_files(inside)
    wanted = {package: f"{package}/__init__.py" for package in outermost(packages)}
    for path in inside:
        module = module_name(path)
        if module and is_surely_extension(path) and packages.keys().isdisjoint(parents(path)):
            wanted.setdefault(module, f"{module}.py")
    return sorted(f"the selector {file}" for name, file in wanted.items() if name not in selected)


def _unmerged_modules(
    binaries: Mapping[str, Binary], majors: Iterable[int], packages: set[str]
) -> list[str]:
    """Describe each extension module outside the packages that does not suit every major."""
    loose = {}
    for path, binary in binaries.items():
        if is_surely_extension(path) and packages.isdisjoint(parents(path)):
            loose[path] = binary
    by_file = {}
    for major in majors:
        for misfit in find_misfits(loose, major):
            by_file[misfit.name] = str(misfit)
    return list(by_file.values())


def _is_home(package: str, folders: Mapping[int, str]) -> bool:
    """Return whether a package holds each major's whole tree, in folders like ``cu12/demo/``."""
    if is_builds_package(package):
        return True
    return any("/" in folder and not folder.startswith("../") for folder in folders.values())


def _misfits_in(tree: str, binaries: Mapping[str, Binary]) -> list[str]:
    """Describe each binary below a folder such as ``demo/cu12/`` that is of another major."""
    major = folder_major(_folder_name(tree))
    if major is None:
        return []
    inside = {}
    for name, binary in binaries.items():
        if name.startswith(tree):
            inside[name.removeprefix(tree)] = binary
    return [f"{tree}{misfit}" for misfit in find_misfits(inside, major)]


def _folder_name(folder: str) -> str:
    """Return ``cu12`` for ``demo/cu12/``."""
    return folder.split("/")[-2]


def _find_packages(wheel: Wheel) -> dict[str, dict[int, str]]:
    """Return the merged packages, with their builds' folders where our selector names them."""
    ours = selectors(wheel)
    packages = init_files(wheel.archive.members)
    with_builds = set()
    for package in packages:
        for folder in (package, *parents(package)):
            parent, name = posixpath.split(folder)
            if parent and folder_major(name):
                with_builds.add(parent)
    for path in wheel.archive.members:
        top = path.partition("/")[0]
        if is_builds_package(top):
            with_builds.add(top)
    found = outermost(with_builds | set(ours)) or outermost(packages)
    return {package: ours.get(package, {}) for package in found}


def _top_level(package: str, sizes: Mapping[str, int]) -> dict[str, TopLevelEntry]:
    """Return the files and folders directly in a package, by name."""
    entries: dict[str, TopLevelEntry] = {}
    for path, size in sorted(sizes.items()):
        if path.startswith(f"{package}/"):
            first, slash, _ = path.removeprefix(f"{package}/").partition("/")
            name = first + slash
            entry = entries.get(name, TopLevelEntry(f"{package}/{name}", 0, 0))
            entries[name] = TopLevelEntry(entry.path, entry.size + size, entry.files + 1)
    return entries


def _is_allowed(path: str, patterns: Iterable[str]) -> bool:
    """Return whether a pattern matches the whole path or its last part."""
    path = path.rstrip("/")
    for pattern in patterns:
        bare = pattern.rstrip("/")
        if fnmatchcase(path, bare) or fnmatchcase(posixpath.basename(path), bare):
            return True
    return False


def _builds_without_code(builds: Sequence[TopLevelEntry], paths: Collection[str]) -> list[str]:
    """Describe each build that lacks compiled code though another has some, or is empty."""
    by_major: dict[str, list[TopLevelEntry]] = {}
    for folder in builds:
        by_major.setdefault(_folder_name(folder.path), []).append(folder)
    by_major.pop("cpu", None)  # The CPU build has no compiled code if every module needs CUDA.
    binaries = [path for path in paths if _COMPILED.search(path)]
    compiled = set()
    for major, folders in by_major.items():
        prefixes = tuple(folder.path for folder in folders)
        if any(binary.startswith(prefixes) for binary in binaries):
            compiled.add(major)
    faults = []
    for major, folders in by_major.items():
        is_empty = not any(folder.size for folder in folders)
        if major not in compiled and (compiled or is_empty):
            faults.append(f"compiled code in {folders[0].path}")
    return faults
