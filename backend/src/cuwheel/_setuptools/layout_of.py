"""Read a project's layout out of setuptools' ``Distribution``."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cuwheel._project.layout import ProjectLayout
from cuwheel._settings.model import BuildOptions


def layout_of(distribution: Any, pyproject: Mapping[str, Any]) -> ProjectLayout:
    """Return the packages, the data and the extensions that setuptools has been told of."""
    folders = distribution.package_dir or {}
    extensions = distribution.ext_modules or ()
    sources: list[str] = []
    options = BuildOptions()
    for extension in extensions:
        # After cythonize() the sources name the generated file, not the .pyx.
        package, _, leaf = extension.name.rpartition(".")
        sources += [*extension.sources, str(_folder_of(package, folders) / f"{leaf}.pyx")]
        for name in extension.sources:
            if Path(name).suffix in (".c", ".cpp"):
                sources.append(str(Path(name).with_suffix(".pyx")))
        options = options.extended(_options_of(extension))
    for _, library in distribution.libraries or ():
        sources += library.get("sources", ())
        headers = tuple(os.path.relpath(name) for name in library.get("include_dirs") or ())
        options = options.extended(BuildOptions(include_dirs=headers))
    data_files = []
    for entry in distribution.data_files or ():
        if isinstance(entry, str):
            data_files.append(entry)
        else:
            _, names = entry
            data_files += names
    return ProjectLayout(
        packages={name: _folder_of(name, folders) for name in distribution.packages or ()},
        table=pyproject.get("tool", {}).get("setuptools", {}),
        package_data=distribution.package_data or {},
        excluded_data=distribution.exclude_package_data or {},
        data_files={Path(os.path.relpath(name)) for name in data_files},
        extensions={extension.name for extension in extensions},
        built_elsewhere={Path(os.path.relpath(name)) for name in sources},
        their_options=options,
        top_level=Path(os.path.relpath(folders.get("") or ".")),
    )


def _options_of(extension: Any) -> BuildOptions:
    """Return an extension's libraries and paths, without absolute paths that leave the project.

    A script works those out anew on each machine.
    """

    def paths(attribute: str) -> tuple[str, ...]:
        kept = []
        for name in getattr(extension, attribute, None) or ():
            if not os.path.isabs(name) or Path(name).is_relative_to(Path.cwd()):
                kept.append(os.path.relpath(name))
        return tuple(kept)

    return BuildOptions(
        include_dirs=paths("include_dirs"),
        library_dirs=paths("library_dirs"),
        libraries=tuple(getattr(extension, "libraries", None) or ()),
        link_flags=paths("extra_objects"),
    )


def _folder_of(package: str, folders: Mapping[str, str]) -> Path:
    """Return a package's folder, as ``package_dir`` maps it."""
    parts = package.split(".")
    for depth in range(len(parts), -1, -1):
        base = folders.get(".".join(parts[:depth]))
        if base is not None:
            return Path(os.path.relpath(Path(base, *parts[depth:])))
    return Path(*parts)
