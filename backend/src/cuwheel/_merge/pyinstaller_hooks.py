"""Write the hooks by which PyInstaller knows a merged package's submodules.

It looks for ``demo.core`` as ``demo/core.py``. If that import is a program's only one of the
package, and the file is not there, it leaves out the whole package.
"""

import re
from collections.abc import Sequence

from cuwheel._merge.input_wheels import InputWheel
from cuwheel._merge.layout import MergedLayout, dotted
from cuwheel._merge.packages import module_name, parents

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


def hook_files(
    wheels: Sequence[InputWheel], layout: MergedLayout, stem: str, dist_info: str
) -> dict[str, str]:
    """Return the hooks and the ``entry_points.txt`` that announces them; none if not needed."""
    folder = f"_{stem}_pyinstaller"
    files = {}
    for package in layout.packages:
        if modules := _submodules(wheels, package):
            text = _HOOK.format(modules="\n".join(f"    {name!r}," for name in modules))
            files[f"{folder}/pre_safe_import_module/hook-{dotted(package)}.py"] = text
    if files:
        entry_points, others = _with_entry(wheels[-1].entry_points(), f"{folder}:hook_dirs")
        files[f"{dist_info}/entry_points.txt"] = entry_points
        files[f"{folder}/__init__.py"] = _INIT.format(others=others)
    return files


def _submodules(wheels: Sequence[InputWheel], package: str) -> list[str]:
    """Return the import names of all that any build has below a package."""
    modules = {module_name(path) for wheel in wheels for path in wheel.site_files}
    names = {name for module in filter(None, modules) for name in (module, *parents(module))}
    return sorted(dotted(x) for x in names if package in parents(x) and not x.endswith("/__init__"))


def _with_entry(entry_points: str, value: str) -> tuple[str, list[str]]:
    """Return the text with `value` as its ``hook-dirs``, and what it replaces: there can be one."""
    if own := _OWN_ENTRY.search(entry_points):
        return entry_points[: own.start(2)] + value + entry_points[own.end(2) :], [own[2]]
    section = f"[pyinstaller40]\nhook-dirs = {value}\n"
    if _SECTION.search(entry_points):
        return _SECTION.sub(section, entry_points, count=1), []
    return f"{entry_points.rstrip()}\n\n{section}".lstrip(), []
