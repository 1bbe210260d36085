"""Check a merged wheel: a clean top level, a true build for each major, and a right RECORD."""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from cuwheel._merge.check_modules import (
    hiding_selectors,
    missing_modules,
    missing_selectors,
    unmerged_modules,
)
from cuwheel._merge.packages import (
    init_files,
    module_selectors,
    outermost,
    parents,
    selectors,
)
from cuwheel._merge.scan import scan_wheels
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
    builds: list[TopLevelEntry] = field(default_factory=list)
    stray: list[TopLevelEntry] = field(default_factory=list)
    """What is at a package's top level, and does not belong there."""
    missing: list[str] = field(default_factory=list)
    record: list[str] = field(default_factory=list)
    """Where RECORD and the wheel's files disagree."""
    other_major: list[str] = field(default_factory=list)
    """The binaries that belong to another major than their build, with the evidence."""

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
        default_majors = recorded if len(recorded) > 1 else _DEFAULT_MAJORS
        majors = sorted(majors or default_majors)
        modules = module_selectors(wheel)
        packages = _find_packages(wheel)
        (scan,) = scan_wheels([wheel])
        report = CheckReport(majors, list(packages), record=scan.faults)
        sizes = {name: member.size for name, member in wheel.archive.members.items()}
    if not packages and not modules:
        report.missing.append("a package (the wheel has no folder with an __init__.py)")
    inits = init_files(sizes)
    for package, folders in packages.items():
        builds = [folders.get(major, f"cu{major}") for major in majors]
        # A build that starts with ".." lies in the main package, with the vendored libraries.
        build_folders = {f"{build.partition('/')[0]}/" for build in builds} - {"../"}
        entries = _top_level(package, sizes)
        for name, entry in entries.items():
            if name in build_folders:
                report.builds.append(entry)
            elif name not in _TOP_FILES and not _is_allowed(entry.path, allow):
                report.stray.append(entry)
        report.missing += (f"{package}/{name}" for name in _TOP_FILES if name not in entries)
        for build in builds:
            folder = posixpath.normpath(f"{package}/{build}")
            is_there = any(name.startswith(f"{folder}/") for name in sizes)
            if folder not in inits and not (is_there and is_builds_package(package)):
                report.missing.append(f"{folder}/__init__.py" if is_there else f"{folder}/")
    report.missing += _builds_without_code(report.builds, sizes)
    report.missing += missing_modules(modules, sizes)
    homes = [name for name, folders in packages.items() if _is_home(name, folders)]
    for home in homes:
        report.missing += missing_selectors(home, majors, [*modules, *packages], sizes)
    for name in hiding_selectors(modules, sizes):
        if not _is_allowed(name, allow):
            report.stray.append(TopLevelEntry(name, sizes[name], 1))
    report.other_major += unmerged_modules(scan.binaries, majors, packages, inits)
    for tree in report.builds:
        report.other_major += _misfits_in(tree.path, scan.binaries)
    return report


def format_report(path: Path, report: CheckReport) -> str:
    """Return a report as text: the verdict, and then a line for each finding."""
    verdict = f"ok, with builds for CUDA {list_majors(report.majors)}" if report.ok else "FAILED"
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


def _is_home(package: str, folders: Mapping[int, str]) -> bool:
    """Return whether a package's trees are whole, with such folders as ``cu12/demo/``."""
    nested = (folder for folder in folders.values() if not folder.startswith("../"))
    return is_builds_package(package) or any("/" in folder for folder in nested)


def _misfits_in(tree: str, binaries: Mapping[str, Binary]) -> list[str]:
    """Describe each binary below a folder such as ``demo/cu12/`` that is of another major."""
    major = folder_major(tree.split("/")[-2])
    inside = {
        name.removeprefix(tree): binary
        for name, binary in binaries.items()
        if name.startswith(tree)
    }
    return [f"{tree}{misfit}" for misfit in find_misfits(inside, major)] if major else []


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
    with_builds.update(
        filter(is_builds_package, (x.partition("/")[0] for x in wheel.archive.members))
    )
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
    spellings = (path, posixpath.basename(path))
    return any(fnmatchcase(text, pattern.rstrip("/")) for text in spellings for pattern in patterns)


def _builds_without_code(builds: Sequence[TopLevelEntry], paths: Collection[str]) -> list[str]:
    """Describe each build that lacks compiled code though another has some, or is empty."""
    by_major: dict[str, list[TopLevelEntry]] = {}
    for folder in builds:
        by_major.setdefault(folder.path.split("/")[-2], []).append(folder)
    binaries = list(filter(_COMPILED.search, paths))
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
