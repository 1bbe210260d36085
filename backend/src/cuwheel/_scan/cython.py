"""What a Cython file asks of the build, read before Cython runs.

This only plans: the files that decide the cache key are those that Cython really opens. The
patterns may match too much, in a string for instance, which at worst adds a ``.pxd``'s options.
"""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from cuwheel._settings.model import BuildOptions
from cuwheel._settings.tables import nearest
from cuwheel.errors import ProjectError

_LEAD = r"(?:^|[:;])[ \t]*"
_CIMPORT = re.compile(rf"{_LEAD}cimport[ \t]+([^#;\n]+)", re.M)
_FROM = re.compile(rf"{_LEAD}from[ \t]+([\w.]+?)[ \t]*\bcimport[ \t]*(\([^)]*|[^#;\n]+)", re.M)
_PURE_FROM = re.compile(r"from[ \t]+cython\.cimports\.?([\w.]*)[ \t]+import[ \t]*(\([^)]*|.+)")
_INCLUDE = re.compile(rf"""{_LEAD}include[ \t]+["']([^"'\n]+)["']""", re.M)
_EXPORT = re.compile(r"^[ \t]*(?:cdef|cpdef|ctypedef)[ \t]+(?:public|api)\b", re.M)
# A .pxd with no such line only describes a C library, and has a module's name by chance.
_DECLARES_PYTHON_CODE = re.compile(rb"^(?:cpdef|cdef(?![ \t]+(?:extern|inline)))\b", re.M)
_HEADER_COMMENT = re.compile(r"#\s*(distutils|cython):\s*(\w+)\s*=\s*(.*)")

# `# distutils:` keys: the option that each extends, and the flag that goes before each value.
_DISTUTILS_KEYS = {
    "define_macros": ("defines", ""),
    "extra_compile_args": ("cxx_flags", ""),
    "extra_link_args": ("link_flags", ""),
    "extra_objects": ("link_flags", ""),
    "include_dirs": ("include_dirs", ""),
    "libraries": ("libraries", ""),
    "library_dirs": ("library_dirs", ""),
    "runtime_library_dirs": ("link_flags", "-Wl,-rpath,"),
    "sources": ("sources", ""),
    "undef_macros": ("cxx_flags", "-U"),
}
_NOT_INHERITED = ("define_macros", "extra_objects", "sources", "undef_macros")
# The compile-time constants that cuwheel gives to a file which names them.
_CONSTANTS = (
    "CUDA_VERSION",
    "CUWHEEL_WITH_CUDA",
    "UNAME_MACHINE",
    "UNAME_NODENAME",
    "UNAME_RELEASE",
    "UNAME_SYSNAME",
    "UNAME_VERSION",
)
_NEEDLESS_KEYS = ("depends", "export_symbols", "name")


class CythonSource(NamedTuple):
    """What one ``.pyx``, ``.pxd`` or ``.pxi`` file says."""

    cimports: tuple[str, ...]
    """Dotted names that may be ``.pxd`` files; relative ones start with a dot."""
    includes: tuple[str, ...]
    exports_header: bool
    language: str | None
    options: BuildOptions
    inherited_options: BuildOptions
    """The part of ``options`` that also holds for the modules that cimport this file."""
    constants: tuple[str, ...]
    """Those of cuwheel's compile-time constants that it names."""


def read_cython_source(path: Path) -> CythonSource:
    """Read a Cython file's cimports, includes and header comments."""
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\\\n", " ")
    code = re.sub(r"(?m)^[ \t]*#.*", "", text)
    comments = _distutils_comments(text, path)
    language = None
    if "language" in comments:
        language = comments.pop("language")[0].lower()
    inherited = {key: words for key, words in comments.items() if key not in _NOT_INHERITED}
    return CythonSource(
        cimports=_cimports(code),
        includes=tuple(_INCLUDE.findall(text)),
        exports_header=_EXPORT.search(text) is not None,
        language=language,
        options=_as_options(comments),
        inherited_options=_as_options(inherited),
        constants=tuple(name for name in _CONSTANTS if name in code),
    )


def declares_python_code(pxd: Path) -> bool:
    """Whether a ``.pxd`` exists, and declares the functions or classes of a module."""
    return pxd.is_file() and _DECLARES_PYTHON_CODE.search(pxd.read_bytes()) is not None


def _cimports(code: str) -> tuple[str, ...]:
    """List the names that may be modules: ``from a cimport b`` gives ``a`` and ``a.b``."""
    found = []
    for names in _CIMPORT.findall(code):
        found += _names(names)
    for package, names in _FROM.findall(code) + _PURE_FROM.findall(code):
        if package:
            found.append(package)
        joint = "." if package.strip(".") else ""
        for name in _names(names):
            found.append(package + joint + name)
    return tuple(dict.fromkeys(found))


def _names(text: str) -> list[str]:
    return re.findall(r"(?:^|[,(])\s*([\w.]+)", re.sub(r"#.*", "", text))


def _distutils_comments(text: str, path: Path) -> dict[str, list[str]]:
    comments = {}
    for number, indented in enumerate(text.splitlines(), start=1):
        line = indented.strip()
        if line and not line.startswith("#"):
            break
        found = _HEADER_COMMENT.match(line)
        if found is None:
            continue
        tool, key, value = found.groups()
        if key in _DISTUTILS_KEYS or key == "language":
            comments[key] = _words(value, f"{path}:{number}")
        elif tool == "distutils" and key not in _NEEDLESS_KEYS:
            guess = nearest(key, [*_DISTUTILS_KEYS, "language"])
            raise ProjectError(
                f"{path}:{number}: `# distutils: {key}` is not supported",
                f"did you mean {guess}?" if guess else "remove the line",
            )
    return {key: words for key, words in comments.items() if words}


def _words(value: str, where: str) -> list[str]:
    bracketed = value.startswith("[") and value.endswith("]")
    lexer = shlex.shlex(value[1:-1] if bracketed else value, posix=True)
    lexer.whitespace_split = True
    if bracketed:
        lexer.whitespace += ","
    try:
        return list(lexer)
    except ValueError as error:
        raise ProjectError(f"{where}: {error}", "balance the quotes") from None


def _as_options(comments: dict[str, list[str]]) -> BuildOptions:
    options = BuildOptions()
    for key, words in comments.items():
        name, flag = _DISTUTILS_KEYS[key]
        values = tuple(flag + word for word in words)
        options = options.extended(BuildOptions(**{name: values}))  # type: ignore[arg-type]
    return options
