"""The exported copies of the kernel sources and their headers."""

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cuwheel._core.planner.pytorch import HALF_DEFINES
from cuwheel._core.settings.model import BuildOptions
from cuwheel._kernel_tools.handles.naming import distinct
from cuwheel._kernel_tools.hub.inspection import Inspection
from cuwheel._kernel_tools.pytorch.headers import full_prelude, mentions_torch
from cuwheel.errors import ProjectError

# The builder pastes these paths into CMake unquoted.
_UNSAFE = re.compile(r"[^\w./+-]", re.ASCII)
# The builder compiles for Python's limited API, under which pybind11 does not build.
_PYBIND_HEADER = re.compile(rb'(#[ \t]*include[ \t]*[<"]torch/)extension(\.h[>"])')


class Copies(NamedTuple):
    """The copied files and their include folders, by paths that start at the project."""

    files: dict[str, bytes]
    include_dirs: list[str]


def copy_sources(
    sources: Mapping[str, tuple[Path | None, bytes]],
    found: Inspection,
    options: BuildOptions,
    folder: str,
) -> Copies:
    """Return the sources and their headers as they go into the project's ``folder``.

    ``sources`` gives each one's path, unless it is only text, and its content.
    """
    paths = [*(path for path, _ in sources.values() if path), *found.headers]
    searched = [Path(each) for each in options.include_dirs]
    searched = [each for each in searched if any(h.is_relative_to(each) for h in found.headers)]
    # They keep their places relative to each other, so that "../common/x.h" is still found.
    root = os.path.commonpath([*(path.parent for path in paths), *searched] or [Path("/")])

    def placed(path: Path) -> str:
        name = os.path.join(folder, os.path.relpath(path, root))
        return _checked_path(os.path.normpath(name), path)

    files = {}
    for header in found.headers:
        if header.suffix in (".c", ".cc", ".cpp", ".cu"):
            raise ProjectError(
                f"{header} is included, but the builder would also compile it on its own",
                "rename it to .cuh",
            )
        files[placed(header)] = header.read_bytes()
    uses_torch = not found.binding.stable_abi
    in_headers = mentions_torch(b"\n".join(files.values()).decode(errors="replace"))
    stems = distinct(
        f"{placed(path.parent)}/{_UNSAFE.sub('_', path.stem)}" if path else f"{folder}/kernels"
        for path, _ in sources.values()
    )
    for stem, (source, (_, content)) in zip(stems, sources.items(), strict=True):
        needs_prelude = uses_torch and (in_headers or mentions_torch(content.decode("latin-1")))
        defines = [*(HALF_DEFINES if uses_torch else ()), *options.defines]
        text = _preamble(defines, needs_prelude).encode() + content.removeprefix(codecs.BOM_UTF8)
        if ending := found.binding.endings.get(source):
            text += f"\n{ending}".encode()
        files[f"{stem}.cu"] = text
    copies = {name: _PYBIND_HEADER.sub(rb"\1all\2", files[name]) for name in sorted(files)}
    return Copies(copies, list(dict.fromkeys(map(placed, searched))))


def _checked_path(name: str, origin: Path) -> str:
    """Return ``name``, or raise if the builder cannot take it."""
    if found := _UNSAFE.search(name):
        raise ProjectError(
            f"{origin}: the kernel builder cannot take {found[0]!r} in a path",
            "rename it, using ASCII letters, digits and . _ + -",
        )
    return name


def _preamble(defines: Sequence[str], needs_prelude: bool) -> str:
    """Return the defines and includes that a source had here and the builder would not supply."""
    pairs = (define.partition("=") for define in defines)
    text = "".join(f"#define {name} {value if equals else 1}\n" for name, equals, value in pairs)
    text += full_prelude(cuda=True) if needs_prelude else ""
    return f"{text}\n" if text else ""
