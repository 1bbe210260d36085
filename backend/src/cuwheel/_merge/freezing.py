"""Tell a freezer such as PyInstaller what a selector loads, which it cannot see for itself."""

import keyword
import posixpath
import re
import textwrap
from collections.abc import Collection, Iterator, Sequence

from cuwheel._merge.input_wheels import InputWheel, all_site_paths, cuda_builds
from cuwheel._merge.merged_layout import MergedLayout, dotted
from cuwheel._merge.package_paths import module_name, parents

_READ_VERSION = """
try:
    frozen_versions[{name!r}] = metadata.version({name!r})
except metadata.PackageNotFoundError:
    pass"""

_SECTION = re.compile(r"^[ \t]*\[ *pyinstaller40 *\].*\n?", re.MULTILINE)
_OWN_ENTRY = re.compile(
    rf"({_SECTION.pattern}(?:(?![ \t]*\[).*\n)*?[ \t]*hook-dirs *= *)([^\s\[]+)", re.MULTILINE
)

_INIT = '''\
"""Hooks for PyInstaller, written by cuwheel merge. Nothing else imports this package."""

import pkgutil


def hook_dirs():
    folders = list(__path__)
    for entry_point in {others!r}:  # The builds' own.
        folders += pkgutil.resolve_name(entry_point)()
    return folders
'''

_HOOK = '''\
"""The selector provides these modules, from the build that it chooses."""

MODULES = [
{modules}
]


def pre_safe_import_module(api):
    for name in MODULES:
        api.add_runtime_module(name)
'''


def imports_of_builds(wheels: Sequence[InputWheel], layout: MergedLayout, member: str) -> str:
    """Return code that imports every module of every build of a package or a module.

    It is never run. A freezer bundles what it names, and all that this imports in turn.
    """
    modules: set[str] = set()
    for wheel in wheels:
        modules.update(_modules(wheel, layout, member))
    if not modules:
        return "pass"
    return "\n".join(f"import {name}" for name in sorted(modules))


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


def nuitka_options(layout: MergedLayout, has_cpu: bool) -> str:
    """Return the options with which a standalone program of Nuitka's gets the builds' sources."""
    homes = [layout.home] if layout.home else layout.packages
    builds = "c[pu]*" if has_cpu else "cu*"
    return " ".join(
        f'"--include-data-files=$SITE/{home}={home}/={builds}/**/*.py"' for home in homes
    )


def _modules(wheel: InputWheel, layout: MergedLayout, member: str) -> Iterator[str]:
    """Yield a build's modules by their places in the merged wheel, as ``demo.cu12.core``."""
    for path in wheel.site_files:
        if member not in (module_name(path), *parents(path)):
            continue
        module = module_name(layout.new_path(path, wheel.major) or "")
        if module and not any(keyword.iskeyword(part) for part in module.split("/")):
            yield dotted(module.removesuffix("/__init__"))


def contested_libraries(wheel: InputWheel, layout: MergedLayout, folder: str) -> list[str]:
    """Return the build's own libraries for which a folder on LD_LIBRARY_PATH would come first.

    The paths are relative to `folder`, and each library follows those that it needs.
    """
    linkages = {}
    contested: set[str] = set()
    for path, file in sorted(wheel.site_files.items()):
        linkage = wheel.linkage(file)
        if linkage is None:
            continue
        new_path = layout.new_path(path, wheel.major)
        if new_path:
            linkages[new_path] = linkage
            # The loader reads a DT_RPATH before that variable, and a DT_RUNPATH after it.
            if not linkage.inherited:
                contested.update(linkage.needed)
    waiting = {posixpath.basename(path): path for path in linkages}
    ordered = []

    def add(name: str) -> None:
        path = waiting.pop(name, None)
        if path is None:
            return
        for needed in linkages[path].needed:
            add(needed)
        if name in contested:
            ordered.append(posixpath.relpath(f"/{path}", f"/{folder}"))

    for name in sorted(contested):
        add(name)
    return ordered


def pyinstaller_hooks(
    wheels: Sequence[InputWheel], layout: MergedLayout, stem: str, dist_info: str
) -> dict[str, str]:
    """Return PyInstaller's hooks and the ``entry_points.txt`` that announces them, if needed.

    PyInstaller looks for ``demo.core`` as ``demo/core.py``. If that import is a program's only one
    of the package, and the file is not there, it leaves out the whole package.
    """
    folder = f"_{stem}_pyinstaller"
    files = {}
    for package in layout.packages:
        modules = _submodules(wheels, package)
        if len(cuda_builds(wheels)) < len(wheels):
            # There is a CPU build, and under that name PyInstaller must find its files.
            modules = [name for name in modules if name != f"{dotted(package)}.cpu"]
        if modules:
            text = _HOOK.format(modules="\n".join(f"    {name!r}," for name in modules))
            files[f"{folder}/pre_safe_import_module/hook-{dotted(package)}.py"] = text
    if files:
        entry_points, others = _with_entry(wheels[-1].entry_points(), f"{folder}:hook_dirs")
        files[f"{dist_info}/entry_points.txt"] = entry_points
        files[f"{folder}/__init__.py"] = _INIT.format(others=others)
    return files


def _submodules(wheels: Sequence[InputWheel], package: str) -> list[str]:
    """Return the import names of all that any build has below a package."""
    names = set()
    for path in all_site_paths(wheels):
        module = module_name(path)
        if module is None:
            continue
        for name in (module, *parents(module)):
            if package in parents(name) and not name.endswith("/__init__"):
                names.add(dotted(name))
    return sorted(names)


def _with_entry(entry_points: str, value: str) -> tuple[str, list[str]]:
    """Return ``entry_points.txt`` with `value` as its ``hook-dirs``, and the values it replaces.

    A distribution can have only one such entry, so ours has to call the one that it replaces.
    """
    own = _OWN_ENTRY.search(entry_points)
    if own:
        return entry_points[: own.start(2)] + value + entry_points[own.end(2) :], [own[2]]
    section = f"[pyinstaller40]\nhook-dirs = {value}\n"
    if _SECTION.search(entry_points):
        return _SECTION.sub(section, entry_points, count=1), []
    return f"{entry_points.rstrip()}\n\n{section}".lstrip(), []
