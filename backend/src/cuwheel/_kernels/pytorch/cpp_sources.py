"""Find the ``.cpp`` files that go with some ``.cu`` files."""

import os
from collections.abc import Sequence
from pathlib import Path

from cuwheel._kernels.core import source_rule
from cuwheel._kernels.request import Request, StrPath, absolute_path
from cuwheel.errors import ProjectError

CppGiven = bool | StrPath | Sequence[StrPath]

_SUFFIXES = (".cpp", ".cc", ".cxx")


def with_cpp_sources(request: Request, given: CppGiven) -> Request:
    """Add the named files to a request, or for ``True`` those that are found."""
    if not given:
        return request
    if isinstance(given, str | os.PathLike):
        given = [given]
    if isinstance(given, Sequence):
        files = [_checked(path) for path in given]
    else:
        files = _found(request.files)
    return request._replace(cpp_files=tuple(dict.fromkeys(files)))


def _checked(path: StrPath) -> Path:
    file = absolute_path(path)
    if not file.is_file():
        raise ProjectError(f"{path}: no such file")
    if file.suffix not in _SUFFIXES:
        raise ProjectError(f"{path} is not a C++ source", f"give a {', '.join(_SUFFIXES)}")
    return file


def _found(files: Sequence[Path]) -> list[Path]:
    """Find ``x.cpp`` beside each ``x.cu``, or else the only C++ file nearby that has no ``.cu``."""
    if not files:
        raise ProjectError("load_cpp_source=True needs a path: source= has no .cpp beside it")
    expected = [file.with_suffix(".cpp") for file in files]
    found = [file for file in expected if file.is_file()]
    if found:
        return found
    folder = Path(os.path.commonpath([file.parent for file in files]))
    near = source_rule.files_below(folder) if len(files) > 1 else sorted(folder.iterdir())
    others = []
    for file in near:
        if file.suffix in _SUFFIXES and not file.with_suffix(".cu").exists():
            others.append(file)
    if len(others) == 1:
        return others
    hint = "leave out load_cpp_source, and the binding is generated"
    candidates = others or _hub_binding(folder)
    if candidates:
        listed = ", ".join(str(file) for file in candidates)
        hint = f"give load_cpp_source the paths of those to use: {listed}"
    raise ProjectError(f"{expected[0]}: no such file", hint)


def _hub_binding(folder: Path) -> list[Path]:
    """Find the binding of a kernel from the Hub, which lies in a folder beside the kernels'."""
    for parent in (folder, *folder.parents):
        binding = parent / "torch-ext/torch_binding.cpp"
        if binding.is_file():
            return [binding]
    return []
