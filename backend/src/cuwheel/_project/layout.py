"""What setuptools' own configuration says about a project."""

import fnmatch
import glob
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cuwheel._settings.model import BuildOptions

Packages = Mapping[str, Path]
"""Each package's dotted name and its folder, relative to the project's root."""
Patterns = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class ProjectLayout:
    """The packages, their data, and what setuptools compiles. Paths start at the root."""

    packages: Packages
    table: Mapping[str, Any]
    """``[tool.setuptools]``, as it is written."""
    package_data: Patterns
    excluded_data: Patterns
    data_files: Collection[Path] = ()
    extensions: Collection[str] = ()
    """The names of those that setuptools builds, mostly for a ``setup.py``."""
    built_elsewhere: Collection[Path] = ()
    """Their sources, with each ``.pyx`` that one of these may have come from."""
    their_options: BuildOptions = field(default_factory=BuildOptions)
    top_level: Path = field(default_factory=Path)
    """The folder of the modules that lie in no package."""

    def outermost_packages(self) -> list[str]:
        """List the packages whose parent is none of the packages, sorted."""
        packages = self.packages
        return sorted(name for name in packages if name.rpartition(".")[0] not in packages)

    def named_as_data(self, root: Path) -> set[Path]:
        """List the files that ``package-data`` or ``data-files`` name."""
        files = set(self.data_files)
        for package, folder in self.packages.items():
            excluded = _patterns_for(package, self.excluded_data)
            for pattern in _patterns_for(package, self.package_data):
                for name in glob.iglob(pattern, root_dir=root / folder, recursive=True):
                    if not any(fnmatch.fnmatch(name, each) for each in excluded):
                        files.add(Path(os.path.normpath(folder / name)))
        return files


def plain_src_layout(root: Path, pyproject: Mapping[str, Any]) -> ProjectLayout | None:
    """Read a plain src layout without starting setuptools; for any other, return None."""
    table = pyproject.get("tool", {}).get("setuptools", {})
    data = table.get("package-data", {})
    excluded = table.get("exclude-package-data", {})
    if (
        "project" not in pyproject
        or not (root / "src").is_dir()
        or (root / "setup.py").exists()
        or (root / "setup.cfg").exists()
        or not {"py-modules", "ext-modules", "data-files"}.isdisjoint(table)
        or table.get("package-dir", {"": "src"}) != {"": "src"}
        or table.get("packages") not in (None, {"find": {"where": ["src"]}})
        or not (_are_patterns(data) and _are_patterns(excluded))
    ):
        return None
    packages = {}
    for parent, folders, _ in os.walk(root / "src", followlinks=True):
        folders[:] = [name for name in folders if "." not in name and name != "__pycache__"]
        for name in folders:
            folder = Path(parent, name).relative_to(root)
            packages[".".join(folder.parts[1:])] = folder
    return ProjectLayout(packages, table, data, excluded, top_level=Path("src"))


def _patterns_for(package: str, patterns: Patterns) -> list[str]:
    return [*patterns.get("", ()), *patterns.get("*", ()), *patterns.get(package, ())]


def _are_patterns(table: object) -> bool:
    """Whether a table is well formed. If it is not, setuptools gets to say why."""
    if not isinstance(table, dict):
        return False
    for items in table.values():
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            return False
    return True
