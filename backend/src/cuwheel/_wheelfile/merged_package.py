"""Look into an installed package without importing it. Standard library only, and quick to load."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from cuwheel.errors import WheelError

# The first line of every selector. Installed wheels outlive the release that merged them, so every
# later release must read it.
_HEADER = "# Written by cuwheel merge. Builds:"
_BUILD_FOLDER = re.compile(r"cu([1-9][0-9]*)")


def major_name(major: int) -> str:
    """Return ``cu13``, or ``cpu`` for 0: the name of a build's folder, and of its settings."""
    return f"cu{major}" if major else "cpu"


def selector_header(folders: Mapping[int, str]) -> str:
    """Return a selector's first line, which lists each build's folder relative to the package."""
    return " ".join([_HEADER, *(f"{major}={folder}" for major, folder in folders.items())])


def folders_in_header(first_line: bytes) -> dict[int, str]:
    """Parse a `selector_header` into folders by major. Any other line gives none."""
    line = first_line.decode(errors="replace")
    if not line.startswith(_HEADER):
        return {}
    return {int(major): folder for major, folder in re.findall(r" ([0-9]+)=(\S+)", line)}


def builds_package(stem: str) -> str:
    """Name the package that a merge adds for the builds, if no top-level package can hold them."""
    return f"_{stem}_builds"


def is_builds_package(folder: str) -> bool:
    """Return whether a name is one that `builds_package` gives."""
    return re.fullmatch(r"_\w+_builds", folder) is not None


def folder_major(folder_name: str) -> int | None:
    """Return 12 for ``cu12``, and None for a name that is no build folder's."""
    match = _BUILD_FOLDER.fullmatch(folder_name)
    return int(match[1]) if match else None


def is_init(file_name: str) -> bool:
    """Return whether the file makes its folder a package. Cython can compile that file too."""
    return file_name == "__init__.py" or (
        file_name.startswith("__init__.") and file_name.endswith((".so", ".pyd"))
    )


def list_majors(majors: Iterable[int]) -> str:
    """Return the CUDA majors in words, such as ``11, 12 and 13``. The CPU's 0 is left out."""
    *others, last = [str(major) for major in sorted(majors) if major]
    return f"{', '.join(others)} and {last}" if others else last


def build_folder(package_dir: Path, major: int) -> Path:
    """Return the folder with the package's build for that major: itself, for a plain package."""
    builds = _builds(package_dir)
    return _of_major(builds, major, package_dir) if builds else package_dir


def module_build_folder(source: Path, major: int) -> Path:
    """Return the folder with a module's build for that major: its own, for a plain module.

    `source` is the module's ``.py`` file, which only a merged module is sure to have.
    """
    builds = _builds_of_selector(source)
    return _of_major(builds, major, source) if builds else source.parent


def _of_major(builds: Mapping[int, Path], major: int, place: Path) -> Path:
    if major not in builds:
        raise WheelError(
            f"{place} holds builds for CUDA {list_majors(builds)}, and none for CUDA {major}",
            f"build for one of those, or install a release of it that supports CUDA {major}",
        )
    return builds[major]


def _builds_of_selector(source: Path) -> dict[int, Path]:
    """Return the folders that a selector's first line names; none for any other file."""
    if not source.is_file():
        return {}
    with source.open("rb") as file:
        folders = folders_in_header(file.readline())
    return {major: (source.parent / folder).resolve() for major, folder in folders.items()}


def _builds(package_dir: Path) -> dict[int, Path]:
    """Return the folders of a merged package's builds by major; none for a plain package."""
    init = package_dir / "__init__.py"
    if not init.is_file():
        return {}
    ours = _builds_of_selector(init)
    if ours:
        return ours
    # Merged by another tool, as cuda-core is. A lone cuNN is an ordinary subpackage.
    builds = {}
    for folder in package_dir.glob("cu[0-9]*"):
        major = folder_major(folder.name)
        if major and (folder / "__init__.py").is_file():
            builds[major] = folder
    return builds if len(builds) > 1 else {}
