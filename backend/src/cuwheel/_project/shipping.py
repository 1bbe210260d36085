"""Which of a package's files go into the wheel, beyond what setuptools takes by itself."""

import re
from pathlib import Path

from cuwheel._project import placed_files
from cuwheel._project.project import Project
from cuwheel._scan import source_rule

INTERFACE_SUFFIXES = (*source_rule.HEADER_SUFFIXES, ".pxd", ".pxi", ".pyi")
_BINARY = re.compile(r".+\.(?:cpython-[\w-]+|abi3t?)\.so|.+\.cp\d+t?-win\w+\.pyd|.+\.gch")


def is_source(path: Path) -> bool:
    """Whether a compiler takes this file."""
    return path.name.endswith((".pyx", *source_rule.CYTHON_TEMPLATES, *source_rule.SOURCE_SUFFIXES))


def is_data(path: Path) -> bool:
    """Whether a file that the manifest lists belongs in the wheel.

    MANIFEST.in and version control also list sources, which are for the sdist alone.
    """
    return not is_source(path) and source_rule.SOURCES_FOLDER not in path.parts


def is_build_product(path: Path) -> bool:
    """Whether Python, an editable install, or Cython run by hand left this file in the tree."""
    if "__pycache__" in path.parts:
        return True
    if _BINARY.fullmatch(path.name) or source_rule.is_generated_package(path.parent):
        return True
    if source_rule.is_editable_binary(path) or placed_files.is_placed(path):
        return True
    return source_rule.SOURCES_FOLDER not in path.parts and source_rule.is_cython_output(path)


def interface_files(project: Project, package: str) -> list[Path]:
    """List a package's files that type checkers and dependent builds read."""
    files = []
    for file in project.files.get(package, ()):
        is_header_without_ending = "_include" in file.parts and not file.suffix
        if file.suffix in INTERFACE_SUFFIXES or file.name == "py.typed" or is_header_without_ending:
            files.append(file)
    return files
