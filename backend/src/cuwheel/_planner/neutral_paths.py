"""Keep the folders of the building machine out of a release's binaries.

``__FILE__``, debug information and line information name each header as the compiler found it. The
stage gives most headers a neutral name. What remains is a release's own compiler, which lies in the
user's toolkits folder, and the folders that the user names by absolute paths.
"""

import os
from collections.abc import Sequence

from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._engine.store import digest_of
from cuwheel._settings.flag_paths import PathRole, paths_with_role, with_paths_replaced
from cuwheel._toolchain.host import HostCompiler

_COMPILER = "gcc"


def renaming_flags(compiler: HostCompiler, flags: Sequence[str]) -> list[str]:
    """Return the flags that make a release's compiler write neutral names; none for another."""
    if not compiler.home:
        return []
    names = {folder: _name_for(folder) for folder in _absolute_folders(flags)}
    names[compiler.home] = _COMPILER
    # The last flag that matches wins, so a folder comes before those inside it.
    return [f"-ffile-prefix-map={folder}={WORK_DIR}/{names[folder]}" for folder in sorted(names)]


def linked_compiler(stage: Stage, compiler: HostCompiler) -> str:
    """Return the path by which nvcc starts a compiler. nvcc has no flag that renames folders."""
    if not compiler.home:
        return compiler.path
    home = stage.mount(_COMPILER, compiler.home)
    return f"{home}/{os.path.relpath(compiler.path, compiler.home)}"


def with_linked_folders(stage: Stage, compiler: HostCompiler, flags: Sequence[str]) -> list[str]:
    """Return flags for nvcc. In a release they reach absolute folders through the stage."""
    if not compiler.home:
        return list(flags)
    links = {folder: stage.mount(_name_for(folder), folder) for folder in _absolute_folders(flags)}
    return with_paths_replaced(flags, lambda path: links.get(path, path))


def _absolute_folders(flags: Sequence[str]) -> list[str]:
    return [path for path in paths_with_role(flags, PathRole.HEADER_FOLDER) if os.path.isabs(path)]


def _name_for(folder: str) -> str:
    return f"outside-{digest_of(os.fsencode(folder))[:8]}"
