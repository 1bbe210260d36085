"""Sort the flags for nvcc, so that no path of this machine goes into ``build.toml``."""

import os
import re
from pathlib import Path

from cuwheel._core.flag_paths import paths_in
from cuwheel._kernel_tools.hub.source import Source
from cuwheel.errors import ProjectError

_OPTION = re.compile(r"(?:(?P<folder>-I|--include-path)|-D|--define-macro)=?(?P<value>.*)", re.S)
_FORWARDS_NEXT = re.compile(r"-X[a-z]+|--[a-z]+-options")


def with_flags_sorted(source: Source) -> Source:
    """Move ``-I`` and ``-D`` from the flags to their own options, and refuse any other path."""
    folders, defines, kept = [*source.include_dirs], [*source.defines], list[str]()
    flags = iter(source.nvcc_flags)
    for flag in flags:
        option = _OPTION.fullmatch(flag)
        if not option:
            kept += [flag, next(flags, "")] if _FORWARDS_NEXT.fullmatch(flag) else [flag]
            continue
        # To nvcc, each value is a list.
        values = re.split(r"(?<!\\),", option["value"] or next(flags, ""))
        if option["folder"]:
            folders += map(Path, values)
        else:
            defines += (each.replace("\\,", ",") for each in values)
    for found in paths_in(kept):
        if os.path.isabs(found.path) or os.path.exists(found.path):
            raise ProjectError(
                f"--nvcc-flags names {found.path}, which the kernel builder will not have",
                "#include the header in the source, and give its folder with -I",
            )
    return source._replace(include_dirs=folders, defines=defines, nvcc_flags=kept)
