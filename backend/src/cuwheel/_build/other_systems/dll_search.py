"""Give a wheel for Windows the code that finds its DLLs, which run paths do on Linux."""

import ast
import codecs
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from cuwheel._build.other_systems import dll_loader
from cuwheel._merge.selector_parts import dlls, failed_imports
from cuwheel._wheelfile.binaries.misfits import fitting_majors
from cuwheel._wheelfile.binaries.nvidia import is_nvidia_library
from cuwheel._wheelfile.build_record import CudaBuild
from cuwheel._wheelfile.contents import Binaries, inspect_paths
from cuwheel._wheelfile.rewrite import Draft

_MODULE = "_cuwheel_dlls"


def add_dll_search(draft: Draft, record: Sequence[CudaBuild]) -> None:
    """Have the outermost package of each binary add the folders of its DLLs when it is imported."""
    major = record[0].major if record else 0
    binaries = draft.binaries()
    by_package: dict[str, list[str]] = {}
    for path in sorted(binaries):
        if not _needs_search(binaries, [path]):
            continue
        package = _outermost_package(path, draft)
        if package:
            by_package.setdefault(package, []).append(path)
        elif path.endswith(".pyd"):
            folder, file = posixpath.split(path)
            stem, _, ending = file.partition(".")
            binary = f"_{stem}_binary.{ending}"
            draft.files[posixpath.join(folder, binary)] = draft.files.pop(path)
            code = _loader(binaries, [path], folder, major)
            code += f"become_binary(__name__, {binary!r})\n"
            draft.add(posixpath.join(folder, f"{stem}.py"), code.encode())
    for package, paths in by_package.items():
        draft.add(f"{package}/{_MODULE}.py", _loader(binaries, paths, package, major).encode())
        init = f"{package}/__init__.py"
        draft.add(init, _with_import_first(draft.read(init)))


def add_editable_dll_search(draft: Draft, placed: Iterable[Path]) -> None:
    """Have Python add the folders when it starts, since the tree's own files stay as they are."""
    binaries = inspect_paths({file.absolute().as_posix(): file for file in placed})
    if _needs_search(binaries, binaries):
        name = _MODULE + "_of_" + re.sub(r"\W", "_", draft.dist_info.partition("-")[0])
        major = fitting_majors(binaries)[-1]
        draft.add(f"{name}.py", _loader(binaries, binaries, None, major).encode())
        draft.add(f"{name}.pth", f"import {name}\n".encode())


def _needs_search(binaries: Binaries, paths: Iterable[str]) -> bool:
    folders, of_nvidia = _needs(binaries, paths)
    return bool(folders or of_nvidia)


def _needs(binaries: Binaries, paths: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the folders of the wheel that some binaries load DLLs from, and NVIDIA's DLLs."""
    by_name = {posixpath.basename(path).lower(): path for path in binaries}
    folders, of_nvidia = set(), set()
    reached = list(paths)
    for path in reached:  # The list grows.
        linkage = binaries[path].linkage
        if not linkage:
            continue
        for name in linkage.needed:
            own = by_name.get(name.lower())
            if own is None:
                if is_nvidia_library(name):
                    of_nvidia.add(name)
                continue
            if posixpath.dirname(own) != posixpath.dirname(path):
                folders.add(posixpath.dirname(own))
            if own not in reached:
                reached.append(own)
    return sorted(folders), sorted(of_nvidia)


def _outermost_package(path: str, draft: Draft) -> str:
    parts = path.split("/")
    for depth in range(1, len(parts)):
        package = "/".join(parts[:depth])
        if f"{package}/__init__.py" in draft.files:
            return package
    return ""


def _loader(binaries: Binaries, paths: Iterable[str], place: str | None, major: int) -> str:
    """Return the code for some binaries. It lies in the wheel's folder ``place``, or anywhere."""
    folders, of_nvidia = _needs(binaries, paths)
    if place is not None:
        folders = [posixpath.relpath(f"/{folder}", f"/{place}") for folder in folders]
    code = ""
    for part in (dll_loader, dlls, failed_imports):  # As one file, they need not import each other.
        text = Path(str(part.__file__)).read_text("utf-8")
        code += re.sub(r"(?m)^from cuwheel.*\n", "", text) + "\n\n"
    modules = sorted({Path(path).name.partition(".")[0] for path in paths if path.endswith(".pyd")})
    code += f"absent = add_dll_folders({folders!r}, {of_nvidia!r}, {major})\n"
    return f"{code}name_absent_dlls(absent, {modules!r})\n"


def _with_import_first(code: bytes) -> bytes:
    """Import the loader in an ``__init__.py``, after its docstring and ``__future__`` imports."""
    lines = code.removeprefix(codecs.BOM_UTF8).splitlines()
    place = 0
    while place < len(lines) and lines[place].startswith(b"#"):  # It may name the encoding.
        place += 1
    for statement in ast.parse(code).body:
        match statement:
            case ast.Expr(ast.Constant(str())) | ast.ImportFrom("__future__"):
                place = statement.end_lineno or place
            case _:
                break
    lines.insert(place, f"from . import {_MODULE}  # Added by cuwheel.".encode())
    return b"\n".join([*lines, b""])
