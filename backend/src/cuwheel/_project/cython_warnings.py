"""Warnings about Cython's files that do not have the effect that they seem to have."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from cuwheel._bindings.placeholders import has_placeholder
from cuwheel._project.project import Project
from cuwheel._scan.cython import read_cython_source

# Any other .pxd only describes a C library, and shares its name by chance.
_DECLARES_PYTHON_CODE = re.compile(rb"^(?:cpdef|cdef(?![ \t]+(?:extern|inline)))\b", re.M)


def cython_warnings(project: Project) -> Iterator[str]:
    """Yield them all."""
    yield from _file_warnings(project)
    yield from _module_warnings(project)


def _file_warnings(project: Project) -> Iterator[str]:
    """Yield a warning for each ``.pxd`` that has no effect where it lies."""
    built = project.module_files | set(project.layout.built_elsewhere)
    for package, files in project.files.items():
        own = set(files)
        for file in files:
            if (
                file.suffix == ".py"
                and file.stem != "__init__"
                and file.with_suffix(".pxd") in own
                and built.isdisjoint((file, file.with_suffix(".pyx")))
                and _declares_python_code(project.root / file.with_suffix(".pxd"))
            ):
                yield (
                    f"{file} has a .pxd, and ships uncompiled; to compile it, set binding = "
                    f'"cython" under [tool.cuwheel.modules."{package}.{file.stem}"]'
                )


def _module_warnings(project: Project) -> Iterator[str]:
    """Yield a warning for each module that seems a fragment, or that misses its ``.pxd``."""
    files = {
        m.file: m
        for m in project.modules
        if m.file.suffix == ".pyx" and not has_placeholder(m.file)
    }
    for file, module in files.items():
        for name in read_cython_source(project.root / file).includes:
            part = files.get(Path(os.path.normpath(file.parent / name)))
            if part and part.by_rule:
                yield (
                    f"{file} includes {part.file}, which is also built as {part.name}; if that is "
                    "no module, name it in `exclude-sources`"
                )
        pxd, (package, _, leaf) = file.with_suffix(".pxd"), module.name.rpartition(".")
        expected = project.packages.get(package, file.parent) / f"{leaf}.pxd"
        if not module.by_rule and pxd != expected and _declares_python_code(project.root / pxd):
            yield f"{pxd} is not used for {module.name}: Cython looks for {expected}"


def _declares_python_code(pxd: Path) -> bool:
    return pxd.is_file() and _DECLARES_PYTHON_CODE.search(pxd.read_bytes()) is not None
