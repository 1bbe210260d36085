"""Sort the compilers' flags, so that no path of this machine goes into an exported file."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cuwheel._kernels.core import BuildOptions, paths_in
from cuwheel.errors import ProjectError

_OPTION = re.compile(
    r"(?:(?P<folder>-I|--include-path|-isystem|--system-include)|-D|--define-macro)=?(?P<value>.*)",
    re.S,
)
_FORWARDS_NEXT = re.compile(r"-X[a-z]+|--[a-z]+-options")
# At the start of a word or a value, or joined to a short option.
_ABSOLUTE_PATH = re.compile(r"""(?:^|[\s=,:;@"'<(]|(?:^|[\s=,])-[A-Za-z]+)(/+[^\s=,:;"'>)/\\]+)""")
_ORIGINS = "it comes from the options or from a CUWHEEL_* variable"


class _Sorted(NamedTuple):
    folders: list[str]
    defines: list[str]
    others: list[str]


def with_flags_sorted(options: BuildOptions) -> BuildOptions:
    """Move ``-I`` and ``-D`` from the flags to their own options, and refuse any other path."""
    for_nvcc = _sorted(options.nvcc_flags, takes_lists=True)
    for_host = _sorted(options.cxx_flags, takes_lists=False)
    folders = (*options.include_dirs, *for_nvcc.folders, *for_host.folders)
    defines = (*options.defines, *for_nvcc.defines, *for_host.defines)
    _refuse_paths(for_nvcc.others)
    for define in defines:
        # A macro's text may have a slash, as a division does, and name no file.
        if any(os.path.exists(path) for path in _ABSOLUTE_PATH.findall(define)):
            raise ProjectError(
                f"the macro {define} names a path, which the kernel builder will not have",
                f"{_ORIGINS}; name a header without its folder, and give the folder with -I",
            )
    return replace(
        options,
        include_dirs=tuple(os.path.abspath(folder) for folder in folders),
        defines=defines,
        nvcc_flags=tuple(for_nvcc.others),
        cxx_flags=tuple(for_host.others),
    )


def _sorted(flags: Sequence[str], takes_lists: bool) -> _Sorted:
    found = _Sorted([], [], [])
    remaining = iter(flags)
    for flag in remaining:
        option = _OPTION.fullmatch(flag)
        if not option:
            found.others.append(flag)
            if _FORWARDS_NEXT.fullmatch(flag):
                found.others.append(next(remaining, ""))
            continue
        values = [option["value"] or next(remaining, "")]
        if takes_lists:  # nvcc reads -DA,B as two macros, unless the comma has a backslash.
            values = [each.replace("\\,", ",") for each in re.split(r"(?<!\\),", values[0])]
        if option["folder"]:
            found.folders.extend(values)
        else:
            found.defines.extend(values)
    return found


def _refuse_paths(flags: Sequence[str]) -> None:
    """Raise if a flag that goes into ``build.toml`` has a path, wherever in it that stands."""
    refused = [flags[each.flag] for each in paths_in(flags) if os.path.exists(each.path)]
    refused += [flag for flag in flags if _ABSOLUTE_PATH.search(flag)]
    if refused:
        first = refused[0]
        raise ProjectError(
            f"{first} among the flags for nvcc is a path that the kernel builder will not have",
            f"{_ORIGINS}; #include a header in the source, and give its folder with -I",
        )
