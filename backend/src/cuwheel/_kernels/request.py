"""What a call of ``cuwheel.load`` asks for, checked."""

import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cuwheel._engine.stage import Stage
from cuwheel._engine.store import digest_of
from cuwheel._kernels.local_gpus import local_capabilities
from cuwheel._kernels.local_toolkit import toolkit_to_run_here
from cuwheel._scan import source_rule
from cuwheel._settings import values
from cuwheel._settings.configuration import Configuration
from cuwheel._settings.flag_paths import with_paths_replaced
from cuwheel._settings.model import BuildOptions, Settings
from cuwheel._toolchain.archs import choose_archs
from cuwheel._toolchain.discovery import require_toolkit
from cuwheel._toolchain.toolchain import Toolchain, find_toolchain
from cuwheel._torch.installation import PyTorch
from cuwheel._torch.matching_toolkit import with_included_parts
from cuwheel.errors import CuwheelError, ProjectError

StrPath = str | os.PathLike[str]
ArchsGiven = str | int | float | Sequence[str | int | float] | None

_LOCAL = "native"
_LINE_INFO = {"-lineinfo", "--generate-line-info", "-G", "--device-debug"}
_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_TORCH_HEADER = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*[<"](?:torch|ATen)/', re.MULTILINE)
_TORCH_TENSOR = re.compile(rb"\b(?:at|torch)\s*::\s*Tensor\b")


class Request(NamedTuple):
    """Sources to compile now, and the settings to use: absolute ``files``, or ``text``."""

    files: tuple[Path, ...]
    text: str | None
    settings: Settings
    cpp_files: tuple[Path, ...] = ()
    """Host code that is compiled with them, and that names the functions to bind."""

    def find_toolchain(self, torch: PyTorch | None = None, to_run_here: bool = True) -> Toolchain:
        """Find this machine's tools, for the archs that were asked for or else for its GPUs."""
        settings = self.settings
        asked = settings.cuda
        toolkit = toolkit_to_run_here(asked, torch) if to_run_here else require_toolkit(asked)
        toolkit = with_included_parts(toolkit, torch) if torch else toolkit
        toolchain = find_toolchain(settings, toolkit, device_code=False)
        _probe_side_by_side(toolchain, gpus=settings.archs == _LOCAL)
        archs = choose_archs(_local() if settings.archs == _LOCAL else settings.archs, toolkit)
        return replace(toolchain, archs=archs, torch=torch)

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
        texts = [file.read_bytes() for file in self.files] or [(self.text or "").encode()]
        return any(
            _TORCH_HEADER.search(text) or _TORCH_TENSOR.search(_COMMENT_OR_STRING.sub(b" ", text))
            for text in texts
        )


def make_request(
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

    The arguments add to the ``CUWHEEL_*`` variables. Paths start at the current folder.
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
    files, own_dirs = _find(path) if path is not None else ((), ())
    folders = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else include_dirs
    for folder in folders:
        if not os.path.isdir(folder):
            raise ProjectError(f"include_dirs names {folder}, which is no folder")
    settings = Configuration().settings()
    given = BuildOptions(
        include_dirs=tuple(str(Path(each)) for each in (*own_dirs, *folders)),
        package_dirs=tuple(map(str, own_dirs)),
        defines=_parse("defines", values.DEFINES, defines),
        nvcc_flags=_parse("nvcc_flags", values.WORDS, nvcc_flags),
        rdc=rdc,
        keeps_asserts=keeps_asserts,
    )
    options = settings.options.extended(given)
    options = replace(
        options,
        include_dirs=tuple(map(os.path.abspath, options.include_dirs)),
        nvcc_flags=tuple(with_paths_replaced(options.nvcc_flags, _absolute)),
    )
    chosen = settings.archs if archs is None else _parse("archs", values.ARCHS, archs)
    return Request(files, source, replace(settings, archs=chosen or _LOCAL, options=options))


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


def _probe_side_by_side(toolchain: Toolchain, gpus: bool) -> None:
    """Have the compilers and the GPUs describe themselves, all at once.

    A cached load is mostly waiting for these answers.
    """

    def run(probe: Callable[[], object]) -> None:
        # The answers are kept. A failure is met again, and reported, where the answer is needed.
        with suppress(CuwheelError):
            probe()

    cc, cxx, toolkit = toolchain.cc, toolchain.cxx, toolchain.require_toolkit()
    probes: list[Callable[[], object]] = [
        *([local_capabilities] if gpus else []),
        lambda: cc.family,
        lambda: cxx.family,
        lambda: toolkit.gpu_codes,
    ]
    threads = [threading.Thread(target=run, args=(probe,)) for probe in probes]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _parse(name: str, kind: values.ValueType, value: object) -> Any:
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
    """Return the sources that a path means, and the folders to look for their headers in."""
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
    if not source_rule.has_module_name(place) or place.name.count(".") > 1:
        return (place,), (place.parent,)
    # A package's kernel module is made of the same files here as in its wheel.
    others = (file for file in source_rule.sources_of(place) if file.suffix == ".cu")
    beside = (place.parent / name for name in ("", source_rule.SOURCES_FOLDER, "_include"))
    return (place, *others), (*beside, source_rule.sources_folder_of(place))


def _absolute(path: str) -> str:
    """Anchor a path in a flag, since steps do not run in the current folder."""
    return os.path.abspath(path) if os.path.exists(path) else path
