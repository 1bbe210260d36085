"""Tell the sources that have another use than the wheel, so that no warning names them."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from cuwheel._scan import cpp, source_rule

_MAIN = re.compile(r"\b(?:int|void|auto)\s+(?:main|wmain|_tmain|WinMain)\s*\(")
_OTHER_LANGUAGE = re.compile(r"\b(?:mexFunction|JNIEXPORT|DEFUN_DLD|NAPI_MODULE|JLCXX_MODULE)\b")
# Those of other languages' bindings, and of frameworks that bring a main() of their own.
_OTHER_HEADER = re.compile(
    r"(?:mex|jni|Rcpp\w*|Rinternals|napi|node_api|julia|lua|ruby|catch|doctest)\.h(?:pp)?"
    r"|(?:gpu/mxGPUArray|octave/|gtest/|gmock/|catch2/|doctest/|boost/test/|benchmark/|nvbench/).*"
)
_PYTHON_HEADER = re.compile(r"Python\.h|(?:pybind11|nanobind|torch)/.*")
_OTHER_FOLDER = re.compile(
    r"matlab|mex|octave|java|jni|julia|fortran|r|rust|csharp|dotnet|node(?:js)?|lua|ruby"
    r"|cmake|devel|fuzz(?:ers?|ing)?|(?:perf|unit)[-_]?tests?",
    re.I,
)
_OTHER_NAME = re.compile(r"(.*[-_])?(tests?|bench(marks?)?|examples?|demos?)([-_].*)?", re.I)
_BUILD_FILES = ("CMakeLists.txt", "Makefile", "Makefile.am", "meson.build", "BUILD.bazel")
_WORD = re.compile(r"[\w.*+-]+")


def is_program(file: Path) -> bool:
    """Whether a source is a program, a test, or a binding for another language than Python."""
    if file.suffix not in source_rule.SOURCE_SUFFIXES:
        return False
    code = _code_of(file)
    if _OTHER_LANGUAGE.search(code) or _MAIN.search(cpp.unconditional_lines(code)):
        return True
    return any(_OTHER_HEADER.fullmatch(name) for name in cpp.names_included_in(code))


def is_named_for_another_use(file: Path) -> bool:
    """Whether a path says so, as ``matlab/plan.cpp`` and ``src/test_plan.cu`` do."""
    in_such_folder = any(_OTHER_FOLDER.fullmatch(name) for name in file.parent.parts)
    is_fortran = file.suffix.lower() == ".f90"
    return in_such_folder or is_fortran or _OTHER_NAME.fullmatch(file.stem) is not None


def is_for_python(file: Path) -> bool:
    """Whether a source is written for an extension module, whatever its name and its place."""
    if file.name.lower().endswith((".pyx", ".fuse.py")):
        return True
    return any(_PYTHON_HEADER.fullmatch(name) for name in cpp.names_included_in(_code_of(file)))


def built_by_others(root: Path, files: Sequence[Path]) -> set[Path]:
    """Return those of some files that a build file in their folder, or above it, names."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        for folder in file.parents:
            by_folder[folder].append(file)
    named = set()
    for folder, below in by_folder.items():
        words = _words_of_build_files(root / folder)
        globs = [word for word in words if re.fullmatch(r".*\*.*\.\w+", word)]
        for file in below:
            if file.name in words or _matches_any(file.name, globs):
                named.add(file)
    return named


def _words_of_build_files(folder: Path) -> set[str]:
    words: set[str] = set()
    for name in _BUILD_FILES:
        if (folder / name).is_file():
            words.update(_WORD.findall(_text_of(folder / name)))
    return words


def _matches_any(name: str, globs: Collection[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, glob) for glob in globs)


def _code_of(file: Path) -> str:
    return cpp.bare_code(_text_of(file))


def _text_of(file: Path) -> str:
    try:
        return cpp.read(file)
    except OSError:
        return ""  # A file that no build needs must not fail one.
