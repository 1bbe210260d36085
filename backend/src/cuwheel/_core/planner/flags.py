"""Users' flags: what they name on disk, and how to get them through nvcc unchanged."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from cuwheel._core.engine.stage import Stage

_PATH_FLAG = re.compile(r"(-I|-L|-iquote|-isystem|-idirafter|-include|-imacros|)(\.\.(?:/.*)?)")
_INCLUDE_FLAG = re.compile(
    r"(?:-I|-iquote|-isystem|-idirafter|--(?:system-)?include(?:-path)?)=?(.*)"
)
_LIBRARY_FLAG = re.compile(r"(?:-L|--library-path)=?(.*)")
_HOST_FLAG = re.compile(r"(?:-ccbin|--compiler-bindir)(?:=(.*))?")
_FORWARDING = re.compile(r"-(?:Wp,|Wl,|Xcompiler=|-compiler-options=)")


def reaching(flags: Iterable[str], stage: Stage) -> list[str]:
    """Steps run in the stage, where ``..`` is not the project's parent."""
    matches = ((flag, _PATH_FLAG.fullmatch(flag)) for flag in flags)
    return [found[1] + stage.name_of(found[2]) if found else flag for flag, found in matches]


def include_dirs_in(flags: Sequence[str]) -> list[str]:
    return list(_values(_INCLUDE_FLAG, flags))


def library_dirs_in(flags: Sequence[str]) -> list[str]:
    return list(_values(_LIBRARY_FLAG, flags))


def _values(pattern: re.Pattern[str], flags: Sequence[str]) -> Iterator[str]:
    words = iter(
        word
        for flag in flags
        for word in (_FORWARDING.sub("", flag).split(",") if _FORWARDING.match(flag) else [flag])
    )
    for word in words:
        if found := pattern.fullmatch(word):
            yield found[1] or next(words, ".")


def files_named_in(flags: Iterable[str], stage: Stage) -> tuple[str, ...]:
    """Response files, spec files, profiles and the like, which no dependency file lists."""
    words = (word for flag in flags for word in re.split(r"[=,@]", flag))
    return tuple(dict.fromkeys(word for word in words if os.path.isfile(stage.path(word))))


def split_off_host_compiler(nvcc_flags: Sequence[str]) -> tuple[str | None, list[str]]:
    compiler, others = None, []
    words = iter(nvcc_flags)
    for word in words:
        if found := _HOST_FLAG.fullmatch(word):
            compiler = found[1] or next(words, None)
        else:
            others.append(word)
    return compiler, others


def through_nvcc(flags: Iterable[str]) -> list[str]:
    """nvcc splits such a value at commas, then pastes the pieces unquoted into a shell command."""
    return ["-Xcompiler=" + re.sub(r'([\\,"])', r"\\\1", shlex.quote(flag)) for flag in flags]
