"""Warnings about what a build would otherwise pass over in silence."""

import os
from collections.abc import Iterator
from pathlib import Path

from cuwheel._bindings import binding_of
from cuwheel._bindings.placeholders import has_placeholder
from cuwheel._project import causes
from cuwheel._project.project import Project
from cuwheel._project.strays import is_set_aside, stray_sources
from cuwheel._scan import source_rule
from cuwheel._scan.cython import declares_python_code, read_cython_source
from cuwheel._settings.tables import nearest

_MOST_READ = 2**22
_IF_MEANT = "To leave {} out with no warning, use `exclude-sources` under [tool.cuwheel]"


def project_warnings(project: Project) -> Iterator[str]:
    """Yield a warning for each file or setting that seems to have no effect."""
    yield from project.configuration.misspellings
    yield from project.configuration.notices
    for error in project.absent:
        cause = f" ({error.hint})" if error.hint else ""
        yield f"{error.message}{cause}; the build fails unless setup.py or a plug-in writes it"
    yield from _stray_warnings(project)
    yield from _uncompiled_python(project)
    yield from _pyx_warnings(project)
    yield from _hidden_packages(project)
    yield from _library_warnings(project)
    settings = project.settings
    for options in settings.all_options():
        for folder in (*options.include_dirs, *options.library_dirs):
            if not has_placeholder(folder) and not (project.root / folder).is_dir():
                yield f"the settings name {folder}, which is no folder below {project.root}"
    if not project.builds_binaries and not project.layout.built_elsewhere:
        yield (
            "no module was found: a module is _<stem>.pyx, _<stem>.cpp or _<stem>.cu inside one "
            f"of the packages, which are {', '.join(project.files) or 'none'}"
        )


def _hidden_packages(project: Project) -> Iterator[str]:
    """Yield a warning for each package that a ``src/`` with no Python hides from setuptools."""
    is_searched = {"packages", "py-modules", "package-dir"}.isdisjoint(project.layout.table)
    has_python = any(file.suffix == ".py" for file in project.package_files)
    if is_searched and not has_python and project.layout.top_level == Path("src"):
        for init in sorted(project.root.glob("*/__init__.py")):
            if not is_set_aside(init.parent.name) and init.parent.name != "src":
                folder = Path(init.parent.name)
                why = causes.why_not_a_package(project.root, project.layout, folder)
                yield f"{folder}/ is not in the wheel: {why}"


def _library_warnings(project: Project) -> Iterator[str]:
    """Yield a warning for each short name of a library of the project's own."""
    settings = project.settings
    named: set[str] = set()
    for options in settings.all_options():
        named.update(options.libraries)
    for library in settings.shared_libraries:
        package, _, leaf = library.rpartition(".")
        if package and leaf in named:
            yield f"`libraries` names {leaf}, which is the system's; yours is {library}"


def _uncompiled_python(project: Project) -> Iterator[str]:
    """Yield a warning for each ``.pxd`` beside a ``.py`` that nothing compiles."""
    built = project.module_files | set(project.layout.built_elsewhere)
    for package, files in project.files.items():
        own = set(files)
        for file in files:
            if file.suffix != ".py" or file.stem == "__init__":
                continue
            pxd = file.with_suffix(".pxd")
            is_compiled = file in built or file.with_suffix(".pyx") in built
            if pxd in own and not is_compiled and declares_python_code(project.root / pxd):
                yield (
                    f"{file} has a .pxd, and ships uncompiled; to compile it, set binding = "
                    f'"cython" under [tool.cuwheel.modules."{package}.{file.stem}"]'
                )


def _pyx_warnings(project: Project) -> Iterator[str]:
    """Yield a warning for each Cython module that seems a fragment, or that misses its ``.pxd``."""
    modules = {}
    for module in project.modules:
        if module.file.suffix == ".pyx" and not has_placeholder(module.file):
            modules[module.file] = module
    for file, module in modules.items():
        for name in read_cython_source(project.root / file).includes:
            part = modules.get(Path(os.path.normpath(file.parent / name)))
            if part and part.by_rule:
                yield (
                    f"{file} includes {part.file}, which is also built as {part.name}; if that is "
                    "no module, name it in `exclude-sources`"
                )
        package, _, leaf = module.name.rpartition(".")
        pxd = file.with_suffix(".pxd")
        expected = project.packages.get(package, file.parent) / f"{leaf}.pxd"
        if not module.by_rule and pxd != expected and declares_python_code(project.root / pxd):
            yield f"{pxd} is not used for {module.name}: Cython looks for {expected}"


def _stray_warnings(project: Project) -> Iterator[str]:
    """Yield one warning for all the files that have the same cause."""
    by_cause: dict[str, list[Path]] = {}
    unclaimed: dict[Path, None] = {}
    for file in stray_sources(project):
        entry = _entry_of_sources_folder(project, file)
        if entry and file.suffix in source_rule.SOURCE_SUFFIXES:
            unclaimed[entry] = None
        else:
            cause = _wrong_ending(file) if entry else _why_not_built(project, file)
            by_cause.setdefault(cause, []).append(file)
    for cause, files in by_cause.items():
        verb, them = ("is", "it") if len(files) == 1 else ("are", "them")
        listing = causes.listing(files, most=8)
        yield f"{listing} {verb} not built: {cause}. {_IF_MEANT.format(them)}"
    for entry in unclaimed:
        yield f"{_unclaimed(project, entry)}. {_IF_MEANT.format('it')}"


def _entry_of_sources_folder(project: Project, file: Path) -> Path | None:
    """Return the file or folder in a package's ``_cpp/`` that this file is, or lies in."""
    for entry in (file, *file.parents):
        folder = entry.parent
        if folder.name == source_rule.SOURCES_FOLDER and folder.parent in project.packages.values():
            return entry
    return None


def _wrong_ending(file: Path) -> str:
    if binding_of(file):
        return f"a module's own file lies beside {source_rule.SOURCES_FOLDER}/, not in it"
    if file.suffix != ".C" and file.suffix.lower() in source_rule.SOURCE_SUFFIXES:
        return "write its ending in lower case"
    return f"a source ends in one of {', '.join(source_rule.SOURCE_SUFFIXES)}"


def _why_not_built(project: Project, file: Path) -> str:
    packages = set(project.packages.values())
    for folder in file.parents:
        is_misspelt = folder.name.strip("_").lower() == "cpp" and folder.parent in packages
        if is_misspelt and not binding_of(project.root / file):
            return f"the folder of sources is _cpp, not {folder.name}"
    if file.parent in packages:
        with (project.root / file).open("rb") as stream:
            cause = causes.why_not_named_as_module(file, stream.read(_MOST_READ))
    else:
        cause = _why_in_no_package(project, file)
    if cause:
        return cause
    if file.suffix not in source_rule.SOURCE_SUFFIXES:
        return _wrong_ending(file)
    if packages.isdisjoint(file.parents):
        return "a source outside the packages must be in a module's `sources`"
    return (
        "a source must lie in _cpp/<stem>/ or be in a module's `sources`, a kernel module is named "
        "_<stem>.cu, and data must be in `package-data`"
    )


def _why_in_no_package(project: Project, file: Path) -> str:
    folder = _package_left_out(project, file)
    if folder is not None:
        cause = causes.why_not_a_package(project.root, project.layout, folder)
        return f"{folder}/ is not one of the packages; {cause}"
    if binding_of(project.root / file):
        return "a module's own file must lie in one of the packages, or be in its table's `sources`"
    return ""


def _package_left_out(project: Project, file: Path) -> Path | None:
    """Return the folder that was meant as this file's package, if there is a sign of that."""
    parts = file.parent.parts
    if source_rule.SOURCES_FOLDER in parts:
        if len(parts) == 1:
            return None
        return Path(*parts[: parts.index(source_rule.SOURCES_FOLDER)])
    is_module = binding_of(project.root / file) is not None
    has_init = (project.root / file.parent / "__init__.py").exists()
    is_below_one = not set(project.packages.values()).isdisjoint(file.parents)
    looks_like_package = has_init or (is_module and is_below_one)
    return file.parent if parts and looks_like_package else None


def _unclaimed(project: Project, entry: Path) -> str:
    """Say why a file or folder in ``_cpp/`` is not compiled."""
    package_folder = entry.parents[1]
    stems = {}  # The modules beside that _cpp/.
    for module in project.modules:
        if module.by_rule and module.file.parent == package_folder:
            stems[source_rule.stem_of(module.file)] = module
    stem = entry.name.partition(".")[0]
    if stem in stems:
        module = stems[stem]
        folder = source_rule.sources_folder_of(module.file)
        if any(folder in source.parents for source in module.sources):
            return f"{entry} is unused, because {folder}/ holds the sources of {module.name}"
        single = f"{stem}.cpp or {stem}.cu"
        return f"{entry} is unused: a single source is called {single}; move it into {folder}/"
    guess = nearest(stem.lstrip("_").lower(), stems, likeness=0.7)
    if guess:
        advice = f"the nearest module is {stems[guess].name}, with _cpp/{guess}{entry.suffix}"
    else:
        advice = f"its module would be _{stem}.pyx or _{stem}.cpp"
    return f"no module claims {entry}, so it is not compiled; {advice}"
