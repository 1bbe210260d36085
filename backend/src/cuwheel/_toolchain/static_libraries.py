"""NVIDIA's static libraries, which PyPI lacks. Each is kept apart, and serves any toolkit."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from cuwheel._toolchain.downloads import find_download, kept_download
from cuwheel._toolchain.file_dates import clear_dates
from cuwheel._toolchain.parts import Part, static_part_with_library
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel.errors import ToolchainError


def with_static_libraries(toolkit: Toolkit, libraries: Iterable[str], install: bool) -> Toolkit:
    """Return the toolkit with those of some libraries that are NVIDIA's static ones."""
    for library in sorted(libraries):
        part = static_part_with_library(library)
        if part is None or toolkit.library(library):
            continue
        if install:
            folder: Path | None = install_static(part, toolkit.release, toolkit.machine)
        else:
            folder = find_download(_name(part, toolkit.release, toolkit.machine))
        if folder is None:
            raise ToolchainError(
                f"the toolkit at {toolkit.root} lacks lib{library}.a",
                f"run `cuwheel toolkit install {toolkit.release} --with {part.name}_static`",
            )
        toolkit = replace(toolkit, more_parts=(*toolkit.more_parts, folder))
    return toolkit


def install_static(part: Part, release: str, machine: str) -> Path:
    """Return a folder with a part's archives in ``lib/``, and its headers in ``include/``."""
    from cuwheel._toolchain.conda.prefixes import install_packages

    description = f"Static {part.name} of CUDA {release} for {machine}"

    def fill(folder: Path) -> None:
        prefix = folder / "conda"
        specs = [f"cuda-version={release}", part.conda_package, part.static_package]
        install_packages(description, specs, prefix, machine=machine)
        (target,) = prefix.glob("targets/*")
        (target / "include").rename(folder / "include")
        (folder / "lib").mkdir()
        for archive in target.glob("lib/*.a"):
            archive.rename(folder / "lib" / archive.name)
        shutil.rmtree(prefix)
        clear_dates(folder)

    return kept_download(_name(part, release, machine), description, fill)


def _name(part: Part, release: str, machine: str) -> str:
    return f"static-{part.name}-{release}-{machine}"
