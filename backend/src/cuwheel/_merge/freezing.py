"""Tell a freezer such as PyInstaller what a selector loads, which it cannot see for itself."""

import keyword
import posixpath
import textwrap
from collections.abc import Collection, Iterator, Sequence

from cuwheel._merge.input_wheels import InputWheel
from cuwheel._merge.layout import MergedLayout, dotted
from cuwheel._merge.packages import module_name, parents

_READ_VERSION = """
try:
    frozen_versions[{name!r}] = metadata.version({name!r})
except metadata.PackageNotFoundError:
    pass"""


def imports_of_builds(wheels: Sequence[InputWheel], layout: MergedLayout, member: str) -> str:
    """Return code that imports every module of every build of a package or a module.

    It is never run. A freezer bundles what it names, and all that this imports in turn.
    """
    modules = {name for wheel in wheels for name in _modules(wheel, layout, member)}
    return "\n".join(f"import {name}" for name in sorted(modules)) or "pass"


def version_lookups(distributions: Collection[str]) -> str:
    """Return code that lets a frozen program know which of the distributions were installed.

    For each such call, PyInstaller bundles the ``.dist-info``, and Nuitka compiles in the answer.
    """
    code = "frozen_versions = {}"
    if distributions:
        lookups = "".join(_READ_VERSION.format(name=name) for name in sorted(distributions))
        code += '\nif "__compiled__" in namespace:\n'
        code += textwrap.indent(f"from importlib import metadata\n{lookups}", "    ")
    return code


def nuitka_options(layout: MergedLayout) -> str:
    """Return the options with which a standalone program of Nuitka's gets the builds' sources."""
    homes = [layout.home] if layout.home else layout.packages
    return " ".join(f'"--include-data-files=$SITE/{x}={x}/=cu*/**/*.py"' for x in homes)


def _modules(wheel: InputWheel, layout: MergedLayout, member: str) -> Iterator[str]:
    """Yield a build's modules by their places in the merged wheel, as ``demo.cu12.core``."""
    for path in wheel.site_files:
        if member not in (module_name(path), *parents(path)):
            continue
        module = module_name(layout.new_path(path, wheel.major) or "")
        if module and not any(map(keyword.iskeyword, module.split("/"))):
            yield dotted(module.removesuffix("/__init__"))


def contested_libraries(wheel: InputWheel, layout: MergedLayout, folder: str) -> list[str]:
    """Return the build's own libraries for which a folder on LD_LIBRARY_PATH would come first.

    The paths are relative to `folder`, and each library follows those that it needs.
    """
    linkages = {
        new_path: linkage
        for path, file in sorted(wheel.site_files.items())
        if (linkage := wheel.linkage(file)) and (new_path := layout.new_path(path, wheel.major))
    }
    # The loader reads a DT_RPATH before that variable, and a DT_RUNPATH after it.
    contested = {name for each in linkages.values() if not each.inherited for name in each.needed}
    waiting = {posixpath.basename(path): path for path in linkages}
    ordered = []

    def add(name: str) -> None:
        if path := waiting.pop(name, None):
            for needed in linkages[path].needed:
                add(needed)
            if name in contested:
                ordered.append(posixpath.relpath(f"/{path}", f"/{folder}"))

    for name in sorted(contested):
        add(name)
    return ordered
