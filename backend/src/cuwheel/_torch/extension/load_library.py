"""Serve Python code that looks for a module's file, and gives it to ``torch.ops.load_library``.

The module is a folder. So ``load_library.c`` is built as its ``__init__``, which ``find_spec``
finds, and a copy stands beside the folder, where a glob finds it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cuwheel._bindings.binding import BINARIES_DIR, Binding, BuildContext, Module
from cuwheel._planner.target import Kind, SourceFile, Target
from cuwheel._scan.source_rule import EDITABLE_MARK, is_generated_package
from cuwheel._settings.model import BuildOptions
from cuwheel._settings.values import TorchRelease
from cuwheel._torch.extension.loader import Needs, binary_stem
from cuwheel._torch.requirement import FAR_FUTURE

_SOURCE = Path(__file__).with_name("load_library.c")
_COMMENT_LINE = re.compile(r"^[ \t]*#.*", re.M)
_LOCAL_LABEL = r"(\+(cpu|cu[0-9]+|rocm[0-9.]+))?"  # As in 2.12.0+cu130.


def code_with_load_library(build: BuildContext) -> str:
    """Return, as one text, those of the project's Python files that name ``load_library``."""
    root = build.packages.root
    texts = []
    for folder in build.packages.own.values():
        if not is_generated_package(root / folder):
            texts += [file.read_text("utf-8", "replace") for file in (root / folder).glob("*.py")]
    without_comments = [_COMMENT_LINE.sub("", text) for text in texts]
    return "\n".join(text for text in without_comments if "load_library" in text)


def is_looked_for(module: Module, python_code: str) -> bool:
    """Whether code that calls ``load_library`` seems to search for this module's file."""
    leaf = re.escape(module.name.rpartition(".")[2])
    return re.search(rf"""["']{leaf}[*.'"]|\.origin\b|glob\(|SUFFIX""", python_code) is not None


def with_loadable_file(
    target: Target, module: Module, binding: Binding, releases: Sequence[str], needs: Needs
) -> Target:
    """Return a module's target with the files that ``load_library`` can take."""
    build, suffix = binding.build, binding.binary_suffix
    lines = [module.name]
    for release in releases:
        lines.append(f"{binary_stem(release)}{suffix}\t{_pattern(release, needs)}")
    path = f"{module.path}/load_library.txt"
    listing = build.stage.write(f"loaders/{path}", "\n".join([*lines, ""]).encode())

    mark = (f"-Wl,-soname,{EDITABLE_MARK}{module.name}.__init__",) if build.editable else ()
    leaf = module.name.rpartition(".")[2]
    options = BuildOptions(defines=(f"LEAF={leaf}",), libraries=("dl",), link_flags=mark)
    name = f"{module.name} (for load_library)"
    loadable = Target(
        name=name,
        kind=Kind.SHARED_LIBRARY,
        output=f"{BINARIES_DIR}/{module.path}/__init__{suffix}",
        sources=(SourceFile(build.stage.write(_SOURCE.name, _SOURCE.read_bytes()), name),),
        options=options.extended(binding.python_api()),
    )
    files = {
        path: listing,
        f"{module.path}/__init__{suffix}": loadable.output,
        f"{module.path}{suffix}": loadable.output,
    }
    return replace(target, needs=(*target.needs, loadable), files={**target.files, **files})


def _pattern(release: str, needs: Needs) -> str:
    """Return the POSIX pattern of a PyTorch that the loader would surely accept for a binary.

    It is matched with ``__version__``, ``cuda``, ``hip`` and ``git_version``, each with a space.
    """
    cuda = rf"(None|{needs.cuda}\.[0-9.]+)" if needs.cuda else "[^ ]+"
    major, minor = release.removesuffix("+").split(".")
    first = TorchRelease(int(major), int(minor))
    commit = ""
    if release.endswith("+"):
        minors = "|".join(map(str, range(first.minor, FAR_FUTURE.minor)))
        version = rf"{first.major}\.({minors})\.[^+ ]+{_LOCAL_LABEL}"
    elif needs.snapshot:
        snapshot_version, snapshot_commit = needs.snapshot
        version = re.escape(snapshot_version)
        commit = re.escape(snapshot_commit)
    else:
        version = rf"{first.major}\.{first.minor}\.[0-9]+{_LOCAL_LABEL}"
    hip = "[0-9][^ ]*" if needs.rocm else "None"
    return f"^{version} {cuda} {hip} {commit}"
