"""The exported copies of the kernel sources and their headers."""

import codecs
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cuwheel._kernels.core import HALF_DEFINES, cpp, quoted_names
from cuwheel._kernels.handles.naming import distinct
from cuwheel._kernels.hub.given_source import Source
from cuwheel._kernels.hub.trial_build import Inspection
from cuwheel._kernels.pytorch import includes
from cuwheel._kernels.pytorch.forms import Form, own_code
from cuwheel.errors import ProjectError

# The builder pastes these paths into CMake unquoted.
_UNSAFE = re.compile(r"[^\w./+-]", re.ASCII)


class Copies(NamedTuple):
    """The copied files and their include folders, by paths that start at the project."""

    files: dict[str, bytes]
    include_dirs: list[str]


def copy_sources(found: Inspection, source: Source, folder: str) -> Copies:
    """Return the sources and their headers as they go into the project's ``folder``."""
    text = source.text  # The request's own starts with a #line that names a file on this machine.
    request, options = found.request, found.request.settings.options
    sources: list[Path | None] = list(request.files)
    if not sources:
        sources.append(None)  # It stands for the text.
    sources += request.cpp_files
    paths = [*request.files, *request.cpp_files, *found.headers]
    searched = []
    for include_dir in options.include_dirs:
        if any(header.is_relative_to(include_dir) for header in found.headers):
            searched.append(Path(include_dir))
    included = _included_names(found, paths, text)
    layout = _Layout(paths, searched, included)

    def placed(path: Path) -> str:
        in_project = os.path.normpath(os.path.join(folder, layout.place_of(path)))
        return _checked_path(in_project, path)

    _refuse_unreachable(found.headers, paths, searched, included)
    files = {}
    for header in found.headers:
        if header.suffix in (".c", ".cc", ".cpp", ".cu"):
            raise ProjectError(
                f"{header} is included, but the builder would also compile it on its own",
                "rename it to .cuh",
            )
        files[placed(header)] = header.read_bytes()
    in_headers = b"\n".join(files.values()).decode(errors="replace")
    stems = []
    for path in sources:
        if path:
            stems.append(f"{placed(path.parent)}/{_UNSAFE.sub('_', path.stem)}")
        else:
            stems.append(f"{folder}/kernels")
    for stem, path in zip(distinct(stems), sources, strict=True):
        content = path.read_bytes() if path else (text or "").encode()
        cuda = path not in request.cpp_files
        if path and not cuda and includes.needs_builder(path, options.include_dirs):
            # The export registers the functions itself. This copy is found before the builder's.
            beside = f"{placed(path.parent)}/{includes.REGISTRATION.name}"
            files[beside] = includes.REGISTRATION.read_bytes()
        code = f"{in_headers}\n{content.decode('latin-1')}"
        preamble = _macros(found, code, cuda)
        if not source.has_all_includes:
            preamble += _prelude(found, code, cuda)
        if preamble:
            preamble += "\n"
        content = preamble.encode() + content.removeprefix(codecs.BOM_UTF8)
        # The text's ending is kept under its path in the stage, but it is then the only ending.
        endings = found.binding.endings
        ending = endings.get(str(path)) if path else "".join(endings.values())
        if ending:
            content += f"\n{ending}".encode()
        files[f"{stem}.{'cu' if cuda else 'cpp'}"] = content
    copies = {}
    for name in sorted(files):
        # The builder compiles for Python's limited API, under which pybind11 does not build.
        copies[name] = cpp.with_include_renamed(files[name], "torch/extension.h", "torch/all.h")
    include_dirs = [placed(each) for each in searched]
    return Copies(copies, list(dict.fromkeys(include_dirs)))


class _Layout:
    """Where the copies lie. They keep their relative places, so that "../x.h" is still found."""

    def __init__(self, files: Sequence[Path], searched: Sequence[Path], included: Sequence[str]):
        folders = [*(file.parent for file in files), *searched]
        self._root = Path(os.path.commonpath(folders or [Path("/")]))
        self._new_names: dict[Path, str] = {}
        if len(self._root.parts) > 3 and not Path.home().is_relative_to(self._root):
            return
        # Below a root such as /home, a path would give away this machine's folders and its user.
        # So each folder that no #include names is called folder1, folder2 and so on.
        needed = set()
        for name in included:
            needed.update(name.split("/"))
        for folder in sorted(folders):
            for each in (*reversed(folder.parents), folder):
                is_below_root = each != self._root and each.is_relative_to(self._root)
                if is_below_root and each.name not in needed:
                    self._new_names.setdefault(each, f"folder{len(self._new_names) + 1}")

    def place_of(self, path: Path) -> str:
        """Return the path of a file's or a folder's copy, from the copies' folder on."""
        parts, reached = [], self._root
        for part in path.relative_to(self._root).parts:
            reached /= part
            parts.append(self._new_names.get(reached, part))
        return os.path.join(".", *parts)


def _included_names(found: Inspection, files: Sequence[Path], text: str | None) -> list[str]:
    """Return what the sources and macros may include, and raise if one has an absolute path."""
    texts = {str(file): cpp.read(file) for file in files}
    texts["the source"] = text or ""
    names = []
    for origin, code in texts.items():
        for name in cpp.included_names(code):
            if os.path.isabs(name):
                raise ProjectError(
                    f"{origin} includes {name}, which the kernel builder will not have",
                    "name the header without its folder, and give the folder with -I",
                )
            names.append(name)
        for _, replacement in cpp.macros_in(cpp.without_comments(code)):
            names += quoted_names(replacement)
    for define in found.request.settings.options.defines:
        names += quoted_names(define)
    return names


def _refuse_unreachable(
    read: Sequence[Path], files: Sequence[Path], searched: Sequence[Path], included: Sequence[str]
) -> None:
    """Raise if the compiler found a header only through a flag or variable that is not exported."""
    reached = {*searched, *(file.parent for file in files if file not in read)}
    upwards = [name for name in included if ".." in name]
    waiting = list(read)
    while waiting:
        above = set()
        for folder in reached:
            for name in upwards:
                above.add(os.path.normpath(folder / name))
        found = []
        for header in waiting:
            if str(header) in above or not reached.isdisjoint(header.parents):
                found.append(header)
        if not found:
            raise ProjectError(
                f"{waiting[0]} was found in a way that the kernel builder will not have",
                "#include it in the source, and give its folder with -I",
            )
        reached.update(header.parent for header in found)
        waiting = [header for header in waiting if header not in found]


def _checked_path(name: str, origin: Path) -> str:
    """Return ``name``, or raise if the builder cannot take it."""
    found = _UNSAFE.search(name)
    if found:
        raise ProjectError(
            f"{origin}: the kernel builder cannot take {found[0]!r} in a path",
            "rename it, using ASCII letters, digits and . _ + -",
        )
    return name


def _half_defines(found: Inspection) -> list[str]:
    """Return PyTorch's macros that turn off ``__half``'s operators, unless a flag names them."""
    if found.form is Form.KERNELS:
        return []
    flags = " ".join(found.request.settings.options.nvcc_flags)
    return [name for name in HALF_DEFINES if name not in flags]


def _prelude(found: Inspection, text: str, cuda: bool) -> str:
    """Return the includes that the trial build may have put before a source."""
    if found.form is Form.KERNELS or found.binding.stable_abi:
        return ""
    code = own_code(found.request)
    if found.form is Form.KERNELS_WITH_TORCH:
        return includes.kernel_prelude(code)
    needs_all = includes.mentions_torch(text) and not includes.is_stable(code)
    return includes.full_prelude(cuda=cuda) if needs_all else ""


def _undefined(found: Inspection, code: str) -> list[str]:
    """Return the builder's macros to #undef: those that the code names, and no flag does."""
    flags = " ".join(found.request.settings.options.nvcc_flags)
    return [name for name in includes.BUILDER_DEFINES if name in code and name not in flags]


def _macros(found: Inspection, code: str, cuda: bool) -> str:
    """Return a copy's first lines, which give it the macros of the trial build."""
    text = ""
    for name in _undefined(found, code):
        text += f"#undef {name}\n"
    defines = _half_defines(found) if cuda else []
    defines += found.request.settings.options.defines
    for define in defines:
        name, equals, value = define.partition("=")
        text += f"#define {name} {value if equals else 1}\n"
    return text
