"""What a call of ``cuwheel.load`` asks for, checked."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cuwheel._kernels.core import (
    TENSOR_TYPE,
    BuildOptions,
    Settings,
    Stage,
    cpp,
    digest_of,
    parse_argument,
    source_rule,
    with_absolute_paths,
)
from cuwheel.errors import ProjectError

StrPath = str | os.PathLike[str]
ArchsGiven = str | int | float | Sequence[str | int | float] | None

_LINE_INFO = {"-lineinfo", "--generate-line-info", "-G", "--device-debug"}


class Request(NamedTuple):
    """Sources to compile now, and the settings to use: absolute ``files``, or ``text``."""

    files: tuple[Path, ...]
    text: str | None
    settings: Settings
    cpp_files: tuple[Path, ...] = ()
    """Host code that is compiled with them, and that names the functions to bind."""

    def sources_in(self, stage: Stage) -> list[str]:
        """Return the sources' names, having written any text into the stage."""
        if self.text is None:
            return [str(file) for file in self.files]
        has_line_info = _LINE_INFO.intersection(self.settings.options.nvcc_flags)
        if has_line_info or self.settings.debug:
            return [_lasting_source(self.text.encode(), self.settings.cache_home)]
        return [stage.write("source.cu", self.text.encode())]

    @property
    def uses_torch(self) -> bool:
        """Whether the text mentions PyTorch, since then it may not compile without its headers."""
        if not self.files:
            return _needs_torch(self.text or "")
        texts = [cpp.read(file) for file in self.files]
        return any(_needs_torch(text) for text in texts)


def make_request(
    settings: Settings,
    path: StrPath | None = None,
    source: str | None = None,
    *,
    archs: ArchsGiven = None,
    defines: Sequence[str] | Mapping[str, object] = (),
    include_dirs: StrPath | Sequence[StrPath] = (),
    nvcc_flags: Sequence[str] = (),
    rdc: bool | None = None,
    keeps_asserts: bool = False,
) -> Request:
    """Check the arguments of ``load``, and find the sources that they mean.

    The arguments add to the settings. Paths start at the current folder.
    """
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
    files, own_dirs = _sources_and_include_dirs(path) if path is not None else ((), ())
    folders = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else include_dirs
    for folder in folders:
        if not os.path.isdir(folder):
            raise ProjectError(f"include_dirs names {folder}, which is no folder")
    given = BuildOptions(
        include_dirs=tuple(str(Path(each)) for each in (*own_dirs, *folders)),
        package_dirs=tuple(str(folder) for folder in own_dirs),
        defines=parse_argument("defines", defines),
        nvcc_flags=parse_argument("nvcc_flags", nvcc_flags),
        rdc=rdc,
        keeps_asserts=keeps_asserts,
    )
    settings = replace(settings, options=with_absolute_paths(settings.options.extended(given)))
    if archs is not None:
        settings = replace(settings, archs=parse_argument("archs", archs))
    return Request(files, source, settings)


def absolute_path(path: StrPath) -> Path:
    """Return a path that the user gave, with ``~`` expanded and with links left as they are."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def _needs_torch(text: str) -> bool:
    """Return whether a source includes PyTorch's tensors or names them, outside its comments."""
    if "torch" not in text and "ATen" not in text and "Tensor" not in text:
        return False  # This spares most sources the slower scan below.
    if any(name.startswith(("torch/", "ATen/")) for name in cpp.included_names(text)):
        return True
    return TENSOR_TYPE.search(cpp.bare_code(text)) is not None


def _lasting_source(content: bytes, cache_home: Path) -> str:
    """Keep a text in a file that profilers and debuggers can open after the build."""
    file = cache_home / "sources-v1" / digest_of(content)[:20] / "source.cu"
    if not file.is_file() or file.read_bytes() != content:
        file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.parent.mkdir(exist_ok=True)
        partial = file.with_name(os.urandom(8).hex())
        partial.write_bytes(content)
        os.utime(partial, (0, 0))  # nvcc copies the date into the binary.
        partial.replace(file)
    return str(file)


def _sources_and_include_dirs(path: StrPath) -> tuple[tuple[Path, ...], tuple[Path, ...]]:
    """Return the sources that a path means, and the folders to look for their headers in."""
    if re.search(r"\n|__global__", os.fspath(path)):
        raise ProjectError("load() was given code where a path belongs", "write load(source=...)")
    place = absolute_path(path)
    if place.is_dir():
        files = tuple(file for file in source_rule.files_below(place) if file.suffix == ".cu")
        if not files:
            raise ProjectError(f"{path} holds no .cu file")
        return files, (place,)
    if not place.is_file():
        raise ProjectError(f"{path}: no such file or folder")
    if place.suffix != ".cu":
        raise ProjectError(f"{path} is not a .cu file", "rename it, or pass its text as source=")
    if not source_rule.has_module_name(place) or place.name.count(".") > 1:
        return (place,), (place.parent,)
    # A package's kernel module is made of the same files here as in its wheel.
    others = (file for file in source_rule.sources_of(place) if file.suffix == ".cu")
    beside = (place.parent / name for name in ("", source_rule.SOURCES_FOLDER, "_include"))
    return (place, *others), (*beside, source_rule.sources_folder_of(place))
