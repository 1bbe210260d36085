"""Work out why a file, a module or a package is not part of the build.

Each function returns the cause that it can show, and otherwise nothing: no guess.
"""

import fnmatch
import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from cuwheel._bindings import all_bindings, binding_of, translator_of
from cuwheel._bindings.binding import Module
from cuwheel._project.layout import ProjectLayout
from cuwheel._scan import source_rule
from cuwheel._settings.tables import nearest

_FIND = "[tool.setuptools.packages.find]"


def why_no_module(
    root: Path, layout: ProjectLayout, name: str, modules: Mapping[str, Module]
) -> str:
    """Say why the name of a module's table is none of the modules."""
    package, _, leaf = name.rpartition(".")
    if name in layout.packages:
        return "that is a package, and a table is for one module"
    for other in modules:
        if other.lower() == name.lower():
            return f"did you mean {other}? Case matters"
    folder = layout.packages.get(package) or _folder_named(root, package)
    file = _file_named_like(root, folder, leaf)
    if file is not None:
        return _why_file_is_no_module(root, layout, file, modules)
    meant = name_meant(name, modules)
    if meant:
        return f"did you mean {meant}?"
    if not package:
        return f"no package holds a {leaf}, and a module at the top level needs `sources`"
    if folder is None:
        return f"there is no package {package}; {why_no_package(root, layout, package)}"
    endings = ", ".join(sorted(_rule_endings()))
    siblings = {each.rpartition(".")[2] for each in modules if modules[each].package == package}
    guess = nearest(leaf, sorted(siblings))
    advice = f"; did you mean {package}.{guess}?" if guess else "; any other needs `sources`"
    return f"{folder}/ holds no file {leaf} with a module's ending ({endings}){advice}"


def name_meant(given: str, modules: Iterable[str]) -> str | None:
    """Return the module that a name may mean: ``pkg._a`` for ``_a`` or ``src/pkg/_a.pyx``."""
    dotted = given.replace("/", ".").lower()
    for module in modules:
        name = module.lower()
        is_end_of_module = f".{name}".endswith(f".{dotted}")
        holds_module = f".{name}." in f".{dotted}."
        if is_end_of_module or holds_module:
            return module
    return None


def why_no_package(root: Path, layout: ProjectLayout, package: str) -> str:
    """Say why a dotted name is none of the packages."""
    folder = _folder_named(root, package)
    if folder is not None:
        return f"{folder}/ is not one of the packages: {why_not_a_package(root, layout, folder)}"
    guess = nearest(package, layout.packages, 0.8)
    if guess:
        return f"did you mean {guess}?"
    return f"the packages are {listing(layout.outermost_packages()) or 'none'}"


def why_no_source(root: Path, pattern: str, matches: Sequence[Path], module_file: Path) -> str:
    """Say why a pattern of ``sources`` gives nothing to compile."""
    if matches and (root / matches[0]).is_dir():
        return f"{matches[0]} is a folder; name its sources, as in {Path(matches[0], '**/*.cu')}"
    if matches and translator_of(matches[0]):
        return f"{matches[0]} counts only for a pattern that ends in {matches[0].suffix}"
    if matches:
        endings = ", ".join(source_rule.SOURCE_SUFFIXES)
        return f"{matches[0]} has none of the endings that are compiled: {endings}"
    for folder in (module_file.parent, module_file.parent / source_rule.SOURCES_FOLDER):
        if glob.glob(pattern, root_dir=root / folder, recursive=True):
            return f"paths start at the project's root: write {os.path.normpath(folder / pattern)}"
    if "[" not in pattern:
        found = glob.glob(_in_any_case(pattern), root_dir=root, recursive=True)
        if found:
            return f"case matters, and there is {min(found)}"
    return ""


def why_not_a_package(root: Path, layout: ProjectLayout, folder: Path) -> str:
    """Say why setuptools has not taken a folder of Python code as a package."""
    given = layout.table.get("packages")
    for part in folder.parts:
        if "." in part:
            return f"a package's name cannot hold a dot, as {part} does"
    if isinstance(given, list):
        return "`packages` under [tool.setuptools] does not list it"
    if isinstance(given, dict):
        return _why_not_found(root, given.get("find", {}), folder)
    for script in ("setup.py", "setup.cfg"):
        if (root / script).is_file() and b"packages" in (root / script).read_bytes():
            has_init = (root / folder / "__init__.py").exists()
            detail = "" if has_init else ", and it has no __init__.py"
            return f"`packages` in {script} leaves it out{detail}"
    if "py-modules" in layout.table:
        return "with `py-modules` and no `packages`, setuptools looks for no package"
    folders = layout.table.get("package-dir")
    if folders:
        return f"`package-dir` has setuptools look only in {listing(folders.values())}"
    remedy = f'under {_FIND}, set include = ["{folder.parts[0]}*"]'
    if (root / "src").is_dir() and folder.parts[0] != "src":
        return f"since a src/ folder exists, setuptools looks only there; {remedy}"
    return f"setuptools' own search passes over that name; {remedy}"


def why_not_named_as_module(file: Path, content: bytes) -> str:
    """Say what is wrong with the name of a file in a package that seems meant as a module."""
    name, _, rest = file.name.partition(".")
    ending = f".{rest}"
    stem = name.removeprefix("_")
    endings = _rule_endings()
    has_underscore = source_rule.has_module_name(file)
    defines_module = source_rule.DEFINES_MODULE.search(content) is not None
    if ending not in endings and ending.lower() in endings:
        return "write its ending in lower case"
    if ending == ".fuse.py":
        return f"name it _{stem}.fuse.py to make it a module"
    if defines_module and ending != ".cu":
        return f"name it _{stem}.cpp to make it a module, or list it in a module's `sources`"
    if has_underscore and "." in rest:
        return "a module's name holds no dot before its ending"
    if has_underscore:
        return f"a module's own file ends in one of {', '.join(sorted(endings))}"
    return ""


def listing(items: Iterable[object], most: int = 5) -> str:
    """Join the first few items, and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _in_any_case(pattern: str) -> str:
    """Return ``[aA].[cC]`` for ``a.c``."""
    result = ""
    for letter in pattern:
        result += f"[{letter.lower()}{letter.upper()}]" if letter.isalpha() else letter
    return result


def _rule_endings() -> set[str]:
    return {row.endings[0] for row in all_bindings() if row.endings}


def _why_file_is_no_module(
    root: Path, layout: ProjectLayout, file: Path, modules: Mapping[str, Module]
) -> str:
    if file.parent not in layout.packages.values():
        cause = why_not_a_package(root, layout, file.parent)
        return f"{file} exists, but {file.parent}/ is not one of the packages: {cause}"
    if file in layout.built_elsewhere:
        return f"setuptools builds {file}, for an extension of its own; give it its options there"
    for module in modules.values():
        if file == module.file:
            return f"did you mean {module.name}?"
        if file in module.sources:
            return f"{file} is listed as a source of {module.name}, and so is no module itself"
    if source_rule.is_cython_output(root / file):
        return f"{file} is Cython's output, and there is no {file.with_suffix('.pyx').name}"
    cause = "" if binding_of(root / file) else why_not_named_as_module(file, b"")
    return f"{file} is not named as a module: {cause or 'its name must start with _'}"


def _why_not_found(root: Path, find: Mapping[str, Sequence[str]], folder: Path) -> str:
    places = [Path(place) for place in find.get("where", ["."])]
    around = [place for place in places if folder.is_relative_to(place)]
    if not around:
        return f"`where` under {_FIND} has setuptools look only in {listing(places)}"
    place = around[0]
    parts = folder.relative_to(place).parts
    name = ".".join(parts)
    if not any(fnmatch.fnmatchcase(name, each) for each in find.get("include", ["*"])):
        return f"`include` under {_FIND} does not match {name}"
    if any(fnmatch.fnmatchcase(name, each) for each in find.get("exclude", ())):
        return f"`exclude` under {_FIND} matches {name}"
    for depth in range(1, len(parts) + 1):
        inner = place.joinpath(*parts[:depth])
        if not find.get("namespaces", True) and not (root / inner / "__init__.py").exists():
            return f"{inner}/ has no __init__.py, and `namespaces` under {_FIND} is false"
    return f"{_FIND} leaves it out"


def _folder_named(root: Path, package: str) -> Path | None:
    """Find the folder of a package that setuptools has not found, at the top or one level down."""
    if not all(part.isidentifier() for part in package.split(".")):
        return None
    path = package.replace(".", "/")
    for pattern in (f"{path}/", f"src/{path}/", f"*/{path}/"):
        for name in sorted(glob.glob(pattern, root_dir=root)):
            if not name.startswith("build/"):
                return Path(name)
    return None


def _file_named_like(root: Path, folder: Path | None, leaf: str) -> Path | None:
    """Find a source in a folder that has this name, but for case and underscores."""
    if folder is None or not (root / folder).is_dir():
        return None
    for name in sorted(os.listdir(root / folder)):
        is_alike = name.partition(".")[0].strip("_").lower() == leaf.strip("_").lower()
        if is_alike and source_rule.looks_like_source(name):
            return folder / name
    return None
