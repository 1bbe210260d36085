"""What a call of ``cuwheel.load`` asks for, checked."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cuwheel._core import source_rule
from cuwheel._core.planner.workspace import Workspace, open_workspace
from cuwheel._core.settings import values
from cuwheel._core.settings.configuration import Configuration
from cuwheel._core.settings.model import BuildOptions, Settings
from cuwheel._core.toolchain.discovery import require_toolkit
from cuwheel._kernel_tools.local_gpus import local_capabilities
from cuwheel.errors import CuwheelError, ProjectError

StrPath = str | os.PathLike[str]
ArchsGiven = str | int | float | Sequence[str | int | float] | None

_LOCAL = "native"
_PATH_FLAG = re.compile(r"(-I|-isystem|-include|--include-path|--pre-include)(=?)(.*)")


class Request(NamedTuple):
    """Either ``files``, which are absolute, or ``text``."""

    files: tuple[Path, ...]
    text: str | None
    settings: Settings

    @contextmanager
    def open(self) -> Iterator[tuple[Workspace, list[str]]]:
        """A workspace, and the sources as its steps name them."""
        with open_workspace(None, self.settings, require_toolkit(self.settings.cuda)) as workspace:
            _probe_side_by_side(workspace)
            if self.settings.archs == _LOCAL:
                workspace.settings = replace(self.settings, archs=_local())
            if self.text is None:
                yield workspace, [str(file) for file in self.files]
            else:
                yield workspace, [workspace.stage.write("source.cu", self.text.encode())]


def make_request(
    path: StrPath | None = None,
    source: str | None = None,
    *,
    archs: ArchsGiven = None,
    defines: Sequence[str] | Mapping[str, object] = (),
    include_dirs: StrPath | Sequence[StrPath] = (),
    nvcc_flags: Sequence[str] = (),
    rdc: bool | None = None,
) -> Request:
    """The arguments add to the ``CUWHEEL_*`` variables. Paths start at the current folder."""
    if (path is None) == (source is None):
        raise ProjectError("load() takes a path or source=, and only one of them")
    if source is not None and not isinstance(source, str):
        raise ProjectError(f"source= takes text, not {type(source).__name__}")
    if source is not None and re.fullmatch(r"[^\n;{]+\.cu", source):
        raise ProjectError("source= takes code, and was given a path", f"write load({source!r})")
    if path is not None and not isinstance(path, str | os.PathLike):
        raise ProjectError(
            f"load() takes one path, not {type(path).__name__}", "give the files' folder"
        )
    files, own_dirs = _find(path) if path is not None else ((), ())
    folders = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else include_dirs
    for folder in folders:
        if not os.path.isdir(folder):
            raise ProjectError(f"include_dirs names {folder}, which is no folder")
    settings = Configuration().settings()
    given = BuildOptions(
        include_dirs=tuple(str(Path(each)) for each in (*own_dirs, *folders)),
        defines=_parse("defines", values.DEFINES, defines),
        nvcc_flags=_parse("nvcc_flags", values.WORDS, nvcc_flags),
        rdc=rdc,
    )
    options = settings.options.extended(given)
    options = replace(
        options,
        include_dirs=tuple(map(os.path.abspath, options.include_dirs)),
        nvcc_flags=tuple(_anchored(options.nvcc_flags)),
    )
    chosen = settings.archs if archs is None else _parse("archs", values.ARCHS, archs)
    return Request(files, source, replace(settings, archs=chosen or _LOCAL, options=options))


def _probe_side_by_side(workspace: Workspace) -> None:
    """A cached load is mostly waiting for the compilers and the GPUs to describe themselves."""

    def run(probe: Callable[[], object]) -> None:
        # The answers are kept. A failure is met again, and reported, where the answer is needed.
        with suppress(CuwheelError):
            probe()

    cc, cxx, toolkit = workspace.cc, workspace.cxx, workspace.toolkit
    probes: list[Callable[[], object]] = [
        *([local_capabilities] if workspace.settings.archs == _LOCAL else []),
        lambda: cc.programs,
        lambda: cxx.programs,
        lambda: (cc.library_dirs, cc.program("ld"), toolkit.gpu_codes),
    ]
    threads = [threading.Thread(target=run, args=(probe,)) for probe in probes]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _parse(name: str, kind: values.Kind, value: object) -> Any:
    plain = list(value) if isinstance(value, tuple) else value
    try:
        return kind.parse(dict(plain) if isinstance(plain, Mapping) else plain)
    except ValueError as expected:
        raise ProjectError(f"{name}={value!r} is not valid", f"give {expected}") from None


def _local() -> str:
    if capabilities := local_capabilities():
        return ",".join(map(str, capabilities))
    raise ProjectError(
        "there is no GPU here to compile for",
        'name the archs, as in archs="90" or CUWHEEL_ARCHS=90',
    )


def _find(path: StrPath) -> tuple[tuple[Path, ...], tuple[Path, ...]]:
    """The sources that a path means, and the folders that their headers are expected in."""
    if re.search(r"\n|__global__", os.fspath(path)):
        raise ProjectError("load() was given code where a path belongs", "write load(source=...)")
    place = Path(os.path.abspath(Path(path).expanduser()))
    if place.is_dir():
        files = tuple(file for file in source_rule.files_below(place) if file.suffix == ".cu")
        if not files:
            raise ProjectError(f"{path} holds no .cu file")
        return files, (place,)
    if not place.is_file():
        raise ProjectError(f"{path}: no such file or folder")
    if place.suffix != ".cu":
        raise ProjectError(f"{path} is not a .cu file", "rename it, or pass its text as source=")
    if source_rule.binding_of(place) is None:
        return (place,), (place.parent,)
    # A package's kernel module is made of the same files here as in its wheel.
    others = (file for file in source_rule.sources_of(place) if file.suffix == ".cu")
    beside = (place.parent / name for name in ("", source_rule.SOURCES_FOLDER, "_include"))
    return (place, *others), (*beside, source_rule.sources_folder_of(place))


def _anchored(flags: Sequence[str]) -> Iterator[str]:
    """Steps do not run in the current folder, so the paths in flags become absolute."""
    words = iter(flags)
    for word in words:
        if found := _PATH_FLAG.fullmatch(word):
            value = found[3] or next(words, "")
            yield from (found[1], os.path.abspath(value) if os.path.exists(value) else value)
        else:
            yield word
